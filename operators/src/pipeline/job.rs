use std::any::{TypeId, type_name};
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use parking_lot::Mutex;

use crate::graph::{Graph, Node};
use crate::lineage::Lineage;
use crate::placement::Placement;
use crate::state::Cell;
use crate::steps::{Expire, Keep, Sweep};
use crate::store::{Layout, StoreId, Upgrade};
use crate::timers::{IDENTITY_AT, Timers};
use crate::{
    Expiring, Key, ListState, MapState, OnError, OpenWindows, SideOutput, State, ValueState,
};

/// The description of a pipeline. A runtime starts it.
///
/// ```
/// # use semel_operators::{Job, Text, Topic};
/// let job = Job::new("word-count");
/// job.read(&Topic::<(), Text>::text("lines"))
///     .flat_map(|line, out| out.extend(line.split_whitespace().map(Text::from)))
///     .key_by(|word| word.clone())
///     .count("counts")
///     .write(&Topic::text("word-counts"));
/// ```
#[derive(Clone)]
pub struct Job {
    pub(crate) graph: Arc<Mutex<Graph>>,
}

impl Job {
    /// An empty job. Its name names its consumer group and starts the names of its own topics.
    pub fn new(name: impl Into<String>) -> Self {
        Self { graph: Arc::new(Mutex::new(Graph::new(name.into()))) }
    }

    /// The job's name.
    pub fn name(&self) -> String {
        self.graph.lock().name.clone()
    }

    /// Sets what happens when a step fails, for the steps that do not say so themselves.
    #[must_use]
    pub fn on_error(self, on_error: OnError) -> Self {
        self.graph.lock().on_error = on_error;
        self
    }

    /// Declares a store with one value for each key, for one [`Operator`](crate::Operator).
    ///
    /// The name finds the state again after a restart, so keep it when the code changes.
    pub fn value_state<K: Key, V: State>(&self, name: &str) -> ValueState<K, V> {
        let mut graph = self.graph.lock();
        let store = graph.add_store::<K, V>(name, "value", Layout::Plain);
        ValueState::of(graph.expose::<ValueState<K, V>>(store))
    }

    /// Declares a store with a map for each key, as [`value_state`](Self::value_state) does.
    pub fn map_state<K: Key, M: Key, V: State>(&self, name: &str) -> MapState<K, M, V> {
        let mut graph = self.graph.lock();
        let store = graph.add_store::<(K, M), V>(name, "map", Layout::Plain);
        graph.place(&[store], Placement::by::<K>());
        MapState::of(graph.expose::<MapState<K, M, V>>(store))
    }

    /// Declares a store with a list for each key, as [`value_state`](Self::value_state) does.
    pub fn list_state<K: Key, V: State>(&self, name: &str) -> ListState<K, V> {
        let mut graph = self.graph.lock();
        let store = graph.add_store::<K, Cell<V>>(name, "list", Layout::Cell);
        ListState::of(graph.expose::<ListState<K, V>>(store))
    }

    /// The windows that the aggregate `name` has open or correctable, to query them. They must be tumbling,
    /// hopping or calendar windows, with keys `K` and values `A`.
    pub fn open_windows<K: Key, A: State>(&self, name: &str) -> OpenWindows<K, A> {
        let mut graph = self.graph.lock();
        let is_it = |&(index, types): &(usize, _)| {
            *graph.stores[index].name == *name && types == TypeId::of::<(K, A)>()
        };
        let found = graph.windows.iter().copied().find(is_it);
        if found.is_none() {
            let (key, value) = (type_name::<K>(), type_name::<A>());
            graph.mistakes.push(format!(
                "`open_windows` must come after an aggregate `{name}` of tumbling, hopping or calendar \
                 windows, with keys `{key}` and values `{value}`"
            ));
        }
        OpenWindows::of(StoreId { job: graph.id, index: found.map_or(usize::MAX, |it| it.0) })
    }

