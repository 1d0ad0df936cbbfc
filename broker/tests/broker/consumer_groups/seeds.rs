//! Random members, on a network that loses, delays and repeats their heartbeats, and a broker that
//! loses power. No partition may ever have two owners, and in the end each must have one.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use fastrand::Rng;
use semel_broker::api::*;

use super::support::*;

const STEPS: usize = 300;
const OTHER: &str = "u";

struct Client {
    it: Consumer,
    /// For a classic member, whether it is cooperative.
    classic: Option<bool>,
    must_report: bool,
    /// The broker has ended its membership, and it has yet to find out.
    is_dropped: bool,
}

struct World {
    rng: Rng,
    rig: Rig,
    /// No member is silent for a session and no leave is repeated, so none may be dropped.
    is_calm: bool,
    names: BTreeMap<Incarnation, &'static str>,
    clients: Vec<Client>,
    started: usize,
    /// Heartbeats that may arrive, again, at any time.
    held_up: Vec<ConsumerHeartbeatRequest>,
    /// The same for offsets.
    claims: Vec<(GroupMember, PartitionId)>,
}

#[test]
fn no_partition_ever_has_two_owners() {
    let count = std::env::var("SEMEL_SEEDS").map_or(60, |it| it.parse().unwrap());
    for seed in 0..count {
        let outcome = std::panic::catch_unwind(|| World::new(seed).run());
        assert!(outcome.is_ok(), "seed {seed} fails");
    }
}

impl World {
    fn new(seed: u64) -> Self {
        let (mut rng, rig) = (Rng::with_seed(seed), Rig::new());
        rig.create(OTHER, 3, TopicConfig::default()).unwrap();
        let topics = rig.call(MetadataRequest { topics: Some(vec![TOPIC.into(), OTHER.into()]) });
        let ids = topics.unwrap().topics.into_iter().map(|it| it.unwrap().incarnation);
        let (names, is_calm) = (ids.zip([TOPIC, OTHER]).collect(), rng.bool());
        let (clients, held_up, claims) = Default::default();
        Self { rng, rig, is_calm, names, clients, started: 0, held_up, claims }
    }

    fn run(mut self) {
        self.clients = (0..4).map(|at| self.start(at)).collect();
        let mut size = 2;
        for _ in 0..STEPS {
            let at = self.rng.usize(..self.clients.len());
            match self.rng.u32(..100) {
                ..48 => self.speak(at, true),
                48..63 => self.comply(at),
                63..78 => self.deliver_late(),
                78..84 => self.commit_late(),
                84..89 if self.is_calm => self.rig.pass(Duration::from_millis(100)),
                84..89 => self.rig.pass(self.rng.u32(..25) * SECOND),
                89..93 => self.replace(at),
                93..97 if self.clients[at].classic.is_none() => {
                    self.clients[at].it.topics = self.topics();
                    self.clients[at].must_report = true;
                }
                93..98 => {
                    size += 1;
                    self.rig.grow(size);
                }
                _ => self.restart(),
            }
            self.check();
        }
        self.heal(size as usize);
    }

