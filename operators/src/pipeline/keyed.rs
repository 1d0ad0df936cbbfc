use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use super::Stream;
use crate::aside::packed;
use crate::builtin::{DeduplicateByEvent, DeduplicateByWall, Deferred};
use crate::call::CallSpec;
use crate::context::{Extras, Verdict};
use crate::edges::{Edge, Input};
use crate::graph::{Graph, Meeting, Setting, located};
use crate::operator::FnOperator;
use crate::placement::Placement;
use crate::steps::{Calls, KeyBy, OutputCodec, Pending, Process, Shuffle, Step, Zip};
use crate::store::Layout;
use crate::timers::{TimerStores, Timers};
use crate::{
    Call, Clock, Context, Either, Key, OnError, Operator, Outgoing, Payload, SideOutput, State,
    StepError, Topic, ValueState,
};

const MAX_CONCURRENCY: usize = 1 << 16;

/// A stream whose values have keys, ready to be aggregated, processed or written by key.
#[derive(Debug)]
#[must_use = "a stream does nothing until it is written or aggregated"]
pub struct Keyed<K, V> {
    pub(super) pairs: Stream<(K, V)>,
    /// Whether every pair is on its key's shard already.
    pub(super) on_own_shard: bool,
    pub(super) every_update: Option<Setting>,
    pub(super) timers: Option<(TimerStores, Setting)>,
}

impl<K: Send + 'static, V: Send + 'static> Keyed<K, V> {
    /// The stream of values, without their keys.
    #[track_caller]
    pub fn values(self) -> Stream<V> {
        self.pairs.map(|(_, value)| value)
    }

    /// The stream of keys and values.
    pub fn into_stream(self) -> Stream<(K, V)> {
        self.pairs
    }

    /// Writes the keys and values to a topic. A key goes to the partition that Kafka's Java client
    /// would choose.
    pub fn write(self, topic: &Topic<K, V>) {
        self.pairs.write_as(topic, |(key, value)| (key, Some(value)), None);
    }

    /// As [`write`](Self::write), and lets `decorate` add headers or choose the partition.
    pub fn write_with(
        self,
        topic: &Topic<K, V>,
        decorate: impl Fn(&K, &V, &mut Outgoing<'_>) + Send + Sync + 'static,
    ) {
        let decorate =
            move |(key, value): &(K, V), out: &mut Outgoing<'_>| decorate(key, value, out);
        self.pairs.write_as(topic, |(key, value)| (key, Some(value)), Some(Arc::new(decorate)));
    }

    /// Names the step that made this stream, for errors and dead letters.
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { pairs: self.pairs.named(name), ..self }
    }

    /// Sets what happens when the step that made this stream fails.
    pub fn on_error(self, on_error: OnError) -> Self {
        Self { pairs: self.pairs.on_error(on_error), ..self }
    }

    /// Makes the aggregate that follows pass on its value after every record, rather than the latest
    /// value of each changed key once in a round, or a window's final value.
    #[track_caller]
    pub fn every_update(self) -> Self {
        let mut graph = self.pairs.job.graph.lock();
        graph.use_setting(self.every_update);
        let every_update = Some(graph.add_setting("every_update", "an aggregate or `into_table`"));
        drop(graph);
        Self { every_update, ..self }
    }

    /// Whether the aggregate that is being added passes on every update.
    pub(super) fn use_every_update(&self) -> bool {
        self.pairs.job.graph.lock().use_setting(self.every_update)
    }

    /// As [`Stream::side`], after [`process_keyed`](Self::process_keyed).
    #[track_caller]
    pub fn side<U: Send + 'static>(&self, side: SideOutput<U>) -> Stream<U> {
        self.pairs.side(side)
    }

    /// Pairs that are on their keys' shards.
    pub(super) fn settled(pairs: Stream<(K, V)>) -> Self {
        Self { on_own_shard: true, ..pairs.into_keyed() }
    }

    /// The pairs, and the way back for a step that keeps their keys.
    #[expect(clippy::type_complexity, reason = "an alias would only hide the pair")]
    pub(super) fn unkeyed<U>(self) -> (Stream<(K, V)>, impl Fn(Stream<(K, U)>) -> Keyed<K, U>) {
        let Self { pairs, on_own_shard, every_update, timers } = self;
        (pairs, move |pairs| Keyed { pairs, on_own_shard, every_update, timers })
    }

    /// Adds a step that keeps the keys.
    pub(super) fn then<U: Send + 'static, S: Step + 'static>(
        self,
        name: String,
        build: impl Fn(&Graph, Input<(K, V)>, Edge<(K, U)>) -> S + Send + Sync + 'static,
    ) -> Keyed<K, U> {
        let (pairs, rekey) = self.unkeyed();
        rekey(pairs.then(name, build))
    }
}

