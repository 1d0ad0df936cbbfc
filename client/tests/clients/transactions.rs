use futures::FutureExt;
use semel_client::testing::{self, Fault, Target};
use semel_client::*;
use tokio::time::sleep;

use crate::rig::*;

#[tokio::test(start_paused = true)]
async fn a_small_transaction_is_one_request_and_one_sync() {
    let rig = Rig::new().await;
    let producer = rig.owner("t").await;
    let mut cost = (0, 0);
    // The first round also looks up the topic and creates files.
    for round in 1..=2 {
        let before = (rig.faults.seen(Target::Any), testing::syncs(&rig.direct).unwrap());
        producer.begin_transaction().unwrap();
        for partition in 0..3 {
            send(&producer, &out(partition), "v").await;
        }
        producer.send_offsets("g", [(input(0), round)].into()).await.unwrap();
        producer.commit_transaction().await.unwrap();
        let after = (rig.faults.seen(Target::Any), testing::syncs(&rig.direct).unwrap());
        cost = (after.0 - before.0, after.1 - before.1);
    }
    assert_eq!(cost, (1, 1));
    assert_eq!(rig.committed(&out(2)).await, ["v", "v"]);
}

#[tokio::test(start_paused = true)]
async fn offsets_of_several_groups_commit_together_and_the_latest_win() {
    let rig = Rig::new().await;
    let producer = rig.owner("t").await;
    producer.begin_transaction().unwrap();
    for (group, offset) in [("a", 1), ("b", 2), ("a", 3)] {
        producer.send_offsets(group, [(input(0), offset)].into()).await.unwrap();
    }
    producer.commit_transaction().await.unwrap();
    for (group, offset) in [("a", 3), ("b", 2)] {
        let found = rig.direct.admin().group_offsets(group).await.unwrap();
        assert_eq!(found, [(input(0), offset)].into());
    }
}

#[tokio::test(start_paused = true)]
async fn empty_transactions_commit_and_abort() {
    let producer = Rig::new().await.owner("t").await;
    for _ in 0..2 {
        producer.begin_transaction().unwrap();
        producer.commit_transaction().await.unwrap();
        producer.begin_transaction().unwrap();
        producer.abort_transaction().await.unwrap();
    }
}

