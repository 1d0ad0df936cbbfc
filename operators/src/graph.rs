//! A job's steps, edges, stores and topics, as the pipeline API collects them.

use std::marker::PhantomData;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::OnError;
use crate::steps::{Edge, EdgeSpec, Input, Step};
use crate::store::{Slice, State, StoreId, StoreSpec};
use crate::topic::TopicSpec;

/// Leaves room for the job's name in a topic name of 249 characters.
const MAX_STORE_NAME_BYTES: usize = 100;

#[derive(Clone)]
pub(crate) struct Graph {
    pub id: u64,
    pub name: String,
    pub on_error: OnError,
    /// In the order of creation, so each step comes after those that feed it.
    pub nodes: Vec<Node>,
    pub edges: Vec<EdgeSpec>,
    pub stores: Vec<StoreSpec>,
    pub inputs: Vec<TopicSpec>,
    pub outputs: Vec<TopicSpec>,
    /// Reported when the job starts, which keeps `Result` out of the pipeline API.
    pub mistakes: Vec<String>,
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
    pub build: Arc<Build>,
}

impl Node {
    pub fn new<S: Step + 'static>(
        name: String,
        wave: usize,
        build: impl Fn(&Graph) -> S + Send + Sync + 'static,
    ) -> Self {
        let build = Arc::new(move |graph: &Graph| Box::new(build(graph)) as Box<dyn Step>);
        Self { name, wave, on_error: None, source: None, build }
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
            stores: Vec::new(),
            inputs: Vec::new(),
            outputs: Vec::new(),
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

    pub fn add_reader<T>(&mut self, edge: Edge<T>) -> Input<T> {
        let readers = &mut self.edges[edge.index].readers;
        *readers += 1;
        Input { edge, reader: *readers }
    }

    pub fn add_store<V: State>(
        &mut self,
        name: &str,
        kind: &'static str,
        key_shape: String,
    ) -> StoreId {
        let legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
        if name.is_empty() || name.len() > MAX_STORE_NAME_BYTES || !name.chars().all(legal) {
            self.mistakes.push(format!(
                "{name:?} cannot name a store: use 1 to {MAX_STORE_NAME_BYTES} ASCII letters, digits, `-` and `_`"
            ));
        } else if self.stores.iter().any(|store| *store.name == *name) {
            self.mistakes.push(format!("two stores are named `{name}`: give each its own name"));
        }
        let new_slice = || Box::new(Slice::<V>::new()) as _;
        self.stores.push(StoreSpec { name: name.into(), kind, key_shape, new_slice });
        StoreId { job: self.id, index: self.stores.len() - 1 }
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
