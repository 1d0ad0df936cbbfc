use std::collections::{BTreeMap, HashMap};
use std::fmt::Debug;
use std::net::IpAddr;

use fastrand::Rng;

use super::*;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Unit;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Wrapped(Option<Box<Any>>);

/// Every part of serde's data model, in every other. Floats are bits, so that NaN equals itself.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Any {
    Empty,
    Units((), Unit, Option<()>, Option<Option<Unit>>),
    Options(Option<Option<Option<bool>>>),
    Small(u8, i8, u16, i16, u32, i32, u64, i64),
    Wide(u128, i128),
    Float(#[serde(with = "float")] u64),
    Text(char, String),
    Bytes(std::ffi::CString),
    Address(IpAddr),
    Wrapped(Wrapped),
    List(Vec<Option<Any>>),
    Map(BTreeMap<Option<Option<u8>>, Any>),
    Hashed(HashMap<(u8, String), Option<()>>),
    Fields {
        one: Box<Any>,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        other: Option<Option<u8>>,
    },
    Tagged(Box<Tagged>),
}

/// serde reads these through a buffer of its own.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type")]
enum Tagged {
    Plain {
        inner: Any,
    },
    Flat {
        #[serde(flatten)]
        rest: BTreeMap<String, Any>,
    },
}

