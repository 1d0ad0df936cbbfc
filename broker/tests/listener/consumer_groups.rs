//! The consumer protocol on the wire: patterns, rights, and how its groups are shown.

use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupHeartbeatRequest, DescribeGroupsRequest,
    ListGroupsRequest, OffsetFetchRequest,
};
use semel_broker::api::Operation::{Describe, Read};
use semel_broker::api::{self, Acl, AclFilter, ResourceKind, TopicConfig};
use semel_broker::wire::Server;
use tokio::time::sleep;

use crate::groups;
use crate::messages::*;
use crate::rights::{allow, with_admin};
use crate::support::*;

fn beat(epoch: i32) -> ConsumerGroupHeartbeatRequest {
    let request = ConsumerGroupHeartbeatRequest::default().with_group_id(text(GROUP));
    request.with_member_id(text("a")).with_member_epoch(epoch)
}

fn join() -> ConsumerGroupHeartbeatRequest {
    beat(0).with_rebalance_timeout_ms(60_000).with_topic_partitions(Some(Vec::new()))
}

fn by_name() -> ConsumerGroupHeartbeatRequest {
    join().with_subscribed_topic_names(Some(vec![text(TOPIC)]))
}

fn by_pattern(pattern: &str) -> ConsumerGroupHeartbeatRequest {
    join().with_subscribed_topic_regex(Some(text(pattern)))
}

fn describe() -> ConsumerGroupDescribeRequest {
    ConsumerGroupDescribeRequest::default().with_group_ids(vec![text(GROUP); 2])
}

impl Connection {
    /// Gives the member's epoch.
    async fn beat(&mut self, request: ConsumerGroupHeartbeatRequest) -> i32 {
        let reply = self.call(1, request).await;
        assert_eq!((reply.error_code, reply.error_message), (0, None));
        reply.member_epoch
    }

    async fn targets(&mut self) -> Vec<String> {
        let member = self.call(1, describe()).await.groups.remove(0).members.remove(0);
        let topics = member.target_assignment.topic_partitions;
        topics.iter().map(|it| it.topic_name.to_string()).collect()
    }
}

