//! Which inputs a job keeps as tables.

use serde::{Deserialize, Serialize};

use super::Plan;

/// What a job makes of an input. It is stored, so variants may only be added at the end.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum InputUse {
    /// Its records are events.
    Stream,
    /// Its records are rows, which stay in force however old they are.
    Table,
    /// Some steps take it one way, and some the other.
    Both,
}

impl Plan {
    /// The inputs whose whole history a store needs, if it is that of a `join_as_of`.
    pub fn version_inputs(&self, store: usize) -> impl Iterator<Item = usize> {
        self.graph.version_inputs.get(&store).into_iter().flatten().copied()
    }

    /// What the job makes of an input.
    pub fn use_of(&self, input: usize) -> InputUse {
        let graph = &self.graph;
        let mut is_reached = Vec::from_iter(graph.nodes.iter().map(|it| it.source == Some(input)));
        let (mut is_table, mut is_stream) = (false, false);
        for (step, node) in graph.nodes.iter().enumerate() {
            let mut edges = graph.readings.iter().filter(|&&(_, reader)| reader == step);
            if !edges.any(|&(edge, _)| graph.edges[edge].writer.is_some_and(|it| is_reached[it])) {
                continue;
            }
            if graph.row_steps.contains(&step) {
                is_table = true;
            } else if node.wave > 0 || node.target.is_some() || graph.route_at(step).is_some() {
                is_stream = true;
            } else {
                is_reached[step] = true;
            }
        }
        match (is_table, is_stream) {
            (true, true) => InputUse::Both,
            (true, false) => InputUse::Table,
            (false, _) => InputUse::Stream,
        }
    }
}
