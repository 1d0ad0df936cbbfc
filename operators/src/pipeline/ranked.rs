//! The aggregates of a group that depend on the order of its rows.

use std::cmp::Reverse;

use super::{Keyed, Regrouped, Table};
use crate::raw::Raw;
use crate::steps::Rank;
use crate::store::Layout;
use crate::{Key, Order, Payload, State};

impl<G: Key, V: Payload> Regrouped<G, V> {
    /// The least amount among the rows of each group, in the store `name`.
    pub fn min<O: Order + State>(
        self,
        name: &str,
        amount: impl Fn(&V) -> O + Send + Sync + 'static,
    ) -> Table<G, O> {
        let rank = move |value| (amount(&value), amount(&value));
        self.first((name, "least"), 1, rank, |mut first| first.pop())
    }

    /// The greatest amount among the rows of each group, in the store `name`.
    pub fn max<O: Order + State>(
        self,
        name: &str,
        amount: impl Fn(&V) -> O + Send + Sync + 'static,
    ) -> Table<G, O> {
        let rank = move |value| (Reverse(amount(&value)), amount(&value));
        self.first((name, "greatest"), 1, rank, |mut first| first.pop())
    }

    /// The `n` values of each group with the greatest `rank`, greatest first, in the store `name`. In a tie the
    /// row with the smaller key goes first. [`Reverse`] gives the least ones.
    ///
    /// A change costs about the logarithm of its group's size, and the list is passed on only if it is affected.
    ///
    /// ```
    /// # use semel_operators::{Job, Text, Topic};
    /// # let job = Job::new("example");
    /// let songs = job.read_table("songs", &Topic::<u64, (Text, u64)>::json("genres-and-plays"));
    /// let by_genre = songs.group_by(|&song, (genre, plays)| (genre.clone(), (song, *plays)));
    /// let charts = by_genre.top_n("charts", 10, |&(_song, plays)| plays);
    /// ```
    pub fn top_n<O: Order>(
        self,
        name: &str,
        n: usize,
        rank: impl Fn(&V) -> O + Send + Sync + 'static,
    ) -> Table<G, Vec<V>>
    where
        V: State,
    {
        if n == 0 {
            self.rows.job.graph.lock().mistakes.push(format!("`{name}` keeps the top 0 rows"));
        }
        let rank = move |value| (Reverse(rank(&value)), value);
        self.first((name, &format!("top {n}")), n.max(1), rank, Some)
    }

    /// All values of each group, in the order of their rows' keys, in the store `name`.
    ///
    /// A list that has changed is written whole, once in a round. For large groups, prefer an aggregate that
    /// gives less.
    pub fn collect(self, name: &str) -> Table<G, Vec<V>>
    where
        V: State,
    {
        self.first((name, "list"), usize::MAX, |value| ((), value), Some)
    }

    /// What `finish` makes of the `count` values that `rank` puts first in each group.
    fn first<O: Order, U: State, A: State>(
        self,
        (name, kind): (&str, &str),
        count: usize,
        rank: impl Fn(V) -> (O, U) + Send + Sync + 'static,
        finish: fn(Vec<U>) -> Option<A>,
    ) -> Table<G, A> {
        let source = self.source;
        let (moves, first_node) = self.moves(name, move |row_key, value| {
            let ((order, value), mut place) = (rank(value), Vec::new());
            order.encode_order(&mut place);
            place.extend_from_slice(row_key);
            (Raw(place.into()), value)
        });
        let moves = moves.into_keyed().shuffled(name).with_shuffle(|it| it.needs_all = true);
        let members = moves.job.graph.lock().add_part::<G, U>(name, "members", Layout::Plain);
        let tables = moves.lineage.late_tables.clone();
        let firsts = moves.then(name.into(), move |graph, input, output| {
            Rank::new(input, output, members, count, graph.are_eager(&tables))
        });
        let rows = Keyed::settled(firsts.using_state()).map_values(move |first| finish(first?));
        let table =
            Table::replacing(rows, name, &format!("{kind} of rows by {}", O::order_shape()));
        table.follow(source);
        Table { first_node, ..table }
    }
}
