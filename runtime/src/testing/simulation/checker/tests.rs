//! A bad history of each kind, and good ones that come close.

use std::ops::Range;

use super::*;
use Anomaly::*;
use Event::{Aborted, Asking, Committed, Committing};

fn at() -> TopicPartition {
    TopicPartition::new("t", 0)
}

/// Its key is its first letter, and it is a tombstone if it ends in a dash.
fn content(value: &str) -> Content {
    Content::new(
        Some(&value.as_bytes()[..1]),
        Some(value.as_bytes()).filter(|_| !value.ends_with('-')),
    )
}

fn records(records: &[(i64, &str)]) -> Records {
    records.iter().map(|&(offset, value)| (offset, content(value))).collect()
}

fn sent(transaction: u64, value: &str) -> Event {
    Event::Sent { writer: 0, transaction, partition: at(), content: content(value) }
}

fn acknowledged(offset: i64, value: &str) -> Event {
    Event::Acknowledged { partition: at(), offset, content: content(value) }
}

fn read(span: Range<i64>, got: &[(i64, &str)]) -> Event {
    Event::Read { reader: 0, sees: Sees::Committed, partition: at(), span, records: records(got) }
}

fn end(offset: i64) -> Event {
    Event::End { reader: 0, sees: Sees::Committed, partition: at(), offset }
}

fn log(committed: &[(i64, &str)]) -> Log {
    let committed = records(committed);
    Log { span: 0..10, is_compacted: false, everything: committed.clone(), committed }
}

fn judge(history: &[Event], log: Log) -> Option<Anomaly> {
    check(history, &[(at(), log)].into(), None).err().map(|violation| violation.anomaly)
}

#[test]
fn a_transaction_in_doubt_may_be_whole_or_absent_and_not_torn() {
    let history = [sent(1, "a"), sent(1, "b"), Committing(1)];
    assert_eq!(judge(&history, log(&[(0, "a"), (1, "b")])), None);
    assert_eq!(judge(&history, log(&[])), None);
    assert_eq!(judge(&history, log(&[(0, "a")])), Some(TornTransaction));
}

#[test]
fn what_was_committed_acknowledged_or_seen_must_stay() {
    assert_eq!(judge(&[sent(1, "a"), Committing(1), Committed(1)], log(&[])), Some(Lost));
    assert_eq!(judge(&[sent(1, "a"), acknowledged(0, "a")], log(&[])), Some(Lost));
    assert_eq!(
        judge(&[sent(1, "a"), Committing(1), read(0..1, &[(0, "a")])], log(&[])),
        Some(Lost)
    );
    // The job's own output, of which no sending is known.
    assert_eq!(judge(&[read(0..1, &[(0, "a")])], log(&[])), Some(Lost));
}

#[test]
fn retention_and_compaction_excuse_only_what_they_may_remove() {
    let history = [read(0..3, &[(0, "a1"), (1, "b1"), (2, "a2")])];
    let compacted = |kept| Log { is_compacted: true, ..log(kept) };
    assert_eq!(judge(&history, compacted(&[(1, "b1"), (2, "a2")])), None);
    assert_eq!(judge(&history, compacted(&[(0, "a1"), (1, "b1")])), Some(Lost));
    assert_eq!(judge(&history, compacted(&[(2, "a2")])), Some(Lost));
    assert_eq!(judge(&history, log(&[(1, "b1"), (2, "a2")])), Some(Lost));
    assert_eq!(judge(&history, Log { span: 2..10, ..log(&[(2, "a2")]) }), None);
    assert_eq!(judge(&history, Log { span: 1..10, ..log(&[(2, "a2")]) }), Some(Lost));
}

#[test]
fn a_tombstone_goes_only_with_what_it_deleted_and_only_if_it_committed() {
    let history = |end| {
        let value = [sent(1, "a1"), acknowledged(0, "a1"), Committing(1), Committed(1)];
        [&value[..], &[sent(2, "a-"), acknowledged(1, "a-"), Committing(2), end]].concat()
    };
    let compacted = |kept| Log { is_compacted: true, ..log(kept) };
    assert_eq!(judge(&history(Committed(2)), compacted(&[(1, "a-")])), None);
    assert_eq!(judge(&history(Committed(2)), compacted(&[])), None);
    assert_eq!(judge(&history(Committed(2)), compacted(&[(0, "a1")])), Some(Lost));
    assert_eq!(judge(&history(Aborted(2)), compacted(&[(0, "a1")])), None);
    assert_eq!(judge(&history(Aborted(2)), compacted(&[])), Some(Lost));
}