    /// Declares a further output for one [`Operator`](crate::Operator); see [`Stream::side`](crate::Stream::side).
    pub fn side_output<T: Send + 'static>(&self) -> SideOutput<T> {
        let mut graph = self.graph.lock();
        SideOutput { job: graph.id, edge: graph.add_edge() }
    }

    /// Deletes each entry of value, map or list state once it has not been written for `time_to_live` by the
    /// machine's time, even if input is waiting. Reading does not renew an entry, and entries from before
    /// the job said this count as written at its first start with it. A changed `time_to_live` applies to all.
    ///
    /// To stop expiring a store `s`, [drop](Self::drop_store) its parts `s.writes`, `s.deadlines` and `s.queue`.
    pub fn expire<S: Expiring + 'static>(&self, state: &S, time_to_live: Duration) {
        let (mut graph, store) = (self.graph.lock(), state.store());
        let Some(name) = tended(&mut graph, store, "expire") else { return };
        let time_to_live_ms = graph.millis("a time to live", time_to_live, 1);
        let deadlines = graph.add_part::<S::Key, i64>(&name, "deadlines", Layout::Plain);
        let timers = graph.add_wakeups::<S::Key>(&name);
        let writes = graph.add_part::<S::Key, Bytes>(&name, "writes", Layout::Plain);
        if let Placement::ByKey { shape, .. } = graph.stores[store.index].placement.clone() {
            graph.place(&[deadlines], Placement::ByKey { shape: shape.clone(), after: 0 });
            graph.place(&[timers.queue, writes], Placement::ByKey { shape, after: IDENTITY_AT });
        }
        let node = Node::new(format!("expire {name}"), 0, move |_| Expire::<S> {
            store,
            writes,
            time_to_live_ms,
            first_ms: i64::MAX,
            fired_until_ms: i64::MIN,
            deadlines: (deadlines, Timers::new(timers)),
            inherited: Default::default(),
            values: PhantomData,
        });
        add_last(&mut graph, Node { is_prompt: true, ..node });
    }

    /// Looks over all entries of value or map state once in each `period` of the
    /// [wall clock](crate::Clock::Wall), and deletes those that `keep` refuses. It gets a value and the
    /// time in milliseconds since the Unix epoch, and the job has read the input from before that time.
    ///
    /// Nothing is stored for each entry, so keep in the value what `keep` needs. A sweep runs beside the
    /// input, at up to 160,000 entries a second on each shard. What a restart makes it miss goes in the
    /// next one. A shard's first period starts with its first change to the store. One that has entries and
    /// no period, as after an import, is swept at once.
    ///
    /// ```
    /// # use {semel_operators::{Job, Text}, std::time::Duration};
    /// # let job = Job::new("example");
    /// let expiries_ms = job.value_state::<Text, i64>("tokens");
    /// job.sweep(&expiries_ms, Duration::from_secs(3600), |&expiry_ms, now_ms| now_ms < expiry_ms);
    /// ```
    pub fn sweep<S: Expiring>(
        &self,
        state: &S,
        period: Duration,
        keep: impl Fn(&S::Value, i64) -> bool + Send + Sync + 'static,
    ) {
        let (mut graph, store) = (self.graph.lock(), state.store());
        let Some(name) = tended(&mut graph, store, "sweep") else { return };
        if S::IS_LIST {
            graph.mistakes.push(format!("the list `{name}` cannot be swept: use `expire`"));
        }
        let period_ms = graph.millis("the period of a sweep", period, 1);
        let (timers, keep): (_, Keep<_>) = (graph.add_wakeups::<S::Key>(&name), Arc::new(keep));
        graph.place(&[timers.queue], Placement::Scratch);
        let node = Node::new(format!("sweep {name}"), 0, move |_| Sweep::<S::Value> {
            store,
            timers: Timers::new(timers),
            period_ms,
            keep: keep.clone(),
            latest_ms: i64::MAX,
        });
        add_last(&mut graph, node);
    }

    /// Says that the store `new` is the one that earlier runs called `old`. The line can go once the job
    /// has started with it.
    pub fn rename_store(&self, old: &str, new: &str) {
        self.graph.lock().changes.renames.push((old.into(), new.into()));
    }

    /// Lets the job delete a store that earlier runs had, for good. The line can go once the job has
    /// started with it.
    pub fn drop_store(&self, name: &str) {
        self.graph.lock().changes.drops.push(name.into());
    }

    /// Lets a store's values lose a field that their type no longer has, as after a rollback. Values keep
    /// it until they are next written, so the line must stay.
    pub fn drop_field(&self, store: &str, field: &str) {
        self.graph.lock().changes.dropped_fields.push((store.into(), field.into()));
    }

    /// Makes a table again from the tables or the topic behind it, so that a closure which has been
    /// fixed applies to old rows too. The tables that follow it are rebuilt with it.
    ///
    /// That happens at the first start with this `reason`, before the job reads more input. The table
    /// then passes on the rows that have changed. The line may stay.
    ///
    /// ```
    /// # use semel_operators::{Job, Text, Topic};
    /// # let job = Job::new("example");
    /// let prices = job.read_table("prices", &Topic::<Text, i64>::text("prices"));
    /// let total = prices.group_by(|_, &euros| ((), euros)).sum("total", |euros| euros * 100);
    /// job.rebuild_store("total", "count in cents");
    /// ```
    pub fn rebuild_store(&self, name: &str, reason: &str) {
        self.graph.lock().changes.rebuilds.push((name.into(), reason.into()));
    }

    /// Says that a store's values were `Old` in earlier runs, and how to turn one into a `New`.
    ///
    /// Values are converted when they are read, and old ones may stay stored, so the line must stay. For
    /// the next change add another after it.
    ///
    /// ```
    /// # use semel_operators::{Job, Text};
    /// # let job = Job::new("example");
    /// let totals = job.value_state::<Text, (u64, i64)>("totals");
    /// job.upgrade_store("totals", |count: u64| (count, 0i64));
    /// ```
    pub fn upgrade_store<Old: State, New: State>(
        &self,
        name: &str,
        convert: impl Fn(Old) -> New + Send + Sync + 'static,
    ) {
        self.graph.lock().changes.upgrades.push((name.into(), Upgrade::new(convert)));
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Job").field(&self.name()).finish()
    }
}

/// The name of a store that is to expire or be swept, unless that is a mistake.
fn tended(graph: &mut Graph, store: StoreId, method: &str) -> Option<Arc<str>> {
    let Some(spec) = graph.stores.get(store.index).filter(|_| store.job == graph.id) else {
        graph.mistakes.push(format!("`{method}` is given state of another job"));
        return None;
    };
    let name = spec.name.clone();
    let steps = ["expire", "sweep"].map(|method| format!("{method} {name}"));
    if graph.last_nodes.iter().any(|node| steps.contains(&node.name)) {
        graph.mistakes.push(format!("the store `{name}` is told to expire twice"));
        return None;
    }
    Some(name)
}

/// Adds a step that has timers and no input, and that sees all that a round has changed.
fn add_last(graph: &mut Graph, node: Node) {
    let waits = Some(Arc::new(Lineage::default().without_time("it has no input")));
    graph.last_nodes.push(Node { waits, ..node });
}
