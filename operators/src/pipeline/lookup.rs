use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::{Keyed, Stream, Table};
use crate::graph::located;
use crate::placement::Placement;
use crate::steps::{LookUp, Shuffle};
use crate::{Key, State};

/// A table that every shard has in full. Make one with [`Job::read_lookup`](crate::Job::read_lookup).
pub struct Lookup<K, V>(Table<K, V>);

impl<K: Key, V: State> Lookup<K, V> {
    pub(super) fn new(name: &str, changes: Keyed<K, Option<V>>) -> Self {
        let rows = changes.rows().pairs;
        let wave = rows.wave + 1;
        let copies = rows.cross(&format!("broadcast for {name}"), wave, Shuffle::broadcast);
        let table =
            Table::new(Keyed::settled(copies.into_rows()), name, "lookup table", |kept, row| {
                *kept = row.into_option();
                Ok(())
            });
        table.step.job.graph.lock().place(&[table.store], Placement::Everywhere);
        let inputs = table.step.lineage.inputs.iter().map(|&input| (input, name.into()));
        table.step.job.graph.lock().lookup_inputs.extend(inputs);
        Self(table)
    }
}

impl<T: Send + 'static> Stream<T> {
    /// Pairs each value with the entry that `key_of` names, if the table has it at that moment.
    ///
    /// ```
    /// # use semel_operators::{Job, Text, Topic};
    /// # let job = Job::new("example");
    /// let rates = job.read_lookup("rates", &Topic::<Text, f64>::text("rates"));
    /// let in_euros = job
    ///     .read(&Topic::<(), (Text, f64)>::json("prices"))
    ///     .look_up(&rates, |(currency, _)| currency.clone())
    ///     .filter_map(|((_, price), rate)| Some(price * rate?));
    /// ```
    #[track_caller]
    pub fn look_up<K: Key, V: State>(
        self,
        lookup: &Lookup<K, V>,
        key_of: impl Fn(&T) -> K + Send + Sync + 'static,
    ) -> Stream<(T, Option<V>)> {
        let (name, table, key_of) = (located("look_up"), lookup.0.store, Arc::new(key_of));
        self.shares_job(&lookup.0.step.job, &name);
        self.then(name, move |_, input, output| LookUp {
            input,
            output,
            table,
            key_of: key_of.clone(),
            key: PhantomData,
        })
        .plain()
        .using_state()
    }
}

impl<K, V> Clone for Lookup<K, V> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K, V> fmt::Debug for Lookup<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Lookup").field(&self.0).finish()
    }
}
