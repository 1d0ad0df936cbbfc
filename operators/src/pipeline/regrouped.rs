use std::sync::Arc;

use super::stream::shuffle_identity;
use super::{Keyed, Stream, Table};
use crate::exact_sum::ExactSum;
use crate::placement::Placement;
use crate::steps::{Contribute, Contribution, Move, add_to};
use crate::store::{KeyBytes, Layout, StoreId};
use crate::{Key, Number, Payload, State, StepError, ValueState};

/// A table's rows under new keys, ready to be aggregated. Make one with [`Table::group_by`].
///
/// A row that changes is taken out of its old group and put in its new one, in one step if they are the
/// same. It takes out what it put in, even if the closures have changed since. A group that loses its last
/// row is deleted.
#[derive(Debug)]
#[must_use = "a group does nothing until it is aggregated"]
pub struct Regrouped<G, V> {
    /// Each changed row's encoded key, and its group and value unless it was deleted.
    pub(super) rows: Stream<(KeyBytes, Option<(G, V)>)>,
    pub(super) source: StoreId,
}

/// The changes to groups, on their shards. `None` leaves a group without rows.
struct Groups<G, C> {
    changes: Keyed<G, Option<C>>,
    source: StoreId,
    first_node: usize,
}

impl<K: Key, V: State> Table<K, V> {
    /// Gives each row a group, and the value that it has there.
    ///
    /// ```
    /// # use semel_operators::{Job, Text, Topic};
    /// # let job = Job::new("example");
    /// let cities = job.read_table("cities", &Topic::<Text, Text>::text("city-of-user"));
    /// let residents = cities.group_by(|_user, city| (city.clone(), ())).count("residents");
    /// ```
    #[track_caller]
    pub fn group_by<G: Key, U: Send + 'static>(
        &self,
        group: impl Fn(&K, &V) -> (G, U) + Send + Sync + 'static,
    ) -> Regrouped<G, U> {
        let rows = self.at_close(self.outputs.latest).into_stream().map(move |(key, row)| {
            let mut encoded = Vec::new();
            key.encode(&mut encoded);
            (encoded.into(), row.map(|row| group(&key, &row)))
        });
        Regrouped { rows, source: self.store }
    }
}

impl<G: Key, V: Payload> Regrouped<G, V> {
    /// Counts the rows of each group in the store `name`.
    pub fn count(self, name: &str) -> Table<G, u64> {
        self.groups(name, drop).aggregate(name, "count of rows", |count, moved| match moved {
            Move::In(()) => add_to(count, 1),
            Move::Out(()) => add_to(count, -1),
            Move::Within(..) => Ok(()),
        })
    }

    /// Adds up an amount from each row of a group, in the store `name`. A sum of floats is rounded once,
    /// so a row that leaves takes its rounding error with it.
    pub fn sum<N: Number>(
        self,
        name: &str,
        amount: impl Fn(&V) -> N + Send + Sync + 'static,
    ) -> Table<G, N> {
        let (groups, kind) = (self.groups(name, move |value| amount(&value)), "sum of rows");
        let Some(float) = N::FLOAT else {
            return groups.aggregate(name, kind, |sum, moved| {
                let (old, new) = moved.split();
                let mut change = new.unwrap_or_default().widen();
                change += -old.unwrap_or_default().widen();
                add_to(sum, change)
            });
        };
        let of_f64 = float.of_f64;
        groups.exact_totals(name, float.to_f64).aggregate(name, kind, move |sum, total| {
            *sum = None;
            add_to(sum, of_f64(total))
        })
    }

    /// Folds the rows of each group into a copy of `initial` in the store `name`. `subtract` must undo
    /// `add`, so when you change what they do, [rebuild](crate::Job::rebuild_store) the table.
    pub fn fold<A: State>(
        self,
        name: &str,
        initial: A,
        add: impl Fn(&mut A, V) + Send + Sync + 'static,
        subtract: impl Fn(&mut A, V) + Send + Sync + 'static,
    ) -> Table<G, A> {
        self.groups(name, |value| value).aggregate(name, "fold of rows", move |folded, moved| {
            let (folded, (old, new)) =
                (folded.get_or_insert_with(|| initial.clone()), moved.split());
            old.into_iter().for_each(|old| subtract(folded, old));
            new.into_iter().for_each(|new| add(folded, new));
            Ok(())
        })
    }