impl<K: Key, V: Payload> Keyed<K, V> {
    /// Joins two keyed streams of one job.
    ///
    /// An operator that follows sees the records that are in the log in the order of their timestamps, or
    /// with event time, in the rough order of that.
    #[track_caller]
    pub fn merge(self, other: Self) -> Self {
        if self.every_update.is_some() {
            other.use_every_update();
        }
        if !self.on_own_shard && !other.on_own_shard {
            return Self { pairs: self.pairs.merge(other.pairs), ..self };
        }
        let settings = (self.every_update, self.timers);
        let (first, second) = self.aligned(other, &located("merge"));
        let pairs = first.pairs.merge(second.pairs);
        Self { pairs, on_own_shard: true, every_update: settings.0, timers: settings.1 }
    }

    /// As [`merge`](Self::merge), for streams of different types: the way to an operator with several
    /// inputs.
    #[track_caller]
    pub fn either<W: Payload>(self, other: Keyed<K, W>) -> Keyed<K, Either<V, W>> {
        self.map_values(Either::Left).merge(other.map_values(Either::Right))
    }

    /// Lets the operator that follows [set timers](Context::set_timer), which are kept in the store `name`.
    #[track_caller]
    pub fn with_timers(self, name: &str) -> Self {
        let timers = {
            let mut graph = self.pairs.job.graph.lock();
            let times = Some(graph.add_store::<K, i64>(name, "set of timers", Layout::Plain));
            let stores = TimerStores { times, ..graph.add_wakeups::<K>(name) };
            Some((stores, graph.add_setting("with_timers", "`process`")))
        };
        Self { timers, ..self }
    }

    /// Runs an [`Operator`] on each record.
    #[track_caller]
    pub fn process<O: Operator<Key = K, Input = V>>(self, operator: O) -> Stream<O::Output> {
        self.run_own(operator, None)
    }

    /// As [`process`](Self::process), and what the operator emits keeps the key that it had at the time. An
    /// aggregate that follows needs no further shuffle.
    #[track_caller]
    pub fn process_keyed<O: Operator<Key = K, Input = V>>(
        self,
        operator: O,
    ) -> Keyed<K, O::Output> {
        let keys = self.pairs.job.graph.lock().add_edge();
        let emitted = self.run_own(operator, Some(keys));
        let node = emitted.node;
        let keys = emitted.job.graph.lock().add_reader(keys, node);
        let pairs =
            emitted.then(located("keys"), move |_, values, output| Zip { keys, values, output });
        Keyed::settled(pairs.standing_for(node))
    }

    /// As [`process_keyed`](Self::process_keyed), with a closure.
    #[track_caller]
    pub fn process_keyed_with<U: Send + 'static>(
        self,
        process: impl Fn(V, &mut Context<'_, K, U>) -> Result<(), StepError> + Send + Sync + 'static,
    ) -> Keyed<K, U> {
        self.process_keyed(FnOperator(process, PhantomData))
    }

    #[track_caller]
    fn run_own<O: Operator<Key = K, Input = V>>(
        self,
        operator: O,
        keys: Option<Edge<K>>,
    ) -> Stream<O::Output> {
        self.meet();
        let (timers, setting) = self.timers.unzip();
        let needs_order = self.pairs.job.graph.lock().use_setting(setting);
        self.run(located("process"), operator, (timers, keys), None)
            .with_node(|node| node.needs_order = needs_order)
    }

    /// Runs a closure as an [`Operator`].
    ///
    /// ```
    /// # use semel_operators::{Job, Text, Topic};
    /// # let job = Job::new("example");
    /// # let visits = job.read_keyed(&Topic::<Text, Text>::text("visits"));
    /// let seen = job.map_state::<Text, Text, ()>("seen");
    /// let first_visits = visits.process_with(move |page, cx| {
    ///     if seen.insert(cx, &page, ()) {
    ///         cx.emit(page);
    ///     }
    ///     Ok(())
    /// });
    /// ```
    #[track_caller]
    pub fn process_with<U: Send + 'static>(
        self,
        process: impl Fn(V, &mut Context<'_, K, U>) -> Result<(), StepError> + Send + Sync + 'static,
    ) -> Stream<U> {
        self.process(FnOperator(process, PhantomData))
    }

