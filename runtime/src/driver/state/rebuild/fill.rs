//! Runs what is behind a table through the steps that make it, and through no others.

use std::collections::BTreeMap;
use std::sync::Arc;

use semel_client::Offsets;
use semel_operators::engine::{Behind, Derivation, EncodedEntry, Held, Point, Times};

use super::replay::Replay;
use crate::driver::round::made::Gathered;
use crate::driver::round::pass::Pass;
use crate::driver::shards::Shards;
use crate::job::letter::OwnedRecord;
use crate::shard::{Returned, RoundInputs, Setback};
use crate::{Error, ErrorKind};

/// How many entries of one shard are taken at a time.
pub(super) const PAGE_ENTRIES: usize = 1024;

/// `shards` must have the tables behind it, and nothing in its own stores. `read` is how far a topic is read.
pub(super) async fn fill(
    shards: &mut Shards,
    table: &Arc<Derivation>,
    read: &Offsets,
) -> Result<(), Setback> {
    match &table.behind {
        Behind::Tables(sources) => {
            for &source in sources {
                from_table(shards, table, source).await?;
            }
            Ok(())
        }
        Behind::Topic(input) => from_topic(shards, table, *input, read).await,
    }
}

/// The page of a shard's store that starts at a key.
pub(super) async fn page(
    shards: &mut Shards,
    (store, shard): (usize, u32),
    start: Vec<u8>,
) -> Result<Vec<EncodedEntry>, Setback> {
    let pages =
        shards.run_on(|it| it.index == shard, move |it| it.page(store, &start, PAGE_ENTRIES));
    Ok(pages.await?.pop().unwrap_or_default())
}

/// Where the page after this one starts, if there may be one.
pub(super) fn next_start(page: &[EncodedEntry]) -> Option<Vec<u8>> {
    page.get(PAGE_ENTRIES - 1).map(|(last, _)| [&last[..], &[0]].concat())
}

/// Has a table pass on a key's row.
pub(super) fn row(step: usize, key: Vec<u8>, timestamp_ms: i64) -> (OwnedRecord, Held) {
    let record = OwnedRecord { timestamp_ms, key: None, value: None, headers: Vec::new() };
    let (point, value, watermark_ms) = (Point::Row, Vec::new(), i64::MIN);
    (record, Held { step, point, key, value, timestamp_ms, watermark_ms })
}

async fn from_table(
    shards: &mut Shards,
    table: &Arc<Derivation>,
    source: usize,
) -> Result<(), Setback> {
    let job = shards.job().clone();
    let step = job.plan.table_step(source).expect("only tables are followed");
    for shard in 0..job.shards {
        let mut next = Some(Vec::new());
        while let Some(start) = next {
            let page = page(shards, (source, shard), start).await?;
            next = next_start(&page);
            let (mut pass, mut inputs) = (pass(shards, table), RoundInputs::default());
            for (key, _) in page {
                let (record, held) = row(step, key, pass.times.now_ms);
                let row = Arc::new(Returned {
                    record,
                    origin: None,
                    held: Some(held),
                    outdated_rows: Vec::new(),
                });
                let task = pass.tasks.entry(shard as usize).or_default();
                task.returned.push((inputs.add_returned(row.clone()), row, i64::MIN));
            }
            run(shards, pass, inputs).await?;
        }
    }
    Ok(())
}

async fn from_topic(
    shards: &mut Shards,
    table: &Arc<Derivation>,
    input: usize,
    read: &Offsets,
) -> Result<(), Setback> {
    let job = shards.job().clone();
    let starts = super::history::starts(&job, table, job.source(input)).await?;
    let mut replay = Replay::start(&job.client, job.source(input), [&starts, read]).await?;
    let (mut watermarks, mut left_out) = (BTreeMap::new(), 0);
    while let Some((parts, order)) = replay.next().await? {
        let (mut pass, mut inputs) = (pass(shards, table), RoundInputs::default());
        for span in inputs.add_merged(parts, order) {
            let slot = span.partition().partition() as usize;
            let task = pass.tasks.entry(slot % job.shards as usize).or_default();
            task.watermarks.insert(slot, watermarks.get(&slot).copied().unwrap_or(i64::MIN));
            task.spans.push((slot, input, span));
        }
        let passed = run(shards, pass, inputs).await?;
        watermarks.extend(passed.watermarks);
        if let Some(failure) = passed.made.failures.first().filter(|_| left_out == 0) {
            let (step, error) = (job.plan.step_name(failure.step), &failure.error);
            tracing::warn!(step, %error, "leaving out the records that fail; the first");
        }
        left_out += passed.made.failures.len();
    }
    if left_out > 0 {
        tracing::warn!(left_out, "the table lacks the records that its steps fail on");
    }
    Ok(())
}

fn pass(shards: &Shards, table: &Arc<Derivation>) -> Pass {
    let now_ms = shards.job().client.now_ms();
    Pass::closing(Times { now_ms, rebuilding: Some(table.clone()), ..Times::default() })
}

/// Runs a pass, and keeps its changes in the shards alone.
async fn run(shards: &mut Shards, pass: Pass, inputs: RoundInputs) -> Result<Gathered, Setback> {
    let passed =
        pass.run(shards, &Arc::new(inputs), Arc::default()).await?.map_err(|failures| {
            let cause = failures.first().map(|it| it.failure.error.to_string()).unwrap_or_default();
            Setback::Fatal(Error::new(ErrorKind::Step, cause))
        })?;
    shards.keep_segment();
    shards.confirm(Offsets::new()).await?;
    Ok(passed.gathered)
}
