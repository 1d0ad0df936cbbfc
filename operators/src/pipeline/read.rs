//! The steps that a pipeline starts with.

use std::sync::Arc;

use super::job::Job;
use super::{Keyed, Stream, Table};
use crate::graph::{Graph, Node, topic_index};
use crate::lineage::Lineage;
use crate::record::Inputs;
use crate::steps::Read;
use crate::topic::InputRecord;
use crate::{Key, State, StepError, Topic};

impl Job {
    /// The values of a topic's committed records. Keys are not decoded.
    pub fn read<K: 'static, V: Send + 'static>(&self, topic: &Topic<K, V>) -> Stream<V> {
        let codecs = topic.clone();
        self.source(topic, move |record, inputs| codecs.decode_value(record, inputs))
    }

    /// The keys and values of a topic's committed records.
    pub fn read_keyed<K: Send + 'static, V: Send + 'static>(
        &self,
        topic: &Topic<K, V>,
    ) -> Keyed<K, V> {
        let codecs = topic.clone();
        let pairs = self.source(topic, move |record, inputs| {
            Ok((codecs.decode_key(record, inputs)?, codecs.decode_value(record, inputs)?))
        });
        pairs.into_keyed()
    }

    /// As [`read_keyed`](Self::read_keyed), with a null value as `None`: the changes to a table.
    pub fn read_changes<K: Send + 'static, V: Send + 'static>(
        &self,
        topic: &Topic<K, V>,
    ) -> Keyed<K, Option<V>> {
        let codecs = topic.clone();
        self.source(topic, move |record, inputs| codecs.decode_change(record, inputs)).into_keyed()
    }

    /// The latest value of each of a topic's keys, in the store `name`. A null value deletes its key.
    pub fn read_table<K: Key, V: State>(&self, name: &str, topic: &Topic<K, V>) -> Table<K, V> {
        self.read_changes(topic).into_table(name)
    }

    fn source<K: 'static, V: 'static, T: Send + 'static>(
        &self,
        topic: &Topic<K, V>,
        decode: impl Fn(&InputRecord<'_>, &dyn Inputs) -> Result<T, StepError> + Send + Sync + 'static,
    ) -> Stream<T> {
        let mut graph = self.graph.lock();
        graph.registries.extend(topic.registries().into_iter().flatten());
        let topic = topic.spec();
        let (output, decode) = (graph.add_edge(), Arc::new(decode));
        let build = move |_: &Graph| Read { output, decode: decode.clone() };
        let input = topic_index(&mut graph.inputs, topic);
        let (source, lineage) = (Some(input), Arc::new(Lineage::of_input(input)));
        let node = Node::new(format!("read {}", topic.name), 0, build);
        let node = graph.add_node(Node { source, is_plain: true, ..node });
        Stream { job: self.clone(), edge: output, node, wave: 0, lineage }
    }
}
