//! Turns the keys and values that name a schema into JSON.

use semel::StepError;
use semel::cli::process::{Failure, say};
use semel::internal::{POLL_INTERVAL, is_record_fault, is_waiting};
use semel_storage::batch::{RecordBatch, RecordRef};

use crate::kafka::{Fetched, Partition};
use crate::output::counted;
use crate::registry::Reader;

const MAX_NOTES: u64 = 10;

/// A record's key and value, each if it has a schema.
pub type Decoded = [Option<Vec<u8>>; 2];

pub struct Decoder {
    reader: Reader,
    reads_keys: bool,
    unreadable: u64,
}

impl Decoder {
    pub fn new(reader: Reader, reads_keys: bool) -> Self {
        Self { reader, reads_keys, unreadable: 0 }
    }

    /// The first `limit` records of a batch. What cannot be decoded is noted, and left as it is.
    pub async fn decode(
        &mut self,
        partition: &Partition,
        (fetched, batch): (&Fetched, &RecordBatch),
        limit: u64,
    ) -> Result<Vec<Decoded>, Failure> {
        let records = loop {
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
                Some(error) => return Err(error.to_string().into()),
                None => break records,
            }
        };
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

    fn fields(&self, record: &RecordRef<'_>) -> [Result<Option<Vec<u8>>, StepError>; 2] {
        let headers = Vec::from_iter(record.headers().flatten());
        [(record.key.filter(|_| self.reads_keys), true), (record.value, false)].map(
            |(bytes, is_key)| {
                bytes.map_or(Ok(None), |bytes| self.reader.to_json(bytes, &headers, is_key))
            },
        )
    }

    /// Fails if a value could not be decoded.
    pub fn finish(&self) -> Result<(), Failure> {
        match self.unreadable {
            0 => Ok(()),
            count => Err(format!("printed {} without decoding", counted(count, "value")).into()),
        }
    }
}
