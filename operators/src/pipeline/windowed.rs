use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use super::Keyed;
use crate::builtin::{Bounds, Deferred, Fold, Hop, Hopping, Sessions, Sliding, Window};
use crate::placement::Placement;
use crate::store::Layout;
use crate::{Key, MapState, Number, Payload, Period, State, ValueState};

/// Each record updates every hopping window that it is in.
const MAX_WINDOWS_PER_RECORD: i64 = 10_000;

/// A keyed stream divided into windows of event time, ready to be aggregated.
///
/// An aggregate passes on each window's final value once, when the watermark has passed the window, and
/// then deletes it. With [`every_update`](Self::every_update) it passes on running values instead.
///
/// ```
/// # use semel_operators::{EventTime, Job, Text, Topic};
/// # use std::time::Duration;
/// # let views = Job::new("example").read_keyed(&Topic::<Text, ()>::text("views"));
/// let (views, _late) = views.event_time(EventTime::of_record());
/// views.tumbling(Duration::from_secs(60)).count("views").write(&Topic::json("views-per-minute"));
/// ```
#[must_use = "a window does nothing until it is aggregated"]
pub struct Windowed<K, V, Kind = Fixed> {
    pub(super) keyed: Keyed<K, V>,
    pub(super) shape: Shape<K>,
    kind: PhantomData<Kind>,
}

/// Marks windows whose bounds are known beforehand: tumbling, hopping and calendar.
#[derive(Debug)]
pub enum Fixed {}

/// Marks windows that the records shape, so that their values must be merged: sliding and session.
#[derive(Debug)]
pub enum Merging {}

impl<K, V, Kind> fmt::Debug for Windowed<K, V, Kind> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Windowed").field(&self.keyed.pairs).finish()
    }
}

pub(super) enum Shape<K> {
    Fixed(Bounds<K>),
    Sliding { size_ms: i64 },
    Sessions { gap_ms: i64 },
}

impl<K: Key, V: Send + 'static> Keyed<K, V> {
    /// Windows of one size that follow each other, counted from the Unix epoch.
    pub fn tumbling(self, size: Duration) -> Windowed<K, V> {
        self.hopping(size, size)
    }

    /// Windows of one size, of which one starts every `hop`. A record may be in at most 10,000.
    pub fn hopping(self, size: Duration, hop: Duration) -> Windowed<K, V> {
        let mut graph = self.pairs.job.graph.lock();
        let (size_ms, hop_ms) =
            (graph.millis("a window's size", size, 1), graph.millis("a hop", hop, 1));
        if hop_ms > size_ms || size_ms / hop_ms > MAX_WINDOWS_PER_RECORD {
            let rule = "a hop must be from a ten-thousandth of the size to the size";
            graph.mistakes.push(format!("windows of {size:?} cannot hop by {hop:?}: {rule}"));
        }
        drop(graph);
        self.windowed(Shape::Fixed(Bounds::Hopping(Hop { size_ms, hop_ms })))
    }

    /// Days, weeks, months, quarters or years, in the time zone that `zone` gives for each key: a name such as
    /// `Europe/Berlin`, `UTC`, or an offset such as `+01:00`. A record whose zone is unknown fails the step.
    ///
    /// ```
    /// # use semel_operators::{EventTime, Job, Period, Text, Topic};
    /// # let sales = Job::new("example").read(&Topic::<(), (Text, Text)>::json("shops-and-zones"));
    /// # let (sales, _) = sales.event_time(EventTime::of_record());
    /// let days = sales.key_by(Clone::clone).calendar(Period::Day, |(_shop, zone)| zone).count("sales");
    /// ```
    pub fn calendar(
        self,
        period: Period,
        zone: impl Fn(&K) -> &str + Send + Sync + 'static,
    ) -> Windowed<K, V> {
        let window = move |key: &K, time_ms| period.window(zone(key), time_ms);
        self.windowed(Shape::Fixed(Bounds::Calendar(period, Arc::new(window))))
    }

    /// Checks that windows can follow. Gives whether they pass on every update, and their kind of aggregate.
    pub(super) fn begin_windows(&self, name: &str, kind: &str) -> (bool, String)
    where
        V: Payload,
    {
        self.need_event_time(name);
        // An open window is passed on only in the way that it was opened for.
        let every_update = self.use_every_update();
        (every_update, if every_update { format!("running {kind}") } else { kind.into() })
    }

    /// A window for each different set of a key's records that are at most `size` apart: one that ends at
    /// each record, and one that starts just after it. Both bounds are included.
    ///
    /// A result costs a merge for each different timestamp in its window.
    pub fn sliding(self, size: Duration) -> Windowed<K, V, Merging> {
        let size_ms = self.pairs.job.graph.lock().millis("a window's size", size, 0);
        self.windowed(Shape::Sliding { size_ms })
    }

    /// A window for each run of a key's records that are at most `gap` apart, from its first to its last.
    pub fn sessions(self, gap: Duration) -> Windowed<K, V, Merging> {
        let gap_ms = self.pairs.job.graph.lock().millis("a session's gap", gap, 0);
        self.windowed(Shape::Sessions { gap_ms })
    }

    fn windowed<Kind>(self, shape: Shape<K>) -> Windowed<K, V, Kind> {
        Windowed { keyed: self, shape, kind: PhantomData }
    }
}

