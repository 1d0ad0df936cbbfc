//! The topics that a job does not name, and those that several jobs do.

use std::collections::BTreeMap;

use super::Plan;
use crate::Job;
use crate::routing::{PatternSpec, RouteSpec};
use crate::topic::TopicSpec;

impl Plan {
    /// The sets of topics of which each record chooses one.
    pub fn routes(&self) -> &[RouteSpec] {
        &self.graph.routes
    }

    /// Those of the [inputs](Self::inputs) whose names are patterns, by their indexes.
    pub fn patterns(&self) -> &BTreeMap<usize, PatternSpec> {
        &self.graph.patterns
    }

    /// The other inputs.
    pub fn named_inputs(&self) -> impl Iterator<Item = &TopicSpec> {
        let inputs = self.inputs().iter().enumerate();
        inputs.filter(|(input, _)| !self.patterns().contains_key(input)).map(|(_, spec)| spec)
    }

    /// The names of the outputs, and then a pattern for each of the routes.
    pub fn written(&self) -> Vec<String> {
        let named = self.outputs().iter().map(|topic| topic.name.to_string());
        named.chain(self.routes().iter().map(RouteSpec::pattern)).collect()
    }
}

/// Makes jobs create a topic that they share in the same way, whichever is first.
pub fn agree_on_topics(jobs: &[&Job]) {
    let mut all = Vec::new();
    for job in jobs {
        let graph = job.graph.lock();
        all.extend(graph.inputs.iter().chain(&graph.outputs).cloned());
    }
    for job in jobs {
        let graph = &mut *job.graph.lock();
        for spec in graph.inputs.iter_mut().chain(&mut graph.outputs) {
            let name = spec.name.clone();
            all.iter().filter(|other| other.name == name).for_each(|other| spec.merge(other));
        }
    }
}