mod float {
    pub fn serialize<S: serde::Serializer>(bits: &u64, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_f64(f64::from_bits(*bits))
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(input: D) -> Result<u64, D::Error> {
        serde::Deserialize::deserialize(input).map(f64::to_bits)
    }
}

fn maybe<T>(rng: &mut Rng, make: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    (rng.u8(..3) > 0).then(|| make(rng))
}

/// It is at or beside a power of two as often as not.
fn number(rng: &mut Rng) -> i128 {
    let edge = (1i128 << rng.u32(..127)) * [1, -1][rng.usize(..2)] + rng.i128(-1..=1);
    if rng.bool() { edge } else { rng.i128(..) >> rng.u32(..128) }
}

fn text(rng: &mut Rng) -> String {
    let len = [0, 1, 31, 32, 255, 256][rng.usize(..6)];
    (0..len).map(|_| rng.alphanumeric()).collect()
}

fn any(rng: &mut Rng, depth: u32, wide: bool) -> Any {
    let len = if depth == 1 { rng.usize(..20) } else { rng.usize(..3) };
    let inner = |rng: &mut Rng| any(rng, depth - 1, wide);
    let n = number(rng);
    match rng.u8(..if depth == 0 { 9 } else { 16 }) {
        0 => Any::Units((), Unit, maybe(rng, |_| ()), maybe(rng, |rng| maybe(rng, |_| Unit))),
        1 => Any::Options(maybe(rng, |rng| maybe(rng, |rng| maybe(rng, Rng::bool)))),
        2 => Any::Small(n as _, n as _, n as _, n as _, n as _, n as _, n as _, n as _),
        3 if wide => Any::Wide(n as _, n),
        4 => Any::Float([rng.u64(..), f64::NAN.to_bits(), 1 << 63][rng.usize(..3)]),
        5 => Any::Text(rng.char(..), text(rng)),
        6 => Any::Bytes(std::ffi::CString::new(text(rng)).unwrap()),
        7 => Any::Address(IpAddr::from(rng.u32(..).to_be_bytes())),
        9 => Any::Wrapped(Wrapped(maybe(rng, |rng| inner(rng).into()))),
        10 => Any::List((0..len).map(|_| maybe(rng, inner)).collect()),
        11 => Any::Map(
            (0..len).map(|_| (maybe(rng, |rng| maybe(rng, |r| r.u8(..))), inner(rng))).collect(),
        ),
        12 => {
            Any::Hashed((0..len).map(|_| ((rng.u8(..), text(rng)), maybe(rng, |_| ()))).collect())
        }
        13 => Any::Fields { one: inner(rng).into(), other: maybe(rng, |rng| maybe(rng, |_| 1)) },
        14 => Any::Tagged(Tagged::Plain { inner: any(rng, depth - 1, false) }.into()),
        15 => {
            let rest = (0..len).map(|n| (n.to_string(), any(rng, depth - 1, false))).collect();
            Any::Tagged(Tagged::Flat { rest }.into())
        }
        _ => Any::Empty,
    }
}

fn packed<V: Serialize + DeserializeOwned>(value: &V) -> Result<Vec<u8>, String> {
    let mut bytes = Vec::new();
    let checked = write(value, &mut bytes).and_then(|_| check::<V>(&bytes));
    checked.map(|()| bytes).map_err(|error| error.to_string())
}

fn assert_survives<V: Serialize + DeserializeOwned + PartialEq + Debug>(value: V) -> Vec<u8> {
    let bytes = packed(&value).unwrap_or_else(|error| panic!("{error}: {value:?}"));
    assert_eq!(strictly::<V>(&bytes).unwrap(), value);
    bytes
}

#[test]
fn any_value_reads_back_equal() {
    for seed in 0..1000 {
        let rng = &mut Rng::with_seed(seed);
        let bytes = assert_survives(maybe(rng, |rng| any(rng, seed as u32 % 4, true)));
        assert_eq!(skip(&[&bytes[..], b"rest"].concat()).unwrap(), b"rest", "seed {seed}");
    }
    assert_survives((vec![0u8; 70_000], "x".repeat(70_000), 1.5f32));
}

#[test]
fn options_around_nothing_stay_apart() {
    assert_eq!(assert_survives(None::<Option<()>>), b"\xc0");
    assert_eq!(assert_survives(Some(None::<()>)), b"\xd4\0\x01");
    assert_eq!(assert_survives(Some(Some(()))), b"\xd4\0\x02");
    // So a field can become optional.
    assert_eq!(assert_survives(Some(Some(5))), assert_survives(5));
}

#[test]
fn damaged_bytes_never_panic() {
    for seed in 0..1000 {
        let rng = &mut Rng::with_seed(seed);
        let mut bytes = packed(&any(rng, 2, true)).unwrap();
        assert!(strictly::<Any>(&bytes[..rng.usize(..bytes.len())]).is_err(), "seed {seed}");
        let at = rng.usize(..bytes.len());
        bytes[at] = rng.u8(0x80..0xe0);
        if let Ok(other) = strictly::<Any>(&bytes) {
            assert_survives(other);
        }
    }
    assert!(skip(&[0x91; 100_000]).unwrap_err().to_string().contains("depth"));
}

#[test]
fn what_would_not_read_back_is_refused_when_it_is_written() {
    #[derive(Serialize, Deserialize)]
    struct Sparse {
        #[serde(skip_serializing_if = "Vec::is_empty")]
        items: Vec<u8>,
    }
    #[derive(Default, Serialize, Deserialize)]
    struct WriteOnly {
        #[serde(skip_deserializing)]
        total: u8,
    }
    #[derive(Serialize, Deserialize)]
    struct Chain(Vec<Chain>);

    assert!(packed(&Sparse { items: vec![1] }).is_ok());
    let chain = |depth| (1..depth).fold(Chain(vec![]), |chain, _| Chain(vec![chain]));
    assert!(packed(&chain(128)).is_ok());
    let refusals = [
        (packed(&Sparse { items: vec![] }), "missing field `items`"),
        (packed(&WriteOnly::default()), "has no field `total`"),
        (packed(&Tagged::Plain { inner: Any::Wide(u128::MAX, 0) }), "would not be read back"),
        (packed(&chain(129)), "128 deep"),
    ];
    for (outcome, cause) in refusals {
        assert!(outcome.as_ref().is_err_and(|error| error.contains(cause)), "{outcome:?}");
    }
}

#[test]
fn a_type_that_would_lose_what_is_stored_is_refused_even_behind_serdes_buffer() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Flat<T> {
        #[serde(flatten)]
        inner: T,
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Cents<T> {
        cents: T,
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Balance {
        #[serde(default)]
        balance: u32,
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Aliased {
        #[serde(alias = "cents")]
        balance: serde_json::Value,
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Sparse {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        cents: Option<u32>,
    }
    fn flat<T: Serialize + DeserializeOwned>(cents: T) -> Vec<u8> {
        packed(&vec![Flat { inner: Cents { cents } }]).unwrap()
    }

    let refusals = [
        (strictly::<Vec<Flat<Balance>>>(&flat(500)).map(drop), "has no field `cents`"),
        (strictly::<Vec<Flat<Cents<f32>>>>(&flat(19.99)).map(drop), "would round an `f64`"),
        (strictly::<Option<f32>>(&packed(&0.5).unwrap()).map(drop), "would be rounded"),
        (strictly::<f64>(&packed(&((1i64 << 53) + 1)).unwrap()).map(drop), "would be rounded"),
        (strictly::<f32>(&packed(&-16_777_217).unwrap()).map(drop), "would be rounded"),
    ];
    for (outcome, cause) in refusals {
        assert!(outcome.as_ref().is_err_and(|it| it.to_string().contains(cause)), "{outcome:?}");
    }
    assert_eq!(strictly::<Vec<Flat<Aliased>>>(&flat(500)).unwrap()[0].inner.balance, 500);
    assert_eq!(strictly::<Vec<Flat<Sparse>>>(&flat(None::<u32>)).unwrap()[0].inner.cents, None);
    assert_eq!(strictly::<Vec<Flat<Cents<f64>>>>(&flat(0.5f32)).unwrap()[0].inner.cents, 0.5);
}

#[test]
fn the_heap_is_estimated_from_the_types_and_not_from_the_encoding() {
    fn heap<V: Serialize + DeserializeOwned>(value: V) -> usize {
        write(&value, std::io::sink()).unwrap()
    }
    assert_eq!(heap((1u64, Some([2u8; 20]))), 0);
    assert!((256..512).contains(&heap(Some(Box::new([0u64; 32])))));
    assert!((8000..16_000).contains(&heap(vec![0u64; 1000])));
    assert!((56_000..80_000).contains(&heap(vec![String::from("a"); 1000])));
    assert!((16_000..40_000).contains(&heap(HashMap::<u64, u64>::from_iter((0..1000).zip(0..)))));
}

fn strictly<V: Serialize + DeserializeOwned>(bytes: &[u8]) -> Result<V, StepError> {
    read(bytes, &keep_all)
}

#[test]
fn a_peers_value_may_have_more_fields_or_fewer_but_not_both() {
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Old {
        #[serde(default)]
        cents: i64,
    }
    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    struct Wider {
        cents: i64,
        #[serde(default)]
        note: Option<String>,
    }
    #[derive(Debug, Serialize, Deserialize)]
    struct Renamed {
        #[serde(default)]
        balance: i64,
    }
    let (old, wider) = (Old { cents: 5 }, Wider { cents: 5, note: None });
    assert_eq!(read_of_peer::<Old>(&packed(&wider).unwrap()).unwrap(), old);
    assert_eq!(read_of_peer::<Wider>(&packed(&old).unwrap()).unwrap(), wider);
    let error = read_of_peer::<Renamed>(&packed(&old).unwrap()).unwrap_err();
    assert!(error.to_string().contains("has no field `cents`"), "{error}");
}

#[test]
fn a_set_may_be_written_in_any_order_even_inside_a_string() {
    type Set = std::collections::HashSet<String>;
    #[derive(Clone, Serialize, Deserialize)]
    #[serde(from = "String", into = "String")]
    struct Joined(Set);
    impl From<String> for Joined {
        fn from(text: String) -> Self {
            Self(text.split(',').map(Into::into).collect())
        }
    }
    impl From<Joined> for String {
        fn from(set: Joined) -> Self {
            Vec::from_iter(set.0).join(",")
        }
    }
    let set = Set::from_iter((0..100).map(|it| it.to_string()));
    check::<(Set, Joined)>(&packed(&(set.clone(), Joined(set))).unwrap()).unwrap();
}
