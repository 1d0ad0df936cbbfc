//! Judges a history against the logs that it ended with.

#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use semel_client::TopicPartition;

use super::history::{Content, Event, Log, Logs, Mirrored, Records, Sees};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Anomaly {
    /// A record that was acknowledged or seen is gone.
    Lost,
    /// A reader went past a record without getting it.
    Skipped,
    Duplicate,
    /// A record that nobody sent.
    Phantom,
    AbortedRead,
    /// A record was read as committed before its writer asked for that.
    UncommittedRead,
    TornTransaction,
    /// One offset had two records.
    Conflict,
    /// Offsets went back, for a reader, for a writer or for the end of a partition.
    Backwards,
    StateDisagrees,
}

#[derive(Debug)]
pub(super) struct Violation {
    pub anomaly: Anomaly,
    detail: String,
}

type Verdict = Result<(), Violation>;

macro_rules! ensure {
    ($holds:expr, $anomaly:ident, $($detail:tt)*) => {
        let holds: bool = $holds;
        if !holds {
            return Err(Violation { anomaly: Anomaly::$anomaly, detail: format!($($detail)*) });
        }
    };
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Open,
    InDoubt,
    Committed,
    Aborted,
}

struct Write {
    writer: u64,
    transaction: u64,
    /// Its place in the history.
    order: usize,
}

/// The furthest that each partition is known to reach, for each kind of reader.
type Ends<'a> = BTreeMap<(&'a TopicPartition, Sees), i64>;

