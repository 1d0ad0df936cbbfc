//! Windows that late records can correct after they have closed.

use std::time::Duration;

use super::windowed::Shape;
use super::{Fixed, Keyed, Windowed};
use crate::builtin::{Bounds, Corrections, FixedWindows, Fold};
use crate::placement::Placement;
use crate::store::Layout;
use crate::{Key, MapState, Number, Payload, Revision, State, Window};

/// Windows that stay correctable, ready to be aggregated. Make them with [`Windowed::correctable`].
#[derive(Debug)]
#[must_use = "a window does nothing until it is aggregated"]
pub struct Correctable<K, V> {
    windows: Windowed<K, V, Fixed>,
    within_ms: i64,
}

impl<K: Key, V: Send + 'static> Windowed<K, V, Fixed> {
    /// Keeps each window for this long after it has closed. Its first result comes when it closes, as usual.
    /// Each late record then gives a further [`Revision`].
    ///
    /// ```
    /// # use semel_operators::{EventTime, Job, Period, Text, Topic};
    /// # use std::time::Duration;
    /// # let usage = Job::new("example").read_keyed(&Topic::<Text, u64>::text("usage"));
    /// # let (usage, _) = usage.event_time(EventTime::of_record());
    /// let months = usage.calendar(Period::Month, |_| "Europe/Berlin");
    /// let bills = months.correctable(Duration::from_secs(35 * 86_400)).sum("bills", |&units| units);
    /// ```
    pub fn correctable(self, within: Duration) -> Correctable<K, V> {
        let what = "the time for corrections";
        let within_ms = self.keyed.pairs.job.graph.lock().millis(what, within, 1);
        Correctable { windows: self, within_ms }
    }
}

impl<K: Key, V: Send + 'static> Correctable<K, V> {
    /// As [`Windowed::count`].
    pub fn count(self, name: &str) -> Keyed<K, (Window, Revision<u64>)> {
        let windows = self.windows.map_values(name, drop);
        Correctable { windows, within_ms: self.within_ms }.aggregate(
            name,
            "count",
            Fold::sum(|()| 1u64),
        )
    }

    /// As [`Windowed::sum`].
    pub fn sum<N: Number>(
        self,
        name: &str,
        amount: impl Fn(&V) -> N + Send + Sync + 'static,
    ) -> Keyed<K, (Window, Revision<N>)> {
        let windows = self.windows.map_values(name, move |value| amount(&value));
        Correctable { windows, within_ms: self.within_ms }.aggregate(
            name,
            "sum",
            Fold::sum(|&it| it),
        )
    }
}

impl<K: Key, V: Payload> Correctable<K, V> {
    /// As [`Windowed::reduce`].
    pub fn reduce(
        self,
        name: &str,
        merge: impl Fn(&mut V, V) + Send + Sync + 'static,
    ) -> Keyed<K, (Window, Revision<V>)>
    where
        V: State,
    {
        self.aggregate(name, "reduce", Fold::reduce(merge))
    }

    /// Folds the records of each window, as they arrive, into a copy of `initial` in the store `name`.
    pub fn fold<A: State>(
        self,
        name: &str,
        initial: A,
        add: impl Fn(&mut A, &V) + Send + Sync + 'static,
    ) -> Keyed<K, (Window, Revision<A>)> {
        self.aggregate(name, "fold", Fold::unmerged(initial, add))
    }

    fn aggregate<A: State>(
        self,
        name: &str,
        kind: &str,
        fold: Fold<V, A>,
    ) -> Keyed<K, (Window, Revision<A>)> {
        let Self { windows: Windowed { keyed, shape: Shape::Fixed(bounds), .. }, within_ms } = self
        else {
            unreachable!("only fixed windows are correctable");
        };
        keyed.fixed_windows((name, kind), (bounds, Some(within_ms)), fold, |it| it, |it| it.number)
    }
}

impl<K: Key, V: Payload> Keyed<K, V> {
    /// Aggregates windows that follow a calendar, or stay correctable for a time.
    pub(super) fn fixed_windows<A: State, R: Payload>(
        self,
        (name, kind): (&str, &str),
        (bounds, within_ms): (Bounds<K>, Option<i64>),
        fold: Fold<V, A>,
        result: fn(Revision<A>) -> R,
        number_of: fn(&R) -> u32,
    ) -> Keyed<K, (Window, R)> {
        let (every_update, mut kind) = self.begin_windows(name, kind);
        kind += &format!(" over {bounds}");
        kind.extend(within_ms.map(|ms| format!(", correctable for {ms} ms")));
        let job = self.pairs.job.clone();
        let mut graph = job.graph.lock();
        let (values, timers) =
            (graph.add_windows::<K, A>(name, &kind), graph.add_wakeups::<K>(name));
        let corrections = within_ms.map(|within_ms| {
            let results = graph.add_part::<(K, i64), u32>(name, "results", Layout::Plain);
            let waiting = graph.add_part::<(K, (i64, u32)), (i64, bytes::Bytes)>(
                name,
                "waiting",
                Layout::Plain,
            );
            graph.place(&[results, waiting], Placement::by::<K>());
            Corrections {
                within_ms,
                results: MapState::of(results),
                waiting: MapState::of(waiting),
            }
        });
        drop(graph);
        let windows =
            FixedWindows { values, bounds, fold, every_update, corrections, result, number_of };
        self.run_builtin(name, timers, windows)
    }
}
