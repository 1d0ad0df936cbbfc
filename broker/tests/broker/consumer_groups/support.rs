//! Members of either protocol, which do only what a test tells them to.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use semel_broker::api::*;

pub use crate::groups::number;
use crate::groups::{newcomer, sync};
pub use crate::support::*;

pub const SECOND: Duration = Duration::from_secs(1);
pub const SESSION: Duration = Duration::from_secs(45);
pub const REBALANCE: Duration = Duration::from_secs(60);
pub const NONE: [i32; 0] = [];

#[derive(Clone, Debug)]
pub struct Consumer {
    pub id: Arc<str>,
    pub instance_id: Option<Arc<str>>,
    pub topics: Vec<&'static str>,
    pub assignor: Option<Arc<str>>,
    pub epoch: i32,
    /// What it reads. It takes a partition as soon as it is told to.
    pub owned: BTreeSet<PartitionId>,
    /// What it was last told to read.
    pub told: BTreeSet<PartitionId>,
}

impl Consumer {
    pub fn new(id: &str) -> Self {
        let (owned, told) = Default::default();
        let topics = vec![TOPIC];
        Self { id: id.into(), instance_id: None, topics, assignor: None, epoch: 0, owned, told }
    }

    pub fn named(id: &str, instance_id: &str) -> Self {
        Self { instance_id: Some(instance_id.into()), ..Self::new(id) }
    }

    /// A heartbeat that reports nothing.
    pub fn bare(&self) -> ConsumerHeartbeatRequest {
        ConsumerHeartbeatRequest {
            group: GROUP.into(),
            member_id: self.id.clone(),
            epoch: self.epoch,
            instance_id: self.instance_id.clone(),
            session_timeout: SESSION,
            ..Default::default()
        }
    }

    pub fn full(&self) -> ConsumerHeartbeatRequest {
        ConsumerHeartbeatRequest {
            rebalance_timeout: Some(REBALANCE),
            topics: Some(self.topics.iter().map(|it| Arc::from(*it)).collect()),
            assignor: self.assignor.clone(),
            owned: Some(self.owned.clone()),
            ..self.bare()
        }
    }

    pub fn hear(&mut self, standing: Standing) {
        self.epoch = standing.epoch;
        self.told = standing.assignment.unwrap_or_else(|| self.told.clone());
        self.owned.extend(&self.told);
    }

    /// Gives the numbers of the partitions that it is told to read.
    #[track_caller]
    pub fn beat(&mut self, rig: &Rig) -> Vec<i32> {
        self.hear(rig.send(self.full()).unwrap());
        self.told.iter().map(|it| it.partition).collect()
    }

    /// As `beat`, having given up what it was told to.
    #[track_caller]
    pub fn comply(&mut self, rig: &Rig) -> Vec<i32> {
        self.owned = self.told.clone();
        self.beat(rig)
    }

    pub fn leave(&self, rig: &Rig, epoch: i32) -> i16 {
        number(rig.send(ConsumerHeartbeatRequest { epoch, ..self.bare() }))
    }

    pub fn member(&self) -> GroupMember {
        let (member_id, instance_id) = (self.id.clone(), self.instance_id.clone());
        GroupMember { member_id, generation: self.epoch, instance_id }
    }
}

impl Rig {
    pub fn send(&self, request: ConsumerHeartbeatRequest) -> Answer<Standing> {
        self.call(request).map(|response| match response {
            ConsumerHeartbeatResponse::Accepted(standing) => standing,
            other => panic!("{other:?}"),
        })
    }

    pub fn consumers(&self) -> Answer<ConsumerGroupDescription> {
        self.call(DescribeConsumerGroupRequest { group: GROUP.into() })
    }

    pub fn settle<const N: usize>(&self, mut members: [&mut Consumer; N]) -> [Vec<i32>; N] {
        for _ in 0..3 {
            members.iter_mut().for_each(|it| drop(it.comply(self)));
        }
        assert_eq!(self.group().state, GroupState::Stable);
        members.map(|it| it.comply(self))
    }

    /// The first has both partitions and was told to give up number 1, for which the second waits.
    pub fn mid_move(&self) -> (Consumer, Consumer) {
        let (mut a, mut b) = (Consumer::new("a"), Consumer::new("b"));
        assert_eq!((a.beat(self), b.beat(self), a.beat(self)), (vec![0, 1], vec![], vec![0]));
        (a, b)
    }

    pub fn grow(&self, partitions: i32) {
        self.call(GrowTopicRequest { name: TOPIC.into(), partitions, validate_only: false })
            .unwrap();
    }

    pub fn commit_as(&self, member: &GroupMember, partition: TopicPartition) -> i16 {
        let (member, offsets) = (Some(member.clone()), vec![(partition, Default::default())]);
        let offsets = GroupOffsets { group: GROUP.into(), member, offsets };
        number(self.call(OffsetCommitRequest { offsets }))
    }

    /// The partitions of [`TOPIC`] that a classic member is given.
    pub fn classic_sync(&self, member: &GroupMember) -> Answer<Vec<i32>> {
        self.call(sync(member, &[])).map(|it| numbers_in(&it.assignment))
    }
}

/// The join of a classic member that reads [`TOPIC`], and goes on reading `owned` meanwhile.
pub fn classic_join(member: Option<&GroupMember>, owned: &[i32]) -> JoinGroupRequest {
    let subscription =
        [b"\0\x01\0\0\0\x01\0\x01t\xff\xff\xff\xff", &partitions(owned)[..]].concat();
    JoinGroupRequest {
        member_id: member.map(|it| it.member_id.clone()),
        session_timeout: SESSION,
        rebalance_timeout: REBALANCE,
        protocols: vec![("range".into(), subscription.into())],
        ..newcomer(member.and_then(|it| it.instance_id.as_deref()))
    }
}

pub fn classic_assignment(numbers: &[i32]) -> Bytes {
    [b"\0\0", &partitions(numbers)[..], b"\xff\xff\xff\xff"].concat().into()
}

pub fn numbers_in(assignment: &[u8]) -> Vec<i32> {
    let Some(mut rest) = assignment.strip_prefix(b"\0\0\0\0\0\x01\0\x01t") else {
        assert_eq!(assignment, b"\0\0\0\0\0\0\xff\xff\xff\xff");
        return Vec::new();
    };
    (0..rest.get_i32()).map(|_| rest.get_i32()).collect()
}

fn partitions(numbers: &[i32]) -> Vec<u8> {
    let mut out = b"\0\0\0\x01\0\x01t".to_vec();
    out.put_i32(numbers.len() as i32);
    numbers.iter().for_each(|number| out.put_i32(*number));
    out
}