#[derive(Default)]
struct Checker<'a> {
    writes: BTreeMap<&'a TopicPartition, BTreeMap<&'a Content, Write>>,
    fates: BTreeMap<u64, Fate>,
    contents: BTreeMap<(&'a TopicPartition, i64), &'a Content>,
    /// The offset of each write that has been acknowledged or seen.
    offsets: BTreeMap<(&'a TopicPartition, &'a Content), i64>,
    positions: BTreeMap<(u64, &'a TopicPartition), i64>,
    ends: Ends<'a>,
    ends_when_asked: BTreeMap<u64, Ends<'a>>,
}

/// Finds the first violation. `logs` has every partition that the history names.
pub(super) fn check(history: &[Event], logs: &Logs, mirrored: Option<&Mirrored>) -> Verdict {
    let mut checker = Checker::default();
    history.iter().enumerate().try_for_each(|(order, event)| checker.follow(order, event))?;
    logs.iter().try_for_each(|(partition, log)| checker.check_log(partition, log))?;
    checker.check_transactions(logs)?;
    history.iter().try_for_each(|event| checker.check_in_hindsight(event, logs))?;
    for (&(partition, _), &end) in &checker.ends {
        let last = logs[partition].span.end;
        ensure!(end <= last, Backwards, "{partition} reached {end}, and ends at {last}");
    }
    mirrored.map_or(Ok(()), |mirrored| check_state(history, logs, mirrored))
}

impl<'a> Checker<'a> {
    fn follow(&mut self, order: usize, event: &'a Event) -> Verdict {
        match event {
            &Event::Sent { writer, transaction, ref partition, ref content } => {
                let write = Write { writer, transaction, order };
                self.writes.entry(partition).or_default().insert(content, write);
                self.fates.entry(transaction).or_insert(Fate::Open);
            }
            Event::Acknowledged { partition, offset, content } => {
                self.place(partition, *offset, content)?;
                self.reach(partition, Sees::Everything, offset + 1);
            }
            Event::Committing(transaction) => _ = self.fates.insert(*transaction, Fate::InDoubt),
            Event::Committed(transaction) => _ = self.fates.insert(*transaction, Fate::Committed),
            Event::Aborted(transaction) => _ = self.fates.insert(*transaction, Fate::Aborted),
            Event::Read { reader, sees, partition, span, records } => {
                let position = self.positions.insert((*reader, partition), span.end).unwrap_or(0);
                ensure!(
                    position <= span.start && span.start <= span.end,
                    Backwards,
                    "a reader at {position} of {partition} moved over {span:?}"
                );
                self.see(partition, *sees, span.start, records)?;
                self.reach(partition, *sees, span.end);
            }
            Event::Asking(reader) => _ = self.ends_when_asked.insert(*reader, self.ends.clone()),
            Event::End { reader, sees, partition, offset } => {
                let known = self.ends_when_asked[reader].get(&(partition, *sees)).unwrap_or(&0);
                ensure!(known <= offset, Backwards, "{partition} ended at {known}, then {offset}");
                self.reach(partition, *sees, *offset);
            }
            Event::Queried(_) => {}
        }
        Ok(())
    }

    fn reach(&mut self, partition: &'a TopicPartition, sees: Sees, end: i64) {
        for sees in [sees, Sees::Everything] {
            let known = self.ends.entry((partition, sees)).or_default();
            *known = end.max(*known);
        }
    }

    fn see(&mut self, at: &'a TopicPartition, sees: Sees, from: i64, got: &'a Records) -> Verdict {
        let mut next = from;
        for (offset, content) in got {
            ensure!(next <= *offset, Backwards, "a reader at {next} of {at} got offset {offset}");
            next = offset + 1;
            self.place(at, *offset, content)?;
            if sees == Sees::Committed {
                self.check_visible(at, content)?;
            }
        }
        Ok(())
    }

    fn place(&mut self, at: &'a TopicPartition, offset: i64, content: &'a Content) -> Verdict {
        let first = *self.contents.entry((at, offset)).or_insert(content);
        ensure!(first == content, Conflict, "offset {offset} of {at} held {first}, and {content}");
        let Some(writes) = self.writes.get(at) else { return Ok(()) };
        ensure!(writes.contains_key(content), Phantom, "nobody sent {content} to {at}");
        let first = *self.offsets.entry((at, content)).or_insert(offset);
        ensure!(first == offset, Duplicate, "{content} is at {first} and {offset} of {at}");
        Ok(())
    }

    fn write(&self, at: &TopicPartition, content: &Content) -> Option<&Write> {
        self.writes.get(at)?.get(content)
    }

    /// Whether a reader of committed records may see it, by what is known so far.
    fn check_visible(&self, at: &TopicPartition, content: &Content) -> Verdict {
        let fate = self.write(at, content).map(|write| self.fates[&write.transaction]);
        ensure!(fate != Some(Fate::Aborted), AbortedRead, "{content} was read from {at}");
        ensure!(fate != Some(Fate::Open), UncommittedRead, "{content} was read from {at}");
        Ok(())
    }

    fn check_log(&mut self, at: &'a TopicPartition, log: &'a Log) -> Verdict {
        self.see(at, Sees::Everything, 0, &log.everything)?;
        self.see(at, Sees::Committed, 0, &log.committed)?;
        let mut latest = BTreeMap::new();
        for (_, content) in &log.everything {
            if let Some(write) = self.write(at, content) {
                let in_order = latest.insert(write.writer, write.order) < Some(write.order);
                ensure!(in_order, Backwards, "{content} is behind a later write in {at}");
            }
        }
        Ok(())
    }

    fn check_transactions(&self, logs: &Logs) -> Verdict {
        let (mut visible, mut missing) = (BTreeSet::new(), Vec::new());
        for (&at, writes) in &self.writes {
            let log = &logs[at];
            for (&content, write) in writes {
                let offset = self.offsets.get(&(at, content)).copied();
                if offset.is_some_and(|offset| holds(&log.committed, offset)) {
                    visible.insert(write.transaction);
                } else if !self.may_be_removed(at, log, offset, content) {
                    missing.push((write.transaction, at, content));
                }
            }
        }
        for (transaction, at, content) in missing {
            let is_torn = visible.contains(&transaction);
            ensure!(!is_torn, TornTransaction, "{at} lacks {content} of a visible transaction");
            let is_lost = self.fates[&transaction] == Fate::Committed;
            ensure!(!is_lost, Lost, "{at} lacks {content}, which was committed");
        }
        Ok(())
    }

    fn check_in_hindsight(&self, event: &Event, logs: &Logs) -> Verdict {
        match event {
            Event::Acknowledged { partition, offset, content } => {
                self.check_kept(partition, &logs[partition], Sees::Everything, *offset, content)?;
            }
            Event::Read { sees, partition, span, records, .. } => {
                let log = &logs[partition];
                for (offset, content) in records {
                    if *sees == Sees::Committed {
                        self.check_visible(partition, content)?;
                    }
                    self.check_kept(partition, log, *sees, *offset, content)?;
                }
                let kept = log.seen_by(*sees);
                let from = kept.partition_point(|(offset, _)| *offset < span.start);
                for (offset, content) in kept[from..].iter().take_while(|it| it.0 < span.end) {
                    let was_read = holds(records, *offset);
                    ensure!(was_read, Skipped, "{content} at {offset} of {partition} was not read");
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn check_kept(
        &self,
        at: &TopicPartition,
        log: &Log,
        sees: Sees,
        offset: i64,
        seen: &Content,
    ) -> Verdict {
        let is_kept = holds(log.seen_by(sees), offset)
            || self.may_be_removed(at, log, Some(offset), seen)
            // It may have been aborted, and compaction keeps nothing of that.
            || log.is_compacted && sees == Sees::Everything;
        ensure!(is_kept, Lost, "{seen} was at {offset} of {at}, and is gone");
        Ok(())
    }

    /// Whether retention or compaction can explain that a committed record is gone.
    fn may_be_removed(
        &self,
        at: &TopicPartition,
        log: &Log,
        offset: Option<i64>,
        gone: &Content,
    ) -> bool {
        let is_replaced =
            |(at, later): &(i64, Content)| Some(*at) > offset && later.key == gone.key;
        offset.unwrap_or(0) < log.span.start
            || log.is_compacted
                && (log.committed.iter().any(is_replaced)
                    || self.may_be_erased(at, log, offset, gone))
    }

    /// Whether it is, or lay before, a tombstone that has gone along with all that it deleted.
    fn may_be_erased(
        &self,
        at: &TopicPartition,
        log: &Log,
        offset: Option<i64>,
        gone: &Content,
    ) -> bool {
        let tombstone = Content { key: gone.key.clone(), value: None };
        let fate = self.write(at, &tombstone).map(|write| self.fates[&write.transaction]);
        let is_whole = |&until: &i64| {
            let is_left = |(at, left): &(i64, Content)| *at <= until && left.key == gone.key;
            offset <= Some(until) && !log.committed.iter().any(is_left)
        };
        matches!(fate, Some(Fate::InDoubt | Fate::Committed))
            && self.offsets.get(&(at, &tombstone)).is_none_or(is_whole)
    }
}

impl Log {
    fn seen_by(&self, sees: Sees) -> &Records {
        if sees == Sees::Committed { &self.committed } else { &self.everything }
    }
}

fn holds(records: &Records, offset: i64) -> bool {
    records.binary_search_by_key(&offset, |(offset, _)| *offset).is_ok()
}

fn check_state(history: &[Event], logs: &Logs, Mirrored { topic, entries }: &Mirrored) -> Verdict {
    let logs = logs.iter().filter(|(partition, _)| partition.topic() == topic);
    let written: Vec<_> = logs.flat_map(|(_, log)| &log.committed).map(|(_, it)| it).collect();
    let committed: BTreeSet<_> = written.iter().copied().collect();
    for event in history {
        if let Event::Queried(entry) = event {
            let is_committed = committed.contains(entry);
            ensure!(is_committed, StateDisagrees, "a query showed {entry}, which {topic} lacks");
        }
    }
    let latest: BTreeMap<_, _> = written.iter().map(|it| (&it.key, *it)).collect();
    let latest: BTreeSet<_> = latest.into_values().filter(|it| it.value.is_some()).collect();
    if let Some(entry) = latest.symmetric_difference(&entries.iter().collect()).next() {
        let detail = format!("only one of the store and the end of {topic} has {entry}");
        return Err(Violation { anomaly: Anomaly::StateDisagrees, detail });
    }
    Ok(())
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = match self.anomaly {
            Anomaly::Lost => "a lost record",
            Anomaly::Skipped => "a skipped record",
            Anomaly::Duplicate => "a duplicate",
            Anomaly::Phantom => "a record from nowhere",
            Anomaly::AbortedRead => "an aborted read",
            Anomaly::UncommittedRead => "an uncommitted read",
            Anomaly::TornTransaction => "a torn transaction",
            Anomaly::Conflict => "conflicting offsets",
            Anomaly::Backwards => "offsets that go back",
            Anomaly::StateDisagrees => "state that disagrees with output",
        };
        write!(f, "{name}: {}", self.detail)
    }
}
