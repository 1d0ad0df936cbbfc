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
    let [root, ann] = ["root", "ann"].map(|user| {
        Semel::with(&format!(
            "--brokers {address} -X security.protocol=sasl_plaintext -X sasl.mechanism=PLAIN \
             -X sasl.username={user} -X sasl.password=secret"
        ))
    });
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
