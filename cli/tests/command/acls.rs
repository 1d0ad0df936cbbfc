use serde_json::json;

use crate::support::Semel;

#[test]
fn acls_are_added_listed_by_what_they_apply_to_and_removed_exactly() {
    let semel = Semel::on_directory();
    let own = "--user ann --operation read,write --topic pay- --prefix";
    semel.run(&format!("acl add {own}"));
    semel.run("acl add --user * --operation all --topic pay-secret --deny --host 10.0.0.0/8");
    semel.run("acl add --user User:bob --operation Describe --cluster");
    assert_eq!(
        semel.run("acl list --user ann"),
        "RESOURCE  NAME        PATTERN  PRINCIPAL  HOST        OPERATION  PERMISSION\n\
         topic     pay-        prefix   User:ann   *           read       allow\n\
         topic     pay-        prefix   User:ann   *           write      allow\n\
         topic     pay-secret  literal  User:*     10.0.0.0/8  all        deny\n"
    );
    let count = |flags: &str| semel.json(&format!("acl list {flags}")).as_array().unwrap().len();
    assert_eq!(["--topic pay-secret", "--topic pay-x", "--group pay-x"].map(count), [3, 2, 0]);
    assert_eq!(
        semel.json("acl list --cluster"),
        json!([{"resource": "cluster", "name": "kafka-cluster", "prefix": false,
            "principal": "User:bob", "host": "*", "operation": "describe", "deny": false}])
    );

    semel.fail(&format!("acl remove {own} --operation delete"), 1, "no such ACL for delete");
    assert_eq!(count("--topic pay-x"), 2);
    semel.run(&format!("acl remove {own}"));
    assert_eq!(["--topic pay-secret", "--user bob"].map(count), [1, 2]);

    semel.fail("acl add --user ann --operation read --topic t --host here", 1, "is no host");
    semel.fail("acl add --user ann --operation read", 2, "--topic");
    semel.fail("acl add --user ann --operation read --topic t --cluster", 2, "cannot be used");
}

#[test]
fn a_user_does_what_an_administrator_has_allowed() {
    let host = Semel::with("");
    host.write("users", "admins=root\nroot:secret\nann:secret\n");
    let (_server, address) = host.serve("--listen 127.0.0.1:0 --users-file users");
    let [root, ann] = ["root", "ann"].map(|user| Semel::logged_in(&address, user));
    root.produce("t", "a\n");
    let right = "--user ann --operation read --topic t";
    for line in ["consume t", "acl list", &format!("acl add {right}")] {
        ann.fail(line, 1, "not allowed");
    }
    root.run(&format!("acl add {right}"));
    assert_eq!(ann.run("consume t"), "a\n");
    ann.fail("topic delete t", 1, "not allowed");
    root.run(&format!("acl remove {right}"));
    ann.fail("consume t", 1, "not allowed");
}

#[cfg(feature = "kafka")]
#[tokio::test]
async fn a_denied_load_fails_at_once_and_names_the_right() {
    use semel::client::KafkaConfig;
    use semel::{FileSource, Job, Runtime, Text, Topic};

    let host = Semel::with("");
    host.write("users", "admins=root\nroot:secret\nann:secret\n");
    let (_server, address) = host.serve("--listen 127.0.0.1:0 --users-file users");
    let root = Semel::logged_in(&address, "root");
    root.run("topic create orders");
    for resource in ["topic", "group", "transactional-id"] {
        root.run(&format!("acl add --user ann --operation all --{resource} *"));
    }
    root.run("acl add --user ann --operation write --topic orders --deny");
    let config = KafkaConfig::new(address)
        .set("security.protocol", "sasl_plaintext")
        .set("sasl.mechanism", "PLAIN")
        .set("sasl.username", "ann")
        .set("sasl.password", "secret");
    let (job, orders) = (Job::new("copy"), Topic::<(), Text>::text("orders"));
    job.read(&orders).write(&Topic::text("out"));
    let app = Runtime::kafka(config).state_dir(host.path("state")).start(&job).await.unwrap();
    host.write("lines", "a\n");
    let error = app.load(&orders, FileSource::text(host.path("lines"))).await.unwrap_err();
    assert!(["orders", "right Write"].iter().all(|it| error.to_string().contains(it)), "{error}");
    app.shutdown().await.unwrap();
}
