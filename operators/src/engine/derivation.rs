//! What a table is made from, and so whether it can be made again.

use super::Plan;
use crate::OnError;

/// What a table can be rebuilt from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Behind {
    /// The rows of the tables in these stores.
    Tables(Vec<usize>),
    /// The records of this input.
    Topic(usize),
}

/// A table, and the steps between it and what is behind it.
#[derive(Clone, Debug)]
pub struct Derivation {
    /// What it is made from.
    pub behind: Behind,
    /// The table's step.
    pub step: usize,
    /// The table's store.
    pub store: usize,
    /// That store and its parts.
    pub stores: Vec<usize>,
    /// Whether any step takes its changes.
    pub is_read: bool,
    /// Whether any step takes its value after every record.
    pub tells_each: bool,
    /// Whether any step takes its old rows too.
    pub tells_old: bool,
    /// Whether it keeps each key's latest row, so that a record which comes twice does no harm.
    pub keeps_rows: bool,
    steps: Vec<bool>,
}

impl Derivation {
    /// Whether it is right again once it has read the latest record of each key.
    pub fn needs_only_latest(&self, plan: &Plan) -> bool {
        self.keeps_rows && plan.stores[self.store].kind != "versioned table"
    }

    /// Whether a step runs when the table is rebuilt.
    pub fn has_step(&self, step: usize) -> bool {
        self.steps[step]
    }

    /// A record that fails may have been a dead letter before. A row of a table has no such excuse.
    pub(super) fn on_error(&self, declared: OnError) -> OnError {
        match (&self.behind, declared) {
            (Behind::Topic(_), OnError::DeadLetter) => declared,
            _ => OnError::Stop,
        }
    }
}

impl Plan {
    /// The step of the table in a store, if that holds one.
    pub fn table_step(&self, store: usize) -> Option<usize> {
        self.graph.nodes.iter().position(|it| it.changes.is_some() && it.anchor == Some(store))
    }

    /// Whether any table passes on its old rows.
    pub fn tells_old_rows(&self) -> bool {
        let mut tables = self.graph.nodes.iter().filter_map(|node| node.changes);
        tables.any(|[.., with_old]| self.graph.edges[with_old].readers > 0)
    }

    /// How the table in a store is made. The error says why it cannot be made again.
    pub fn derivation(&self, store: usize) -> Result<Derivation, String> {
        let (graph, spec) = (&self.graph, &self.stores[store]);
        let step = self.table_step(store).ok_or("it is not a table")?;
        let tables = spec.follows.iter().filter_map(|name| self.store_named(name));
        let (tables, mut inputs) = (Vec::from_iter(tables), Vec::new());
        let mut steps = vec![false; graph.nodes.len()];
        steps[step] = true;
        for (index, node) in graph.nodes.iter().enumerate().rev() {
            if !steps[index] || node.anchor.is_some_and(|it| tables.contains(&it)) {
                continue;
            }
            if tables.is_empty() && index != step && node.uses_state {
                let name = &node.name;
                return Err(format!("it comes after `{name}`, whose past state is not known"));
            }
            inputs.extend(node.source.filter(|input| !inputs.contains(input)));
            let edges = graph.readings.iter().filter(|(_, reader)| *reader == index);
            edges.filter_map(|&(edge, _)| graph.edges[edge].writer).for_each(|it| steps[it] = true);
        }
        let behind = match inputs[..] {
            [] => Behind::Tables(tables),
            [input] if !graph.patterns.contains_key(&input) => Behind::Topic(input),
            _ => return Err("it is made from several topics".into()),
        };
        let is_its = |name: &str| name.split('.').next() == Some(&*spec.name);
        let stores = (0..self.stores.len()).filter(|&it| is_its(&self.stores[it].name)).collect();
        let [latest, each, with_old] = graph.nodes[step].changes.unwrap_or_default();
        let [tells_latest, tells_each, tells_old] =
            [latest, each, with_old].map(|edge| graph.edges[edge].readers > 0);
        if let Some(timed) = [each, with_old].into_iter().find_map(|it| self.timed_step_after(it)) {
            let name = self.step_name(timed);
            return Err(format!("`{name}` would take its new rows for events of today"));
        }
        let is_read = tells_latest || tells_each || tells_old;
        let keeps_rows = matches!(&*spec.kind, "table" | "lookup table" | "versioned table");
        Ok(Derivation {
            behind,
            step,
            store,
            stores,
            is_read,
            tells_each,
            tells_old,
            keeps_rows,
            steps,
        })
    }

    /// The first step with event timers that the values of an edge reach.
    fn timed_step_after(&self, first: usize) -> Option<usize> {
        let (graph, mut is_reached) = (&self.graph, vec![false; self.steps()]);
        for &(edge, reader) in &graph.readings {
            let is_fed = edge == first || graph.edges[edge].writer.is_some_and(|it| is_reached[it]);
            is_reached[reader] |= is_fed;
        }
        let has_timers = |step: usize| graph.calls.iter().all(|call| call.step != step);
        (0..self.steps()).find(|&it| is_reached[it] && self.clocks(it).is_some() && has_timers(it))
    }

    /// The index of a store.
    pub fn store_named(&self, name: &str) -> Option<usize> {
        self.stores.iter().position(|store| *store.name == *name)
    }

    pub(super) fn check_rebuilds(&self) -> Result<(), String> {
        self.changes().rebuilds.iter().try_for_each(|(name, _)| {
            let store = self.store_named(name).ok_or_else(|| "it has no such store".to_owned());
            let derivation = store.and_then(|store| self.derivation(store));
            derivation.map(drop).map_err(|why| format!("`{name}` cannot be rebuilt: {why}"))
        })
    }
}
