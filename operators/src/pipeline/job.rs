use std::fmt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Keyed, Stream};
use crate::graph::{Graph, Node, topic_index};
use crate::record::Inputs;
use crate::steps::Read;
use crate::topic::{InputRecord, TopicSpec};
use crate::{Key, ListState, MapState, OnError, State, StepError, Topic, ValueState};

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

    /// The values of a topic's committed records. Keys are not decoded.
    pub fn read<K: 'static, V: Send + 'static>(&self, topic: &Topic<K, V>) -> Stream<V> {
        let codecs = topic.clone();
        self.source(topic.spec(), move |record, inputs| codecs.decode_value(record, inputs))
    }

    /// The keys and values of a topic's committed records.
    pub fn read_keyed<K: Send + 'static, V: Send + 'static>(
        &self,
        topic: &Topic<K, V>,
    ) -> Keyed<K, V> {
        let codecs = topic.clone();
        let pairs = self.source(topic.spec(), move |record, inputs| {
            Ok((codecs.decode_key(record, inputs)?, codecs.decode_value(record, inputs)?))
        });
        pairs.into_keyed()
    }

    fn source<T: Send + 'static>(
        &self,
        topic: &TopicSpec,
        decode: impl Fn(&InputRecord<'_>, &dyn Inputs) -> Result<T, StepError> + Send + Sync + 'static,
    ) -> Stream<T> {
        let mut graph = self.graph.lock();
        let (output, decode) = (graph.add_edge(), Arc::new(decode));
        let build = move |_: &Graph| Read { output, decode: decode.clone() };
        let source = Some(topic_index(&mut graph.inputs, topic));
        let node =
            graph.add_node(Node { source, ..Node::new(format!("read {}", topic.name), 0, build) });
        Stream { job: self.clone(), edge: output, node, wave: 0 }
    }

    /// Declares a store with one value for each key, for one [`Operator`](crate::Operator).
    ///
    /// The name finds the state again after a restart, so keep it when the code changes.
    pub fn value_state<K: Key, V: State>(&self, name: &str) -> ValueState<K, V> {
        ValueState::declare(&mut self.graph.lock(), name)
    }

    /// Declares a store with a map for each key, as [`value_state`](Self::value_state) does.
    pub fn map_state<K: Key, M: Key, V: State>(&self, name: &str) -> MapState<K, M, V> {
        MapState::declare(&mut self.graph.lock(), name)
    }

    /// Declares a store with a list for each key, as [`value_state`](Self::value_state) does.
    pub fn list_state<K: Key, V: State>(&self, name: &str) -> ListState<K, V> {
        ListState::declare(&mut self.graph.lock(), name)
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Job").field(&self.name()).finish()
    }
}
