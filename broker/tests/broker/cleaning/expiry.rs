use semel_broker::api::*;

use super::support::*;
use crate::groups::{newcomer, sync};
use crate::support::*;

fn ids(rig: &Rig) -> Vec<String> {
    let all = rig.call(DescribeTransactionsRequest { transactional_ids: None }).unwrap();
    all.transactions.into_iter().map(|it| it.unwrap().transactional_id.to_string()).collect()
}

fn groups(rig: &Rig) -> Vec<String> {
    rig.call(ListGroupsRequest).unwrap().into_iter().map(|it| it.group.to_string()).collect()
}

#[test]
fn an_unused_transactional_id_expires_after_a_week_unless_it_is_held() {
    for how in RESTARTS {
        let mut rig = Rig::with(eager(), TopicConfig::default());
        let [idle, busy, _] = [ID, "busy", "held"].map(|id| rig.init(id));
        rig.call(HoldRequest { transactional_ids: vec!["held".into()], ..hold() }).unwrap();
        rig.wait(6 * DAY);
        rig.transact("busy", busy, &["a=1"], true);
        rig.restart(how);
        rig.wait(DAY - MINUTE);
        assert_eq!(ids(&rig), ["busy", "held", ID]);
        rig.wait(MINUTE);
        rig.restart(how);
        assert_eq!(ids(&rig), ["busy", "held"]);
        assert_eq!(code(rig.call(round(idle, &[(0, "late")]))), 49);
        assert_ne!(rig.init(ID).id, idle.id);
    }
}

#[test]
fn an_open_transaction_keeps_its_id_and_its_groups_offsets() {
    let brief = config().transactional_id_expiry(MINUTE).group_expiry(MINUTE);
    let rig = Rig::with(brief, TopicConfig::default());
    let request = InitProducerIdRequest { transaction_timeout: 15 * MINUTE, ..init(ID, None) };
    let writer = rig.call(request).unwrap();
    let request =
        TransactRequest { offsets: Some(offsets(7)), commit: false, ..round(writer, &[]) };
    rig.call(request).unwrap();
    rig.wait(14 * MINUTE);
    rig.finish(ID, writer, true);
    assert_eq!(rig.group_offset(true).unwrap(), Some(7));
}

#[test]
fn offsets_expire_a_week_after_the_last_commit_but_not_just_after_a_start() {
    for how in RESTARTS {
        let mut rig = Rig::with(eager(), TopicConfig::default());
        rig.commit_offset(1);
        rig.wait(6 * DAY);
        rig.commit_offset(2);
        rig.broker.clean();
        rig.restart(how);
        rig.wait(7 * DAY - MINUTE);
        rig.restart(how);
        rig.wait(9 * MINUTE);
        assert_eq!(rig.group_offset(true).unwrap(), Some(2));
        rig.wait(MINUTE);
        rig.restart(how);
        assert_eq!((rig.group_offset(true).unwrap(), groups(&rig)), (None, vec![]));
    }
}

#[test]
fn a_group_lasts_while_it_has_a_member_and_its_time_runs_from_when_that_left() {
    let mut rig = Rig::with(config().group_expiry(HOUR), TopicConfig::default());
    rig.commit_offset(5);
    let join = JoinGroupRequest { session_timeout: 30 * MINUTE, ..newcomer(None) };
    let Ok(JoinGroupResponse::Joined(JoinedGroup { member, .. })) = rig.call(join) else {
        panic!("the first member forms the group");
    };
    rig.call(sync(&member, &[])).unwrap();
    for _ in 0..10 {
        rig.wait(20 * MINUTE);
        rig.call(HeartbeatRequest { group: GROUP.into(), member: member.clone() }).unwrap();
    }
    rig.wait(30 * MINUTE);
    rig.restart(Restart::WithoutCaches);
    rig.wait(59 * MINUTE);
    assert_eq!(rig.group_offset(true).unwrap(), Some(5));
    rig.wait(MINUTE);
    assert_eq!((rig.group_offset(true).unwrap(), groups(&rig)), (None, vec![]));
}

#[test]
fn what_has_expired_or_lost_its_topic_leaves_the_internal_topics() {
    let rig = Rig::with(eager(), TopicConfig::default());
    for number in 0..300 {
        rig.init(&format!("id-{number}"));
        let offsets = GroupOffsets { group: format!("group-{number}").into(), ..offsets(1) };
        rig.call(OffsetCommitRequest { offsets }).unwrap();
    }
    rig.call(DeleteTopicRequest { name: TOPIC.into() }).unwrap();
    (0..10).for_each(|_| rig.wait(DAY));
    for name in [TRANSACTION_STATE_TOPIC, CONSUMER_OFFSETS_TOPIC] {
        // One empty batch.
        assert_eq!(rig.on_disk(name), (1, 61), "{name}");
    }
}
