//! Settings, logins and a network that fails, against our own listener.

use std::sync::atomic::Ordering::SeqCst;

use semel_client::*;

use crate::relay::{END_TRANSACTION, JOIN_GROUP, NO_REQUEST, Relay};
use crate::rig::*;

/// An address at which this test listens, and never answers.
fn silent_address() -> (std::net::TcpListener, String) {
    let socket = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = socket.local_addr().unwrap().to_string();
    (socket, address)
}

#[tokio::test]
async fn connecting_fails_in_time_if_no_broker_answers() {
    let (_socket, address) = silent_address();
    let connected = Client::kafka(KafkaConfig::new(&address).timeout(MS * 300)).await;
    assert_says(connected, ErrorKind::Unavailable, &[&address]);
}

#[tokio::test]
async fn settings_that_break_a_guarantee_are_refused_and_secrets_stay_hidden() {
    let (_socket, address) = silent_address();
    let refused = [
        "enable.auto.commit",
        "auto.commit.enable",
        "topic.auto.offset.reset",
        "request.required.acks",
        "isolation.level",
        "partitioner",
        "transactional.id",
        "sasl.pasword",
        "sasl.password",
    ];
    for key in refused {
        let config = KafkaConfig::new(&address).set(key, "sesame");
        assert!(!format!("{config:?}").contains("sesame"));
        let error = Client::kafka(config).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config, "{key}: {error}");
        assert!(!format!("{error} {error:?}").contains("sesame"), "{error}");
    }
    let acks = Client::kafka(KafkaConfig::new(&address).set("request.required.acks", "1")).await;
    assert_says(acks, ErrorKind::Config, &["acks", "ProducerConfig"]);
    assert_says(Client::kafka(KafkaConfig::new(" ")).await, ErrorKind::Config, &["no broker"]);
}

#[tokio::test]
async fn a_token_hook_that_fails_is_named() {
    let (_socket, address) = silent_address();
    let config = KafkaConfig::new(address)
        .set("security.protocol", "sasl_plaintext")
        .oauth_tokens(|| Err("the issuer is asleep"));
    assert_says(Client::kafka(config).await, ErrorKind::Denied, &["the issuer is asleep"]);
}

#[tokio::test]
async fn tls_and_scram_let_in_only_those_who_should_be() {
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    let (dir, server) = (tempfile::tempdir().unwrap(), Client::in_memory());
    let [certificate, key] = ["cert", "key"].map(|name| dir.path().join(name));
    std::fs::write(&certificate, made.cert.pem()).unwrap();
    std::fs::write(&key, made.signing_key.serialize_pem()).unwrap();
    let config = ListenConfig::new("127.0.0.1:0").tls(certificate, key);
    let listener = server.listen(config.users("ann:open sesame")).await.unwrap();
    let untrusting = KafkaConfig::new(listener.local_addr().to_string())
        .set("security.protocol", "sasl_ssl")
        .set("sasl.mechanism", "SCRAM-SHA-256")
        .set("sasl.username", "ann")
        .set("sasl.password", "open sesame");
    let config = untrusting.clone().set("ssl.ca.pem", made.cert.pem());

    assert_says(Client::kafka(untrusting).await, ErrorKind::Denied, &["certificate"]);
    let wrong = config.clone().set("sasl.password", "open barley");
    assert_says(Client::kafka(wrong).await, ErrorKind::Denied, &["log in"]);
    for mechanism in ["SCRAM-SHA-256", "SCRAM-SHA-512"] {
        let client = Client::kafka(config.clone().set("sasl.mechanism", mechanism)).await.unwrap();
        let rig = Rig::on(client, None).await;
        let writes = vec![(rig.out(0), buffer(&["secret"]))];
        rig.owner("t").await.transact(writes, rig.claim(1)).await.unwrap();
        assert_eq!(rig.committed(&rig.out(0)).await, ["secret"]);
    }
}

#[tokio::test]
async fn the_incarnation_is_the_brokers_topic_id_and_look_ups_share_connections() {
    let (relay, rig) = Relay::start(|config| config).await;
    let topic = &rig.name("in");
    let direct = relay.direct.admin().describe_topic(topic).await.unwrap();
    let mut remote = rig.admin.describe_topic(topic).await.unwrap();
    // Kafka's protocol has no place for it.
    assert_eq!(std::mem::replace(&mut remote.history, direct.history.clone()), None);
    assert_eq!(remote, direct);

    rig.consumer(rig.in_group(), &direct.topic_partitions()).await;
    let before = relay.connections.load(SeqCst);
    for _ in 0..30 {
        rig.consumer(rig.in_group(), &direct.topic_partitions()).await.lag().await.unwrap();
    }
    assert!(relay.connections.load(SeqCst) < before + 3);
}

#[tokio::test]
async fn a_cluster_that_goes_away_is_named_by_every_call() {
    let (relay, rig) = Relay::start(|config| config.timeout(SECOND * 3)).await;
    let (at, config) = (&rig.out(0), ProducerConfig::new().delivery_timeout(SECOND * 3));
    let (plain, owner) = (rig.producer(config.clone()).await, rig.owner_with("t", config).await);
    let writes = || vec![(at.clone(), buffer(&["v"]))];
    plain.write_all(writes()).await.unwrap();
    let mut consumer = rig.consumer(rig.in_group(), &[rig.input(0)]).await;
    consumer.poll_batches(MS).await.unwrap();

    relay.is_down.store(true, SeqCst);
    within_time(async {
        let (group, topic) = (rig.group(), rig.name("in"));
        let failures = tokio::join!(
            async { plain.write_all(writes()).await.map(drop) },
            async { owner.transact(writes(), rig.claim(1)).await.map(drop) },
            async { consumer.recv().await.map(drop) },
            async { rig.admin.group_offsets(&group).await.map(drop) },
            async { rig.admin.describe_topic(&topic).await.map(drop) },
        );
        for failure in <[_; 5]>::from(failures) {
            assert_says(failure, ErrorKind::Unavailable, &["cannot reach", &relay.address]);
        }
        relay.is_down.store(false, SeqCst);
        rig.fill(&rig.input(0), &["back"]).await;
        assert_eq!(text(&consumer.recv().await.unwrap()), "back");
    })
    .await;
}

