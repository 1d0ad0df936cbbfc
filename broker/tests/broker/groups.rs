//! The group coordinator.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use semel_broker::Driver;
use semel_broker::api::*;

use crate::support::*;

const SECOND: Duration = Duration::from_secs(1);
const SESSION: Duration = Duration::from_secs(10);
const REBALANCE: Duration = Duration::from_secs(25);

/// Version 0 of the consumers' format, for [`TOPIC`].
const SUBSCRIPTION: &[u8] = b"\0\0\0\0\0\x01\0\x01t\xff\xff\xff\xff";

pub struct Parked<T>(Pin<Box<dyn Future<Output = Answer<T>>>>);

impl<T> Parked<T> {
    pub fn waits(&mut self) -> bool {
        poll(Pin::new(&mut self.0)).is_none()
    }

    #[track_caller]
    pub fn answer(mut self) -> Answer<T> {
        poll(Pin::new(&mut self.0)).expect("it has been answered")
    }
}

impl Parked<JoinGroupResponse> {
    #[track_caller]
    pub fn joined(self) -> JoinedGroup {
        match self.answer().unwrap() {
            JoinGroupResponse::Joined(joined) => joined,
            other => panic!("{other:?}"),
        }
    }
}

pub fn newcomer(instance_id: Option<&str>) -> JoinGroupRequest {
    JoinGroupRequest {
        group: GROUP.into(),
        member_id: None,
        instance_id: instance_id.map(Arc::from),
        require_member_id: false,
        names_hidden_topic: false,
        client_id: "client".into(),
        client_host: "here".into(),
        session_timeout: SESSION,
        rebalance_timeout: REBALANCE,
        protocol_type: "consumer".into(),
        protocols: vec![("range".into(), SUBSCRIPTION.into())],
    }
}

fn rejoin(member: &GroupMember) -> JoinGroupRequest {
    let member_id = Some(member.member_id.clone());
    JoinGroupRequest { member_id, ..newcomer(member.instance_id.as_deref()) }
}

fn knowing(names: &[&str], request: JoinGroupRequest) -> JoinGroupRequest {
    let protocols = names.iter().map(|name| ((*name).into(), SUBSCRIPTION.into())).collect();
    JoinGroupRequest { protocols, ..request }
}