#[tokio::test(start_paused = true)]
async fn calls_out_of_turn_say_what_to_do() {
    let rig = Rig::new().await;
    let misuse = |result, phrase| assert_says(result, ErrorKind::Misuse, &[phrase]);
    misuse(rig.producer(ProducerConfig::new()).await.begin_transaction(), "transactional_id");

    let producer = rig.producer(ProducerConfig::new().transactional_id("t")).await;
    misuse(producer.begin_transaction(), "init_transactions");
    producer.init_transactions().await.unwrap();
    misuse(producer.send(record(&out(0), "v")).await.map(drop), "begin_transaction");
    misuse(producer.send_offsets("g", Offsets::new()).await, "begin_transaction");
    misuse(producer.commit_transaction().await, "begin_transaction");
    misuse(producer.abort_transaction().await, "begin_transaction");
    producer.begin_transaction().unwrap();
    misuse(producer.begin_transaction(), "commit or abort");
    misuse(producer.init_transactions().await, "commit or abort");
    producer.commit_transaction().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_commit_fails_if_any_send_did_though_nobody_looked() {
    for refused_at_once in [true, false] {
        let rig = Rig::new().await;
        let producer = rig.owner("t").await;
        begin_with(&producer, &out(0), "debit").await;
        if refused_at_once {
            let _ = producer.send(ProducerRecord::new("nowhere").value("credit")).await;
        } else {
            rig.faults.inject(Target::Write, Fault::Refuse(ErrorKind::UnknownTopic));
            send(&producer, &out(1), "credit").await;
            sleep(SECOND).await;
        }
        let doomed = (ErrorKind::UnknownTopic, Action::Abort);
        assert_eq!(failure(producer.commit_transaction().await), doomed);
        producer.abort_transaction().await.unwrap();
        assert_eq!(rig.committed(&out(0)).await, NOTHING);
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_whose_reply_is_lost_happens_once() {
    let rig = Rig::new().await;
    let producer = rig.owner("t").await;
    rig.faults.inject(Target::Commit, Fault::LoseReply);
    producer.begin_transaction().unwrap();
    let mut deliveries = Vec::new();
    for value in ["a", "b"] {
        deliveries.push(send(&producer, &out(0), value).await);
    }
    producer.commit_transaction().await.unwrap();
    assert_eq!(deliveries.pop().unwrap().await.unwrap().offset, Some(1));
    assert_eq!(rig.everything(&out(0)).await, ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn a_commit_that_is_never_answered_has_an_unknown_outcome() {
    for (fault, truth) in [(Fault::LoseReply, &["a"][..]), (Fault::LoseRequest, &[])] {
        let rig = Rig::new().await;
        let config = ProducerConfig::new().transactional_id("t").delivery_timeout(SECOND);
        let producer = rig.owner_with(config).await;
        begin_with(&producer, &out(0), "a").await;
        (0..50).for_each(|_| rig.faults.inject(Target::Commit, fault));
        let unknown = (ErrorKind::TimedOut, Action::OutcomeUnknown);
        assert_eq!(failure(producer.commit_transaction().await), unknown);
        assert_eq!(failure(producer.abort_transaction().await), unknown);
        assert_eq!(failure(producer.begin_transaction()), unknown);

        rig.owner("t").await;
        assert_eq!(rig.committed(&out(0)).await, truth);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refusal_after_a_lost_reply_is_not_taken_for_an_abort() {
    let rig = Rig::new().await;
    let producer = rig.owner("t").await;
    begin_with(&producer, &out(0), "a").await;
    rig.faults.inject(Target::Commit, Fault::LoseReply);
    rig.faults.inject(Target::Commit, Fault::Refuse(ErrorKind::Fenced));
    let result = producer.commit_transaction().await;
    assert_eq!(failure(result), (ErrorKind::Fenced, Action::OutcomeUnknown));
    assert_eq!(rig.committed(&out(0)).await, ["a"]);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_commit_goes_on_and_must_be_heard_before_anything_else() {
    let rig = Rig::new().await;
    let producer = rig.owner("t").await;
    begin_with(&producer, &out(0), "a").await;
    assert!(producer.commit_transaction().now_or_never().is_none());
    for _before_and_after_it_ends in 0..2 {
        let misuse = |result| assert_says(result, ErrorKind::Misuse, &["commit_transaction"]);
        misuse(producer.abort_transaction().await);
        misuse(producer.begin_transaction());
        misuse(producer.send(record(&out(0), "b")).await.map(drop));
        sleep(SECOND).await;
    }
    producer.commit_transaction().await.unwrap();
    producer.begin_transaction().unwrap();
    assert_eq!(rig.committed(&out(0)).await, ["a"]);
}

#[tokio::test(start_paused = true)]
async fn stray_requests_cannot_touch_the_next_transaction() {
    for (target, first_commits) in
        [(Target::Commit, true), (Target::Abort, false), (Target::Write, false)]
    {
        let rig = Rig::new().await;
        let producer = rig.owner("t").await;
        let end = async |commit| match commit {
            true => producer.commit_transaction().await.unwrap(),
            false => producer.abort_transaction().await.unwrap(),
        };
        rig.faults.inject(target, Fault::ArriveLate(SECOND));
        begin_with(&producer, &out(0), "first").await;
        end(first_commits).await;
        begin_with(&producer, &out(0), "second").await;
        sleep(SECOND * 2).await;
        end(!first_commits).await;

        let expected = if first_commits { "first" } else { "second" };
        assert_eq!(rig.committed(&out(0)).await, [expected], "{target:?}");
        assert_eq!(rig.everything(&out(0)).await, ["first", "second"], "{target:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_zombie_is_fenced_for_good() {
    let rig = Rig::new().await;
    let zombie = rig.owner("t").await;
    begin_with(&zombie, &out(0), "old").await;
    let heir = rig.owner("t").await;
    begin_with(&heir, &out(0), "new").await;

    let fenced = (ErrorKind::Fenced, Action::Fenced);
    assert_eq!(failure(send(&zombie, &out(0), "older").await.await), fenced);
    assert_eq!(failure(zombie.commit_transaction().await), fenced);
    assert_eq!(failure(zombie.abort_transaction().await), fenced);
    assert_eq!(failure(zombie.init_transactions().await), fenced);
    heir.commit_transaction().await.unwrap();
    assert_eq!(rig.committed(&out(0)).await, ["new"]);
}

#[tokio::test(start_paused = true)]
async fn a_timeout_frees_readers_and_fences_the_owner() {
    let rig = Rig::new().await;
    let config = ProducerConfig::new().transactional_id("t").transaction_timeout(SECOND);
    let producer = rig.owner_with(config).await;
    begin_with(&producer, &out(0), "stuck").await;
    rig.fill(&out(0), &["behind"]).await;
    let start = tokio::time::Instant::now();
    let mut consumer = rig.consumer(read_committed(), &[out(0)]).await;
    assert_eq!(text(&consumer.recv().await.unwrap()), "behind");
    assert!((SECOND..SECOND * 3).contains(&start.elapsed()));
    assert_eq!(failure(producer.commit_transaction().await), (ErrorKind::Fenced, Action::Fenced));
}

#[tokio::test(start_paused = true)]
async fn an_abort_that_times_out_can_be_tried_again() {
    let rig = Rig::new().await;
    let config = ProducerConfig::new().transactional_id("t").delivery_timeout(SECOND);
    let producer = rig.owner_with(config).await;
    begin_with(&producer, &out(0), "sent").await;
    let unsent = send(&producer, &out(0), "unsent").await;
    (0..50).for_each(|_| rig.faults.inject(Target::Abort, Fault::LoseReply));
    assert_eq!(failure(producer.abort_transaction().await), (ErrorKind::TimedOut, Action::Retry));
    assert_eq!(failure(unsent.await).0, ErrorKind::Aborted);
    assert_eq!(failure(producer.commit_transaction().await).1, Action::Abort);

    rig.faults.clear();
    producer.abort_transaction().await.unwrap();
    begin_with(&producer, &out(0), "next").await;
    producer.commit_transaction().await.unwrap();
    assert_eq!(rig.committed(&out(0)).await, ["next"]);
}

#[tokio::test(start_paused = true)]
async fn closing_or_dropping_a_producer_aborts_its_transaction() {
    let rig = Rig::new().await;
    let (closed, dropped) = (rig.owner("closed").await, rig.owner("dropped").await);
    begin_with(&closed, &out(0), "no").await;
    begin_with(&dropped, &out(0), "no").await;
    rig.fill(&out(0), &["behind"]).await;
    closed.close().await.unwrap();
    drop(dropped);
    assert_eq!(rig.committed(&out(0)).await, ["behind"]);
}

#[tokio::test(start_paused = true)]
async fn a_producer_outlives_the_epochs_of_its_id() {
    let rig = Rig::new().await;
    let producer = rig.owner("t").await;
    let around_the_change = 32_760..32_775;
    for round in 0..around_the_change.end {
        producer.begin_transaction().unwrap();
        if around_the_change.contains(&round) {
            rig.faults.inject(Target::Commit, Fault::LoseReply);
            send(&producer, &out(0), &round.to_string()).await;
        }
        producer.commit_transaction().await.unwrap();
    }
    assert_eq!(rig.committed(&out(0)).await, numbers(around_the_change));
}
