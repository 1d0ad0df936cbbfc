//! A job's steps, edges, stores and topics, as the pipeline API collects them.

use std::any::{Any, TypeId};
use std::collections::{BTreeMap, BTreeSet};
use std::marker::PhantomData;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use std::time::Duration;

use crate::call::CallSpec;
use crate::edges::{Edge, EdgeSpec, Input};
use crate::lineage::Lineage;
use crate::placement::Placement;
use crate::routing::{PatternSpec, RouteSpec};
use crate::state::{Exposed, TableOutput};
use crate::steps::{Step, TableEdges};
use crate::store::{Format, Layout, Slice, State, StoreId, StoreSpec, Upgrade, ValueType};
use crate::time::MAX_SPAN;
use crate::timers::{IDENTITY_AT, TimerStores};
use crate::topic::{Preparation, TopicSpec};
use crate::{Key, MapState, OnError, OpenWindows, Queryable};

/// Leaves room for the job's name in a topic name of 249 characters.
const MAX_STORE_NAME_BYTES: usize = 90;

#[derive(Clone)]
pub(crate) struct Graph {
    pub id: u64,
    pub name: String,
    pub on_error: OnError,
    /// In the order of creation, so each step comes after those that feed it.
    pub nodes: Vec<Node>,
    pub edges: Vec<EdgeSpec>,
    /// Each use of an edge, and the step that reads it.
    pub readings: Vec<(usize, usize)>,
    pub stores: Vec<StoreSpec>,
    pub exposed: Vec<Exposed>,
    pub table_outputs: Vec<TableOutput>,
    pub inputs: Vec<TopicSpec>,
    pub outputs: Vec<TopicSpec>,
    /// The inputs whose names are patterns.
    pub patterns: BTreeMap<usize, PatternSpec>,
    pub routes: Vec<RouteSpec>,
    /// For each step that writes, its topic's name and what must come first.
    pub preparations: Vec<(String, Preparation)>,
    /// The schema registries of the topics' codecs.
    pub registries: Vec<Arc<dyn Any + Send + Sync>>,
    /// The outputs that a table feeds with what it holds when each round closes.
    pub sampled_outputs: BTreeSet<usize>,
    /// The outputs that several shards feed record by record or timer by timer.
    pub interleaved_outputs: BTreeSet<usize>,
    /// The inputs that have event time.
    pub timed_inputs: BTreeMap<usize, Timing>,
    /// The inputs whose records must meet in the order of their timestamps.
    pub meetings: Vec<Meeting>,
    /// The inputs that are read before the others.
    pub first_inputs: BTreeSet<usize>,
    /// Those that lookups are made from, each with a lookup's name. They are read first too.
    pub lookup_inputs: BTreeMap<usize, String>,
    /// The steps that take their values as the rows of a table.
    pub row_steps: BTreeSet<usize>,
    /// The store of each `join_as_of`, with the inputs that its versions come from.
    pub version_inputs: BTreeMap<usize, BTreeSet<usize>>,
    /// Those of them that have only versions.
    pub dated_inputs: BTreeSet<usize>,
    /// The stores of fixed windows, each with the types of its keys and values.
    pub windows: Vec<(usize, TypeId)>,
    /// For each [`Setting`], its mistake until a step has used it.
    pub unused_settings: Vec<Option<String>>,
    /// Edges that it would be a mistake to read.
    pub needless_readers: Vec<(usize, String)>,
    pub calls: Vec<CallSpec>,
    pub shuffles: Vec<ShuffleSpec>,
    /// The tables that pass on each change at once, by their edge of latest values.
    pub eager_tables: BTreeSet<usize>,
    /// The steps whose timers stand for the rest of a change to a table.
    pub fan_outs: BTreeSet<usize>,
    /// Steps that run after all others.
    pub last_nodes: Vec<Node>,
    pub changes: DeclaredChanges,
    /// Reported when the job starts, which keeps `Result` out of the pipeline API.
    pub mistakes: Vec<String>,
}