#[test]
fn a_reader_must_get_all_that_it_passes() {
    let both = [(0, "a"), (1, "b")];
    assert_eq!(judge(&[read(0..1, &both[..1])], log(&both)), None);
    assert_eq!(judge(&[read(0..2, &both[..1])], log(&both)), Some(Skipped));
}

#[test]
fn a_record_is_in_the_log_once_and_only_if_it_was_sent() {
    let history = [sent(1, "a"), Committing(1)];
    assert_eq!(judge(&history, log(&[(0, "a"), (1, "a")])), Some(Duplicate));
    assert_eq!(judge(&history, log(&[(0, "a"), (1, "b")])), Some(Phantom));
}

#[test]
fn an_aborted_record_is_not_read_even_before_its_abort() {
    let hidden = Log { committed: Vec::new(), ..log(&[(0, "a")]) };
    assert_eq!(judge(&[sent(1, "a"), Aborted(1)], hidden.clone()), None);
    assert_eq!(judge(&[sent(1, "a"), Aborted(1)], log(&[(0, "a")])), Some(AbortedRead));
    let history = [sent(1, "a"), Committing(1), read(0..1, &[(0, "a")]), Aborted(1)];
    assert_eq!(judge(&history, hidden), Some(AbortedRead));
}

#[test]
fn a_record_is_not_read_before_its_commit_is_asked_for() {
    let (seen, kept) = (read(0..1, &[(0, "a")]), log(&[(0, "a")]));
    assert_eq!(judge(&[sent(1, "a"), Committing(1), seen.clone()], kept.clone()), None);
    assert_eq!(judge(&[sent(1, "a"), seen, Committing(1)], kept), Some(UncommittedRead));
}

#[test]
fn an_offset_has_one_record_for_good() {
    assert_eq!(judge(&[read(0..1, &[(0, "a")])], log(&[(0, "b")])), Some(Conflict));
    let history = [sent(1, "a"), sent(2, "b"), acknowledged(0, "a"), acknowledged(0, "b")];
    assert_eq!(judge(&history, log(&[])), Some(Conflict));
}

#[test]
fn offsets_go_back_neither_for_a_reader_nor_for_a_writer() {
    let both = [(0, "a"), (1, "b")];
    assert_eq!(judge(&[read(0..2, &[both[1], both[0]])], log(&both)), Some(Backwards));
    assert_eq!(judge(&[read(0..2, &both), read(1..2, &both[1..])], log(&both)), Some(Backwards));
    assert_eq!(judge(&[sent(1, "b"), sent(1, "a"), Committing(1)], log(&both)), Some(Backwards));
}

#[test]
fn the_end_of_a_partition_does_not_go_back_though_an_answer_may_be_slow() {
    assert_eq!(judge(&[Asking(0), read(0..5, &[]), end(3)], log(&[])), None);
    assert_eq!(judge(&[read(0..5, &[]), Asking(0), end(3)], log(&[])), Some(Backwards));
    assert_eq!(judge(&[Asking(0), end(11)], log(&[])), Some(Backwards));
}

#[test]
fn state_is_what_the_output_says_during_the_run_and_at_its_end() {
    let judge = |queried: &str, entries: &[&str]| {
        let entries = entries.iter().copied().map(content).collect();
        let (logs, topic) = ([(at(), log(&[(0, "a1"), (1, "a2")]))].into(), "t".into());
        let verdict =
            check(&[Event::Queried(content(queried))], &logs, Some(&Mirrored { topic, entries }));
        verdict.err().map(|violation| violation.anomaly)
    };
    assert_eq!(judge("a1", &["a2"]), None);
    assert_eq!(judge("a3", &["a2"]), Some(StateDisagrees));
    for entries in [&["a1"][..], &[], &["a2", "b1"]] {
        assert_eq!(judge("a1", entries), Some(StateDisagrees));
    }
}
