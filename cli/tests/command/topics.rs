use serde_json::json;

use crate::support::{Broker, Semel};

#[test]
fn a_topic_lives_the_same_life_in_a_directory_and_on_a_server() {
    let (_broker, remote) = Broker::start();
    for semel in [Semel::on_directory(), remote] {
        let created = semel.run("topic create orders --partitions 2 --config retention.ms=5000");
        assert_eq!(created, "orders: created, with 2 partitions\n");
        semel.produce("orders --partition 1", "tea\nmilk\n");
        assert_eq!(
            semel.run("topic list"),
            "TOPIC   PARTITIONS  REPLICAS\norders           2         1\n"
        );

        semel.run("topic alter orders --partitions 3 --config segment.ms=9 --unset retention.ms");
        let described = semel.json("topic describe orders");
        assert_eq!(described["config"], json!({"segment.ms": "9"}));
        let ends = described["partitions"].as_array().unwrap().iter().map(|it| &it["end"]);
        assert_eq!(Vec::from_iter(ends), [0, 2, 0]);
        assert_eq!(semel.json("topic describe orders --all")["config"]["cleanup.policy"], "delete");

        assert_eq!(semel.run("topic delete orders"), "orders: deleted\n");
        assert_eq!(semel.json("topic list"), json!([]));
    }
}

#[test]
fn what_is_there_or_missing_is_an_error_unless_accepted() {
    let (_broker, semel) = Broker::start();
    semel.run("topic create t --partitions 2");
    semel.fail("topic create t", 1, "add --if-not-exists");
    let kept = semel.json("topic create t --partitions 5 --if-not-exists");
    assert_eq!(kept, json!({"topic": "t", "outcome": "exists", "partitions": 2}));
    for line in ["topic describe u", "topic delete u", "topic alter u --partitions 2", "consume u"]
    {
        semel.fail(line, 1, "no such topic; `semel topic list`");
    }
    assert_eq!(semel.run("topic delete u --if-exists"), "u: absent\n");
    assert_eq!(semel.json("topic list").as_array().unwrap().len(), 1);
}

#[test]
fn a_refused_change_names_its_cause_and_changes_nothing() {
    let (_broker, semel) = Broker::start();
    semel.fail("topic create ../t", 1, "../t");
    semel.fail("topic create t --config retention=1", 1, "retention");
    semel.fail("topic create t --partitions 2000000000", 1, "partitions");
    semel.run("topic create t --partitions 2");
    semel.fail("topic alter t --partitions 1", 1, "cannot lose any");
    semel.fail("topic alter t --partitions 3 --config retention.ms=soon", 1, "retention.ms");
    assert_eq!(
        semel.json("topic list"),
        json!([{"topic": "t", "partitions": 2, "replication_factor": 1}])
    );
}