/// Something that a stream is told for the sake of a later step.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Setting(usize);

/// How an input's watermarks move.
#[derive(Clone, Copy, Debug)]
pub struct Timing {
    /// How far they stay behind the newest record.
    pub lateness_ms: i64,
    /// How long a partition is waited for; for ever if `None`.
    pub idle_timeout: Option<Duration>,
    pub(crate) drops_late: bool,
}

/// The inputs behind a step whose results depend on which record it gets first.
#[derive(Clone, Default)]
pub(crate) struct Meeting {
    pub streams: BTreeSet<usize>,
    /// Empty unless it is a join with a table.
    pub tables: BTreeSet<usize>,
    /// The name of the step, if that table must be read first.
    pub needs_tables_first: Option<String>,
}

/// A step that moves values between shards.
#[derive(Clone, Debug)]
pub struct ShuffleSpec {
    /// Its index in the plan.
    pub step: usize,
    /// The wave in which its values arrive.
    pub wave: usize,
    /// Tells it from other shuffles, as far as that is possible without a name.
    pub identity: String,
    /// Whether it takes rows straight from the input to a table of each key's latest.
    pub carries_rows: bool,
    /// Whether a table would be wrong for good if one of its values came later than those after it.
    pub needs_all: bool,
    /// Whether its values are joined with a table, which they must meet before their own record changes it.
    pub meets_table: bool,
    pub(crate) key_shape: String,
    pub(crate) before: Arc<Lineage>,
}

impl ShuffleSpec {
    /// Whether watermarks travel with its values.
    pub fn is_timed(&self) -> bool {
        self.before.untimed.is_none()
    }
}

/// How the job says that its stores differ from an earlier run's.
#[derive(Clone, Default)]
pub struct DeclaredChanges {
    /// Old and new names, oldest first.
    pub renames: Vec<(String, String)>,
    /// The stores that may be deleted.
    pub drops: Vec<String>,
    /// The tables to rebuild, each with a reason.
    pub rebuilds: Vec<(String, String)>,
    pub(crate) upgrades: Vec<(String, Upgrade)>,
    /// Stores, each with a field that its values may lose.
    pub(crate) dropped_fields: Vec<(String, String)>,
}

type Build = dyn Fn(&Graph) -> Box<dyn Step> + Send + Sync;

#[derive(Clone)]
pub(crate) struct Node {
    pub name: String,
    /// The most shuffles on any path from an input to this step's output.
    pub wave: usize,
    pub on_error: Option<OnError>,
    /// The index in `inputs` of the topic that this step reads.
    pub source: Option<usize>,
    /// The index in `outputs` of the topic that it writes.
    pub target: Option<usize>,
    /// That of its input, if it has timers or calls.
    pub waits: Option<Arc<Lineage>>,
    /// The edges of its side outputs, if it can have any.
    pub sides: Option<Vec<usize>>,
    /// Whether it changes no state, and makes at most one value of each.
    pub is_plain: bool,
    /// Whether it reads or writes a store.
    pub uses_state: bool,
    /// If it is a table, the edges on which it passes on its rows.
    pub changes: Option<[usize; 3]>,
    /// If only the values of one edge go on through it, that edge.
    pub carries: Option<usize>,
    /// Whether its results depend on the order of its records and its event timers.
    pub needs_order: bool,
    /// Whether its wall-clock timers fire without waiting for input.
    pub is_prompt: bool,
    /// The store by which a dead letter finds it again.
    pub anchor: Option<usize>,
    pub build: Arc<Build>,
}

impl Node {
    pub fn new<S: Step + 'static>(
        name: String,
        wave: usize,
        build: impl Fn(&Graph) -> S + Send + Sync + 'static,
    ) -> Self {
        let build = Arc::new(move |graph: &Graph| Box::new(build(graph)) as Box<dyn Step>);
        Self {
            name,
            wave,
            on_error: None,
            source: None,
            target: None,
            waits: None,
            sides: None,
            is_plain: false,
            uses_state: false,
            changes: None,
            carries: None,
            needs_order: false,
            is_prompt: false,
            anchor: None,
            build,
        }
    }
}

