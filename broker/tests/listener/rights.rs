//! What users may do. The suite `rights` of `interop/` compares every API's checks with Kafka's.

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::{CreateAclsRequest, DeleteTopicsRequest, FetchRequest};
use semel_broker::api::Operation::{Alter, Read, Write};
use semel_broker::api::{
    self, Acl, AclFilter, CLUSTER_RESOURCE, Operation, Pattern, Permission, ResourceKind,
    TopicConfig,
};
use semel_broker::wire::Server;

use crate::messages::*;
use crate::security::log_in;
use crate::support::*;

const USERS: &str = "ann:secret\nbob:secret\nroot:secret\n";
const DENIED: i16 = 29;

pub fn with_admin() -> Rig {
    Rig::with(config().users(format!("admins = root\n{USERS}")))
}

pub fn allow(user: &str, operation: Operation, topic: &str) -> Acl {
    Acl {
        kind: ResourceKind::Topic,
        pattern: Pattern::Literal,
        name: topic.into(),
        principal: format!("User:{user}").into(),
        host: "*".into(),
        operation,
        permission: Permission::Allow,
    }
}

impl Rig {
    pub async fn add(&self, acl: Acl) {
        let added = self.broker.call(api::CreateAclsRequest { acls: vec![acl] }).await;
        assert_eq!(added, Ok(vec![Ok(())]));
    }

    pub async fn connect_as(&self, user: &str) -> Connection {
        let mut client = self.connect();
        log_in(&mut client, "PLAIN", user, "secret").await.unwrap();
        client
    }
}

impl Connection {
    async fn try_write(&mut self) -> i16 {
        self.produce(0, batch_of_size(1)).await.0
    }

    async fn try_to_add_an_acl(&mut self) -> i16 {
        let creation = AclCreation::default()
            .with_resource_type(ResourceKind::Group as i8)
            .with_resource_name(text(GROUP))
            .with_resource_pattern_type(Pattern::Literal as i8)
            .with_principal(text("User:bob"))
            .with_host(text("*"))
            .with_operation(Read as i8)
            .with_permission_type(Permission::Allow as i8);
        let request = CreateAclsRequest::default().with_creations(vec![creation]);
        self.call(3, request).await.results[0].error_code
    }
}

#[tokio::test(start_paused = true)]
async fn every_mechanism_gives_a_user_its_own_rights_and_an_administrator_all() {
    let rig = with_admin();
    rig.add(allow("ann", Write, TOPIC)).await;
    rig.add(Acl { permission: Permission::Deny, ..allow("root", Write, TOPIC) }).await;
    for mechanism in ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"] {
        for (user, expected) in [("ann", (0, 31)), ("bob", (DENIED, 31)), ("root", (0, 0))] {
            let mut client = rig.connect();
            log_in(&mut client, mechanism, user, "secret").await.unwrap();
            assert_eq!((client.try_write().await, client.try_to_add_an_acl().await), expected);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn without_an_administrator_only_what_has_an_acl_is_closed() {
    let rig = Rig::with(config().users(USERS));
    let (mut ann, mut bob) = (rig.connect_as("ann").await, rig.connect_as("bob").await);
    bob.check_served().await;
    rig.add(allow("ann", Write, TOPIC)).await;
    assert_eq!((ann.try_write().await, bob.try_write().await), (0, DENIED));
    // The cluster is still open, which must not open its topics.
    let deletion = DeleteTopicsRequest::default().with_topic_names(vec![text(TOPIC)]);
    assert_eq!(bob.call(5, deletion).await.responses[0].error_code, DENIED);
    assert_eq!(bob.try_to_add_an_acl().await, 0);

    rig.add(Acl { kind: ResourceKind::Cluster, ..allow("ann", Alter, CLUSTER_RESOURCE) }).await;
    assert_eq!((ann.try_to_add_an_acl().await, bob.try_to_add_an_acl().await), (0, 31));
}

#[tokio::test(start_paused = true)]
async fn a_listener_without_users_stores_acls_and_is_not_bound_by_them() {
    let rig = Rig::new();
    rig.add(Acl { permission: Permission::Deny, ..allow("*", Operation::All, "*") }).await;
    let mut client = rig.connect();
    client.check_served().await;
    assert_eq!(client.try_to_add_an_acl().await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_request_for_several_topics_is_served_for_those_that_are_allowed() {
    let rig = with_admin();
    rig.create("closed", TopicConfig::default());
    rig.add(allow("ann", Operation::All, TOPIC)).await;
    let (mut ann, mut root) = (rig.connect_as("ann").await, rig.connect_as("root").await);
    let mut writes = produce_to("closed", [(0, batch_of_size(5)), (1, batch_of_size(5))]);
    writes.topic_data.extend(produce([(0, batch_of_size(1)), (7, batch_of_size(1))]).topic_data);
    let written = outcomes(&ann.call(9, writes.clone()).await);
    assert_eq!(written, [(DENIED, -1), (DENIED, -1), (0, 0), (3, -1)]);
    assert_eq!(outcomes(&root.call(9, writes).await), [(0, 0), (0, 0), (0, 1), (3, -1)]);

    let mut reads = fetch_all([0, 1], 0);
    reads.topics.insert(0, reads.topics[0].clone().with_topic(text("closed")));
    let mut found = ann.call(12, reads).await;
    for partition in found.responses.remove(0).partitions {
        assert_eq!((partition.error_code, partition.high_watermark), (DENIED, -1));
        assert!(partition.records.unwrap().is_empty());
    }
    assert_eq!(values(&found), ["x", "x"]);
}

#[tokio::test(start_paused = true)]
async fn a_fetch_that_waits_gets_nothing_that_was_written_after_its_right_was_taken() {
    let rig = with_admin();
    rig.add(allow("ann", Read, TOPIC)).await;
    let (mut ann, mut root) = (rig.connect_as("ann").await, rig.connect_as("root").await);
    let id = ann.send(12, fetch(0, 0).with_max_wait_ms(60_000)).await;
    settle().await;
    let filters = vec![AclFilter::default()];
    rig.broker.call(api::DeleteAclsRequest { filters }).await.unwrap();
    assert_eq!(root.try_write().await, 0);
    let found = ann.receive::<FetchRequest>(12, id).await;
    assert_eq!(first(&found).error_code, DENIED);
    assert!(first(&found).records.as_ref().unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn acls_apply_from_the_first_request_after_a_power_cut() {
    let rig = Rig::new();
    rig.add(allow("ann", Write, TOPIC)).await;
    let server = Server::new(rig.after_power_cut().broker, config().users(USERS)).unwrap();
    let mut bob = Connection::over(server.connect());
    log_in(&mut bob, "PLAIN", "bob", "secret").await.unwrap();
    let found = bob.call(12, fetch(0, 0)).await;
    assert_eq!(first(&found).error_code, DENIED);
}

#[tokio::test(start_paused = true)]
async fn an_administrator_must_be_a_user() {
    for line in [
        "admins=carl",
        "admins=",
        "admins=root,",
        "admins:root",
        "Admins : root",
        "admins=User:root",
        "super.users=User:root",
    ] {
        let refusal = Server::new(Rig::new().broker, config().users(format!("{USERS}{line}")));
        assert!(refusal.unwrap_err().to_string().contains("admins="), "{line}");
    }
}