    /// What the changes to rows do to their groups, with a part of each row. Also gives the step that says so.
    pub(super) fn moves<U: Payload>(
        self,
        name: &str,
        part: impl Fn(&[u8], V) -> U + Send + Sync + 'static,
    ) -> (Stream<(G, Move<U>)>, usize) {
        let (Self { rows, source }, part) = (self, Arc::new(part));
        let contributions = {
            let mut graph = rows.job.graph.lock();
            let store = graph.add_part::<(), Contribution>(name, "rows", Layout::Plain);
            let shape = graph.stores[source.index].key_shape.clone();
            graph.place(&[store], Placement::ByKey { shape: shape.clone(), after: 0 });
            let spec = &mut graph.stores[store.index];
            (spec.key_shape, spec.values) = (shape, Contribution::value_type::<G, U>());
            store
        };
        let moves = rows.then(name.into(), move |_, input, output| {
            Contribute::new(input, output, contributions, part.clone())
        });
        let node = moves.node;
        (moves.using_state(), node)
    }

    /// Brings a part of each row's value to its group's shard, and keeps count of each group's rows.
    fn groups<U: Payload>(
        self,
        name: &str,
        part: impl Fn(V) -> U + Send + Sync + 'static,
    ) -> Groups<G, Move<U>> {
        let source = self.source;
        let (moves, first_node) = self.moves(name, move |_, value| part(value));
        let sizes = moves.job.graph.lock().add_part::<G, u64>(name, "sizes", Layout::Plain);
        let sizes = ValueState::<G, u64>::of(sizes);
        let moves = moves.into_keyed().shuffled("process").with_shuffle(|shuffle| {
            shuffle.needs_all = true;
            // It names a job's repartition topics, which must stay those of format 1.
            shuffle.identity = shuffle_identity::<G, Move<V>>("shuffle for process");
        });
        let sized = Keyed::settled(moves).process_with(move |moved, cx| {
            let size = sizes.get_or_insert_with(cx, || 0);
            // A row can be in a group that it never joined if a crash repeats it under a weaker guarantee.
            let moved = match moved {
                Move::Within(_, new) if *size == 0 => Move::In(new),
                moved => moved,
            };
            *size = match moved {
                Move::In(_) => *size + 1,
                Move::Out(_) => size.saturating_sub(1),
                Move::Within(..) => *size,
            };
            let remains = *size > 0 || !sizes.remove(cx);
            cx.emit((cx.key().clone(), remains.then_some(moved)));
            Ok(())
        });
        Groups { changes: Keyed::settled(sized.named(name)), source, first_node }
    }
}

impl<G: Key, N: Number> Groups<G, Move<N>> {
    /// Each group's whole sum, after each move.
    fn exact_totals(self, name: &str, to_f64: fn(N) -> f64) -> Groups<G, f64> {
        let Self { changes, source, first_node } = self;
        let job = changes.pairs.job.clone();
        let sums = job.graph.lock().add_part::<G, ExactSum>(name, "exact", Layout::Plain);
        let sums = ValueState::<G, ExactSum>::of(sums);
        let totals = changes.process_with(move |moved, cx| {
            let total = moved.map(|moved| {
                let (sum, (old, new)) =
                    (sums.get_or_insert_with(cx, ExactSum::default), moved.split());
                old.into_iter().for_each(|old| sum.add(-to_f64(old)));
                new.into_iter().for_each(|new| sum.add(to_f64(new)));
                sum.rounded()
            });
            if total.is_none() {
                sums.remove(cx);
            }
            cx.emit((cx.key().clone(), total));
            Ok(())
        });
        Groups { changes: Keyed::settled(totals.named(name)), source, first_node }
    }
}

impl<G: Key, C: Payload> Groups<G, C> {
    fn aggregate<A: State>(
        self,
        name: &str,
        kind: &str,
        update: impl Fn(&mut Option<A>, C) -> Result<(), StepError> + Send + Sync + 'static,
    ) -> Table<G, A> {
        let table = Table::new(self.changes, name, kind, move |aggregate, change| match change {
            Some(change) => update(aggregate, change),
            None => {
                *aggregate = None;
                Ok(())
            }
        });
        table.follow(self.source);
        Table { first_node: self.first_node, ..table }
    }
}