#[tokio::test]
async fn a_commit_whose_reply_is_lost_is_repeated_or_has_an_unknown_outcome() {
    let (relay, rig) = Relay::start(|config| config).await;
    let transact = async |producer: &Producer, offset: i64| {
        let writes = vec![(rig.out(0), buffer(&[offset.to_string()]))];
        producer.transact(writes, rig.claim(offset)).await
    };
    within_time(async {
        let patient = rig.owner("t").await;
        relay.loses_replies_to.store(END_TRANSACTION, SeqCst);
        let (written, ()) = tokio::join!(transact(&patient, 0), async {
            until(async || relay.lost.load(SeqCst) > 0).await;
            relay.loses_replies_to.store(NO_REQUEST, SeqCst);
        });
        written.unwrap();

        let hasty = rig.owner_with("t", ProducerConfig::new().delivery_timeout(SECOND * 3)).await;
        relay.loses_replies_to.store(END_TRANSACTION, SeqCst);
        assert_eq!(transact(&hasty, 1).await.unwrap_err().action(), Action::OutcomeUnknown);
        assert_eq!(transact(&hasty, 1).await.unwrap_err().action(), Action::OutcomeUnknown);

        // The commit is refused only because it was sent again after a successor had come.
        let (replaced, before) =
            (rig.owner("u").await, rig.end(&rig.out(0), read_committed()).await);
        let (refused, ()) = tokio::join!(transact(&replaced, 2), async {
            rig.await_stable(&rig.out(0), before + 2).await;
            let successor = ProducerConfig::new().transactional_id(rig.name("u"));
            relay.direct.producer(successor).await.unwrap().init_transactions().await.unwrap();
            relay.loses_replies_to.store(NO_REQUEST, SeqCst);
        });
        assert_eq!(refused.unwrap_err().action(), Action::OutcomeUnknown);
        assert_eq!(rig.committed(&rig.out(0)).await, numbers(0..3));
        assert_eq!(
            rig.admin.group_offsets(&rig.group()).await.unwrap().get(&rig.input(0)),
            Some(2)
        );
    })
    .await;
}

#[tokio::test]
async fn pausing_fetches_nothing_twice_and_a_member_fetches_nothing() {
    const BYTES: usize = 12_000_000;
    let (relay, rig) = Relay::start(|config| config).await;
    let (at, idle) = (rig.input(0), rig.input(1));
    rig.fill(&at, &vec!["x".repeat(1_000); BYTES / 1_000]).await;
    within_time(async {
        let member = rig.client.join(rig.in_group(), at.topic()).await.unwrap();
        assigned(&member).await;
        tokio::time::sleep(MS * 300).await;
        assert_eq!(relay.fetched_bytes.load(SeqCst), 0);

        let config = read_committed().partition_fetch_bytes(256 << 10);
        let mut consumer = rig.consumer(config, &[at.clone(), idle]).await;
        let mut read = values(&consumer.poll_batches(SECOND).await.unwrap()).len();
        consumer.pause(std::slice::from_ref(&at)).unwrap();
        consumer.poll_batches(SECOND).await.unwrap();
        assert!(relay.fetched_bytes.load(SeqCst) < BYTES / 2);
        while read < BYTES / 1_000 {
            consumer.resume(std::slice::from_ref(&at)).unwrap();
            read += values(&consumer.poll_batches(SECOND).await.unwrap()).len();
            consumer.pause(std::slice::from_ref(&at)).unwrap();
            consumer.poll_batches(MS).await.unwrap();
        }
        assert!(relay.fetched_bytes.load(SeqCst) < BYTES + BYTES / 10);
    })
    .await;
}

#[tokio::test]
async fn a_static_member_that_is_dropped_while_it_joins_hears_of_its_loss() {
    let (relay, rig) = Relay::start(|config| config).await;
    let (topic, config) = (&rig.name("in"), rig.in_group().session_timeout(SECOND * 600));
    within_time(async {
        let member = rig.client.join(config.clone().instance_id("one"), topic).await.unwrap();
        assert_eq!(assigned(&member).await, [0, 1, 2]);

        relay.loses.store(JOIN_GROUP, SeqCst);
        let other = relay.direct.join(config, topic).await.unwrap();
        let (taken, ()) = tokio::join!(assigned(&other), async {
            until(async || relay.lost.load(SeqCst) > 0).await;
            relay.direct.admin().remove_static_member(&rig.group(), "one").await.unwrap();
        });
        assert_eq!(taken, [0, 1, 2]);
        other.leave().await.unwrap();

        relay.loses.store(NO_REQUEST, SeqCst);
        assert!(matches!(change(&member).await, MemberChange::Lost));
        assert_eq!(assigned(&member).await, [0, 1, 2]);
    })
    .await;
}