impl<K: Key, V: Send + 'static, Kind> Windowed<K, V, Kind> {
    /// Passes on a window's value after each of its records, and nothing when it closes. A session's
    /// update replaces those for the sessions that lie within it.
    #[track_caller]
    pub fn every_update(self) -> Self {
        Self { keyed: self.keyed.every_update(), ..self }
    }

    /// Counts the records of each window, in the store `name`.
    pub fn count(self, name: &str) -> Keyed<K, (Window, u64)> {
        self.map_values(name, drop).aggregate(name, "count", Fold::sum(|()| 1u64))
    }

    /// Adds up an amount from each record of a window, in the store `name`.
    pub fn sum<N: Number>(
        self,
        name: &str,
        amount: impl Fn(&V) -> N + Send + Sync + 'static,
    ) -> Keyed<K, (Window, N)> {
        self.map_values(name, move |value| amount(&value)).aggregate(
            name,
            "sum",
            Fold::sum(|&amount| amount),
        )
    }

    /// Keeps only what an aggregate needs, so that no more than that is shuffled.
    pub(super) fn map_values<U: Send + 'static>(
        self,
        name: &str,
        map: impl Fn(V) -> U + Send + Sync + 'static,
    ) -> Windowed<K, U, Kind> {
        Windowed {
            keyed: self.keyed.map_values(map).named(name),
            shape: self.shape,
            kind: PhantomData,
        }
    }
}

impl<K: Key, V: Payload, Kind> Windowed<K, V, Kind> {
    /// Merges the values of each window into one, in the store `name`.
    pub fn reduce(
        self,
        name: &str,
        merge: impl Fn(&mut V, V) + Send + Sync + 'static,
    ) -> Keyed<K, (Window, V)>
    where
        V: State,
    {
        self.aggregate(name, "reduce", Fold::reduce(merge))
    }

    fn aggregate<A: State>(
        self,
        name: &str,
        kind: &str,
        fold: Fold<V, A>,
    ) -> Keyed<K, (Window, A)> {
        let Self { keyed, shape, .. } = self;
        if let Shape::Fixed(bounds @ Bounds::Calendar(..)) = shape {
            return keyed.fixed_windows((name, kind), (bounds, None), fold, |it| it.value, |_| 0);
        }
        let ((every_update, kind), job) =
            (keyed.begin_windows(name, kind), keyed.pairs.job.clone());
        let mut graph = job.graph.lock();
        let store = match &shape {
            Shape::Fixed(bounds) => {
                graph.add_windows::<K, A>(name, &format!("{kind} over {bounds}")).store
            }
            Shape::Sliding { size_ms } => {
                let kind = format!("{kind} over sliding windows of {size_ms} ms");
                graph.add_store::<(K, i64), A>(name, &kind, Layout::Plain)
            }
            Shape::Sessions { gap_ms } => {
                let kind = format!("{kind} over sessions with a gap of {gap_ms} ms");
                graph.add_store::<(K, i64), (i64, A)>(name, &kind, Layout::Pair)
            }
        };
        graph.place(&[store], Placement::by::<K>());
        let timers = graph.add_wakeups::<K>(name);
        drop(graph);
        let deferred = || Deferred::declare(&mut job.graph.lock(), name);
        match shape {
            Shape::Fixed(Bounds::Calendar(..)) => unreachable!("they are dealt with above"),
            Shape::Fixed(Bounds::Hopping(hop)) => {
                let open = MapState::of(store);
                keyed.run_builtin(name, timers, Hopping { open, fold, hop, every_update })
            }
            Shape::Sliding { size_ms } => {
                let (parts, deferred) = (MapState::of(store), deferred());
                let sliding = Sliding { parts, deferred, fold, size_ms, every_update };
                keyed.run_builtin(name, timers, sliding)
            }
            Shape::Sessions { gap_ms } => {
                let (open, deferred) = (MapState::of(store), deferred());
                let closed = job.graph.lock().add_part::<K, i64>(name, "closed", Layout::Plain);
                let closed = ValueState::of(closed);
                let sessions = Sessions { open, closed, deferred, fold, gap_ms, every_update };
                keyed.run_builtin(name, timers, sessions)
            }
        }
    }
}

impl<K: Key, V: Payload> Windowed<K, V, Fixed> {
    /// Folds the records of each window, as they arrive, into a copy of `initial` in the store `name`.
    pub fn fold<A: State>(
        self,
        name: &str,
        initial: A,
        add: impl Fn(&mut A, &V) + Send + Sync + 'static,
    ) -> Keyed<K, (Window, A)> {
        self.aggregate(name, "fold", Fold::unmerged(initial, add))
    }
}

impl<K: Key, V: Payload> Windowed<K, V, Merging> {
    /// Folds records into copies of `initial` in the store `name`. `merge` adds a later part of a window
    /// to an earlier one.
    pub fn fold<A: State>(
        self,
        name: &str,
        initial: A,
        add: impl Fn(&mut A, &V) + Send + Sync + 'static,
        merge: impl Fn(&mut A, A) + Send + Sync + 'static,
    ) -> Keyed<K, (Window, A)> {
        let merge = move |earlier: &mut A, later| {
            merge(earlier, later);
            Ok(())
        };
        self.aggregate(name, "fold", Fold::starting_with(initial, add, merge))
    }
}
