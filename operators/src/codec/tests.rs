use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::record::{Header, InputId, Inputs};
use crate::topic::{EncodedRecord, InputRecord};
use crate::{Origin, Topic};

struct Nowhere;

impl Inputs for Nowhere {
    fn origin(&self, _: InputId) -> Option<Origin<'_>> {
        None
    }
    fn headers(&self, _: InputId) -> Vec<Header<'_>> {
        Vec::new()
    }
}

fn read<V: 'static>(topic: &Topic<(), V>, value: Option<&[u8]>) -> Result<V, String> {
    let record = InputRecord { id: InputId::new(0, 0), timestamp_ms: 0, key: None, value };
    topic.decode(&record, &Nowhere).map(|((), value)| value).map_err(|error| error.to_string())
}

/// The value as it comes out, or why it cannot go in. What has gone in must be readable.
fn through<V: 'static>(topic: &Topic<(), V>, value: V) -> Result<V, String> {
    let mut record = EncodedRecord::default();
    topic.encode(&(), Some(&value), &mut record).map_err(|error| error.to_string())?;
    Ok(read(topic, record.value()).unwrap())
}

#[test]
fn floats_keep_every_bit() {
    let mut rng = fastrand::Rng::with_seed(1);
    let random = (0..2000).flat_map(|_| [rng.f64() * 1000.0 / 7.0, f64::from_bits(rng.u64(..))]);
    let floats = [90.28571428571429, -0.0, f64::MAX, 5e-324].into_iter().chain(random);
    for float in floats.filter(|float| float.is_finite()) {
        for topic in [Topic::json("t"), Topic::text("t"), Topic::bincode("t")] {
            assert_eq!(through(&topic, float).map(f64::to_bits), Ok(float.to_bits()), "{float}");
        }
        let float = f32::from_bits(float.to_bits() as u32 & !(1 << 23));
        for topic in [Topic::json("t"), Topic::text("t"), Topic::bincode("t")] {
            assert_eq!(through(&topic, float).map(f32::to_bits), Ok(float.to_bits()), "{float}");
        }
    }
}

#[test]
fn json_refuses_nan_and_infinity_wherever_they_are() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    enum Reading {
        Plain(f64),
        Pair(Option<u8>, f32),
        Named { mean: Option<f64> },
        Many(BTreeMap<u8, Vec<(f64,)>>),
    }
    let readings = |float: f64| {
        let many = Reading::Many([(1, vec![(0.5,), (float,)])].into());
        let named = Reading::Named { mean: Some(float) };
        [Reading::Plain(float), Reading::Pair(None, float as f32), named, many]
    };
    let topic = Topic::json("t");
    for float in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY] {
        for reading in readings(float) {
            let error = through(&topic, reading).unwrap_err();
            assert!(error.ends_with(&format!("{float} cannot be written as JSON")), "{error}");
        }
        for topic in [Topic::text("t"), Topic::bincode("t")] {
            assert_eq!(through(&topic, float).unwrap().to_string(), float.to_string());
        }
    }
    for reading in readings(1.5) {
        assert_eq!(through(&topic, reading.clone()), Ok(reading));
    }
}

#[test]
fn json_writes_as_deep_as_it_reads() {
    let nested = |depth| (0..depth).fold(json!(1), |inner, _| Value::Array(vec![inner]));
    let topic = Topic::<(), Value>::json("t");
    assert_eq!(through(&topic, nested(127)), Ok(nested(127)));
    assert!(through(&topic, nested(128)).unwrap_err().contains("nesting"));
}

#[test]
fn bincode_refuses_what_it_would_not_give_back() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    struct Line {
        #[serde(skip_serializing_if = "Option::is_none")]
        discount: Option<u8>,
        count: u8,
    }
    let (topic, line) = (Topic::bincode("t"), |discount, count| Line { discount, count });
    assert_eq!(through(&topic, vec![line(Some(1), 2)]), Ok(vec![line(Some(1), 2)]));
    // The bytes of the second would be read as counts of 1 and 5.
    for lines in [vec![line(None, 7)], vec![line(None, 0), line(Some(0), 5)]] {
        assert!(through(&topic, lines).unwrap_err().contains("`discount`"));
    }

    #[derive(Debug, Serialize, Deserialize)]
    #[serde(tag = "type")]
    enum Tagged {
        Sale { cents: u32 },
    }
    let error = through(&Topic::bincode("t"), Tagged::Sale { cents: 1 }).unwrap_err();
    assert!(error.contains("cannot read this"), "{error}");
    assert!(through(&Topic::bincode("t"), json!({"a": 1})).is_err());
}

#[test]
fn an_option_reads_a_tombstone_with_every_codec() {
    for topic in [Topic::<(), Option<u8>>::json("t"), Topic::bincode("t"), Topic::text("t")] {
        assert_eq!(read(&topic, None), Ok(None));
        assert_eq!([None, Some(1)].map(|it| through(&topic, it)), [Ok(None), Ok(Some(1))]);
    }
    for topic in [Topic::<(), Value>::json("t"), Topic::bincode("t")] {
        assert!(read(&topic, None).unwrap_err().contains("`Option`"));
    }
}

#[test]
fn debezium_reads_as_a_table() {
    #[derive(Debug, PartialEq, Deserialize)]
    struct Row {
        name: String,
    }
    fn change<K: serde::de::DeserializeOwned + 'static>(
        key: &str,
        value: Option<&str>,
    ) -> Result<(K, Option<String>), String> {
        let topic = Topic::<K, Row>::new("t", super::Debezium, super::Debezium);
        let (key, value) = (Some(key.as_bytes()), value.map(str::as_bytes));
        let record = InputRecord { id: InputId::new(0, 0), timestamp_ms: 0, key, value };
        let (key, row) = topic.decode_change(&record, &Nowhere).map_err(|it| it.to_string())?;
        Ok((key, row.map(|row| row.name)))
    }
    let wrapped = |json: &str| format!(r#"{{"schema":{{"type":"struct"}},"payload":{json}}}"#);
    let id = r#"{"id":7}"#;
    for op in ["c", "r", "u"] {
        let after = r#"{"name":"Ann","photo":"__debezium_unavailable_value"}"#;
        let value = format!(r#"{{"before":null,"after":{after},"source":{{}},"op":"{op}"}}"#);
        assert_eq!(change(id, Some(&value)), Ok((7, Some("Ann".into()))));
        assert_eq!(change(&wrapped(id), Some(&wrapped(&value))), Ok((7, Some("Ann".into()))));
    }
    let delete = r#"{"before":{"name":""},"after":null,"op":"d"}"#;
    for value in [None, Some(delete), Some(&wrapped(delete)), Some(&wrapped("null"))] {
        assert_eq!(change(id, value), Ok((7, None)));
    }
    let pair = r#"{"zone":2,"id":7}"#;
    assert_eq!(change(pair, None), Ok(((2, 7), None)));
    assert_eq!(change(&wrapped(pair), None), Ok(((2, 7), None)));
    assert!(change::<i64>(pair, None).is_err());
    assert!(change::<Row>(r#"{"name":"a","id":1}"#, None).unwrap_err().contains("`id`"));
    for (value, words) in [
        (r#"{"op":"t"}"#, "TRUNCATE"),
        (r#"{"name":"Ann"}"#, "`Json`"),
        (r#"{"op":"u","after":{"name":"__debezium_unavailable_value"}}"#, "IDENTITY FULL"),
    ] {
        assert!(change::<i64>(id, Some(value)).unwrap_err().contains(words), "{value}");
    }
}
