use semel_registry::{AnyFormat, Protobuf, Schema};
use serde_json::{Value, json};

use crate::support::*;

const SHOP: &str = r#"
    syntax = "proto3";
    package shop;
    message Order { string id = 1; int64 cents = 2; }
    message Cart { message Other {} message Line { string id = 1; int64 cents = 2; } }
"#;

#[derive(Clone, PartialEq, prost::Message)]
struct Order {
    #[prost(string, tag = "1")]
    id: String,
    #[prost(int64, tag = "2")]
    cents: i64,
}

fn order() -> Order {
    Order { id: "a".into(), cents: 5 }
}

fn stored(text: &str) -> Value {
    json!({ "schema": text, "schemaType": "PROTOBUF" })
}

#[test]
fn the_indexes_name_the_message() {
    let (_fake, registry) = start();
    let [first, nested] =
        ["shop.Order", "shop.Cart.Line"].map(|it| Protobuf::new(&registry, it, SHOP));
    for (codec, indexes) in [(&first, &[0][..]), (&nested, &[4, 2, 2])] {
        let bytes = write(codec, &order()).unwrap();
        assert_eq!(bytes, [&[0, 0, 0, 0, 1], indexes, b"\x0a\x01a\x10\x05"].concat());
        assert_eq!(read::<Order>(codec, &bytes).unwrap(), order());
        assert_eq!(shown(&registry, &bytes).unwrap(), r#"{"id":"a","cents":5}"#);
    }
    refused(read::<Order>(&first, &write(&nested, &order()).unwrap()), "it is a shop.Cart.Line");
    let with = |indexes: &[u8]| read::<Order>(&first, &[&[0, 0, 0, 0, 1], indexes].concat());
    assert_eq!(with(&[2, 0]).unwrap(), Order::default());
    refused(with(&[2, 9]), "indexes are not valid");
    refused(with(&[2, 18]), "no message at the indexes [9]");
    refused(with(&long(1 << 40)), "more than 100 message indexes");
    refused(with(&[0, 0x0a, 0xff, 0xff, 0xff, 0x7f]), "underflow");
}

#[test]
fn other_versions_are_read_and_a_type_must_match_its_schema() {
    let (fake, registry) = start();
    let newer = fake.add("s", stored(&SHOP.replacen("int64 cents = 2;", "bool gift = 3;", 1)));
    let bytes = [&newer[..], b"\0\x0a\x01a\x18\x01"].concat();
    let codec = Protobuf::new(&registry, "shop.Order", SHOP);
    assert_eq!(read::<Order>(&codec, &bytes).unwrap(), Order { cents: 0, ..order() });
    assert_eq!(
        read::<Value>(&AnyFormat::new(&registry), &bytes).unwrap(),
        json!({"id": "a", "gift": true})
    );
    refused(read::<Order>(&codec, &[add(&fake, &json!("int")), vec![0]].concat()), "it is Avro");

    let narrow = Protobuf::new(&registry, "shop.Order", SHOP.replacen("int64 cents = 2;", "", 1));
    refused(write(&narrow, &order()), "shop.Order has no field 2");
}

#[test]
fn imports_come_from_the_registry() {
    let (fake, registry) = start();
    fake.add("shop", stored(SHOP));
    let text = r#"
        syntax = "proto3";
        import "lib/shop.proto";
        import "google/protobuf/timestamp.proto";
        message Paid { shop.Order order = 1; google.protobuf.Timestamp at = 2; }
    "#;
    let codec =
        Protobuf::new(&registry, "Paid", Schema::new(text).reference("lib/shop.proto", "shop", 1));
    let bytes = [write(&codec, &()).unwrap(), b"\x0a\x02\x10\x07\x12\x02\x08\x01".into()].concat();
    let expected = r#"{"order":{"id":"","cents":7},"at":"1970-01-01T00:00:01Z"}"#;
    assert_eq!(shown(&registry, &bytes).unwrap(), expected);
}

#[test]
fn a_hostile_depth_is_refused() {
    let (fake, registry) = start();
    let text = r#"
        syntax = "proto3";
        import "google/protobuf/any.proto";
        message Deep { Deep next = 1; google.protobuf.Any any = 2; }
    "#;
    let prefix = [fake.add("s", stored(text)), vec![0]].concat();
    let field = |tag: u8, bytes: &[u8]| {
        let mut field = vec![tag << 3 | 2];
        prost::encode_length_delimiter(bytes.len(), &mut field).unwrap();
        [&field, bytes].concat()
    };
    let nested = (0..2000).fold(Vec::new(), |inner, _| field(1, &inner));
    refused(shown(&registry, &[&prefix[..], &nested].concat()), "recursion limit");
    let any = |inner: Vec<u8>, _| {
        field(2, &[field(1, b"type.googleapis.com/Deep"), field(2, &inner)].concat())
    };
    refused(shown(&registry, &[prefix, (0..2000).fold(Vec::new(), any)].concat()), "nesting");
}

#[test]
fn what_confluent_builds_in_needs_no_reference() {
    let (fake, registry) = start();
    let google = "calendar_period color date datetime dayofweek decimal expr fraction interval latlng \
        localized_text money month phone_number postal_address quaternion timeofday";
    let imports = google.split(' ').map(|it| format!("import \"google/type/{it}.proto\";"));
    let text = r#"syntax = "proto3";"#.to_string()
        + &String::from_iter(imports)
        + r#"
        import "confluent/meta.proto";
        import "confluent/types/decimal.proto";
        message Paid {
            option (confluent.message_meta).doc = "a payment";
            confluent.type.Decimal fee = 1 [(confluent.field_meta) = {
                params: [{ key: "precision", value: "8" }, { key: "scale", value: "2" }], tags: ["PII"]
            }];
            google.type.Money price = 2;
            google.type.DayOfWeek day = 3;
        }"#;
    let payload = b"\0\x0a\x05\x0a\x01\x7b\x18\x02\x12\x07\x0a\x03EUR\x10\x05\x18\x07";
    let json = shown(&registry, &[&fake.add("s", stored(&text))[..], payload].concat()).unwrap();
    let expected = json!({
        "fee": { "value": "ew==", "precision": 0, "scale": 2 },
        "price": { "currency_code": "EUR", "units": 5, "nanos": 0 },
        "day": "SUNDAY",
    });
    assert_eq!(serde_json::from_str::<Value>(&json).unwrap(), expected);
    assert_eq!(write(&Protobuf::new(&registry, "Paid", text), &()).unwrap(), [0, 0, 0, 0, 2, 0]);
}

#[test]
fn a_schema_that_is_too_deep_fails_its_record_and_not_the_process() {
    let (fake, registry) = start();
    let nested = |levels| {
        let (open, close) = ("a { /* } */ s: '\\'}' // }\n".repeat(levels), "}".repeat(levels));
        let text = format!(
            r#"syntax = "proto3";
            import "google/protobuf/descriptor.proto";
            message A {{ A a = 1; string s = 2; }}
            extend google.protobuf.FileOptions {{ A deep = 5000; }}
            option (deep) = {{ {open} {close} }};"#
        );
        shown(&registry, &[fake.add("s", stored(&text)), vec![0]].concat())
    };
    assert_eq!(nested(63).unwrap(), r#"{"s":""}"#);
    refused(nested(50_000), "64 levels of nesting");
}

#[test]
fn only_an_optional_field_takes_serdes_default() {
    #[derive(serde::Deserialize)]
    struct Line {
        #[serde(default = "one")]
        plain: i64,
        #[serde(default = "one")]
        marked: i64,
    }
    fn one() -> i64 {
        1
    }
    let (fake, registry) = start();
    let text = r#"syntax = "proto3"; message Line { int64 plain = 1; optional int64 marked = 2; }"#;
    let prefix = fake.add("s", stored(text));
    for (payload, expected) in [(&b"\0"[..], (0, 1)), (b"\0\x10\0", (0, 0))] {
        let line: Line =
            read(&AnyFormat::new(&registry), &[&prefix[..], payload].concat()).unwrap();
        assert_eq!((line.plain, line.marked), expected);
    }
}
