//! Reads a topic's records with its codecs, outside a pipeline.

use semel_client::FetchedBatch;
use semel_operators::engine::{InputRecord, Inputs};
use semel_operators::{StepError, Topic};

use super::App;
use crate::job::topics::{JobTopic, read_batches, unreadable};
use crate::shard::RoundInputs;
use crate::support::POLL_INTERVAL;
use crate::{Error, ErrorKind};

impl App {
    /// All committed records of a topic, in order within each partition. It is for results that fit in
    /// memory; for more, use a [consumer](crate::client::Consumer).
    pub async fn read<K: 'static, V: 'static>(
        &self,
        topic: &Topic<K, V>,
    ) -> Result<Vec<(K, V)>, Error> {
        self.while_running(async {
            let Some(found) = JobTopic::find(self.client(), topic.name()).await? else {
                return Ok(Vec::new());
            };
            let decode =
                |record: &InputRecord<'_>, inputs: &RoundInputs| topic.decode(record, inputs);
            loop {
                let mut records = Vec::new();
                let add = |batch| decode_into(&mut records, batch, decode);
                match read_batches(self.client(), &found, add).await {
                    Err(error) if error.is_waiting() => tokio::time::sleep(POLL_INTERVAL).await,
                    read => return read.map(|()| records),
                }
            }
        })
        .await
    }
}

pub(crate) fn decode_into<T>(
    decoded: &mut Vec<T>,
    batch: FetchedBatch,
    decode: impl Fn(&InputRecord<'_>, &RoundInputs) -> Result<T, StepError>,
) -> Result<(), Error> {
    let (mut inputs, partition) = (RoundInputs::default(), batch.partition().clone());
    let bytes = batch.start()..batch.end();
    for record in inputs.add(batch, bytes, false).records() {
        let record = record.map_err(|error| unreadable(&partition, error))?;
        decoded.push(decode(&record, &inputs).map_err(|error| {
            let origin = inputs.origin(record.id).map(|origin| origin.to_string());
            Error::new(
                ErrorKind::Step,
                format!("cannot read {}: {error}", origin.unwrap_or_default()),
            )
            .caused_by(&error)
        })?);
    }
    Ok(())
}
