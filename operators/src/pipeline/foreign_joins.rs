//! Joins of tables in which a left row names its right row.

use std::marker::PhantomData;
use std::sync::Arc;

use super::{Keyed, Stream, Table};
use crate::lineage::Lineage;
use crate::placement::Placement;
use crate::raw::Raw;
use crate::steps::Shuffle;
use crate::steps::foreign::{Index, JoinStores, Link, Note, Pair};
use crate::store::Layout;
use crate::timers::Timers;
use crate::{Key, State};

impl<K: Key, V: State> Table<K, V> {
    /// The table, in the store `name`, of each row with the row of `other` that its foreign key names. It
    /// follows the changes of both. A row whose key is `None`, or names no row, is left out.
    ///
    /// ```
    /// # use semel_operators::{Job, Text, Topic};
    /// # let job = Job::new("example");
    /// let songs = job.read_table("songs", &Topic::<u64, (Text, u32)>::json("songs"));
    /// let artists = job.read_table("artists", &Topic::<u32, Text>::text("artists"));
    /// let credited = songs.join_on("credited", &artists, |_song, &(_, artist)| Some(artist));
    /// ```
    #[track_caller]
    pub fn join_on<F: Key, W: State>(
        &self,
        name: &str,
        other: &Table<F, W>,
        foreign_key: impl Fn(&K, &V) -> Option<F> + Send + Sync + 'static,
    ) -> Table<K, (V, W)> {
        let kind = "inner join on a foreign key";
        self.join_foreign((name, kind), other, foreign_key, |left, right| Some((left, right?)))
    }

    /// As [`join_on`](Self::join_on), for all rows of this table.
    #[track_caller]
    pub fn left_join_on<F: Key, W: State>(
        &self,
        name: &str,
        other: &Table<F, W>,
        foreign_key: impl Fn(&K, &V) -> Option<F> + Send + Sync + 'static,
    ) -> Table<K, (V, Option<W>)> {
        let kind = "left join on a foreign key";
        self.join_foreign((name, kind), other, foreign_key, |left, right| Some((left, right)))
    }

    #[track_caller]
    fn join_foreign<F: Key, W: State, R: State>(
        &self,
        (name, kind): (&str, &str),
        other: &Table<F, W>,
        foreign_key: impl Fn(&K, &V) -> Option<F> + Send + Sync + 'static,
        row: fn(V, Option<W>) -> Option<R>,
    ) -> Table<K, R> {
        let job = &self.step.job;
        let (stores, timers, unlinked) = {
            let mut graph = job.graph.lock();
            let links = graph.add_part::<K, Raw>(name, "links", Layout::Plain);
            let index = graph.add_part::<(F, K), ()>(name, "index", Layout::Plain);
            graph.place(&[index], Placement::by::<F>());
            let stores = JoinStores { left: self.store, right: other.store, links, index };
            (stores, graph.add_wakeups::<F>(name), graph.add_edge())
        };
        let rows = self.at_close(self.outputs.latest);
        let keys = rows.map_with_key(move |key, row| foreign_key(key, &row?)).pairs;
        let first_node = keys.node;
        let links = keys.then(name.into(), move |_, input, notes| Link::<K, F, W> {
            input,
            notes,
            answers: unlinked,
            links: stores.links,
        });
        let (link_node, links) = (links.node, links.using_state());
        let changes = other.at_close(other.outputs.latest).map_values(|_| Note::Changed).pairs;
        let notes = crossed(links.merge(changes), &format!("foreign keys for {name}"));

        let tables = notes.lineage.late_tables.clone();
        let answers = notes.then(name.into(), move |graph, input, output| Index::<K, F, V, W> {
            input,
            output,
            stores,
            timers: Timers::new(timers),
            eager: graph.are_eager(&tables),
            held: Vec::new(),
            left_rows: PhantomData,
        });
        let answers = answers.using_state().waiting().with_node(|node| node.is_prompt = true);
        job.graph.lock().fan_outs.insert(answers.node);
        let answers = crossed(answers, &format!("answers for {name}"));

        let tables = answers.lineage.late_tables.clone();
        let lineage = Arc::new(Lineage { fans_out: true, ..Lineage::clone(&answers.lineage) });
        let unlinked = job.graph.lock().add_reader(unlinked, link_node);
        let rows =
            Stream { lineage, ..answers }.then(name.into(), move |graph, answers, output| Pair {
                inputs: [unlinked, answers],
                output,
                stores,
                row,
                eager: graph.are_eager(&tables),
                held: Vec::new(),
                held_bytes: 0,
            });
        let joined = Table::replacing(Keyed::settled(rows.using_state()), name, kind);
        [self.store, other.store].into_iter().for_each(|table| joined.follow(table));
        Table { first_node, ..joined }
    }
}

/// The pairs on the shards of their keys, in the next wave.
fn crossed<K: Key, V: crate::Payload>(pairs: Stream<(K, V)>, name: &str) -> Stream<(K, V)> {
    let wave = pairs.wave + 1;
    let pairs = pairs.cross(&format!("shuffle of {name}"), wave, Shuffle::new).plain();
    pairs.with_shuffle(|shuffle| shuffle.needs_all = true)
}
