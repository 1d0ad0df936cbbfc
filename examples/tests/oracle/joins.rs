//! The twins of the topologies in `JoinTopologies.java`.

use std::time::Duration;

use semel::{Job, JoinWindow, Keyed, Text};

use crate::case::{Case, Name, Value, amount};

pub fn stream_stream(case: &Case, job: &Job) {
    let [before, after] = [case.before_ms, case.after_ms].map(Duration::from_millis);
    let window = JoinWindow::between(before, after);
    let (left, right) = (case.timed(job, "left"), case.timed(job, "right"));
    let inner = left.clone().join("inner", right.clone(), window);
    case.report("inner", inner.map_values(|(left, right)| (amount(&left), amount(&right))));
    let kept = left.clone().left_join("left", right.clone(), window);
    case.report("left", kept.map_values(|(left, right)| (amount(&left), found(right))));
    let outer = left.outer_join("outer", right, window);
    case.report("outer", outer.map_values(|(left, right)| (found(left), found(right))));
}

pub fn stream_table(case: &Case, job: &Job) {
    let (stream, table) = (case.stream(job, "left"), case.table(job, "right"));
    case.report("inner", amounts(stream.clone().join_table(&table)));
    case.report("left", amounts(stream.left_join_table(&table)));
}

/// A stream meets tables that the job computes.
pub fn stream_derived(case: &Case, job: &Job) {
    let stream = case.stream(job, "left");
    let (right, third) = (case.table(job, "right"), case.table(job, "third"));
    let joined = right.outer_join("joined", &third);
    case.report("joined", amounts(stream.clone().left_join_table(&joined)));
    let halves = right.filter_map("halves", crate::tables::half_if_even);
    case.report("filtered", amounts(stream.clone().left_join_table(&halves)));
    let sums = case.stream(job, "fourth").sum("sums", amount);
    case.report("summed", amounts(stream.left_join_table(&sums)));
}

/// Each record's value picks the row, whatever its key.
pub fn stream_global(case: &Case, job: &Job) {
    let rows = job.read_lookup("right", &case.changes("right"));
    let row_of = |(_, value): &(Name, Value)| Some(Text::from(format!("k{}", amount(value) % 20)));
    let pairs = case.stream(job, "left").into_stream().look_up(&rows, row_of);
    with_inner(case, pairs.map(|((key, value), row)| (key, (value, row))).into_keyed());
}

pub fn stream_versioned(case: &Case, job: &Job) {
    let (versions, _) = job.read_changes(&case.changes("right")).event_time(case.time());
    with_inner(case, case.timed(job, "left").join_as_of("as-of", versions));
}

pub fn table_table(case: &Case, job: &Job) {
    let (left, right) = (case.table(job, "left"), case.table(job, "right"));
    case.report("inner", left.join("inner-join", &right).changes());
    case.report("left", left.left_join("left-join", &right).changes());
    case.report("outer", left.outer_join("outer-join", &right).changes());
}

/// Some rows name no row, and some one that never exists.
pub fn foreign_key(case: &Case, job: &Job) {
    let (left, right) = (case.table(job, "left"), case.table(job, "right"));
    let named = |_: &Name, row: &i64| (row % 5 > 0).then(|| Some(format!("k{}", row % 67).into()));
    case.report("inner", left.join_on("inner-join", &right, named).changes());
    case.report("left", left.left_join_on("left-join", &right, named).changes());
}

/// Semel has only the left form of these joins. A filter gives the inner one.
fn with_inner(case: &Case, pairs: Keyed<Name, (Value, Option<i64>)>) {
    case.report("inner", amounts(pairs.clone().filter(|_, (_, row)| row.is_some())));
    case.report("left", amounts(pairs));
}

fn amounts<T: Send + 'static>(pairs: Keyed<Name, (Value, T)>) -> Keyed<Name, (i64, T)> {
    pairs.map_values(|(value, row)| (amount(&value), row))
}

fn found(partner: Option<Value>) -> Option<i64> {
    partner.as_ref().map(amount)
}