    fn topics(&mut self) -> Vec<&'static str> {
        [TOPIC, OTHER].into_iter().filter(|_| self.rng.u8(..4) > 0).collect()
    }

    fn start(&mut self, at: usize) -> Client {
        self.started += 1;
        let mut it = Consumer::new(&format!("member-{}", self.started));
        let classic = (at > 0 && self.rng.u8(..4) == 0).then(|| self.rng.bool());
        if classic.is_none() {
            it.topics = self.topics();
            it.assignor = (self.rng.u8(..4) == 0).then(|| "range".into());
            it.instance_id = (at % 2 == 1).then(|| format!("instance-{at}").into());
        }
        Client { it, classic, must_report: true, is_dropped: false }
    }

    /// The process ends, with or without a word, and another starts.
    fn replace(&mut self, at: usize) {
        let next = self.start(at);
        let Client { it, classic, .. } = std::mem::replace(&mut self.clients[at], next);
        match (classic, self.is_calm || self.rng.bool()) {
            (None, true) => _ = self.rig.send(Self::farewell(&it)),
            (Some(_), true) => _ = self.rig.leave(&it.member()),
            (_, false) => {}
        }
    }

    fn farewell(it: &Consumer) -> ConsumerHeartbeatRequest {
        let epoch = if it.instance_id.is_some() { -2 } else { -1 };
        ConsumerHeartbeatRequest { epoch, ..it.bare() }
    }

    fn comply(&mut self, at: usize) {
        let client = &mut self.clients[at];
        client.must_report |= client.it.owned != client.it.told;
        client.it.owned = client.it.told.clone();
    }

    fn speak(&mut self, at: usize, is_lossy: bool) {
        let (arrives, is_answered) = (self.rng.u8(..8) > 0, self.rng.u8(..5) > 0);
        let (arrives, is_answered) = (arrives || !is_lossy, is_answered || !is_lossy);
        if self.clients[at].classic.is_some() {
            return self.speak_classic(at, is_answered);
        }
        let client = &mut self.clients[at];
        let request = if client.must_report { client.it.full() } else { client.it.bare() };
        self.held_up.push(request.clone());
        if !self.is_calm && self.rng.u8(..40) == 0 {
            self.held_up.push(Self::farewell(&client.it));
        }
        let owned = client.it.owned.clone();
        match arrives.then(|| self.rig.send(request)).filter(|_| is_answered) {
            None => client.must_report = true,
            Some(Ok(standing)) => {
                client.it.hear(standing);
                client.must_report = client.it.owned != owned;
                self.claims.extend(client.it.owned.iter().map(|it| (client.it.member(), *it)));
            }
            Some(Err(error)) => {
                assert!([25, 82, 110, 111].contains(&error.code.number()), "{error}");
                client.start_over();
            }
        }
    }

    /// It has no assignor to lead with, so it waits while the group is classic.
    fn speak_classic(&mut self, at: usize, is_answered: bool) {
        if !self.rig.consumers().is_ok_and(|it| !it.members.is_empty()) {
            return;
        }
        let (client, rig) = (&mut self.clients[at], &self.rig);
        match if client.must_report { 27 } else { rig.beat(&client.it.member()) } {
            0 => return,
            27 => client.must_report = true,
            _ => return client.start_over(),
        }
        if client.classic == Some(false) {
            (client.it.owned, client.it.told) = Default::default();
        }
        if client.is_dropped && client.it.owned.is_empty() {
            client.start_over();
        }
        let owned = Vec::from_iter(client.it.owned.iter().map(|it| it.partition));
        let joined = match rig.call(classic_join(Some(&client.it.member()), &owned)) {
            _ if !is_answered => return,
            Ok(JoinGroupResponse::Joined(joined)) => joined.member,
            _ => return client.start_over(),
        };
        let topic = *self.names.iter().find(|it| *it.1 == TOPIC).unwrap().0;
        let told = rig.classic_sync(&joined).unwrap().into_iter();
        client.it.told = told.map(|partition| PartitionId { topic, partition }).collect();
        client.it.owned.extend(&client.it.told);
        (client.it.epoch, client.must_report) = (joined.generation, false);
        self.claims.extend(client.it.owned.iter().map(|it| (client.it.member(), *it)));
    }

    /// Mostly a recent one, since older ones are plainly fenced.
    fn deliver_late(&mut self) {
        let reach = if self.rng.bool() { 12 } else { STEPS };
        if let Some(request) = self.rng.choice(self.held_up.iter().rev().take(reach)) {
            _ = self.rig.send(request.clone());
        }
    }

    fn commit_late(&mut self) {
        let Some((member, id)) = self.rng.choice(self.claims.iter().rev().take(100)) else {
            return;
        };
        if self.commits(member, id) {
            let mut owners = self.clients.iter().filter(|it| it.owns(id));
            assert!(owners.all(|it| it.it.id == member.member_id), "{member:?} commits {id:?}");
        }
    }

    fn commits(&self, member: &GroupMember, id: &PartitionId) -> bool {
        self.rig.commit_as(member, TopicPartition::new(self.names[&id.topic], id.partition)) == 0
    }

    fn restart(&mut self) {
        let before = self.rig.consumers();
        self.rig.restart(self.rng.choice(RESTARTS).unwrap());
        assert_eq!(self.rig.consumers(), before);
    }

    fn check(&mut self) {
        let group = self.rig.call(DescribeGroupRequest { group: GROUP.into() }).unwrap_or_default();
        let mut members = BTreeSet::from_iter(group.members.into_iter().map(|it| it.member_id));
        for member in self.rig.consumers().into_iter().flat_map(|it| it.members) {
            members.retain(|id| *id != member.member_id || member.epoch > 0);
        }
        for client in self.clients.iter_mut().filter(|it| it.it.epoch > 0) {
            client.is_dropped |= !members.contains(&client.it.id);
            assert!(!(self.is_calm && client.is_dropped), "{} was dropped", client.it.id);
        }
        let mut owners = BTreeMap::new();
        for Client { it, is_dropped, .. } in &self.clients {
            for id in &it.owned {
                if *is_dropped {
                    assert!(!self.commits(&it.member(), id), "{it:?} was dropped, and commits");
                } else if let Some(other) = owners.insert(id, it) {
                    panic!("{id:?} has two owners: {other:?} and {it:?}");
                }
            }
        }
    }

    fn heal(&mut self, size: usize) {
        self.clients.iter_mut().for_each(|it| it.must_report = true);
        for _ in 0..30 {
            for at in 0..self.clients.len() {
                self.comply(at);
                self.speak(at, false);
                self.check();
            }
            self.rig.pass(4 * SECOND);
        }
        assert_eq!(self.rig.group().state, GroupState::Stable);
        let is_read = |name| self.clients.iter().any(|it| it.it.topics.contains(&name));
        let wanted = size * usize::from(is_read(TOPIC)) + 3 * usize::from(is_read(OTHER));
        assert_eq!(self.clients.iter().map(|it| it.it.owned.len()).sum::<usize>(), wanted);
        for Client { it, .. } in &self.clients {
            let is_its_own = |id: &PartitionId| it.topics.contains(&self.names[&id.topic]);
            assert!(it.owned.iter().all(|id| is_its_own(id) && self.commits(&it.member(), id)));
        }
    }
}

impl Client {
    fn owns(&self, id: &PartitionId) -> bool {
        !self.is_dropped && self.it.owned.contains(id)
    }

    fn start_over(&mut self) {
        (self.it.epoch, self.it.owned, self.it.told) = Default::default();
        (self.must_report, self.is_dropped) = (true, false);
    }
}
