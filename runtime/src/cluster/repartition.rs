//! The records of a repartition topic. A value starts with its kind.
//!
//! A pair has the encoded key as its key, and the headers of its input record. Its value goes on with the
//! shuffle's number (2 bytes), the timestamp (8), the origin's topic (1 for its length, then the name),
//! partition (4) and offset (8), all big-endian, and ends with the value. [`Marks`] go on as bincode.

use semel_operators::Origin;

use super::Marks;

const PAIR: u8 = 1;
const MARKS: u8 = 2;
const MAX_MARKS_BYTES: usize = 1 << 20;

pub(crate) enum Record<'a> {
    Pair(Pair<'a>),
    Marks(Marks),
}

pub(crate) struct Pair<'a> {
    pub shuffle: usize,
    pub timestamp_ms: i64,
    pub origin: Option<Origin<'a>>,
    pub value: &'a [u8],
}

impl Pair<'_> {
    /// Replaces the contents of `out`.
    pub fn encode(&self, out: &mut Vec<u8>) {
        let Origin { topic, partition, offset, .. } = self.origin.unwrap_or(Origin::new("", 0, 0));
        out.clear();
        out.push(PAIR);
        out.extend((self.shuffle as u16).to_be_bytes());
        out.extend(self.timestamp_ms.to_be_bytes());
        out.push(topic.len() as u8);
        out.extend(topic.as_bytes());
        out.extend(partition.to_be_bytes());
        out.extend(offset.to_be_bytes());
        out.extend(self.value);
    }
}

impl Marks {
    pub fn encode(&self) -> Vec<u8> {
        crate::topics::encode_versioned(MARKS, self)
    }
}

impl<'a> Record<'a> {
    pub fn decode(mut bytes: &'a [u8]) -> Option<Self> {
        fn array<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
            bytes.split_off(..N)?.try_into().ok()
        }
        match *bytes.split_off_first()? {
            PAIR => {
                let shuffle = u16::from_be_bytes(array(&mut bytes)?).into();
                let timestamp_ms = i64::from_be_bytes(array(&mut bytes)?);
                let [topic_len] = array(&mut bytes)?;
                let topic = str::from_utf8(bytes.split_off(..usize::from(topic_len))?).ok()?;
                let partition = u32::from_be_bytes(array(&mut bytes)?);
                let offset = i64::from_be_bytes(array(&mut bytes)?);
                let origin = (topic_len > 0).then(|| Origin::new(topic, partition, offset));
                Some(Self::Pair(Pair { shuffle, timestamp_ms, origin, value: bytes }))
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
