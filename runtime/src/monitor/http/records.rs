//! A page of one partition's records, with what has become of each one's transaction.

use std::collections::{BTreeSet, VecDeque};
use std::ops::{ControlFlow, Range};
use std::time::Duration;

use semel_client::{Client, Consumer, Fate, Isolation, RecordRef, TopicPartition};
use serde_json::{Value, json};

use super::record::Style;
use super::request::Request;
use super::response::Response;
use super::schemas::Schemas;
use super::shown;
use crate::Error;
use crate::job::letter::first_waiting;
use crate::job::topics::committed_from_start;
use crate::monitor::command::Command;
use crate::monitor::lag::{self, Extent};

const PAGE_RECORDS: usize = 50;
const FETCH_BYTES: usize = 256 << 10;
/// How often it looks further back for a page that markers or compaction have left short.
const MAX_LOOKS: u32 = 6;
/// How often it reads a page again for schemas that are on their way, and the pause between.
const SCHEMA_WAITS: (u32, Duration) = (30, Duration::from_millis(100));

/// All records of some offsets whatever their fate, oldest first.
struct Page {
    records: VecDeque<(i64, Value)>,
    offsets: Range<i64>,
}

/// The newest page, the one `before` or `from` an offset, or `only` one record with more of its bytes.
pub(super) async fn page(
    client: &Client,
    schemas: &Schemas,
    request: &Request,
) -> Result<Value, Response> {
    let name = request.text("topic");
    let topic = client.admin().describe_topic(&name).await?;
    let number = request.number("partition")?.unwrap_or(0);
    if number >= topic.partitions {
        return Err(Response::error(400, format!("{name} has no partition {number}")));
    }
    let at = TopicPartition::new(&*name, number);
    let extent = lag::extents(client, std::slice::from_ref(&at)).await?.remove(&at);
    let extent @ Extent { start, stable, end } = extent.unwrap_or_default();
    let within = |offset: i64| offset.min(end).max(start);
    let only: Option<i64> = request.number("only")?;
    let (from, before) = (request.number("from")?, request.number("before")?);
    let letters_of = name.strip_suffix("-dead-letters");
    let style = Style {
        schemas,
        max_bytes: if only.is_some() { shown::SINGLE_BYTES } else { shown::LISTED_BYTES },
        has_stories: letters_of.is_some() || name.ends_with("-late-records"),
    };

    let mut waits = 0;
    let Page { records, offsets } = loop {
        let reading = (&mut reader(client, &at, Isolation::ReadUncommitted).await?, &at);
        let page = match (only, from) {
            (Some(it), _) => {
                first(reading, &style, within(it)..within(it.saturating_add(1))).await?
            }
            (_, Some(from)) => first(reading, &style, within(from)..end).await?,
            _ => last(reading, &style, start..before.map_or(end, within)).await?,
        };
        let is_early =
            |record: &Value| ["key", "value"].iter().any(|it| record[it]["isEarly"] == true);
        if waits == SCHEMA_WAITS.0 || !page.records.iter().any(|it| is_early(&it.1)) {
            break page;
        }
        waits += 1;
        tokio::time::sleep(SCHEMA_WAITS.1).await;
    };
    let judge = Judge::new(client, &at, extent, offsets.clone()).await?;
    let records = records.into_iter().rev().map(|(offset, mut record)| {
        record["fate"] = judge.fate(offset).into();
        record
    });
    let records = Value::from_iter(records);
    let waiting_from = match letters_of {
        Some(job) => first_waiting(client, job).await.ok(),
        None => None,
    };
    let resend = letters_of.and_then(|job| Command::resend(client.address().as_ref(), job));
    Ok(json!({
        "partitions": topic.partitions, "start": start, "stable": stable, "end": end,
        "older": (offsets.start > start).then_some(offsets.start),
        "newer": (offsets.end < end).then_some(offsets.end),
        "waitingFrom": waiting_from, "resend": resend.as_ref().map(shown::command), "records": records,
    }))
}

