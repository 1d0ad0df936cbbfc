//! Membership and the management of groups, in every version that is served.

use bytes::Bytes;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::offset_delete_request::{
    OffsetDeleteRequestPartition, OffsetDeleteRequestTopic,
};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::txn_offset_commit_request::{
    TxnOffsetCommitRequestPartition, TxnOffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use tokio::time::Instant;

use crate::messages::*;
use crate::support::*;

/// Version 0 of the consumers' format, for [`TOPIC`].
const SUBSCRIPTION: Bytes = Bytes::from_static(b"\0\0\0\0\0\x01\0\x01t\xff\xff\xff\xff");

pub fn join(instance_id: Option<&str>) -> JoinGroupRequest {
    let protocol = JoinGroupRequestProtocol::default().with_name(text("range"));
    JoinGroupRequest::default()
        .with_group_id(text(GROUP))
        .with_group_instance_id(instance_id.map(text))
        .with_session_timeout_ms(10_000)
        .with_rebalance_timeout_ms(60_000)
        .with_protocol_type(text("consumer"))
        .with_protocols(vec![protocol.with_metadata(SUBSCRIPTION)])
}

pub fn sync(joined: &JoinGroupResponse, share: &'static str) -> SyncGroupRequest {
    let own = SyncGroupRequestAssignment::default().with_member_id(joined.member_id.clone());
    SyncGroupRequest::default()
        .with_group_id(text(GROUP))
        .with_member_id(joined.member_id.clone())
        .with_generation_id(joined.generation_id)
        .with_assignments(vec![own.with_assignment(share.into())])
}

fn describe() -> DescribeGroupsRequest {
    DescribeGroupsRequest::default().with_groups(vec![text(GROUP); 3])
}

/// The codes for an offset that is committed plainly and in a transaction.
async fn commits(
    client: &mut Connection,
    id: &StrBytes,
    generation: i32,
    name: Option<&str>,
) -> [i16; 2] {
    let topic = OffsetCommitRequestTopic::default().with_name(text(TOPIC));
    let plain = OffsetCommitRequest::default()
        .with_group_id(text(GROUP))
        .with_member_id(id.clone())
        .with_generation_id_or_member_epoch(generation)
        .with_group_instance_id(name.map(text))
        .with_topics(vec![topic.with_partitions(vec![OffsetCommitRequestPartition::default()])]);
    let plain = client.call(8, plain).await.topics[0].partitions[0].error_code;

    let init = InitProducerIdRequest::default().with_transactional_id(Some(text("writer")));
    let owner = client.call(4, init.with_transaction_timeout_ms(60_000)).await;
    let add = AddOffsetsToTxnRequest::default()
        .with_transactional_id(text("writer"))
        .with_producer_id(owner.producer_id)
        .with_producer_epoch(owner.producer_epoch);
    assert_eq!(client.call(3, add.with_group_id(text(GROUP))).await.error_code, 0);
    let topic = TxnOffsetCommitRequestTopic::default().with_name(text(TOPIC));
    let pending = TxnOffsetCommitRequest::default()
        .with_transactional_id(text("writer"))
        .with_producer_id(owner.producer_id)
        .with_producer_epoch(owner.producer_epoch)
        .with_group_id(text(GROUP))
        .with_member_id(id.clone())
        .with_generation_id(generation)
        .with_group_instance_id(name.map(text))
        .with_topics(vec![topic.with_partitions(vec![TxnOffsetCommitRequestPartition::default()])]);
    [plain, client.call(3, pending).await.topics[0].partitions[0].error_code]
}

#[tokio::test(start_paused = true)]
async fn a_member_joins_syncs_beats_and_leaves_in_every_version() {
    for version in 0..=9 {
        let mut client = Rig::new().connect();
        let refused = client.call(version, join(None).with_session_timeout_ms(-1)).await;
        assert_eq!((refused.error_code, refused.generation_id), (26, -1));
        let mut joined = client.call(version, join(None)).await;
        if version >= 4 {
            assert_eq!(joined.error_code, 79);
            joined = client.call(version, join(None).with_member_id(joined.member_id)).await;
        }
        assert_eq!((joined.error_code, &joined.leader), (0, &joined.member_id));
        assert_eq!(joined.protocol_name.as_deref(), Some("range"));
        assert_eq!(joined.members[0].metadata, SUBSCRIPTION);
        assert_eq!(client.call(version.min(5), sync(&joined, "all")).await.assignment, "all");

        let groups = client.call(version.min(6), describe()).await.groups;
        assert_eq!(
            (groups.len(), &*groups[0].group_state, &*groups[0].protocol_data),
            (1, "Stable", "range")
        );
        let member = &groups[0].members[0];
        assert_eq!((&*member.client_host, &*member.member_assignment), ("/127.0.0.1", &b"all"[..]));

        let id = joined.member_id;
        let beat =
            HeartbeatRequest::default().with_group_id(text(GROUP)).with_member_id(id.clone());
        for (generation, expected) in [(1, 0), (0, 22)] {
            let answer = client.call(version.min(4), beat.clone().with_generation_id(generation));
            assert_eq!(answer.await.error_code, expected);
        }
        let leave = LeaveGroupRequest::default().with_group_id(text(GROUP));
        for expected in [0, 25] {
            let code = if version < 3 {
                client.call(version, leave.clone().with_member_id(id.clone())).await.error_code
            } else {
                let members = vec![MemberIdentity::default().with_member_id(id.clone())];
                let left = client.call(version.min(5), leave.clone().with_members(members)).await;
                left.members[0].error_code
            };
            assert_eq!(code, expected, "version {version}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn a_join_waits_out_the_session_of_a_member_that_has_gone() {
    let rig = Rig::new();
    assert_eq!(rig.connect().call(3, join(None)).await.generation_id, 1);
    let start = Instant::now();
    let joined = rig.connect().call(3, join(None)).await;
    assert_eq!((joined.generation_id, joined.members.len(), start.elapsed().as_secs()), (2, 1, 10));
}

#[tokio::test(start_paused = true)]
async fn a_static_leader_that_returns_does_not_assign_again() {
    let mut client = Rig::new().connect();
    let first = client.call(5, join(Some("a"))).await;
    client.call(5, sync(&first, "stands")).await;
    let older = client.call(8, join(Some("a"))).await;
    assert!(older.error_code == 0 && older.leader != older.member_id && older.members.is_empty());
    let newer = client.call(9, join(Some("a"))).await;
    assert!(newer.skip_assignment && newer.leader == newer.member_id);
    assert_eq!(client.call(5, sync(&newer, "ignored")).await.assignment, "stands");
}

#[tokio::test(start_paused = true)]
async fn both_commits_check_the_member_and_its_generation() {
    let mut client = Rig::new().connect();
    let replaced = client.call(9, join(Some("a"))).await;
    client.call(5, sync(&replaced, "all")).await;
    let id = client.call(9, join(Some("a"))).await.member_id;
    assert_eq!(commits(&mut client, &id, 0, Some("a")).await, [22, 22]);
    assert_eq!(commits(&mut client, &text("stranger"), 1, None).await, [25, 25]);
    assert_eq!(commits(&mut client, &replaced.member_id, 1, Some("a")).await, [82, 82]);
    assert_eq!(offsets(&client.call(7, offset_fetch(vec![0])).await), [(0, -1)]);
    assert_eq!(commits(&mut client, &id, 1, Some("a")).await, [0, 0]);
}

#[tokio::test(start_paused = true)]
async fn groups_are_listed_by_state_and_deleted_when_empty() {
    let mut client = Rig::new().connect();
    for (version, expected) in [(5, 0), (6, 69)] {
        let missing = client.call(version, describe()).await.groups.remove(0);
        assert_eq!((missing.error_code, &*missing.group_state), (expected, "Dead"));
    }
    let joined = client.call(3, join(None)).await;
    client.call(3, sync(&joined, "all")).await;
    for version in 0..=5 {
        let groups = client.call(version, ListGroupsRequest::default()).await.groups;
        assert_eq!((groups[0].group_id.as_str(), &*groups[0].protocol_type), (GROUP, "consumer"));
    }
    for (state, kind, found) in
        [("STABLE", "Classic", 1), ("Empty", "classic", 0), ("Stable", "share", 0)]
    {
        let request = ListGroupsRequest::default().with_states_filter(vec![text(state)]);
        let listed = client.call(5, request.with_types_filter(vec![text(kind)])).await;
        assert_eq!(listed.groups.len(), found, "{state} {kind}");
    }

    let delete = DeleteGroupsRequest::default().with_groups_names(vec![text(GROUP)]);
    let numbers =
        [0, 7, 0].map(|it| OffsetDeleteRequestPartition::default().with_partition_index(it));
    let topic = OffsetDeleteRequestTopic::default().with_name(text(TOPIC));
    let forget = OffsetDeleteRequest::default()
        .with_group_id(text(GROUP))
        .with_topics(vec![topic.with_partitions(numbers.into())]);
    for (forgotten, deleted) in [([86, 3], 68), ([0, 3], 0)] {
        let each = client.call(0, forget.clone()).await.topics.remove(0).partitions;
        assert_eq!(each.iter().map(|it| it.error_code).collect::<Vec<_>>(), forgotten);
        assert_eq!(client.call(2, delete.clone()).await.results[0].error_code, deleted);
        tokio::time::sleep(SECOND * 10).await;
    }
    assert_eq!(client.call(0, forget).await.error_code, 69);
    assert_eq!(client.call(0, delete).await.results[0].error_code, 69);
}
