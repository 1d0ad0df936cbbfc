use std::collections::BTreeMap;

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::field::Field;
use super::{Base, Key, Kind, Row};
use crate::source::postgres::catalog::Column;

fn array<T: DeserializeOwned>(base: Base, arrays: u32, text: &str) -> Result<T, String> {
    T::deserialize(Field { text: Some(text), kind: Kind { base, arrays } })
        .map_err(|it| it.to_string())
}

fn read<T: DeserializeOwned>(base: Base, text: &str) -> Result<T, String> {
    array(base, 0, text)
}

#[test]
fn numbers_are_exact_or_refused() {
    assert_eq!(read(Base::Numeric, "-12.000"), Ok(-12_i8));
    assert_eq!(read(Base::Numeric, &u128::MAX.to_string()), Ok(u128::MAX));
    assert_eq!(read(Base::Numeric, "0.10"), Ok(0.1_f64));
    assert_eq!(read(Base::Numeric, "1.50"), Ok(json!("1.50")));
    assert_eq!(read(Base::Float, "1e+20"), Ok(1e20_f32));
    assert_eq!(read(Base::Float, "-Infinity"), Ok(f64::NEG_INFINITY));
    assert!(
        read::<i64>(Base::Numeric, "12.5").is_err() && read::<i64>(Base::Numeric, "NaN").is_err()
    );
    assert!(read::<u8>(Base::Integer, "256").is_err() && read::<i64>(Base::Text, "1").is_err());
    assert!(read::<f32>(Base::Float, "0.30000000000000004").is_err());
    for text in ["9007199254740993", "0.1234567890123456789", "1e999", "1e-999"] {
        assert!(read::<f64>(Base::Numeric, text).unwrap_err().contains("rounded"), "{text}");
    }
    let exact = r#"{"a\"1.00000000000000000001":[18446744073709551615,0.30000000000000004]}"#;
    assert_eq!(read::<Value>(Base::Json, exact).unwrap().to_string(), exact);
    assert!(read::<Value>(Base::Json, r#"["\\",18446744073709551617]"#).is_err());
}

#[test]
fn other_types_reach_what_asks_for_them() {
    #[derive(Debug, PartialEq, Deserialize)]
    #[serde(rename_all = "lowercase")]
    enum Mood {
        Glad,
    }
    let at = read::<jiff::Timestamp>(Base::Timestamp, "1970-01-01 00:00:01.5+00");
    assert_eq!(at.unwrap().as_millisecond(), 1500);
    let civil = read(Base::Timestamp, "2026-03-04 05:06:07");
    assert_eq!(civil, Ok(jiff::civil::datetime(2026, 3, 4, 5, 6, 7, 0)));
    assert!(read::<jiff::Timestamp>(Base::Timestamp, "0044-03-15 12:00:00+00 BC").is_err());
    assert_eq!(read(Base::Bytes, r"\x00ff"), Ok(vec![0_u8, 255]));
    assert_eq!(read(Base::Bytes, r"\x6869"), Ok(bytes::Bytes::from("hi")));
    assert_eq!(read(Base::Json, r#"{"a": "glad"}"#), Ok(BTreeMap::from([('a', Mood::Glad)])));
    assert_eq!(read(Base::Json, r#"{"a": 1}"#), Ok(String::from(r#"{"a": 1}"#)));
    assert_eq!(array(Base::Text, 1, "{glad,NULL}"), Ok(vec![Some(Mood::Glad), None]));
    assert_eq!(array(Base::Integer, 2, r#"{"{1,2}","{}"}"#), Ok(vec![vec![1, 2], vec![]]));
    assert_eq!(array(Base::Bytes, 1, r#"{"\\x01"}"#), Ok(vec![vec![1_u8]]));
    assert_eq!(
        array(Base::Box, 1, "{(1,1),(0,0);(2,2),(0,0)}"),
        Ok(json!(["(1,1),(0,0)", "(2,2),(0,0)"]))
    );
    assert!(array::<(u8, u8)>(Base::Integer, 1, "{1,2,3}").is_err());
}

#[test]
fn no_text_causes_a_panic() {
    let (mut rng, letters) =
        (fastrand::Rng::with_seed(1), Vec::from_iter(r#"{}",\x0.9-e é"#.chars()));
    for _ in 0..5000 {
        let text =
            String::from_iter((0..rng.usize(..9)).map(|_| letters[rng.usize(..letters.len())]));
        for base in [Base::Numeric, Base::Bytes, Base::Json, Base::Timestamp] {
            let _ =
                (read::<Value>(base, &text), read::<f32>(base, &text), read::<i64>(base, &text));
            let _ = array::<Value>(base, 1, &format!("{{{text}}}"));
        }
    }
}

#[test]
fn a_key_takes_all_of_its_columns() {
    fn key<K: DeserializeOwned>(picks: &[usize]) -> Option<K> {
        let columns = [Column::of("a", 20), Column::of("b", 25)];
        let cells = vec![Some(&b"1"[..]), Some(b"x")];
        K::deserialize(Key(Row { columns: &columns, picks, cells: &cells })).ok()
    }
    assert_eq!((key(&[0]), key(&[0]), key(&[1, 0])), (Some(1), Some((1,)), Some(('x', 1))));
    assert_eq!((key::<i64>(&[0, 1]), key::<(i64,)>(&[0, 1]), key::<()>(&[0])), (None, None, None));
}
