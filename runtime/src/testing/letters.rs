//! Does to a job's dead letters what `semel dead-letters resend` does, with a client of the library.

use std::collections::BTreeSet;

use semel_client::Client;

use crate::Error;
use crate::job::letter::{OwnedRecord, Resent, Story, first_waiting};
use crate::job::topics::{OwnTopic, read_to_end};

/// Sends back all that wait, in one transaction with the record of how far that has gone.
pub(super) async fn resend(client: &Client, job: &str) -> Result<(), Error> {
    let letters = OwnTopic::dead_letters(job).ensure(client).await?;
    let returned = OwnTopic::returned(job).ensure(client).await?;
    let producer = Resent::producer(client, job).await?;

    let first = first_waiting(client, job).await?;
    let (mut sent, mut seen, mut last) = (returned.new_buffer(), BTreeSet::new(), None);
    read_to_end(client, &letters, |record| {
        if record.offset < first {
            return Ok(());
        }
        last = Some(Resent::through(record));
        let letter = OwnedRecord::of(record);
        let story = Story::split_off(&mut letter.headers());
        let whole = story.and_then(|story| story.origin.filter(|_| story.held.is_none()));
        // With its time, since a topic that was made anew has the same offsets again.
        let timestamp_ms = Story::first_timestamp_ms(&letter.headers()).unwrap_or(record.timestamp);
        if whole.is_none_or(|origin| seen.insert((origin, timestamp_ms))) {
            sent.push(record.timestamp, record.key, record.value, &letter.headers())?;
        }
        Ok(())
    })
    .await?;
    let Some(last) = last else { return Ok(()) };
    let writes = vec![(returned.partitions[0].clone(), sent), last.record(client, job).await?];
    Ok(producer.transact(writes, None).await.map(drop)?)
}
