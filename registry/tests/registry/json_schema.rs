use semel_operators::engine::Cause;
use semel_registry::{JsonSchema, Schema};
use serde_json::{Value, json};

use crate::support::*;

#[test]
fn only_what_the_schema_and_its_references_allow_is_written() {
    let (fake, registry) = start();
    let cents = json!({ "type": "integer", "minimum": 1 }).to_string();
    fake.add("cents", json!({ "schema": cents, "schemaType": "JSON" }));
    let order = json!({ "type": "object", "properties": { "cents": { "$ref": "cents.json" } } });
    let codec = JsonSchema::new(
        &registry,
        Schema::new(order.to_string()).reference("cents.json", "cents", 1),
    );
    let bytes = write(&codec, &json!({ "cents": 5 })).unwrap();
    assert_eq!(bytes, b"\0\0\0\0\x02{\"cents\":5}");
    assert_eq!(read::<Value>(&codec, &bytes).unwrap(), json!({ "cents": 5 }));
    refused(write(&codec, &json!({ "cents": 0 })), "at '/cents'");
    refused(read::<Value>(&codec, &[&bytes[..5], &[b'['; 100_000]].concat()), "recursion limit");
    refused(
        read::<Value>(&codec, &[add(&fake, &json!("int")), b"2".into()].concat()),
        "it is Avro",
    );
    assert_eq!(
        shown(&registry, &[&bytes[..5], b"{\n\t\"a\": 1\n}"].concat()).unwrap(),
        "{\"a\": 1}"
    );
}

#[test]
fn a_reference_is_never_read_from_a_file() {
    let ((_fake, registry), dir) = (start(), tempfile::tempdir().unwrap());
    let path = dir.path().join("any.json");
    std::fs::write(&path, "{}").unwrap();
    let schema = json!({ "$ref": format!("file://{}", path.display()) }).to_string();
    fails(
        write(&JsonSchema::new(&registry, schema), &1),
        Cause::Program,
        "not among the references",
    );
}
