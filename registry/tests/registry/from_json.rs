use semel_registry::{Format, FromJson, Registry, Written};
use serde_json::json;

use crate::support::*;

fn writer(registry: &Registry, format: Format, text: &str) -> FromJson {
    let schema = Some((format, text));
    let written =
        Written { subject: "s", schema, message: None, is_key: false, is_in_header: false };
    settled(|| FromJson::new(registry, &written)).unwrap().unwrap()
}

/// Each line is read back as some JSON, or refused with some words.
#[track_caller]
fn check(format: Format, schema: &str, cases: &[(&str, Result<&str, &str>)]) {
    let (_fake, registry) = start();
    let writer = writer(&registry, format, schema);
    for (line, expected) in cases {
        match (writer.encode(line.as_bytes()), expected) {
            (Ok(bytes), Ok(json)) => assert_eq!(shown(&registry, &bytes).unwrap(), *json),
            (Err(cause), Err(words)) => assert!(cause.contains(words), "{line}: {cause}"),
            (outcome, _) => panic!("{line} with {schema}: {outcome:?}"),
        }
    }
}

#[test]
fn avro_keeps_a_numbers_digits_or_refuses_it() {
    let decimal = r#"{"type": "bytes", "logicalType": "decimal", "precision": 22, "scale": 2}"#;
    check(
        Format::Avro,
        decimal,
        &[
            ("12345678901234567.89", Ok(r#""12345678901234567.89""#)),
            ("99999999999999999999", Ok(r#""99999999999999999999.00""#)),
            ("-125E-1", Ok(r#""-12.50""#)),
            ("0.1000000000000000001", Err("more than 2 places")),
            ("1e-400", Err("more than 2 places")),
            ("1.", Err("not JSON")),
        ],
    );
    check(Format::Avro, r#""float""#, &[("0.1", Ok("0.1")), ("16777217", Err("does not fit"))]);
    check(
        Format::Avro,
        r#""double""#,
        &[
            ("-0", Ok("-0.0")),
            ("1e400", Err("does not fit")),
            ("99999999999999999999", Err("does not fit")),
        ],
    );
    check(Format::Avro, r#""bytes""#, &[("1.5", Err("does not fit"))]);
    check(
        Format::Avro,
        r#"{"type": "map", "values": ["long", "string"]}"#,
        &[(r#"{"1\\":-7,"é":"\"2.50"}"#, Ok(r#"{"1\\":{"long":-7},"é":{"string":"\"2.50"}}"#))],
    );
}

#[test]
fn a_short_name_must_mean_one_branch() {
    let union = json!(["a.Card", "b.Card", "b.Cash"].map(|name| record(name, json!([]))));
    check(
        Format::Avro,
        &union.to_string(),
        &[
            (r#"{"Card":{}}"#, Err("may be a.Card or b.Card")),
            (r#"{"b.Card":{}}"#, Ok(r#"{"b.Card":{}}"#)),
            (r#"{"cash":{}}"#, Ok(r#"{"b.Cash":{}}"#)),
        ],
    );
}

#[test]
fn protobuf_keeps_an_integers_digits_or_refuses_it() {
    let schema =
        r#"syntax = "proto3"; message M { oneof v { int64 i = 1; uint64 u = 2; double d = 3; } }"#;
    check(
        Format::Protobuf,
        schema,
        &[
            (r#"{"i":9007199254740993.0}"#, Ok(r#"{"i":9007199254740993}"#)),
            (r#"{"u":1.8446744073709551615e19}"#, Ok(r#"{"u":18446744073709551615}"#)),
            (r#"{"i":9007199254740993.5}"#, Err("expected integer")),
            (r#"{"i":1e-400}"#, Err("expected integer")),
            (r#"{"i":-9223372036854775809}"#, Err("out of range")),
            (r#"{"u":18446744073709551616}"#, Err("out of range")),
            (r#"{"d":1.0000000000000000001}"#, Ok(r#"{"d":1.0}"#)),
            (r#"{"i":1} 2"#, Err("not JSON")),
        ],
    );
}

#[test]
fn multiples_are_judged_in_decimal() {
    let allowed = |it| (it, Ok(it));
    for draft in [
        "http://json-schema.org/draft-04/schema#",
        "http://json-schema.org/draft-07/schema#",
        "https://json-schema.org/draft/2020-12/schema",
    ] {
        let schema = json!({ "$schema": draft, "multipleOf": 0.01, "properties": {
            "default": { "items": { "not": { "multipleOf": 0.05 } } },
            "same": { "enum": [{ "multipleOf": 2 }] },
        } });
        check(
            Format::Json,
            &schema.to_string(),
            &[
                allowed("19.99"),
                allowed("-0.070"),
                allowed("0e-9"),
                allowed("1e300"),
                allowed("12345678901234567.89"),
                allowed(r#"{"default":[0.36],"same":{"multipleOf":2}}"#),
                ("19.999", Err("19.999 is not a multiple of 0.01")),
                ("12345678901234567.891", Err("not a multiple")),
                (r#"{"default":[0.36,0.35]}"#, Err("/default/1")),
            ],
        );
    }
}

#[test]
fn a_schema_says_which_columns_hold_numbers() {
    let (_fake, registry) = start();
    let avro = record(
        "R",
        json!([
            { "name": "any", "type": ["long", "string"] },
            { "name": "id", "type": "long" },
            { "name": "zip", "type": ["null", "string"] },
        ]),
    );
    let json = json!({ "properties": { "any": {}, "id": { "type": "integer" }, "zip": { "type": ["null", "string"] } } });
    for (format, text) in [
        (Format::Avro, avro.to_string()),
        (Format::Json, json.to_string()),
        (
            Format::Protobuf,
            r#"syntax = "proto3"; message M { int64 id = 1; string zip = 2; }"#.into(),
        ),
    ] {
        let mut columns = writer(&registry, format, &text).columns().to_vec();
        columns.dedup();
        assert_eq!(columns, [("id".into(), true), ("zip".into(), false)]);
    }
}
