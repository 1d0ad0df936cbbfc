//! Reads topics by a pattern, and writes to the topic that each record chooses.

use std::fmt::{Display, Write};
use std::sync::Arc;

use super::{Job, Keyed, Stream, Table};
use crate::graph::Node;
use crate::routing::{Pattern, RouteSpec, Routes};
use crate::steps::{Choose, Decorate, Decoration, Route};
use crate::{Key, Outgoing, State, Topic};

impl Job {
    /// As [`read`](Self::read), for all topics that match a pattern. One that is created later is read
    /// from its start. [`Metadata::origin`](crate::Metadata::origin) tells which topic a value is from.
    pub fn read_matching<K: 'static, V: Send + 'static>(
        &self,
        topics: &Pattern<K, V>,
    ) -> Stream<V> {
        let values = self.read(&topics.template);
        values.mark_as_matching(topics);
        values
    }

    /// As [`read_matching`](Self::read_matching), with the keys.
    pub fn read_keyed_matching<K: Send + 'static, V: Send + 'static>(
        &self,
        topics: &Pattern<K, V>,
    ) -> Keyed<K, V> {
        let keyed = self.read_keyed(&topics.template);
        keyed.pairs.mark_as_matching(topics);
        keyed
    }
}

impl<T: Send + 'static> Stream<T> {
    /// As [`write`](Self::write), to the topic whose name is the routes' prefix and then what `suffix`
    /// gives. The job creates a topic that is missing. A name that is not allowed fails its record.
    pub fn route<N: Display>(
        self,
        routes: &Routes<(), T>,
        suffix: impl Fn(&T) -> N + Send + Sync + 'static,
    ) {
        self.route_as(routes, chooser(suffix), |value| (&(), Some(value)), None);
    }

    /// As [`route`](Self::route), and lets `decorate` add headers or choose the partition.
    pub fn route_with<N: Display>(
        self,
        routes: &Routes<(), T>,
        suffix: impl Fn(&T) -> N + Send + Sync + 'static,
        decorate: impl Fn(&T, &mut Outgoing<'_>) + Send + Sync + 'static,
    ) {
        let decorate: Arc<Decorate<T>> = Arc::new(decorate);
        self.route_as(routes, chooser(suffix), |value| (&(), Some(value)), Some(decorate));
    }

    fn route_as<K: 'static, V: 'static>(
        self,
        Routes { template, max_topics }: &Routes<K, V>,
        choose: Arc<Choose<T>>,
        key_and_value: impl Fn(&T) -> (&K, Option<&V>) + Copy + Send + Sync + 'static,
        decorate: Option<Arc<Decorate<T>>>,
    ) {
        let graph = &mut *self.job.graph.lock();
        let input = graph.add_reader(self.edge, self.node);
        let known = graph.routes.iter().position(|it| **it.prefix() == *template.name());
        let route_index = known.unwrap_or(graph.routes.len());
        graph.routes.extend(known.is_none().then(|| RouteSpec {
            template: template.spec().clone(),
            max_topics: *max_topics,
            is_interleaved: false,
            steps: Vec::new(),
        }));
        let route = &mut graph.routes[route_index];
        route.template.merge(template.spec());
        route.is_interleaved |= self.lineage.late_tables.is_empty() && self.wave > 0;
        route.steps.push(graph.nodes.len());
        let pattern = route.pattern();
        if route.max_topics != *max_topics {
            graph.mistakes.push(format!("the routes {pattern} have two limits: use one `Routes`"));
        }
        graph.registries.extend(template.registries().into_iter().flatten());
        let (decoration, template) = (Decoration::of(decorate, template), template.clone());
        let node = Node::new(format!("route {pattern}"), self.wave, move |_| Route {
            input,
            template: template.clone(),
            route_index,
            choose: choose.clone(),
            key_and_value,
            decoration: decoration.clone(),
            name: String::new(),
            record: Default::default(),
        });
        graph.add_node(Node { is_plain: true, ..node });
    }

    /// Notes that the input which this stream has just been read from is a pattern.
    fn mark_as_matching<K: 'static, V: 'static>(&self, Pattern { template, spec }: &Pattern<K, V>) {
        let mut graph = self.job.graph.lock();
        for &input in &self.lineage.inputs {
            if graph.patterns.insert(input, *spec).is_some_and(|earlier| earlier != *spec) {
                let name = template.name();
                graph.mistakes.push(format!("{name} is read with two settings: use one `Pattern`"));
            }
        }
    }
}