#[tokio::test(start_paused = true)]
async fn a_pattern_matches_whole_names_and_a_bad_one_changes_nothing() {
    let rig = Rig::new();
    ["a.1", "a-1", "ba-1"].iter().for_each(|name| rig.create(name, TopicConfig::default()));
    let mut client = rig.connect();
    let cases: [(_, &[_]); 6] = [
        (".*", &["a-1", "a.1", "ba-1", TOPIC]),
        (r"a.\d", &["a-1", "a.1"]),
        (r"\Qa.\E1|\\Q", &["a.1"]),
        ("(^b.*)|(^a)", &["ba-1"]),
        ("", &[]),
        ("(?i)BA-1", &["ba-1"]),
    ];
    for (pattern, expected) in cases {
        client.beat(by_pattern(pattern)).await;
        assert_eq!(client.targets().await, expected, "{pattern}");
    }
    for pattern in ["(", "a)|(b", "\\", "\\é", "(a{1000}){1000}", &"(".repeat(5_000)] {
        assert_eq!(client.call(1, by_pattern(pattern)).await.error_code, 128, "{pattern:.20}");
        assert_eq!(client.targets().await, ["ba-1"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pattern_follows_new_topics_also_after_a_power_cut_until_it_is_withdrawn() {
    let rig = Rig::new();
    let epoch = rig.connect().beat(by_pattern("new-.*")).await;
    rig.create("new-1", TopicConfig::default());
    let epoch = rig.connect().beat(beat(epoch)).await;
    assert_eq!(rig.connect().targets().await, ["new-1"]);
    rig.create("new-2", TopicConfig::default());
    let rig = rig.after_power_cut();
    let mut client = rig.connect();
    let epoch = client.beat(beat(epoch)).await;
    assert_eq!(client.targets().await, ["new-1", "new-2"]);
    client.beat(beat(epoch).with_subscribed_topic_regex(Some(text("")))).await;
    assert!(client.targets().await.is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_user_learns_of_no_topic_that_it_may_not_describe() {
    let rig = with_admin();
    rig.create("open", TopicConfig::default());
    let (mut ann, mut root) = (rig.connect_as("ann").await, rig.connect_as("root").await);
    assert_eq!(ann.call(1, by_pattern(".*")).await.error_code, 30);
    assert_eq!(ann.call(1, describe()).await.groups[0].error_code, 30);
    rig.add(Acl { kind: ResourceKind::Group, ..allow("ann", Read, GROUP) }).await;
    rig.add(allow("ann", Describe, "open")).await;
    assert_eq!(ann.call(1, by_name()).await.error_code, 29);
    let epoch = ann.beat(by_pattern(".*")).await;
    assert_eq!(ann.targets().await, ["open"]);

    rig.add(allow("ann", Describe, TOPIC)).await;
    let epoch = ann.beat(beat(epoch)).await;
    assert_eq!(ann.targets().await, ["open", TOPIC]);
    let filters = vec![AclFilter { name: Some(TOPIC.into()), ..AclFilter::default() }];
    rig.broker.call(api::DeleteAclsRequest { filters }).await.unwrap();
    let hidden = ann.call(1, describe()).await.groups.remove(0);
    assert_eq!((hidden.error_code, hidden.members.len()), (29, 0));
    ann.beat(beat(epoch)).await;
    assert_eq!(root.targets().await, ["open"]);
}

#[tokio::test(start_paused = true)]
async fn the_broker_assigns_a_classic_member_no_topic_that_it_may_not_describe() {
    let rig = with_admin();
    let (mut ann, mut root) = (rig.connect_as("ann").await, rig.connect_as("root").await);
    rig.add(Acl { kind: ResourceKind::Group, ..allow("ann", Read, GROUP) }).await;
    // A classic group does not look into subscriptions.
    let first = ann.call(3, groups::join(None)).await;
    assert_eq!((first.error_code, ann.call(3, groups::sync(&first, "")).await.error_code), (0, 0));
    root.beat(by_name()).await;
    assert_eq!(ann.call(3, groups::sync(&first, "")).await.error_code, 27);
    let again = groups::join(None).with_member_id(first.member_id);
    for join in [again.clone(), groups::join(None)] {
        assert_eq!(ann.call(3, join).await.error_code, 29);
    }

    rig.add(allow("ann", Describe, TOPIC)).await;
    let joined = ann.call(3, again).await;
    assert_eq!(
        (joined.error_code, ann.call(3, groups::sync(&joined, "")).await.error_code),
        (0, 0)
    );
    let filters = vec![AclFilter { name: Some(TOPIC.into()), ..AclFilter::default() }];
    rig.broker.call(api::DeleteAclsRequest { filters }).await.unwrap();
    let hidden = ann.call(3, groups::sync(&joined, "")).await;
    assert_eq!((hidden.error_code, hidden.assignment.len()), (29, 0));
}

#[tokio::test(start_paused = true)]
async fn the_group_has_its_own_type_and_its_own_request_to_describe_it() {
    let mut client = Rig::new().connect();
    assert_eq!(client.call(0, describe()).await.groups[0].error_code, 69);
    let nameless = by_name().with_member_id(text(""));
    assert_eq!(client.call(1, nameless.clone()).await.error_code, 42);
    let joined = client.call(0, nameless).await;
    assert_eq!(joined.assignment.unwrap().topic_partitions[0].partitions, [0, 1]);
    let groups = client.call(1, describe()).await.groups;
    assert_eq!((groups.len(), &*groups[0].group_state), (1, "Stable"));
    assert_eq!(Some(&groups[0].members[0].member_id), joined.member_id.as_ref());

    let classic = DescribeGroupsRequest::default().with_groups(vec![text(GROUP)]);
    assert_eq!(client.call(6, classic).await.groups[0].error_code, 69);
    for (kind, found) in [("Consumer", 1), ("classic", 0)] {
        let request = ListGroupsRequest::default().with_types_filter(vec![text(kind)]);
        assert_eq!(client.call(5, request).await.groups.len(), found);
    }
    let (id, epoch) = (joined.member_id, joined.member_epoch);
    for (id, epoch, expected) in
        [(id.clone(), epoch, 0), (id, epoch + 1, 113), (Some(text("b")), epoch, 25), (None, -1, 0)]
    {
        let group = OffsetFetchRequestGroup::default().with_group_id(text(GROUP));
        let groups = vec![group.with_member_id(id).with_member_epoch(epoch)];
        let reply = client.call(9, OffsetFetchRequest::default().with_groups(groups)).await;
        assert_eq!(reply.groups[0].error_code, expected);
    }
}

#[tokio::test(start_paused = true)]
async fn the_listener_sets_the_session_timeout() {
    let rig = Rig::with(config().group_session_timeout(5 * SECOND));
    let mut client = rig.connect();
    let epoch = client.beat(by_name()).await;
    for (silence, expected) in [(4, 0), (4, 0), (5, 25)] {
        sleep(silence * SECOND).await;
        assert_eq!(client.call(1, beat(epoch)).await.error_code, expected);
    }
    assert!(Server::new(rig.broker, config().group_session_timeout(SECOND / 2)).is_err());
}
