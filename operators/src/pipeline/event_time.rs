//! Gives a stream its event time.

use std::sync::Arc;
use std::time::Duration;

use super::{Keyed, Stream};
use crate::EventTime;
use crate::graph::{Timing, located};
use crate::lineage::Lineage;
use crate::steps::Stamp;

impl<T: Send + 'static> Stream<T> {
    /// Gives each value its event time. It must come before any stateful step, once for each topic.
    ///
    /// If the second stream is used, it gets the values that are behind their partition's watermark, and the
    /// first gets the rest. Otherwise the first gets all, and a late value counts wherever a step can still
    /// take it. One that comes too late for a step is kept in the topic `<job>-late-records`.
    ///
    /// ```
    /// # use semel_operators::{EventTime, Job, Text, Topic};
    /// # use std::time::Duration;
    /// # let job = Job::new("example");
    /// let (clicks, late) = job
    ///     .read(&Topic::<(), (Text, i64)>::json("clicks"))
    ///     .event_time(EventTime::of(|&(_, at)| at).lateness(Duration::from_secs(5)));
    /// late.write(&Topic::json("late-clicks"));
    /// ```
    #[track_caller]
    pub fn event_time(self, time: EventTime<T>) -> (Self, Self) {
        self.stamp(time, |value| value)
    }

    /// The usual form of [`event_time`](Self::event_time): the time is in the value, and late values count where
    /// they can.
    ///
    /// ```
    /// # use semel_operators::{Job, Text, Topic};
    /// # use std::time::Duration;
    /// # let clicks = Job::new("example").read(&Topic::<(), (Text, i64)>::json("clicks"));
    /// let clicks = clicks.timed(|click| click.1, Duration::from_secs(5));
    /// ```
    #[track_caller]
    pub fn timed(
        self,
        time_ms: impl Fn(&T) -> i64 + Send + Sync + 'static,
        lateness: Duration,
    ) -> Self {
        self.event_time(EventTime::of(time_ms).lateness(lateness)).0
    }

    #[track_caller]
    fn stamp<V: 'static>(
        self,
        time: EventTime<V>,
        value_of: impl Fn(&T) -> &V + Send + Sync + 'static,
    ) -> (Self, Self) {
        let (name, inputs) = (located("event_time"), self.lineage.inputs.clone());
        let mut graph = self.job.graph.lock();
        if self.wave > 0 {
            graph.mistakes.push(format!("{name} must come before any step that has state"));
        }
        let lateness_ms = graph.millis("the lateness", time.lateness, 0);
        let (idle_timeout, drops_late) = (time.idle_timeout, time.drops_late);
        for &input in &inputs {
            if graph
                .timed_inputs
                .insert(input, Timing { lateness_ms, idle_timeout, drops_late })
                .is_some()
            {
                let topic = graph.inputs[input].name.clone();
                graph.mistakes.push(format!(
                    "topic {topic} is given event time twice: give it once, and clone the stream"
                ));
            }
        }
        if let Some(timeout) = time.idle_timeout {
            graph.millis("an idle timeout", timeout, 1);
        }
        let max_future_ms = time.max_future.as_millis().try_into().unwrap_or(i64::MAX);
        let late = graph.add_edge();
        if drops_late {
            let mistake = format!("`drop_late` has no effect in {name}, whose late stream is used");
            graph.needless_readers.push((late.index, mistake));
        }
        drop(graph);

        let extract =
            Arc::new(move |item: &T, record_ms| (time.extract)(value_of(item), record_ms));
        let own = inputs.clone();
        let stamped = self.then(name, move |graph, input, on_time| {
            let (extract, has_versions) = (extract.clone(), own.is_subset(&graph.dated_inputs));
            Stamp { input, on_time, late, extract, lateness_ms, max_future_ms, has_versions }
        });
        let timed = Lineage::timed_by(inputs);
        let lineage = Arc::new(timed.without_time("late records are behind the watermark"));
        let late = Self { lineage, ..stamped.beside(late) };
        (Self { lineage: Arc::new(timed), ..stamped }, late)
    }
}

impl<K: Send + 'static, V: Send + 'static> Keyed<K, V> {
    /// As [`Stream::event_time`].
    #[track_caller]
    pub fn event_time(self, time: EventTime<V>) -> (Self, Self) {
        let (pairs, rekey) = self.unkeyed();
        let (on_time, late) = pairs.stamp(time, |(_, value)| value);
        (rekey(on_time), late.into_keyed())
    }

    /// As [`Stream::timed`].
    #[track_caller]
    pub fn timed(
        self,
        time_ms: impl Fn(&V) -> i64 + Send + Sync + 'static,
        lateness: Duration,
    ) -> Self {
        self.event_time(EventTime::of(time_ms).lateness(lateness)).0
    }
}