/// The name of a step that the user has not named: its kind and where it was written.
#[track_caller]
pub(crate) fn located(kind: &str) -> String {
    let caller = Location::caller();
    format!("{kind} at {}:{}", caller.file(), caller.line())
}

impl Graph {
    pub fn new(name: String) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self {
            id: NEXT_ID.fetch_add(1, Ordering::Relaxed),
            name,
            on_error: OnError::default(),
            nodes: Vec::new(),
            edges: Vec::new(),
            readings: Vec::new(),
            stores: Vec::new(),
            exposed: Vec::new(),
            table_outputs: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
            patterns: BTreeMap::new(),
            routes: Vec::new(),
            preparations: Vec::new(),
            registries: Vec::new(),
            sampled_outputs: BTreeSet::new(),
            interleaved_outputs: BTreeSet::new(),
            timed_inputs: BTreeMap::new(),
            meetings: Vec::new(),
            first_inputs: BTreeSet::new(),
            lookup_inputs: BTreeMap::new(),
            row_steps: BTreeSet::new(),
            version_inputs: BTreeMap::new(),
            dated_inputs: BTreeSet::new(),
            windows: Vec::new(),
            unused_settings: Vec::new(),
            needless_readers: Vec::new(),
            calls: Vec::new(),
            shuffles: Vec::new(),
            eager_tables: BTreeSet::new(),
            fan_outs: BTreeSet::new(),
            last_nodes: Vec::new(),
            changes: DeclaredChanges::default(),
            mistakes: Vec::new(),
        }
    }

    pub fn on_error(&self, node: usize) -> OnError {
        self.nodes[node].on_error.unwrap_or(self.on_error)
    }

    pub fn add_node(&mut self, node: Node) -> usize {
        self.nodes.push(node);
        self.nodes.len() - 1
    }

    pub fn add_edge<T: Send + 'static>(&mut self) -> Edge<T> {
        self.edges.push(EdgeSpec::of::<T>());
        Edge { index: self.edges.len() - 1, item: PhantomData }
    }

    /// The shuffle that a step is, if it is one.
    pub fn shuffle_at(&self, step: usize) -> Option<&ShuffleSpec> {
        self.shuffles.iter().find(|shuffle| shuffle.step == step)
    }

    pub fn is_eager<K, V>(&self, table: TableEdges<K, V>) -> bool {
        self.eager_tables.contains(&table.latest.index)
    }

    /// The same for several tables, by their edges of latest values.
    pub fn are_eager(&self, tables: &BTreeSet<usize>) -> bool {
        tables.is_subset(&self.eager_tables)
    }

    pub fn is_read<T>(&self, edge: Edge<T>) -> bool {
        self.edges[edge.index].readers > 0
    }

    /// Lets the next step that is added read an edge, which `writer` fills unless another is known to.
    pub fn add_reader<T>(&mut self, edge: Edge<T>, writer: usize) -> Input<T> {
        self.edges[edge.index].writer.get_or_insert(writer);
        self.readings.push((edge.index, self.nodes.len()));
        let readers = &mut self.edges[edge.index].readers;
        *readers += 1;
        Input { edge, reader: *readers }
    }

    /// Declares a store with keys `K` and values `V`.
    pub fn add_store<K: Key, V: State>(
        &mut self,
        name: &str,
        kind: &str,
        layout: Layout,
    ) -> StoreId {
        self.check_store_name(name);
        self.push_store::<K, V>(name.into(), kind, layout)
    }

    /// Lets a store be queried by its name, as a `Q`.
    pub fn expose<Q: Queryable>(&mut self, store: StoreId) -> StoreId {
        self.exposed.push(Exposed::of::<Q>(store));
        store
    }

    /// Declares a store of fixed windows, by their keys and starts.
    pub fn add_windows<K: Key, A: State>(&mut self, name: &str, kind: &str) -> MapState<K, i64, A> {
        let store = self.add_store::<(K, i64), A>(name, kind, Layout::Plain);
        self.place(&[store], Placement::by::<K>());
        self.windows.push((store.index, TypeId::of::<(K, A)>()));
        MapState::of(self.expose::<OpenWindows<K, A>>(store))
    }

    /// Notes a setting, which is a mistake unless it is [used](Self::use_setting) by one of `steps`.
    #[track_caller]
    pub fn add_setting(&mut self, method: &str, steps: &str) -> Setting {
        let mistake = format!("{} has no effect: put it just before {steps}", located(method));
        self.unused_settings.push(Some(mistake));
        Setting(self.unused_settings.len() - 1)
    }

    /// Says whether there is one.
    pub fn use_setting(&mut self, setting: Option<Setting>) -> bool {
        setting.and_then(|it| self.unused_settings.get_mut(it.0)).map(Option::take).is_some()
    }

    /// Declares a further store of the step whose first is `name`.
    pub fn add_part<K: Key, V: State>(
        &mut self,
        name: &str,
        part: &str,
        layout: Layout,
    ) -> StoreId {
        self.push_store::<K, V>(format!("{name}.{part}"), part, layout)
    }

    /// Declares the queue of the built-in step whose first store is `name`.
    pub fn add_wakeups<K: Key>(&mut self, name: &str) -> TimerStores {
        let queue = self.add_part::<K, u8>(name, "queue", Layout::Plain);
        self.place(&[queue], Placement::ByKey { shape: K::shape(), after: IDENTITY_AT });
        TimerStores { queue, times: None }
    }

    /// Says where the entries of stores lie that are not simply sharded by their declared key.
    pub fn place(&mut self, stores: &[StoreId], placement: Placement) {
        stores.iter().for_each(|store| self.stores[store.index].placement = placement.clone());
    }

    fn check_store_name(&mut self, name: &str) {
        let legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
        if name.is_empty() || name.len() > MAX_STORE_NAME_BYTES || !name.chars().all(legal) {
            self.mistakes.push(format!(
                "{name:?} cannot name a store: use 1 to {MAX_STORE_NAME_BYTES} ASCII letters, digits, `-` and `_`"
            ));
        } else if self.stores.iter().any(|store| *store.name == *name) {
            self.mistakes.push(format!("two stores are named `{name}`: give each its own name"));
        }
    }

    fn push_store<K: Key, V: State>(
        &mut self,
        name: String,
        kind: &str,
        layout: Layout,
    ) -> StoreId {
        self.stores.push(StoreSpec {
            name: name.into(),
            kind: kind.into(),
            key_shape: K::shape(),
            placement: Placement::by::<K>(),
            follows: Vec::new(),
            clocks: Vec::new(),
            format: Format { layout, ..Format::default() },
            values: ValueType::of::<V>(),
            new_slice: |format| Box::new(Slice::<V>::new(format)),
        });
        StoreId { job: self.id, index: self.stores.len() - 1 }
    }

    /// A length of time in milliseconds, which must be at least `min_ms`.
    pub fn millis(&mut self, what: &str, span: Duration, min_ms: i64) -> i64 {
        let ms = span.min(MAX_SPAN).as_millis() as i64;
        if ms < min_ms || span != Duration::from_millis(ms as u64) {
            self.mistakes.push(format!(
                "{what} is {span:?}: use whole milliseconds, from {min_ms} ms to 1,000 years"
            ));
        }
        ms.max(min_ms)
    }
}

/// The index of a topic in `topics`, which gains it if it is new.
pub(crate) fn topic_index(topics: &mut Vec<TopicSpec>, spec: &TopicSpec) -> usize {
    if let Some(index) = topics.iter().position(|topic| topic.name == spec.name) {
        topics[index].merge(spec);
        return index;
    }
    topics.push(spec.clone());
    topics.len() - 1
}
