//! Does to a job's dead letters what `semel dead-letters` does, with a client of the library.

use std::collections::BTreeSet;

use semel_client::{Client, ProducerConfig};

use crate::Error;
use crate::letter::{OwnedRecord, Resent, Story, first_waiting};
use crate::topics::{Keep, OwnTopic, read_to_end};

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Verdict {
    Resend,
    Dismiss,
}

/// Deals with all that wait, in one transaction with the record of how far that has gone.
pub(super) async fn settle(client: &Client, job: &str, verdict: Verdict) -> Result<(), Error> {
    let letters = OwnTopic::dead_letters(job).ensure(client).await?;
    let position = OwnTopic { name: Resent::topic(job), partitions: 1, keep: Keep::Latest };
    let position = position.ensure(client).await?;
    let returned = OwnTopic::returned(job).ensure(client).await?;
    let producer = client.producer(ProducerConfig::new().transactional_id(position.name())).await?;
    producer.init_transactions().await?;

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
        if verdict == Verdict::Resend && whole.is_none_or(|origin| seen.insert(origin)) {
            sent.push(record.timestamp, record.key, record.value, &letter.headers())?;
        }
        Ok(())
    })
    .await?;
    let Some(last) = last else { return Ok(()) };
    let (mut reached, value) = (position.new_buffer(), serde_json::to_vec(&last));
    let value = value.expect("a number and a text are JSON");
    reached.push(client.now_ms(), Some(b"position"), Some(&value), &[])?;
    producer.begin_transaction()?;
    let writes =
        [(&returned, sent), (&position, reached)].into_iter().filter(|it| !it.1.is_empty());
    producer.write_all(writes.map(|(to, it)| (to.partitions[0].clone(), it)).collect()).await?;
    Ok(producer.commit_transaction().await?)
}