impl<K: Send + 'static, V: Send + 'static> Keyed<K, V> {
    /// As [`Stream::route`], with the keys. Within each topic a key's records keep their order.
    pub fn route<N: Display>(
        self,
        routes: &Routes<K, V>,
        suffix: impl Fn(&K, &V) -> N + Send + Sync + 'static,
    ) {
        let choose = chooser(move |(key, value): &(K, V)| suffix(key, value));
        self.pairs.route_as(routes, choose, |(key, value)| (key, Some(value)), None);
    }

    /// As [`route`](Self::route), and lets `decorate` add headers or choose the partition.
    pub fn route_with<N: Display>(
        self,
        routes: &Routes<K, V>,
        suffix: impl Fn(&K, &V) -> N + Send + Sync + 'static,
        decorate: impl Fn(&K, &V, &mut Outgoing<'_>) + Send + Sync + 'static,
    ) {
        let choose = chooser(move |(key, value): &(K, V)| suffix(key, value));
        let decorate: Arc<Decorate<(K, V)>> =
            Arc::new(move |(key, value), out| decorate(key, value, out));
        self.pairs.route_as(routes, choose, |(key, value)| (key, Some(value)), Some(decorate));
    }
}

impl<K: Key, V: State> Table<K, V> {
    /// As [`write`](Self::write), and lets `decorate` add headers or choose the partition. It sees only
    /// the key, so that a deletion goes where the row went.
    pub fn write_with(
        &self,
        topic: &Topic<K, V>,
        decorate: impl Fn(&K, &mut Outgoing<'_>) + Send + Sync + 'static,
    ) {
        let (changes, decorate) = (self.changes().pairs, by_key(decorate));
        changes.write_as(topic, |(key, row)| (key, row.as_ref()), Some(decorate));
    }

    /// As [`write`](Self::write), to the topic that each key chooses; see [`Stream::route`]. The row has
    /// no say, so that a deletion goes where the row went.
    pub fn route<N: Display>(
        &self,
        routes: &Routes<K, V>,
        suffix: impl Fn(&K) -> N + Send + Sync + 'static,
    ) {
        let choose = chooser(move |(key, _): &(K, Option<V>)| suffix(key));
        self.changes().pairs.route_as(routes, choose, |(key, row)| (key, row.as_ref()), None);
    }

    /// As [`route`](Self::route), and lets `decorate` add headers or choose the partition.
    pub fn route_with<N: Display>(
        &self,
        routes: &Routes<K, V>,
        suffix: impl Fn(&K) -> N + Send + Sync + 'static,
        decorate: impl Fn(&K, &mut Outgoing<'_>) + Send + Sync + 'static,
    ) {
        let choose = chooser(move |(key, _): &(K, Option<V>)| suffix(key));
        let (changes, decorate) = (self.changes().pairs, by_key(decorate));
        changes.route_as(routes, choose, |(key, row)| (key, row.as_ref()), Some(decorate));
    }
}

fn chooser<T, N: Display>(suffix: impl Fn(&T) -> N + Send + Sync + 'static) -> Arc<Choose<T>> {
    Arc::new(move |value, name| write!(name, "{}", suffix(value)))
}

fn by_key<K, V>(
    decorate: impl Fn(&K, &mut Outgoing<'_>) + Send + Sync + 'static,
) -> Arc<Decorate<(K, V)>> {
    Arc::new(move |(key, _), out| decorate(key, out))
}
