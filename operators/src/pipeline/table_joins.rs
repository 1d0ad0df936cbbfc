//! Joins that have a table on one side or both. Each side is shuffled by key, so the topics behind them
//! may be partitioned in any way.

use std::sync::Arc;

use super::{Keyed, Table};
use crate::edges::Input;
use crate::graph::{Meeting, located};
use crate::lineage::Lineage;
use crate::steps::{JoinTable, JoinTables, Past};
use crate::store::Row;
use crate::{Key, Payload, State};

impl<K: Key, V: Payload> Keyed<K, V> {
    /// Pairs each record with the table's value for its key, and drops it if there is none.
    ///
    /// The records of both sides that are in the log meet in the order of their timestamps, the table's
    /// first in a tie. See also [`Table::load_first`] and [`join_as_of`](Self::join_as_of).
    ///
    /// ```
    /// # use semel_operators::{Job, Text, Topic};
    /// # let job = Job::new("example");
    /// let plans = job.read_table("plans", &Topic::<Text, Text>::text("plans")).load_first();
    /// let calls = job.read_keyed(&Topic::<Text, u32>::text("calls"));
    /// calls.join_table(&plans).write(&Topic::json("calls-with-plans"));
    /// ```
    #[track_caller]
    pub fn join_table<T: State>(self, table: &Table<K, T>) -> Keyed<K, (V, T)> {
        self.left_join_table(table).filter_map_values(|(value, row)| Some((value, row?)))
    }

    /// As [`join_table`](Self::join_table), and keeps the records whose key the table lacks.
    #[track_caller]
    pub fn left_join_table<T: State>(self, table: &Table<K, T>) -> Keyed<K, (V, Option<T>)> {
        let (name, store) = (located("join_table"), table.store);
        // The table must keep pace with the stream, so those that feed it cannot wait for a round to close.
        table.step.job.graph.lock().eager_tables.extend(&table.step.lineage.late_tables);
        let (streams, tables) =
            (self.pairs.lineage.inputs.clone(), table.step.lineage.inputs.clone());
        let needs_tables_first = table.step.lineage.fans_out.then(|| name.clone());
        table.step.job.graph.lock().meetings.push(Meeting { streams, tables, needs_tables_first });
        let replaced = table.at_once(table.outputs.replaced).map_values(Row::of);
        let (records, replaced) = self.aligned(replaced, &name);
        for shuffle in &mut table.step.job.graph.lock().shuffles {
            shuffle.meets_table |= records.pairs.lineage.local.shuffles.contains(&shuffle.step);
        }
        // Only the stream's records come out, so only its watermark matters.
        let inputs = &records.pairs.lineage.inputs | &replaced.pairs.lineage.inputs;
        let lineage = Arc::new(Lineage { inputs, ..Lineage::clone(&records.pairs.lineage) });
        let carries = Some(records.pairs.edge.index);
        let mut joined = (records.either(replaced)).then(name, move |_, input, output| JoinTable {
            input,
            output,
            table: store,
        });
        joined.pairs.lineage = lineage;
        let pairs = joined.pairs.plain().using_state().with_node(|node| node.carries = carries);
        Keyed { pairs, ..joined }
    }
}

impl<K: Key, V: State> Table<K, V> {
    /// The table, in the store `name`, of the keys that both tables have. It is up to date with both at
    /// every commit.
    pub fn join<W: State>(&self, name: &str, other: &Table<K, W>) -> Table<K, (V, W)> {
        self.join_with(name, "inner join of tables", other, Option::zip)
    }

    /// As [`join`](Self::join), for all keys of this table.
    pub fn left_join<W: State>(&self, name: &str, other: &Table<K, W>) -> Table<K, (V, Option<W>)> {
        self.join_with(name, "left join of tables", other, |left, right| Some((left?, right)))
    }

    /// As [`join`](Self::join), for the keys of either table.
    pub fn outer_join<W: State>(
        &self,
        name: &str,
        other: &Table<K, W>,
    ) -> Table<K, (Option<V>, Option<W>)> {
        self.join_with(name, "outer join of tables", other, |left, right| {
            (left.is_some() || right.is_some()).then_some((left, right))
        })
    }

    /// Lets the next step that is added hear what this table's changes replace.
    fn history(&self) -> Input<(K, Option<V>)> {
        let history = self.at_once(self.outputs.history).pairs;
        self.step.job.graph.lock().add_reader(history.edge, history.node)
    }

    fn join_with<W: State, R: State>(
        &self,
        name: &str,
        kind: &str,
        other: &Table<K, W>,
        row: fn(Option<V>, Option<W>) -> Option<R>,
    ) -> Table<K, R> {
        let tables = [self.store, other.store];
        let changed = (self.at_close(self.outputs.latest).map_values(drop))
            .merge(other.at_close(other.outputs.latest).map_values(drop));
        let (left, right) = (self.history(), other.history());
        let rows = changed.then(name.into(), move |_, input, output| {
            let (left, right) = (Past::new(tables[0], left), Past::new(tables[1], right));
            JoinTables { input, output, left, right }
        });
        let joined = Table::new(rows, name, kind, move |kept, (left, right)| {
            *kept = row(left, right);
            Ok(())
        });
        tables.into_iter().for_each(|table| joined.follow(table));
        joined
    }
}
