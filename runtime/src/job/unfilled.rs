//! Decides which tables a start must rebuild.

use std::collections::BTreeSet;

use semel_operators::engine::{Behind, InputUse, Plan};

use super::manifest::{Manifest, Store};
use super::notes::{Notes, StoreNotes};

/// One of the plan's stores, as earlier runs have left it.
pub(super) struct Earlier<'a> {
    /// `None` if it is new.
    pub store: Option<&'a Store>,
    pub notes: StoreNotes,
    /// Unset if it is a part of a table, and holds values that its type cannot read.
    pub is_readable: bool,
}

/// Each store's notes, with the tables that must be rebuilt marked as unfilled.
pub(super) fn mark(
    plan: &Plan,
    (stored, noted): (&Manifest, &Notes),
    earlier: &[Earlier<'_>],
    differences: &mut Vec<String>,
) -> Vec<StoreNotes> {
    let (has_run, mut marked) = (stored.shards.is_some(), Vec::<StoreNotes>::new());
    let removed = stored.notes.iter().flat_map(|notes| &notes.removed);
    let read = BTreeSet::from_iter(stored.inputs.iter().chain(removed).map(|it| &*it.topic));
    for (index, spec) in plan.stores().iter().enumerate() {
        let (old, mut notes) = (earlier[index].store, earlier[index].notes.clone());
        notes.is_unfilled |= has_run && new_reasons(plan, &spec.name, &notes).next().is_some();
        // A version without the line may have other closures, so one with it must rebuild again.
        notes.rebuilt_for =
            new_reasons(plan, &spec.name, &StoreNotes::default()).map(Into::into).collect();
        let mut versions = plan.version_inputs(index).map(|input| &*plan.inputs()[input].name);
        if let Some(topic) = versions.find(|it| has_run && old.is_none() && read.contains(it)) {
            differences.push(format!(
                "the new join `{}` would lack the versions that the job has read from topic {topic} \
                 already, so give it a copy of that topic",
                spec.name
            ));
        }
        let is_upgraded = old.is_some_and(|it| it.version < spec.version());
        match plan.derivation(index) {
            Err(why) if notes.is_unfilled => differences
                .push(format!("the rebuild of `{}` was cut short, and now {why}", spec.name)),
            Err(_) => {}
            Ok(table) => {
                let is_lacking =
                    |&it: &usize| earlier[it].store.is_none() || !earlier[it].is_readable;
                // What its rows have put in would be in the old unit.
                let is_upgraded = is_upgraded && table.stores.len() > 1;
                notes.is_unfilled |= match &table.behind {
                    Behind::Tables(sources) => {
                        sources.iter().any(|&source| marked[source].is_unfilled)
                            || (sources.iter().any(|&source| earlier[source].store.is_some())
                                && (is_upgraded || table.stores.iter().any(is_lacking)))
                    }
                    Behind::Topic(input) => {
                        let topic = &*plan.inputs()[*input].name;
                        // After a reset, a table's topic is read from where the reset said.
                        let was_stream = stored.use_of(topic) == Some(InputUse::Stream);
                        let is_added =
                            old.is_none() && read.contains(topic) && (has_run || was_stream);
                        (table.keeps_rows && is_added)
                            || (table.needs_only_latest(plan) && noted.awaits_refill(topic))
                    }
                };
            }
        }
        notes.is_new = notes.is_unfilled && (notes.is_new || old.is_none());
        notes.is_upgraded = notes.is_unfilled && (notes.is_upgraded || is_upgraded);
        marked.push(notes);
    }
    marked
}

/// The reasons for which the plan asks to rebuild a store, and for which that has not been done.
pub(super) fn new_reasons<'a>(
    plan: &'a Plan,
    store: &'a str,
    notes: &'a StoreNotes,
) -> impl Iterator<Item = &'a str> {
    let declared = plan.changes().rebuilds.iter().filter(move |(name, _)| name == store);
    declared.filter(|(_, reason)| !notes.rebuilt_for.contains(reason)).map(|(_, it)| &**it)
}