    /// Passes on a key's first record, and drops those that follow within `horizon`. Key the stream by
    /// the id that repeats share.
    ///
    /// On [`Clock::Event`] a record is dropped if one that was passed on is at most `horizon` from it,
    /// before or after. With several partitions behind the step, records wait for the watermark and are
    /// taken in the order of their times. On [`Clock::Wall`] a key is remembered for at least `horizon`, and
    /// nothing waits.
    pub fn deduplicate(self, name: &str, clock: Clock, horizon: Duration) -> Self {
        if clock == Clock::Event {
            self.need_event_time(name);
        }
        let (job, values) = (self.pairs.job.clone(), PhantomData);
        let mut graph = job.graph.lock();
        let horizon_ms = graph.millis("a horizon", horizon, 0);
        let kind = format!("deduplication within {horizon_ms} ms on the {clock:?} clock");
        let passed = ValueState::of(graph.add_store::<K, Vec<i64>>(name, &kind, Layout::Plain));
        let timers = graph.add_wakeups::<K>(name);
        let deferred = (clock == Clock::Event).then(|| Deferred::declare(&mut graph, name));
        drop(graph);
        let Some(deferred) = deferred else {
            return self.run_builtin(
                name,
                timers,
                DeduplicateByWall { passed, horizon_ms, values },
            );
        };
        let operator = DeduplicateByEvent { passed, deferred, horizon_ms, values };
        let firsts = self.run_builtin(name, timers, operator).pairs;
        Self::settled(firsts.with_node(|node| node.needs_order = true))
    }

    /// Makes an asynchronous call for each record, and passes on its result.
    ///
    /// A record waits in the store `name`, and its call starts once that has committed. So a slow service
    /// delays no commit, and a crash loses no call. Calls for one key run one after the other, in order. A
    /// call may be made again after a crash, with the same
    /// [idempotency key](crate::Attempt::idempotency_key); its result takes effect once.
    ///
    /// ```
    /// # use semel_operators::{Call, Job, StepError, Text, Topic};
    /// # use std::time::Duration;
    /// # async fn charge(card: &str, cents: i64, key: &str) -> Result<bool, StepError> { Ok(true) }
    /// # let orders = Job::new("example").read_keyed(&Topic::<Text, i64>::text("orders"));
    /// let call = Call::new(|card: Text, cents, attempt| async move {
    ///     charge(&card, cents, attempt.idempotency_key()).await
    /// });
    /// let charged = orders.call("charges", call.timeout(Duration::from_secs(2)).fallback(|_, _| false));
    /// ```
    pub fn call<R: Send + 'static>(self, name: &str, call: Call<K, V, R>) -> Keyed<K, R>
    where
        V: State,
    {
        let (policy, call) = (call.policy, Arc::new(call));
        let stores = {
            let mut graph = self.pairs.job.graph.lock();
            if !(1..=MAX_CONCURRENCY).contains(&policy.concurrency) || policy.attempts == Some(0) {
                let rule = "needs an attempt, and a concurrency from 1 to 65,536";
                graph.mistakes.push(format!("the call `{name}` {rule}"));
            }
            let pending = graph.add_store::<K, (Pending, V)>(name, "call", Layout::Pair);
            let counter = graph.add_part::<(), u64>(name, "counter", Layout::Plain);
            graph.place(&[pending], Placement::Pinned);
            graph.place(&[counter], Placement::Scratch);
            [pending, counter]
        };
        let results = self.shuffled(name).then(name.into(), move |_, input, output| {
            Calls::new(input, output, call.clone(), stores)
        });
        let (step, inputs) = (results.node, results.lineage.inputs.clone());
        let (wave, holders) = (results.wave, results.lineage.bounds.holders.clone());
        let store = stores[0].index;
        let spec = CallSpec { step, wave, store, inputs, holders, policy, is_contained: false };
        results.job.graph.lock().calls.push(spec);
        Keyed::settled(results.using_state().with_node(|node| node.anchor = Some(store)).waiting())
    }

    /// Runs an operator of this crate, which keeps each record's key.
    pub(super) fn run_builtin<U: Payload>(
        self,
        name: &str,
        timers: TimerStores,
        operator: impl Operator<Key = K, Input = V, Output = (K, U)>,
    ) -> Keyed<K, U> {
        let codec = OutputCodec { encode: |(_, value)| packed(value), decode: |held| held.pair() };
        Keyed::settled(self.run(name.into(), operator, (Some(timers), None), Some(Arc::new(codec))))
    }

