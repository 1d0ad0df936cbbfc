//! What the clients of a run did and saw, and what the broker held at its end.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;

use bytes::Bytes;
use semel_client::TopicPartition;

/// A record's key and value.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct Content {
    pub key: Option<Bytes>,
    pub value: Option<Bytes>,
}

/// Records by their offsets, as they were given.
pub(super) type Records = Vec<(i64, Content)>;

/// Whether a reader sees only what has committed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) enum Sees {
    Committed,
    Everything,
}

/// Writers, transactions and readers are numbered from one counter. A plain write is a transaction of
/// its own.
#[derive(Clone, Debug, Hash)]
pub(super) enum Event {
    /// A writer is about to send a record, whose content no other has.
    Sent {
        writer: u64,
        transaction: u64,
        partition: TopicPartition,
        content: Content,
    },
    Acknowledged {
        partition: TopicPartition,
        offset: i64,
        content: Content,
    },
    /// From here on the transaction may commit.
    Committing(u64),
    Committed(u64),
    /// Its writer has learnt that it will never commit.
    Aborted(u64),
    /// A reader moved over these offsets, and got these records.
    Read {
        reader: u64,
        sees: Sees,
        partition: TopicPartition,
        span: Range<i64>,
        records: Records,
    },
    /// A reader is about to ask where partitions end.
    Asking(u64),
    End {
        reader: u64,
        sees: Sees,
        partition: TopicPartition,
        offset: i64,
    },
    /// A query of the mirrored store showed this entry.
    Queried(Content),
}

/// A partition at the end of the run, when no transaction is open.
#[derive(Clone, Debug, Default)]
pub(super) struct Log {
    pub span: Range<i64>,
    pub is_compacted: bool,
    pub committed: Records,
    pub everything: Records,
}

pub(super) type Logs = BTreeMap<TopicPartition, Log>;

/// A store at the end of the run, and the topic to which the job writes each change of it.
pub(super) struct Mirrored {
    pub topic: String,
    pub entries: Vec<Content>,
}

impl Content {
    pub fn new(key: Option<&[u8]>, value: Option<&[u8]>) -> Self {
        Self { key: key.map(Bytes::copy_from_slice), value: value.map(Bytes::copy_from_slice) }
    }
}

impl fmt::Display for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.key.is_some() {
            write!(f, "{} => ", show(&self.key))?;
        }
        f.write_str(&show(&self.value))
    }
}

/// Bytes as one line of text, of a length that can be read.
fn show(bytes: &Option<Bytes>) -> String {
    const MAX_BYTES: usize = 200;
    let Some(bytes) = bytes else { return "null".into() };
    let mut text = String::new();
    for chunk in bytes[..bytes.len().min(MAX_BYTES)].utf8_chunks() {
        for c in chunk.valid().chars() {
            if c.is_control() { text.extend(c.escape_default()) } else { text.push(c) }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    if bytes.len() > MAX_BYTES { text + "…" } else { text }
}
