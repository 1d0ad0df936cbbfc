//! Small tables that every shard has in full.

use std::marker::PhantomData;
use std::sync::Arc;

use super::{Job, Keyed, Stream, Table};
use crate::graph::located;
use crate::placement::Placement;
use crate::steps::{LookUp, Shuffle, check_version_time};
use crate::store::{Layout, Row, Slice, StoreId};
use crate::{Key, Lookup, State, Topic, Versions};

impl Job {
    /// As [`read_table`](Self::read_table), with a whole copy on every shard, so that any stream can
    /// [look things up](Stream::look_up) without a shuffle, and any operator can [read it](Lookup::get). It is
    /// for small tables, and is [loaded first](Table::load_first).
    pub fn read_lookup<K: Key, V: State>(&self, name: &str, topic: &Topic<K, V>) -> Lookup<K, V> {
        Lookup::of(broadcast(self.read_changes(topic), name, "lookup table"))
    }

    /// As [`read_lookup`](Self::read_lookup), keeping every version of each row, such as a list of prices.
    ///
    /// A version is in force from the time that `from_ms` gives, in the past or in the future, until the next
    /// one. Of two with the same time, the one read last counts. A null value ends a row at its record's
    /// timestamp. No watermark is involved, so versions may come in any order.
    ///
    /// ```
    /// # use semel_operators::{Job, Text, Topic};
    /// # let job = Job::new("example");
    /// let prices = Topic::<Text, (i64, u32)>::json("prices");
    /// let prices = job.read_versions("prices", &prices, |&(from_ms, _cents)| from_ms);
    /// let priced = job.read(&Topic::<(), Text>::text("sales")).look_up_as_of(&prices, Text::clone);
    /// ```
    pub fn read_versions<K: Key, V: State>(
        &self,
        name: &str,
        topic: &Topic<K, V>,
        from_ms: impl Fn(&V) -> i64 + Send + Sync + 'static,
    ) -> Versions<K, V> {
        let changes = self.read_changes(topic).into_stream();
        let dated = changes.try_flat_map(move |(key, row), out| {
            let time_ms = match &row {
                Some(row) => check_version_time(from_ms(row))?,
                None => out.metadata().timestamp_ms(),
            };
            out.emit(((key, Versions::<K, V>::place(time_ms)), Some(Row::of(row))));
            Ok(())
        });
        let store = broadcast(dated.named(name).plain().into_keyed(), name, "versioned table");
        self.graph.lock().stores[store.index].format.layout = Layout::Cell;
        Versions::of(store)
    }
}

fn broadcast<K: Key, V: State>(changes: Keyed<K, Option<V>>, name: &str, kind: &str) -> StoreId {
    let rows = changes.rows().pairs;
    let wave = rows.wave + 1;
    let copies = rows.cross(&format!("broadcast for {name}"), wave, Shuffle::broadcast);
    let table = Table::new(Keyed::settled(copies.into_rows()), name, kind, |kept, row| {
        *kept = row.into_option();
        Ok(())
    });
    let mut graph = table.step.job.graph.lock();
    graph.place(&[table.store], Placement::Everywhere);
    graph.lookup_inputs.extend(table.step.lineage.inputs.iter().map(|&input| (input, name.into())));
    table.store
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
        let find = |table: &mut Slice<V>, key: &mut Vec<u8>, _| table.get(key).cloned();
        self.paired(located("look_up"), lookup.store, key_of, find)
    }

    /// Pairs each value with the version of the row `key_of` names that was in force at the value's event time,
    /// or else at its record's timestamp. It waits for nothing, and uses the versions that are in the log.
    #[track_caller]
    pub fn look_up_as_of<K: Key, V: State>(
        self,
        versions: &Versions<K, V>,
        key_of: impl Fn(&T) -> K + Send + Sync + 'static,
    ) -> Stream<(T, Option<V>)> {
        self.paired(located("look_up_as_of"), versions.store, key_of, Versions::<K, V>::find)
    }

    fn paired<K: Key, S: State, V: State>(
        self,
        name: String,
        table: StoreId,
        key_of: impl Fn(&T) -> K + Send + Sync + 'static,
        find: fn(&mut Slice<S>, &mut Vec<u8>, i64) -> Option<V>,
    ) -> Stream<(T, Option<V>)> {
        let (mut graph, key_of) = (self.job.graph.lock(), Arc::new(key_of));
        if graph.id != table.job {
            graph.mistakes.push(format!("{name} is given a table of another job"));
        }
        drop(graph);
        let build = move |_: &_, input, output| LookUp {
            input,
            output,
            table,
            key_of: key_of.clone(),
            find,
            key: PhantomData,
        };
        self.then(name, build).plain().using_state()
    }
}

impl<K: Send + 'static, V: Send + 'static> Keyed<K, V> {
    /// As [`Stream::look_up`], keeping the keys.
    #[track_caller]
    pub fn look_up<L: Key, T: State>(
        self,
        lookup: &Lookup<L, T>,
        key_of: impl Fn(&K, &V) -> L + Send + Sync + 'static,
    ) -> Keyed<K, (V, Option<T>)> {
        let (pairs, rekey) = self.unkeyed();
        rekey(regroup(pairs.look_up(lookup, move |(key, value)| key_of(key, value))))
    }

    /// As [`Stream::look_up_as_of`], keeping the keys.
    #[track_caller]
    pub fn look_up_as_of<L: Key, T: State>(
        self,
        versions: &Versions<L, T>,
        key_of: impl Fn(&K, &V) -> L + Send + Sync + 'static,
    ) -> Keyed<K, (V, Option<T>)> {
        let (pairs, rekey) = self.unkeyed();
        rekey(regroup(pairs.look_up_as_of(versions, move |(key, value)| key_of(key, value))))
    }
}

/// Names and policies that follow go to the lookup, which is what can fail.
fn regroup<K: Send + 'static, V: Send + 'static, T: Send + 'static>(
    found: Stream<((K, V), T)>,
) -> Stream<(K, (V, T))> {
    let node = found.node;
    found.map(|((key, value), row)| (key, (value, row))).standing_for(node)
}
