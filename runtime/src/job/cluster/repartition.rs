//! The records of a repartition topic. A value starts with its kind.
//!
//! A pair has the encoded key as its key, and the headers of its input record. Its value goes on with the
//! shuffle's number (2 bytes), the timestamp (8), the watermark (8) if its kind says so, the origin's topic
//! (1 for its length, then the name), partition (4) and offset (8), all big-endian, and ends with the value.
//! [`Marks`] go on as bincode. A dead letter on its way to its key's shard goes on with its origin, and ends
//! with what it holds.

use semel_operators::Origin;

use super::Marks;

const PAIR: u8 = 1;
const MARKS: u8 = 2;
const TIMED_PAIR: u8 = 3;
const LETTER: u8 = 4;
const MAX_MARKS_BYTES: usize = 1 << 20;

pub(crate) enum Record<'a> {
    Pair(Pair<'a>),
    Marks(Marks),
    Letter(Forwarded<'a>),
}

pub(crate) struct Pair<'a> {
    pub shuffle: usize,
    pub timestamp_ms: i64,
    pub watermark_ms: i64,
    pub origin: Option<Origin<'a>>,
    pub value: &'a [u8],
}

pub(crate) struct Forwarded<'a> {
    pub origin: Option<Origin<'a>>,
    pub held: &'a [u8],
}

impl Pair<'_> {
    /// Replaces the contents of `out`.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let is_timed = self.watermark_ms > i64::MIN;
        out.clear();
        out.push(if is_timed { TIMED_PAIR } else { PAIR });
        out.extend((self.shuffle as u16).to_be_bytes());
        out.extend(self.timestamp_ms.to_be_bytes());
        if is_timed {
            out.extend(self.watermark_ms.to_be_bytes());
        }
        encode_origin(self.origin, out);
        out.extend(self.value);
    }
}

impl Forwarded<'_> {
    pub fn encode(&self) -> Vec<u8> {
        let mut out = vec![LETTER];
        encode_origin(self.origin, &mut out);
        out.extend(self.held);
        out
    }
}

fn encode_origin(origin: Option<Origin<'_>>, out: &mut Vec<u8>) {
    let Origin { topic, partition, offset, .. } = origin.unwrap_or(Origin::new("", 0, 0));
    out.push(topic.len() as u8);
    out.extend(topic.as_bytes());
    out.extend(partition.to_be_bytes());
    out.extend(offset.to_be_bytes());
}

fn array<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
    bytes.split_off(..N)?.try_into().ok()
}

fn decode_origin<'a>(bytes: &mut &'a [u8]) -> Option<Option<Origin<'a>>> {
    let [topic_len] = array(bytes)?;
    let topic = str::from_utf8(bytes.split_off(..usize::from(topic_len))?).ok()?;
    let (partition, offset) =
        (u32::from_be_bytes(array(bytes)?), i64::from_be_bytes(array(bytes)?));
    Some((topic_len > 0).then(|| Origin::new(topic, partition, offset)))
}

impl Marks {
    pub fn encode(&self) -> Vec<u8> {
        crate::job::topics::encode_versioned(MARKS, self)
    }
}

impl<'a> Record<'a> {
    pub fn decode(mut bytes: &'a [u8]) -> Option<Self> {
        match *bytes.split_off_first()? {
            kind @ (PAIR | TIMED_PAIR) => {
                let shuffle = u16::from_be_bytes(array(&mut bytes)?).into();
                let timestamp_ms = i64::from_be_bytes(array(&mut bytes)?);
                let watermark_ms =
                    if kind == PAIR { i64::MIN } else { i64::from_be_bytes(array(&mut bytes)?) };
                let origin = decode_origin(&mut bytes)?;
                Some(Self::Pair(Pair { shuffle, timestamp_ms, watermark_ms, origin, value: bytes }))
            }
            LETTER => {
                Some(Self::Letter(Forwarded { origin: decode_origin(&mut bytes)?, held: bytes }))
            }
            MARKS => {
                let config = bincode::config::standard().with_limit::<MAX_MARKS_BYTES>();
                bincode::serde::decode_from_slice(bytes, config)
                    .ok()
                    .map(|(marks, _)| Self::Marks(marks))
            }
            _ => None,
        }
    }
}