    /// Notes that the step that follows depends on the order in which its topics' records meet. With event
    /// time the watermarks decide what is read next.
    pub(super) fn meet(&self) {
        let lineage = &self.pairs.lineage;
        if lineage.inputs.len() > 1 && lineage.untimed.is_some() && lineage.late_tables.is_empty() {
            let meeting = Meeting { streams: lineage.inputs.clone(), ..Meeting::default() };
            self.pairs.job.graph.lock().meetings.push(meeting);
        }
    }

    fn run<O: Operator<Key = K, Input = V>>(
        self,
        name: String,
        operator: O,
        (timers, keys): (Option<TimerStores>, Option<Edge<K>>),
        output_codec: Option<Arc<OutputCodec<O::Output>>>,
    ) -> Stream<O::Output> {
        let operator = Arc::new(operator);
        let pairs = self.shuffled(&name);
        let (untimed, node) = (pairs.lineage.untimed, pairs.job.graph.lock().nodes.len());
        let emitted = pairs.then(name, move |graph, input, output| {
            let sides = graph.nodes[node].sides.iter().flatten().map(|&edge| (edge, 0)).collect();
            let (timers, verdict, found_late) =
                (timers.map(Timers::new), Verdict::Taken, Vec::new());
            Process {
                input,
                output,
                keys,
                operator: operator.clone(),
                extras: Extras { timers, untimed, sides, verdict, found_late },
                key: Vec::new(),
                encode_input: packed,
                output_codec: output_codec.clone(),
                caught_up_ms: i64::MIN,
            }
        });
        let mut graph = emitted.job.graph.lock();
        graph.nodes[node].sides = Some(Vec::new());
        graph.nodes[node].uses_state = true;
        graph.nodes[node].anchor = timers.map(|timers| timers.queue.index);
        if let Some(timers) = timers.filter(|_| untimed.is_none()) {
            graph.stores[timers.queue.index].clocks.extend(&emitted.lineage.bounds.clocks);
        }
        drop(graph);
        if timers.is_some() { emitted.waiting() } else { emitted }
    }

    /// Notes a mistake unless a watermark bounds the stream's timestamps.
    pub(super) fn need_event_time(&self, step: &str) {
        if let Some(why) = self.pairs.lineage.untimed {
            self.pairs.job.graph.lock().mistakes.push(format!("`{step}` needs event time: {why}"));
        }
    }

    /// The pairs, each on the shard of its key.
    pub(super) fn shuffled(self, for_step: &str) -> Stream<(K, V)> {
        let wave = self.settled_wave();
        self.shuffled_for(for_step, wave)
    }

    /// Both streams, reaching their keys' shards in the same wave.
    pub(super) fn aligned<W: Payload>(self, other: Keyed<K, W>, step: &str) -> (Self, Keyed<K, W>) {
        let wave = self.settled_wave().max(other.settled_wave());
        (
            Self::settled(self.shuffled_for(step, wave)),
            Keyed::settled(other.shuffled_for(step, wave)),
        )
    }

    /// The first wave in which the pairs can be on their keys' shards.
    fn settled_wave(&self) -> usize {
        self.pairs.wave + usize::from(!self.on_own_shard)
    }

    /// The pairs, each reaching the shard of its key in `wave`.
    fn shuffled_for(self, step: &str, wave: usize) -> Stream<(K, V)> {
        if self.on_own_shard && self.pairs.wave == wave {
            return self.pairs;
        }
        self.pairs.cross(&format!("shuffle for {step}"), wave, Shuffle::new).plain()
    }
}

/// A second stream with a copy of every key and value.
impl<K: Clone + 'static, V: Clone + 'static> Clone for Keyed<K, V> {
    fn clone(&self) -> Self {
        // Timers belong to one operator.
        Self { pairs: self.pairs.clone(), timers: None, ..*self }
    }
}

impl<K, V> Stream<(K, V)> {
    /// Takes the first of each pair as the key.
    pub fn into_keyed(self) -> Keyed<K, V> {
        Keyed { pairs: self, on_own_shard: false, every_update: None, timers: None }
    }
}

impl<T: Send + 'static> Stream<T> {
    /// Gives each value a key. A stateful step that follows gets all values of a key on one shard,
    /// however the input was partitioned.
    #[track_caller]
    pub fn key_by<K: Send + 'static>(
        self,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
    ) -> Keyed<K, T> {
        let key = Arc::new(key);
        let build = move |_: &_, input, output| KeyBy { input, output, key: key.clone() };
        self.then(located("key_by"), build).plain().into_keyed()
    }
}
