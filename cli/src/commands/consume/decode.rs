//! Turns the keys and values that name a schema into JSON.

use std::collections::HashSet;
use std::time::Duration;

use semel::cli::process::{Failure, say};
use semel::internal::{POLL_INTERVAL, is_record_fault, is_waiting};
use semel::{Header, StepError};
use semel_storage::batch::{RecordBatch, RecordRef};

use crate::kafka::{Fetched, Partition};
use crate::output::counted;
use crate::registry::Reader;

const MAX_NOTES: u64 = 10;
/// How many ids that keys seem to name may be unknown to the registry, or on their way.
const MAX_DOUBTFUL_IDS: usize = 16;
/// Between a follower's tries while the registry fails.
const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// A record's key and value, each if it has a schema.
pub type Decoded = [Option<Vec<u8>>; 2];

pub struct Decoder {
    reader: Reader,
    reads_keys: bool,
    follows: bool,
    unreadable: u64,
    key_prefixes: KeyPrefixes,
}

/// A key that is a plain number begins like a prefix, and each such key may seem to name another schema.
#[derive(Default)]
struct KeyPrefixes {
    known: HashSet<Vec<u8>>,
    doubtful: HashSet<Vec<u8>>,
    /// Whether the latest pass over a batch has left a key undecoded without asking.
    has_skipped: bool,
    is_noted: bool,
}

impl Decoder {
    pub fn new(reader: Reader, reads_keys: bool, follows: bool) -> Self {
        Self { reader, reads_keys, follows, unreadable: 0, key_prefixes: KeyPrefixes::default() }
    }

    /// The first `limit` records of a batch. What cannot be decoded is noted, and left as it is.
    pub async fn decode(
        &mut self,
        partition: &Partition,
        (fetched, batch): (&Fetched, &RecordBatch),
        limit: u64,
    ) -> Result<Vec<Decoded>, Failure> {
        let mut has_said_why = false;
        let records = loop {
            self.key_prefixes.has_skipped = false;
            let mut records = Vec::new();
            // The printer reports a damaged batch, after the records before the damage.
            let _ = fetched.visit(batch, |record| {
                if (records.len() as u64) < limit {
                    records.push((record.offset, self.fields(&record)));
                }
            });
            let mut errors = records.iter().flat_map(|it| &it.1).filter_map(|it| it.as_ref().err());
            match errors.find(|it| !is_record_fault(it)) {
                Some(error) if is_waiting(error) => tokio::time::sleep(POLL_INTERVAL).await,
                Some(error) if self.follows => {
                    if !std::mem::replace(&mut has_said_why, true) {
                        say(&format!(
                            "note: {}; trying again until it works",
                            error.to_string().escape_debug()
                        ));
                    }
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                Some(error) => return Err(error.to_string().into()),
                None => break records,
            }
        };
        if self.key_prefixes.has_skipped
            && !std::mem::replace(&mut self.key_prefixes.is_noted, true)
        {
            say("note: many keys name no known schema, so further ids in keys are not looked up");
        }
        let decoded = records.into_iter().map(|(offset, [key, value])| {
            if let Err(error) = &value {
                self.unreadable += 1;
                if self.unreadable <= MAX_NOTES {
                    let cause = error.to_string();
                    say(&format!(
                        "note: cannot read {partition} at offset {offset}: {}",
                        cause.escape_debug()
                    ));
                }
            }
            // A key that is a plain number begins like a prefix, so that is no failure.
            [key.ok().flatten(), value.ok().flatten()]
        });
        Ok(decoded.collect())
    }

    fn fields(&mut self, record: &RecordRef<'_>) -> [Result<Option<Vec<u8>>, StepError>; 2] {
        let headers = Vec::from_iter(record.headers().flatten());
        [
            record.key.filter(|_| self.reads_keys).map_or(Ok(None), |it| self.key(it, &headers)),
            record.value.map_or(Ok(None), |it| self.reader.to_json(it, &headers, false)),
        ]
    }

    fn key(&mut self, key: &[u8], headers: &[Header<'_>]) -> Result<Option<Vec<u8>>, StepError> {
        let KeyPrefixes { known, doubtful, has_skipped, .. } = &mut self.key_prefixes;
        let Some(prefix) = Reader::key_prefix(key, headers).filter(|it| !known.contains(*it))
        else {
            return self.reader.to_json(key, headers, true);
        };
        if doubtful.len() >= MAX_DOUBTFUL_IDS && !doubtful.contains(prefix) {
            *has_skipped = true;
            return Ok(None);
        }
        let json = self.reader.to_json(key, headers, true);
        if json.is_ok() {
            doubtful.remove(prefix);
            known.insert(prefix.into());
        } else if !doubtful.contains(prefix) {
            doubtful.insert(prefix.into());
        }
        json
    }

    /// Fails if a value could not be decoded.
    pub fn finish(&self) -> Result<(), Failure> {
        match self.unreadable {
            0 => Ok(()),
            count => Err(format!("printed {} without decoding", counted(count, "value")).into()),
        }
    }
}
