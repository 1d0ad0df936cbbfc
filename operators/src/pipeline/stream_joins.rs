//! Joins by event time. Their results depend on the input alone, whichever side arrives first.

use std::time::Duration;

use super::Keyed;
use crate::builtin::{AsOf, Deferred, Side, Standing, WindowJoin};
use crate::placement::Placement;
use crate::store::{Layout, Row};
use crate::{Key, MapState, Payload, State, ValueState};

/// How far apart the event times of two joined records may be. Both bounds are included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct JoinWindow {
    before: Duration,
    after: Duration,
}

impl JoinWindow {
    /// The right record may be this far before or after the left one.
    pub fn within(distance: Duration) -> Self {
        Self { before: distance, after: distance }
    }

    /// The right record may be up to `before` earlier than the left one, or up to `after` later.
    pub fn between(before: Duration, after: Duration) -> Self {
        Self { before, after }
    }
}

impl<K: Key, V: State> Keyed<K, V> {
    /// Pairs each record with every record of `other` that has its key and is near it in event time.
    ///
    /// Records wait in the stores `name` and `name.right` until nothing can match them any more.
    ///
    /// ```
    /// # use semel_operators::{EventTime, Job, JoinWindow, Text, Topic};
    /// # use std::time::Duration;
    /// # let job = Job::new("example");
    /// let timed = |name| job.read_keyed(&Topic::<Text, Text>::text(name)).event_time(EventTime::of_record()).0;
    /// let minute_after = JoinWindow::between(Duration::ZERO, Duration::from_secs(60));
    /// let clicked = timed("views").join("clicked", timed("clicks"), minute_after);
    /// ```
    pub fn join<W: State>(
        self,
        name: &str,
        other: Keyed<K, W>,
        window: JoinWindow,
    ) -> Keyed<K, (V, W)> {
        self.join_streams(name, other, window, ("inner", [false, false]), Option::zip)
    }

    /// As [`join`](Self::join), and also passes on each record of this stream that found no match, once
    /// none can come.
    pub fn left_join<W: State>(
        self,
        name: &str,
        other: Keyed<K, W>,
        window: JoinWindow,
    ) -> Keyed<K, (V, Option<W>)> {
        self.join_streams(name, other, window, ("left", [true, false]), |left, right| {
            Some((left?, right))
        })
    }

    /// As [`left_join`](Self::left_join), for the unmatched records of both streams.
    pub fn outer_join<W: State>(
        self,
        name: &str,
        other: Keyed<K, W>,
        window: JoinWindow,
    ) -> Keyed<K, (Option<V>, Option<W>)> {
        self.join_streams(name, other, window, ("outer", [true, true]), |left, right| {
            Some((left, right))
        })
    }

    /// Pairs each record with the value that its key had at the record's event time, if it had one.
    ///
    /// `versions` is a table's changes with their event times, such as
    /// [`Job::read_changes`](crate::Job::read_changes) gives. A version holds from its own time on; of two
    /// with one time, the one read last. A record waits in the store `name` until the watermarks of both
    /// sides have passed it, so a side that seldom changes needs an
    /// [idle timeout](crate::EventTime::idle_timeout). For a small table,
    /// [`Job::read_versions`](crate::Job::read_versions) needs neither.
    pub fn join_as_of<T: State>(
        self,
        name: &str,
        versions: Keyed<K, Option<T>>,
    ) -> Keyed<K, (V, Option<T>)> {
        let inputs = versions.pairs.lineage.inputs.clone();
        let dated = &inputs - &self.pairs.lineage.inputs;
        self.pairs.job.graph.lock().dated_inputs.extend(dated);
        let both = self.either(versions.rows());
        both.need_event_time(name);
        let (operator, timers) = {
            let mut graph = both.pairs.job.graph.lock();
            let records = graph.add_store::<(K, (i64, u32)), V>(name, "join as of", Layout::Plain);
            let versions = graph.add_part::<(K, i64), Row<T>>(name, "versions", Layout::Cell);
            let current = graph.add_part::<K, T>(name, "current", Layout::Plain);
            let changed = graph.add_part::<K, i64>(name, "changed", Layout::Plain);
            graph.place(&[records, versions], Placement::by::<K>());
            graph.version_inputs.insert(records.index, inputs);
            let operator = AsOf {
                records: MapState::of(records),
                versions: MapState::of(versions),
                current: ValueState::of(current),
                changed: ValueState::of(changed),
                deferred: Deferred::declare(&mut graph, name),
            };
            (operator, graph.add_wakeups::<K>(name))
        };
        both.run_builtin(name, timers, operator)
    }

    fn join_streams<W: State, R: Payload>(
        self,
        name: &str,
        other: Keyed<K, W>,
        window: JoinWindow,
        (kind, is_outer): (&str, [bool; 2]),
        result: fn(Option<V>, Option<W>) -> Option<R>,
    ) -> Keyed<K, R> {
        let both = self.either(other);
        both.need_event_time(name);
        let (operator, timers) = {
            let mut graph = both.pairs.job.graph.lock();
            let before_ms = graph.millis("a join's window", window.before, 0);
            let after_ms = graph.millis("a join's window", window.after, 0);
            let kind = format!("{kind} join from {before_ms} ms before to {after_ms} ms after");
            let left = graph.add_store::<(K, (i64, u32)), (Standing, V)>(name, &kind, Layout::Pair);
            let right =
                graph.add_part::<(K, (i64, u32)), (Standing, W)>(name, "right", Layout::Pair);
            graph.place(&[left, right], Placement::by::<K>());
            let operator = WindowJoin {
                left: Side {
                    records: MapState::of(left),
                    before_ms,
                    after_ms,
                    is_outer: is_outer[0],
                },
                right: Side {
                    records: MapState::of(right),
                    before_ms: after_ms,
                    after_ms: before_ms,
                    is_outer: is_outer[1],
                },
                result,
            };
            (operator, graph.add_wakeups::<K>(name))
        };
        both.run_builtin(name, timers, operator)
    }
}
