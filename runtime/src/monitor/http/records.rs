//! A page of one partition's records, with what has become of each one's transaction.

use std::collections::{BTreeSet, VecDeque};
use std::ops::Range;
use std::str::FromStr;
use std::time::Duration;

use semel_client::{Client, Consumer, Fate, Isolation, RecordRef, TopicPartition};
use semel_operators::engine::is_waiting;
use serde_json::{Value, json};

use super::schemas::Schemas;
use super::wire::Request;
use crate::job::letter::first_waiting;
use crate::job::topics::committed_from_start;
use crate::monitor::lag::{self, Extent};
use crate::{Error, ErrorKind};

const PAGE_RECORDS: usize = 50;
/// Of a key, a value or a header.
const MAX_SHOWN_BYTES: usize = 4096;
const MAX_SHOWN_HEADERS: usize = 32;
const FETCH_BYTES: usize = 256 << 10;
/// How often it looks further back for a page that markers or compaction have left short.
const MAX_LOOKS: u32 = 6;
/// How often it reads a page again for schemas that are on their way, and the pause between.
const SCHEMA_WAITS: (u32, Duration) = (30, Duration::from_millis(100));

pub(super) async fn page(
    client: &Client,
    schemas: &Schemas,
    request: &Request,
) -> Result<Value, Error> {
    let name = request.parameter("topic").unwrap_or_default();
    let topic = client.admin().describe_topic(&name).await?;
    let number = number(request, "partition")?.unwrap_or(0);
    if number >= topic.partitions {
        return Err(Error::new(ErrorKind::Invalid, format!("{name} has no partition {number}")));
    }
    let at = TopicPartition::new(&*name, number);
    let extent = lag::extents(client, std::slice::from_ref(&at)).await?.remove(&at);
    let extent @ Extent { start, stable, end } = extent.unwrap_or_default();
    let before = self::number(request, "before")?.unwrap_or(end).min(end).max(start);

    let mut waits = 0;
    let (records, from) = loop {
        let (records, from) = last_records(client, schemas, &at, start..before).await?;
        let is_early =
            |record: &Value| ["key", "value"].iter().any(|it| record[it]["isEarly"] == true);
        if waits == SCHEMA_WAITS.0 || !records.iter().any(|it| is_early(&it.1)) {
            break (records, from);
        }
        waits += 1;
        tokio::time::sleep(SCHEMA_WAITS.1).await;
    };
    let judge = Judge::new(client, &at, extent, from..before).await?;
    let records = records.into_iter().rev().map(|(offset, mut record)| {
        record["fate"] = judge.fate(offset).into();
        record
    });
    let records = Value::from_iter(records);
    let waiting_from = match name.strip_suffix("-dead-letters") {
        Some(job) => first_waiting(client, job).await.ok(),
        None => None,
    };
    Ok(json!({
        "partitions": topic.partitions, "start": start, "stable": stable, "end": end,
        "older": (from > start).then_some(from), "waitingFrom": waiting_from, "records": records,
    }))
}

fn number<T: FromStr>(request: &Request, name: &str) -> Result<Option<T>, Error> {
    let parsed = request.parameter(name).map(|text| text.parse()).transpose();
    parsed.map_err(|_| Error::new(ErrorKind::Invalid, format!("`{name}` must be a whole number")))
}

/// The last records of a range whatever their fate, oldest first, and the offset from which they are all.
async fn last_records(
    client: &Client,
    schemas: &Schemas,
    at: &TopicPartition,
    range: Range<i64>,
) -> Result<(VecDeque<(i64, Value)>, i64), Error> {
    let mut consumer = reader(client, at, Isolation::ReadUncommitted).await?;
    let (mut page, mut from) = (VecDeque::new(), range.end);
    for look in 0..MAX_LOOKS {
        let room = PAGE_RECORDS - page.len();
        if room == 0 || from == range.start {
            break;
        }
        let stretch = range.start.max(from - (PAGE_RECORDS << (2 * look)) as i64)..from;
        let mut found = VecDeque::new();
        visit(&mut consumer, at, &stretch, |record| {
            if found.len() == room {
                found.pop_front();
            }
            found.push_back((record.offset, shown(record, schemas)));
        })
        .await?;
        from = if found.len() == room { found[0].0 } else { stretch.start };
        found.append(&mut page);
        page = found;
    }
    Ok((page, from))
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
    mut visit: impl FnMut(&RecordRef<'_>),
) -> Result<(), Error> {
    consumer.seek(at, range.start)?;
    while consumer.position(at) < Some(range.end) {
        for batch in consumer.poll_batches(Duration::from_secs(1)).await? {
            for record in batch.records_from(batch.start()) {
                Some(record?).filter(|it| it.offset < range.end).inspect(&mut visit);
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
            visit(&mut consumer, at, &settled, |record| _ = readable.insert(record.offset)).await?;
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

fn shown(record: &RecordRef<'_>, schemas: &Schemas) -> Value {
    let all = Vec::from_iter(record.headers().map_while(Result::ok));
    let decoded = |bytes: Option<&[u8]>, is_key| match bytes
        .map_or(Ok(None), |bytes| schemas.to_json(bytes, &all, is_key))
    {
        Ok(json) => field(json.as_deref().or(bytes)),
        Err(error) => {
            let mut field = field(bytes);
            field["problem"] = format!("{:.300}", error.to_string()).into();
            field["isEarly"] = is_waiting(&error).into();
            field
        }
    };
    // The last are those that say why a dead letter is one.
    let left_out = all.len().saturating_sub(MAX_SHOWN_HEADERS);
    let headers = all[left_out..].iter().copied();
    let headers = headers.map(|(name, value)| json!([field(Some(name.as_bytes())), field(value)]));
    json!({
        "offset": record.offset, "timestampMs": record.timestamp,
        "key": decoded(record.key, true), "value": decoded(record.value, false),
        "headers": Value::from_iter(headers), "moreHeaders": left_out,
    })
}

/// The start of some bytes as text, with `\xNN` for what is not UTF-8.
fn field(bytes: Option<&[u8]>) -> Value {
    let Some(bytes) = bytes else { return Value::Null };
    let is_within_character = |at: &usize| bytes.get(*at).is_some_and(|byte| byte & 0xc0 == 0x80);
    let cut = (MAX_SHOWN_BYTES..MAX_SHOWN_BYTES + 3).find(|at| !is_within_character(at));
    let kept = &bytes[..cut.unwrap_or(MAX_SHOWN_BYTES + 3).min(bytes.len())];
    let chunks =
        kept.utf8_chunks().map(|it| format!("{}{}", it.valid(), it.invalid().escape_ascii()));
    json!({ "text": String::from_iter(chunks), "moreBytes": bytes.len() - kept.len() })
}

#[test]
fn a_field_is_cut_between_characters_and_shows_any_byte() {
    assert_eq!(field(Some(b"a\xff\0")), json!({ "text": "a\\xff\0", "moreBytes": 0 }));
    let long = format!("a{}", "é".repeat(3000));
    assert_eq!(field(Some(long.as_bytes())), json!({ "text": long[..4097], "moreBytes": 1904 }));
}
