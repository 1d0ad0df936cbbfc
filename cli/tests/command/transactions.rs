use serde_json::json;

use crate::support::{Broker, failed};

#[test]
fn an_open_transaction_names_the_groups_that_it_holds_back() {
    let (broker, semel) = Broker::start();
    semel.run("topic create t --partitions 2");
    semel.produce("t", "a\nb\n");
    semel.run("group reset held --topic t --to earliest");
    semel.run("group reset free --topic t --partition 1 --to earliest");
    let (ann, bob) = (broker.transactional("ann"), broker.transactional("bob"));
    ann.open("t", "open");
    bob.open("t", "done").commit().unwrap();

    let listed = semel.json("txn list");
    let [open] = &listed.as_array().unwrap()[..] else { panic!("{listed}") };
    assert_eq!(
        json!([open["id"], open["state"], open["timeout_ms"]]),
        json!(["ann", "Ongoing", 60_000])
    );
    assert!(open["age_ms"].is_u64());
    let partition =
        json!({"topic": "t", "partition": 0, "first_offset": 2, "holds_back": ["held"]});
    assert_eq!(open["partitions"], json!([partition]));
    let table =
        "TOPIC  PARTITION  FIRST-OFFSET  HOLDS-BACK\nt              0             2  held\n";
    assert!(semel.run("txn describe ann").ends_with(table));
    assert_eq!(semel.json("txn list --all")[1]["state"], "CompleteCommit");
}

#[test]
fn an_abort_frees_readers_and_fences_the_producer() {
    let (broker, semel) = Broker::start();
    semel.run("topic create t");
    let ann = broker.transactional("ann");
    ann.open("t", "stuck");
    semel.produce("t", "behind\n");
    assert_eq!(semel.run("consume t"), "");
    semel.run("txn abort ann");
    assert_eq!(semel.run("consume t"), "behind\n");
    ann.commit().unwrap_err();
    assert_eq!(semel.run("consume t"), "behind\n");
}

#[test]
fn a_producer_with_nothing_open_is_not_fenced() {
    let (broker, semel) = Broker::start();
    semel.run("topic create t");
    let ann = broker.transactional("ann");
    semel.fail("txn abort ann", 1, "ann has no transaction to abort");
    semel.fail("txn abort nobody", 1, "no such id");
    ann.open("t", "a").commit().unwrap();
    assert_eq!(semel.json("txn list --all").as_array().unwrap().len(), 1);
}

#[test]
fn an_atomic_load_that_was_aborted_fails() {
    let (_broker, semel) = Broker::start();
    let mut load = semel.start("produce t --atomic --transactional-id load");
    load.feed("a\n");
    semel.await_output("consume t --isolation uncommitted", "a\n");
    semel.run("txn abort load");
    failed(load.finish(), 1, "cannot commit: the transaction was aborted");
    assert_eq!(semel.run("consume t"), "");
}
