//! The stateless steps of a keyed stream.

use super::Keyed;
use crate::StepError;

impl<K: Send + 'static, V: Send + 'static> Keyed<K, V> {
    /// Replaces each value and keeps its key.
    #[track_caller]
    pub fn map_values<U: Send + 'static>(
        self,
        map: impl Fn(V) -> U + Send + Sync + 'static,
    ) -> Keyed<K, U> {
        let (pairs, rekey) = self.unkeyed();
        rekey(pairs.map(move |(key, value)| (key, map(value))))
    }

    /// As [`map_values`](Self::map_values), or fails.
    #[track_caller]
    pub fn try_map_values<U: Send + 'static, E: Into<StepError>>(
        self,
        map: impl Fn(V) -> Result<U, E> + Send + Sync + 'static,
    ) -> Keyed<K, U> {
        let (pairs, rekey) = self.unkeyed();
        rekey(pairs.try_map(move |(key, value)| map(value).map(|mapped| (key, mapped))))
    }

    /// As [`map_values`](Self::map_values), with a look at the key.
    ///
    /// ```
    /// # use semel_operators::{Job, Text, Topic};
    /// # let spent = Job::new("example").read_keyed(&Topic::<Text, i64>::text("spent"));
    /// let alerts = spent.map_with_key(|card, cents| format!("{card} has spent {cents}"));
    /// ```
    #[track_caller]
    pub fn map_with_key<U: Send + 'static>(
        self,
        map: impl Fn(&K, V) -> U + Send + Sync + 'static,
    ) -> Keyed<K, U> {
        let (pairs, rekey) = self.unkeyed();
        rekey(pairs.map(move |(key, value)| {
            let mapped = map(&key, value);
            (key, mapped)
        }))
    }

    /// Looks at each pair, for logging. It sees those of aborted rounds too.
    #[track_caller]
    pub fn inspect(self, look: impl Fn(&K, &V) + Send + Sync + 'static) -> Self {
        Self { pairs: self.pairs.inspect(move |(key, value)| look(key, value)), ..self }
    }

    /// Keeps the pairs for which `keep` is true.
    #[track_caller]
    pub fn filter(self, keep: impl Fn(&K, &V) -> bool + Send + Sync + 'static) -> Self {
        Self { pairs: self.pairs.filter(move |(key, value)| keep(key, value)), ..self }
    }

    /// Replaces each value and keeps its key, or drops the pair.
    #[track_caller]
    pub fn filter_map_values<U: Send + 'static>(
        self,
        map: impl Fn(V) -> Option<U> + Send + Sync + 'static,
    ) -> Keyed<K, U> {
        let (pairs, rekey) = self.unkeyed();
        rekey(pairs.filter_map(move |(key, value)| Some((key, map(value)?))))
    }

    /// As [`filter`](Self::filter), or fails.
    #[track_caller]
    pub fn try_filter<E: Into<StepError>>(
        self,
        keep: impl Fn(&K, &V) -> Result<bool, E> + Send + Sync + 'static,
    ) -> Self {
        Self { pairs: self.pairs.try_filter(move |(key, value)| keep(key, value)), ..self }
    }

    /// Replaces each value with any number of others, which keep its key.
    ///
    /// ```
    /// # use semel_operators::{Job, Text, Topic};
    /// # let baskets = Job::new("example").read_keyed(&Topic::<Text, Vec<u32>>::json("baskets"));
    /// let items = baskets.flat_map(|_customer, basket| basket);
    /// ```
    #[track_caller]
    pub fn flat_map<U: Send + 'static, I: IntoIterator<Item = U>>(
        self,
        expand: impl Fn(&K, V) -> I + Send + Sync + 'static,
    ) -> Keyed<K, U>
    where
        K: Clone,
    {
        let (pairs, rekey) = self.unkeyed();
        rekey(pairs.flat_map(move |(key, value), out| {
            out.extend(expand(&key, value).into_iter().map(|value| (key.clone(), value)));
        }))
    }

    /// Divides the stream into the pairs for which `test` is true, and the rest.
    #[track_caller]
    pub fn branch(self, test: impl Fn(&K, &V) -> bool + Send + Sync + 'static) -> (Self, Self) {
        let (pairs, rekey) = self.unkeyed();
        let (chosen, rest) = pairs.branch(move |(key, value)| test(key, value));
        // Timers belong to one operator.
        (rekey(chosen), Self { timers: None, ..rekey(rest) })
    }

    /// Gives each value another key.
    #[track_caller]
    pub fn key_by<L: Send + 'static>(
        self,
        key: impl Fn(&K, &V) -> L + Send + Sync + 'static,
    ) -> Keyed<L, V> {
        let rekeyed = self.pairs.map(move |(old, value)| (key(&old, &value), value));
        let pairs = rekeyed.named(crate::graph::located("key_by"));
        Keyed { every_update: self.every_update, ..pairs.into_keyed() }
    }
}