/// The first records of a range.
async fn first(
    (consumer, at): (&mut Consumer, &TopicPartition),
    style: &Style<'_>,
    range: Range<i64>,
) -> Result<Page, Error> {
    let mut page = Page { records: VecDeque::new(), offsets: range.clone() };
    visit(consumer, at, &range, |record| {
        if page.records.len() == PAGE_RECORDS {
            page.offsets.end = record.offset;
            return ControlFlow::Break(());
        }
        page.records.push_back((record.offset, style.show(record)));
        ControlFlow::Continue(())
    })
    .await?;
    Ok(page)
}

/// The last records of a range.
async fn last(
    (consumer, at): (&mut Consumer, &TopicPartition),
    style: &Style<'_>,
    range: Range<i64>,
) -> Result<Page, Error> {
    let (mut records, mut from) = (VecDeque::new(), range.end);
    for look in 0..MAX_LOOKS {
        let room = PAGE_RECORDS - records.len();
        if room == 0 || from == range.start {
            break;
        }
        let stretch = range.start.max(from - (PAGE_RECORDS << (2 * look)) as i64)..from;
        let mut found = VecDeque::new();
        visit(consumer, at, &stretch, |record| {
            if found.len() == room {
                found.pop_front();
            }
            found.push_back((record.offset, style.show(record)));
            ControlFlow::Continue(())
        })
        .await?;
        from = if found.len() == room { found[0].0 } else { stretch.start };
        found.append(&mut records);
        records = found;
    }
    Ok(Page { records, offsets: from..range.end })
}

async fn reader(client: &Client, at: &TopicPartition, level: Isolation) -> Result<Consumer, Error> {
    let config = committed_from_start().isolation(level).partition_fetch_bytes(FETCH_BYTES);
    let mut consumer = client.consumer(config).await?;
    consumer.assign([at]).await?;
    Ok(consumer)
}

async fn visit(
    consumer: &mut Consumer,
    at: &TopicPartition,
    range: &Range<i64>,
    mut visit: impl FnMut(&RecordRef<'_>) -> ControlFlow<()>,
) -> Result<(), Error> {
    consumer.seek(at, range.start)?;
    while consumer.position(at) < Some(range.end) {
        for batch in consumer.poll_batches(Duration::from_secs(1)).await? {
            for record in batch.records_from(batch.start()) {
                let record = record?;
                if record.offset >= range.end || visit(&record).is_break() {
                    return Ok(());
                }
            }
        }
        // The job's rounds may share this thread.
        tokio::task::yield_now().await;
    }
    Ok(())
}

struct Judge {
    stable: i64,
    /// The page's offsets that a reader of committed records gets.
    readable: BTreeSet<i64>,
    /// What the broker knows from the stable offset on.
    beyond: Vec<(Range<i64>, Fate)>,
}

impl Judge {
    async fn new(
        client: &Client,
        at: &TopicPartition,
        Extent { stable, .. }: Extent,
        page: Range<i64>,
    ) -> Result<Self, Error> {
        let (mut readable, mut beyond) = (BTreeSet::new(), Vec::new());
        let settled = page.start..page.end.min(stable);
        if !settled.is_empty() {
            let mut consumer = reader(client, at, Isolation::ReadCommitted).await?;
            let note = |record: &RecordRef<'_>| {
                readable.insert(record.offset);
                ControlFlow::Continue(())
            };
            visit(&mut consumer, at, &settled, note).await?;
        }
        if page.end > stable {
            beyond = client.fates(at, page.start.max(stable)).await?;
        }
        Ok(Self { stable, readable, beyond })
    }

    fn fate(&self, offset: i64) -> &'static str {
        match self.beyond.iter().find(|(offsets, _)| offsets.contains(&offset)).map(|it| it.1) {
            _ if self.readable.contains(&offset) => "committed",
            _ if offset < self.stable => "aborted",
            Some(Fate::Committed) => "held",
            Some(Fate::Aborted) => "aborted",
            Some(Fate::Open) => "open",
            None if offset == self.stable => "open",
            None => "undecided",
        }
    }
}
