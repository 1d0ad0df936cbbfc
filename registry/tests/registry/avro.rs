use std::collections::BTreeMap;

use semel::Topic;
use semel::codec::Utf8;
use semel_operators::engine::Cause;
use semel_registry::{AnyFormat, Avro, Registry, Schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::support::*;

fn avro(registry: &Registry, schema: &Value) -> Avro {
    Avro::new(registry, schema.to_string())
}

fn logical(base: &str, name: &str) -> Value {
    json!({ "type": base, "logicalType": name })
}

fn decimal(precision: u32, scale: u32) -> Value {
    json!({ "type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale })
}

#[test]
fn each_type_has_the_bytes_that_the_specification_gives() {
    let (_fake, registry) = start();
    let fixed = json!({
        "type": "fixed", "name": "F", "size": 3, "logicalType": "decimal", "precision": 6, "scale": 2,
    });
    let cases: [(Value, Value, &[u8]); 19] = [
        (json!("long"), json!(i64::MIN), b"\xff\xff\xff\xff\xff\xff\xff\xff\xff\x01"),
        (json!("long"), json!(i64::MAX), b"\xfe\xff\xff\xff\xff\xff\xff\xff\xff\x01"),
        (json!("float"), json!(-2.0), &[0, 0, 0, 0xc0]),
        (json!("long"), json!(-65), &[0x81, 1]),
        (json!("string"), json!("é"), &[4, 0xc3, 0xa9]),
        (json!("bytes"), json!([7, 8]), &[7, 8]),
        (json!("double"), json!(1.0), &[0, 0, 0, 0, 0, 0, 0xf0, 0x3f]),
        (json!(["null", "int"]), json!(3), &[2, 6]),
        (json!(["int", "null"]), json!(null), &[2]),
        (json!({ "type": "enum", "name": "E", "symbols": ["A", "B"] }), json!("B"), &[2]),
        (
            json!({ "type": "map", "values": "int" }),
            json!({"a": 1, "b": 2}),
            b"\x04\x02a\x02\x02b\x04\0",
        ),
        (record("One", json!([{ "name": "a", "type": "boolean" }])), json!({ "a": true }), &[1]),
        (decimal(5, 2), json!("1.28"), &[4, 0, 0x80]),
        (decimal(5, 2), json!("-0.01"), &[2, 0xff]),
        (fixed, json!("-1.29"), &[0xff, 0xff, 0x7f]),
        (logical("int", "date"), json!("1969-12-31"), &[1]),
        (logical("int", "time-millis"), json!("00:00:00.002"), &[4]),
        (logical("long", "timestamp-micros"), json!("1969-12-31T23:59:59.999999Z"), &[1]),
        (logical("long", "local-timestamp-millis"), json!("1970-01-01T00:00:00.001"), &[2]),
    ];
    for (schema, value, bytes) in cases {
        let codec = avro(&registry, &schema);
        let written = write(&codec, &value).unwrap();
        assert_eq!(&written[5..], bytes, "{schema}");
        assert_eq!(read::<Value>(&codec, &written).unwrap(), value, "{schema}");
    }
    let (codec, never) =
        (avro(&registry, &logical("long", "timestamp-millis")), json!("9999-12-31T23:59:59Z"));
    assert_eq!(read::<Value>(&codec, &write(&codec, &never).unwrap()).unwrap(), never);
}

#[test]
fn nothing_is_rounded_or_dropped_in_writing() {
    let (_fake, registry) = start();
    let one = |name| record(name, json!([{ "name": "a", "type": "int" }]));
    let cases = [
        (decimal(5, 2), json!("1.005"), "more than 2 places"),
        (decimal(5, 2), json!("1000.00"), "precision of 5"),
        (decimal(30, 20), json!(0.1 + 0.2), "as text"),
        (json!("int"), json!(1u64 << 31), "does not fit"),
        (json!("float"), json!(1e300), "float"),
        (logical("long", "timestamp-millis"), json!("2026-01-01T00:00:00.0001Z"), "finer"),
        (logical("long", "timestamp-millis"), json!("2026-01-01T00:00:00"), "such as"),
        (logical("long", "local-timestamp-millis"), json!("2026-01-01T00:00:00+02:00"), "such as"),
        (logical("int", "date"), json!("2026-01-01T10:00:00"), "such as"),
        (one("R"), json!({ "a": 1, "b": 2 }), "no field `b`"),
        (one("R"), json!({}), "`a` is missing"),
        (json!([one("R"), one("S")]), json!({ "a": 1 }), "fits both R and S"),
    ];
    for (schema, value, words) in cases {
        refused(write(&avro(&registry, &schema), &value), words);
    }
}

#[test]
fn older_and_newer_records_are_resolved() {
    let (fake, registry) = start();
    let kind =
        |symbols: Value| json!({ "type": "enum", "name": "K", "symbols": symbols, "default": "X" });
    let reader = record(
        "Order",
        json!([
            { "name": "total", "type": "double" },
            { "name": "buyer", "aliases": ["customer"], "type": ["null", "string"] },
            { "name": "kind", "type": kind(json!(["X", "B"])) },
            { "name": "fee", "type": decimal(4, 2), "default": "\u{ff}" },
            { "name": "day", "type": logical("int", "date"), "default": 1 },
            { "name": "note", "type": ["null", "string"], "default": null },
            { "name": "rank", "type": ["null", "int"], "default": 3 },
        ]),
    );
    let writer = record(
        "Order",
        json!([
            { "name": "kind", "type": kind(json!(["B", "NEW", "X"])) },
            { "name": "extra", "type": { "type": "array", "items": "long" }, "default": "not valid" },
            { "name": "customer", "type": "string" },
            { "name": "total", "type": "int" },
        ]),
    );
    let (codec, prefix) = (avro(&registry, &reader), add(&fake, &writer));
    for (symbol, kind) in [(0, "B"), (2, "X")] {
        // The array's block has a negative count, and so a size.
        let bytes = [&prefix[..], &[symbol, 1, 2, 8, 0, 2, b'c', 14]].concat();
        let expected = json!({
            "total": 7.0, "buyer": "c", "kind": kind, "fee": "-0.01", "day": "1970-01-02", "note": null,
            "rank": 3,
        });
        assert_eq!(read::<Value>(&codec, &bytes).unwrap(), expected);
    }
}

#[test]
fn what_does_not_resolve_fails_its_record() {
    let (fake, registry) = start();
    let symbols = |symbols| json!({ "type": "enum", "name": "E", "symbols": [symbols] });
    let cases: [(Value, Value, &[u8], &str); 7] = [
        (json!("long"), json!("int"), &[2], "long does not match the reader's int"),
        (json!(["null", "int"]), json!("int"), &[0], "null does not match"),
        (record("Refund", json!([])), record("Sale", json!([])), &[], "Refund does not match"),
        (
            record("R", json!([])),
            record("R", json!([{"name": "a", "type": "int"}])),
            &[],
            "no default",
        ),
        (symbols("A"), symbols("B"), &[0], "neither A nor a default"),
        (
            logical("long", "timestamp-millis"),
            logical("long", "local-timestamp-millis"),
            &[0],
            "local",
        ),
        (json!("int"), json!("int"), &[2, 2], "1 bytes are left over"),
    ];
    for (writer, reader, bytes, words) in cases {
        refused(
            read::<Value>(&avro(&registry, &reader), &[&add(&fake, &writer), bytes].concat()),
            words,
        );
    }
}

#[test]
fn a_change_of_unit_or_scale_keeps_the_meaning() {
    let (fake, registry) = start();
    let [millis, micros] = ["timestamp-millis", "timestamp-micros"].map(|it| logical("long", it));
    let bytes = |schema, number| [add(&fake, schema), long(number)].concat();
    assert_eq!(read::<i64>(&avro(&registry, &micros), &bytes(&millis, 5)).unwrap(), 5000);
    assert_eq!(read::<i64>(&avro(&registry, &millis), &bytes(&micros, 5000)).unwrap(), 5);
    for (written, count, text) in
        [(5999, 5, "1970-01-01T00:00:00.005Z"), (-1, -1, "1969-12-31T23:59:59.999Z")]
    {
        let (codec, bytes) = (avro(&registry, &millis), bytes(&micros, written));
        assert_eq!(read::<i64>(&codec, &bytes).unwrap(), count);
        assert_eq!(read::<String>(&codec, &bytes).unwrap(), text);
    }
    refused(read::<i64>(&AnyFormat::new(&registry), &bytes(&micros, 5)), "its unit");

    let (codec, bytes) =
        (avro(&registry, &decimal(9, 2)), [add(&fake, &decimal(9, 3)), vec![2, 125]].concat());
    assert_eq!(read::<String>(&codec, &bytes).unwrap(), "0.125");
    assert_eq!(read::<f64>(&codec, &bytes).unwrap(), 0.125);
    refused(read::<i64>(&codec, &bytes), "0.125");
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Payment {
    Card { id: i32 },
    Cash { id: i32 },
    String(String),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Sale {
    payment: Option<Payment>,
    tags: BTreeMap<String, Vec<u8>>,
    next: Option<Box<Sale>>,
}

fn sale_schema() -> Value {
    let id = json!([{ "name": "id", "type": "int" }]);
    record(
        "Sale",
        json!([
            { "name": "payment", "type": ["null", record("Card", id.clone()), record("Cash", id), "string"] },
            { "name": "tags", "type": { "type": "map", "values": "bytes" } },
            { "name": "next", "type": ["null", "Sale"] },
        ]),
    )
}

fn sale(rng: &mut fastrand::Rng) -> Sale {
    let payment = match rng.u8(..4) {
        0 => None,
        1 => Some(Payment::Card { id: rng.i32(..) }),
        2 => Some(Payment::Cash { id: rng.i32(..) }),
        _ => Some(Payment::String(rng.char(..).into())),
    };
    let tags = (0..rng.u8(..4)).map(|it| (it.to_string(), vec![rng.u8(..); it.into()])).collect();
    Sale { payment, tags, next: rng.bool().then(|| sale(rng).into()) }
}

#[test]
fn unions_keep_their_branch_and_damage_never_panics() {
    let ((_fake, registry), mut rng) = (start(), fastrand::Rng::with_seed(1));
    let codec = avro(&registry, &sale_schema());
    for _ in 0..300 {
        let sale = sale(&mut rng);
        let mut bytes = write(&codec, &sale).unwrap();
        assert_eq!(read::<Sale>(&codec, &bytes).unwrap(), sale);
        refused(read::<Sale>(&codec, &bytes[..rng.usize(5..bytes.len())]), "with schema 1");
        let at = rng.usize(5..bytes.len());
        bytes[at] = rng.u8(..);
        if let Err(error) = read::<Sale>(&codec, &bytes) {
            assert!(!error.to_string().contains("panicked"), "{error}");
        }
    }
    let cash = Sale {
        payment: Some(Payment::Cash { id: 1 }),
        tags: [("k".into(), vec![255])].into(),
        next: None,
    };
    let json = shown(&registry, &write(&codec, &cash).unwrap()).unwrap();
    assert_eq!(json, r#"{"payment":{"Cash":{"id":1}},"tags":{"k":"/w=="},"next":null}"#);
}

#[test]
fn hostile_lengths_and_depths_are_refused() {
    let (fake, registry) = start();
    let array = |items: &str| json!({ "type": "array", "items": items });
    let list = record("L", json!([{ "name": "next", "type": ["null", "L"] }]));
    let cases = [
        (json!("string"), long(1 << 60), "ends before"),
        (json!("string"), long(60 << 20), "ends before"),
        (json!("string"), long(-1), "negative"),
        (json!("string"), vec![2, 0xff], "not UTF-8"),
        (json!("long"), [vec![0xff; 9], vec![2]].concat(), "too many bits"),
        (json!("long"), vec![0x80; 100], "too many bits"),
        (json!("int"), long(1 << 31), "too many bits"),
        (json!("boolean"), vec![2], "neither 0 nor 1"),
        (json!(["null", "int"]), long(2), "no such branch"),
        (json!(["null", "int"]), long(-1), "no such branch"),
        (json!({ "type": "fixed", "name": "F", "size": 1u64 << 50 }), vec![], "ends before"),
        (array("null"), [long(100_000), long(0)].concat(), "too many values"),
        (array("null"), [long(4000).repeat(1000), long(0)].concat(), "too many values"),
        (array("long"), [long(i64::MIN), long(1)].concat(), "too many values"),
        (list.clone(), vec![2; 100_000], "levels of nesting"),
        (record("R", json!([{ "name": "r", "type": "R" }])), vec![], "levels of nesting"),
        (decimal(9, 2), [long(100_000), vec![1; 100_000]].concat(), "at most 1000 digits"),
        (decimal(u32::MAX, u32::MAX), vec![2, 1], "at most 1000 digits"),
        (json!({ "type": "nonsense" }), vec![], "not valid Avro"),
    ];
    for (schema, bytes, words) in cases {
        refused(shown(&registry, &[add(&fake, &schema), bytes].concat()), words);
    }

    // Whatever can be written can be read.
    let (codec, mut value) = (avro(&registry, &list), json!({ "next": null }));
    let mut depth = 0;
    while let Ok(bytes) = write(&codec, &value) {
        assert_eq!(read::<Value>(&codec, &bytes).unwrap(), value);
        (value, depth) = (json!({ "next": value }), depth + 1);
    }
    assert_eq!(depth, 42);
}

#[test]
fn references_are_followed_through_several_schemas() {
    let (fake, registry) = start();
    let refers =
        |name: &str, subject: &str| json!([{ "name": name, "subject": subject, "version": 1 }]);
    let unit = json!({ "type": "enum", "name": "a.Unit", "symbols": ["EUR"] });
    let money = record("b.Money", json!([{ "name": "unit", "type": "a.Unit" }]));
    fake.add("unit", json!({ "schema": unit.to_string() }));
    fake.add(
        "money",
        json!({ "schema": money.to_string(), "references": refers("a.Unit", "unit") }),
    );
    let order = record("Order", json!([{ "name": "price", "type": "b.Money" }])).to_string();
    let codec = Avro::new(&registry, Schema::new(&order).reference("b.Money", "money", 1));
    let bytes = write(&codec, &json!({ "price": { "unit": "EUR" } })).unwrap();
    assert_eq!(shown(&registry, &bytes).unwrap(), r#"{"price":{"unit":"EUR"}}"#);

    let missing = Avro::new(&registry, Schema::new(&order).reference("b.Money", "money", 2));
    fails(write(&missing, &json!({})), Cause::Program, "version 2 of money");
    let circle = fake.add("loop", json!({ "schema": "\"X\"", "references": refers("X", "loop") }));
    refused(shown(&registry, &circle), "not valid Avro");
}

#[test]
fn keys_headers_and_tombstones() {
    let (fake, registry) = start();
    let codec = |schema| Avro::new(&registry, Schema::new(schema).id_in_header());
    let topic = Topic::<i64, Option<String>>::new("t", codec("\"long\""), codec("\"string\""));
    // The key's payload is a zero, as a prefix's first byte is.
    for value in [Some("v".to_string()), None] {
        let record = encode(&topic, &0, &value).unwrap();
        let names = Vec::from_iter(record.headers().into_iter().map(|it| it.0));
        assert_eq!(names, ["__key_schema_id", "__value_schema_id"][..1 + value.iter().len()]);
        assert_eq!((record.key(), record.value().is_some()), (Some(&[0][..]), value.is_some()));
        let read = decode(&topic, [record.key(), record.value()], &record.headers());
        assert_eq!(read.unwrap(), (0, value));
    }
    assert_eq!(Vec::from_iter(fake.state().schemas.iter().map(|it| &*it.0)), ["t-key", "t-value"]);
    let plain = Topic::<(), String>::new("t", Utf8, codec("\"string\""));
    refused(decode(&plain, [None, Some(b"{}")], &[]), "names no schema");
    refused(decode(&plain, [None, None], &[]), "it is null");
}