pub fn sync(member: &GroupMember, shares: &[(&GroupMember, &'static str)]) -> SyncGroupRequest {
    let shares = shares.iter().map(|(to, share)| (to.member_id.clone(), Bytes::from(*share)));
    let (group, member, assignments) = (GROUP.into(), member.clone(), shares.collect());
    SyncGroupRequest { group, member, protocol_type: None, protocol: None, assignments }
}

pub fn number<T>(answer: Answer<T>) -> i16 {
    answer.err().map_or(0, |error| error.code.number())
}

impl Rig {
    pub fn park<C: Call + 'static>(&self, request: C) -> Parked<C::Response> {
        Parked(Box::pin(self.broker.call(request)))
    }

    pub fn pass(&self, time: Duration) {
        self.clock.advance(time);
        self.broker.tick();
    }

    pub fn beat(&self, member: &GroupMember) -> i16 {
        number(self.call(HeartbeatRequest { group: GROUP.into(), member: member.clone() }))
    }

    pub fn group(&self) -> GroupDescription {
        self.call(DescribeGroupRequest { group: GROUP.into() }).unwrap()
    }

    pub fn leave(&self, member: &GroupMember) -> i16 {
        let members =
            vec![LeavingMember { member_id: Some(member.member_id.clone()), instance_id: None }];
        number(
            self.call(LeaveGroupRequest { group: GROUP.into(), members })
                .unwrap()
                .members
                .remove(0),
        )
    }

    /// A stable group: its leader, whose share is "a", and another member, whose share is "b".
    fn pair(&self, names: [Option<&str>; 2]) -> (GroupMember, GroupMember) {
        let first = self.park(newcomer(names[0])).joined().member;
        let second = self.park(newcomer(names[1]));
        let (a, b) = (self.park(rejoin(&first)).joined().member, second.joined().member);
        self.call(sync(&a, &[(&a, "a"), (&b, "b")])).unwrap();
        self.call(sync(&b, &[])).unwrap();
        (a, b)
    }

    /// The codes for offsets sent plainly, in a classic transaction and in a compound one.
    pub fn commits(&self, member: Option<&GroupMember>) -> [i16; 3] {
        let offsets = || GroupOffsets { member: member.cloned(), ..offsets(1) };
        let (transactional_id, producer) = (Arc::<str>::from(ID), self.init(ID));
        let group = GROUP.into();
        self.call(AddOffsetsRequest { transactional_id: ID.into(), producer, group }).unwrap();
        let classic =
            TransactionalOffsetCommitRequest { transactional_id, producer, offsets: offsets() };
        [
            number(self.call(OffsetCommitRequest { offsets: offsets() })),
            number(self.call(classic)),
            number(
                self.call(TransactRequest {
                    offsets: Some(offsets()),
                    ..round(self.init(ID), &[])
                }),
            ),
        ]
    }
}

#[test]
fn a_generation_forms_when_all_have_joined_and_is_stable_when_its_leader_has_assigned() {
    let rig = Rig::new();
    let old = rig.park(newcomer(None)).joined().member;
    rig.call(sync(&old, &[(&old, "all")])).unwrap();
    let mut second = rig.park(newcomer(None));
    assert!(second.waits());
    assert_eq!((rig.beat(&old), code(rig.call(sync(&old, &[])))), (27, 27));

    let (leader, follower) = (rig.park(rejoin(&old)).joined(), second.joined());
    assert_eq!((leader.member.generation, follower.member.generation), (2, 2));
    assert_eq!((leader.members.len(), follower.members.len()), (2, 0));
    assert_eq!((follower.leader, rig.beat(&old)), (old.member_id.clone(), 22));

    let (a, b) = (leader.member, follower.member);
    let mut share = rig.park(sync(&b, &[(&b, "only the leader assigns")]));
    assert!(share.waits());
    assert_eq!(rig.call(sync(&a, &[(&b, "b")])).unwrap().assignment, "");
    assert_eq!(share.answer().unwrap().assignment, "b");
    assert_eq!((rig.group().state, rig.beat(&a), rig.beat(&b)), (GroupState::Stable, 0, 0));

    // A follower that asks again, as after a lost reply, disturbs nobody.
    assert_eq!(rig.park(rejoin(&b)).joined().member, b);
    assert_eq!((rig.leave(&b), rig.leave(&b), rig.beat(&a)), (0, 25, 27));
}

#[test]
fn a_promised_id_adds_no_member_and_lapses() {
    let rig = Rig::new();
    let promise = || match rig.call(JoinGroupRequest { require_member_id: true, ..newcomer(None) })
    {
        Ok(JoinGroupResponse::MemberIdRequired(id)) => {
            JoinGroupRequest { member_id: Some(id), ..newcomer(None) }
        }
        other => panic!("{other:?}"),
    };
    let (used, unused) = (promise(), promise());
    assert_eq!(rig.park(used).joined().members.len(), 1);
    rig.pass(SESSION);
    assert_eq!(code(rig.call(unused)), 25);
}

#[test]
fn a_silent_member_is_dropped_when_its_session_ends_and_no_sooner() {
    let rig = Rig::new();
    let (a, b) = rig.pair([None, Some("b")]);
    rig.pass(SESSION - Duration::from_millis(1));
    assert_eq!(rig.beat(&a), 0);
    rig.pass(Duration::from_millis(1));
    assert_eq!((rig.beat(&a), rig.beat(&b)), (27, 25));
}

#[test]
fn a_clock_that_goes_back_does_not_prolong_a_session() {
    let rig = Rig::new();
    let (a, b) = rig.pair([None, None]);
    rig.clock.set(rig.clock.now_ms() - 7 * 3_600_000);
    rig.broker.tick();
    rig.pass(SESSION - Duration::from_millis(1));
    assert_eq!(rig.beat(&a), 0);
    rig.pass(Duration::from_millis(1));
    assert_eq!((rig.beat(&a), rig.beat(&b)), (27, 25));
}

#[test]
fn a_rebalance_gives_up_on_a_live_member_that_does_not_join_unless_it_is_static() {
    for (name, members) in [(None, 1), (Some("slow"), 2)] {
        let rig = Rig::new();
        let (a, slow) = rig.pair([None, name]);
        let mut joining = rig.park(rejoin(&a));
        for _ in 0..REBALANCE.as_secs() {
            assert!(joining.waits() && rig.beat(&slow) == 27);
            rig.pass(SECOND);
        }
        assert_eq!(joining.joined().members.len(), members);
    }
}

#[test]
fn a_leader_that_never_assigns_is_dropped() {
    let rig = Rig::new();
    let (a, b) = rig.pair([None, None]);
    let leading = rig.park(rejoin(&a));
    let (b, a) = (rig.park(rejoin(&b)).joined().member, leading.joined().member);
    let share = rig.park(sync(&b, &[]));
    for _ in 0..REBALANCE.as_secs() {
        assert_eq!(rig.beat(&a), 0);
        rig.pass(SECOND);
    }
    assert_eq!((code(share.answer()), rig.beat(&a)), (27, 25));
    assert_eq!(rig.park(rejoin(&b)).joined().leader, b.member_id);
}

#[test]
fn a_static_member_takes_its_place_back_and_fences_its_past_self() {
    for how in RESTARTS {
        let mut rig = Rig::new();
        let (old, b) = rig.pair([Some("a"), None]);
        let back = rig.park(newcomer(Some("a"))).joined();
        assert!(back.skip_assignment && back.member.generation == old.generation);
        rig.restart(how);
        assert_eq!(rig.call(sync(&back.member, &[])).unwrap().assignment, "a");
        assert_eq!((rig.beat(&b), rig.beat(&old), code(rig.call(rejoin(&old)))), (0, 82, 82));
        assert_eq!(rig.commits(Some(&old)), [82; 3]);

        let protocols = vec![("range".into(), Bytes::from_static(b"\0\0\0\0\0\x01\0\x01u"))];
        let mut with_other_topics = rig.park(JoinGroupRequest { protocols, ..newcomer(Some("a")) });
        assert!(with_other_topics.waits() && rig.beat(&b) == 27);
    }
}

#[test]
fn offsets_are_taken_only_from_the_present_generation() {
    let rig = Rig::new();
    let (a, b) = rig.pair([None, None]);
    assert_eq!(rig.leave(&b), 0);
    assert_eq!(rig.commits(Some(&b)), [25; 3]);
    assert_eq!(rig.group_offset(false), Ok(None));
    // It has yet to give anything up.
    assert_eq!(rig.commits(Some(&a)), [0; 3]);

    let next = rig.park(rejoin(&a)).joined().member;
    assert_eq!(rig.commits(Some(&a)), [22; 3]);
    assert_eq!(rig.commits(Some(&next)), [27, 0, 0]);
    assert_eq!(rig.commits(None), [25, 0, 25]);
    rig.leave(&next);
    assert_eq!((rig.commits(Some(&next)), rig.commits(None)), ([25; 3], [0; 3]));
}

#[test]
fn a_restart_costs_no_rebalance_and_revives_no_generation() {
    for how in RESTARTS {
        let mut rig = Rig::new();
        let (a, b) = rig.pair([None, None]);
        let before = rig.group();
        rig.clock.advance(SESSION * 5);
        rig.restart(how);
        assert_eq!((rig.group(), rig.beat(&a), rig.beat(&b)), (before, 0, 0), "{how:?}");

        rig.leave(&b);
        rig.restart(how);
        assert_eq!((rig.beat(&a), rig.beat(&b)), (27, 25), "{how:?}");
        let next = rig.park(rejoin(&a)).joined().member;
        rig.restart(how);
        assert_eq!(rig.commits(Some(&a)), [22; 3], "{how:?}");
        rig.pass(SESSION);
        assert_eq!((rig.beat(&next), rig.group().state), (25, GroupState::Empty), "{how:?}");
    }
}

#[test]
fn nobody_hears_of_a_generation_before_it_is_durable_or_waits_on_a_closed_broker() {
    let rig = Rig::with(config().driver(Driver::Manual), TopicConfig::default());
    let mut first = rig.park(newcomer(None));
    assert!(first.waits());
    rig.broker.flush();
    assert_eq!(first.joined().member.generation, 1);
    let second = rig.park(newcomer(None));
    rig.broker.close().unwrap();
    assert_eq!(code(second.answer()), 8);
}

#[test]
fn joins_cannot_pile_up_records_faster_than_the_disk_takes_them() {
    let config = config().driver(Driver::Manual).max_pending_bytes(10_000);
    let rig = Rig::with(config, TopicConfig::default());
    let protocols = vec![("range".into(), Bytes::from(vec![0; 20_000]))];
    let large = JoinGroupRequest { protocols, ..newcomer(Some("a")) };
    let joins = [rig.park(large.clone()), rig.park(large)];
    rig.broker.flush();
    assert_eq!(joins.map(|join| number(join.answer())), [0, 89]);
}

#[test]
fn the_assignor_is_the_favourite_among_those_that_all_know() {
    let rig = Rig::with(config().group_initial_delay(SECOND), TopicConfig::default());
    let lists = [&["x", "y", "z"][..], &["w", "y", "x"], &["y", "z", "x"]];
    let mut joins = lists.map(|names| rig.park(knowing(names, newcomer(None))));
    assert_eq!(code(rig.call(knowing(&["z", "w"], newcomer(None)))), 23);
    let other_kind = JoinGroupRequest { protocol_type: "connect".into(), ..newcomer(None) };
    assert_eq!(code(rig.call(knowing(&["x"], other_kind))), 23);
    assert!(joins[0].waits());
    rig.pass(SECOND);
    for joined in joins.map(Parked::joined) {
        assert_eq!((&*joined.protocol, joined.member.generation), ("y", 1));
    }
}

#[test]
fn a_join_beyond_a_limit_is_refused_and_disturbs_nobody() {
    let rig = Rig::new();
    let (a, _) = rig.pair([None, None]);
    let sized = |bytes| vec![("range".into(), Bytes::from(vec![0; bytes]))];
    for (request, expected) in [
        (JoinGroupRequest { group: "".into(), ..newcomer(None) }, 24),
        (JoinGroupRequest { session_timeout: Duration::ZERO, ..newcomer(None) }, 26),
        (JoinGroupRequest { session_timeout: Duration::MAX, ..newcomer(None) }, 26),
        (JoinGroupRequest { member_id: Some("stranger".into()), ..newcomer(None) }, 25),
        (JoinGroupRequest { protocols: sized((4 << 20) + 1), ..newcomer(None) }, 42),
        (newcomer(Some(&"x".repeat(1_025))), 42),
        (knowing(&[], newcomer(None)), 23),
    ] {
        assert_eq!(code(rig.call(request)), expected);
    }
    let ask = || number(rig.call(JoinGroupRequest { require_member_id: true, ..newcomer(None) }));
    assert_eq!((2..2_000).map(|_| ask()).max(), Some(0));
    assert_eq!((ask(), rig.beat(&a)), (81, 0));
}

#[test]
fn a_group_and_its_offsets_are_deleted_for_good_once_nobody_uses_them() {
    for how in RESTARTS {
        let mut rig = Rig::new();
        let delete = |rig: &Rig| number(rig.call(DeleteGroupRequest { group: GROUP.into() }));
        let delete_offset = |rig: &Rig| {
            let request =
                DeleteOffsetsRequest { group: GROUP.into(), partitions: vec![partition(0)] };
            number(rig.call(request).unwrap().partitions.remove(0))
        };
        assert_eq!(delete(&rig), 69);
        let (a, b) = rig.pair([None, None]);
        rig.commits(Some(&a));
        assert_eq!((delete(&rig), delete_offset(&rig)), (68, 86));
        assert_eq!((rig.leave(&a), rig.leave(&b), delete_offset(&rig)), (0, 0, 0));
        rig.restart(how);
        assert_eq!((rig.group_offset(true), rig.group().state), (Ok(None), GroupState::Empty));

        rig.commits(None);
        assert_eq!(delete(&rig), 0);
        rig.restart(how);
        assert_eq!((rig.group_offset(true), rig.call(ListGroupsRequest)), (Ok(None), Ok(vec![])));
    }
}
