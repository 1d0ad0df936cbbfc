//! Advice for aggregating a stream that has no key. Without these methods, which can never be called,
//! the compiler would say that a stream "is not an iterator".

use super::{Stream, Table};

#[diagnostic::on_unimplemented(
    message = "only a stream with keys can be aggregated",
    label = "this stream has no key",
    note = "put `.key_by(|value| ...)` before it, or read the topic with `read_keyed`",
    note = "`.into_keyed()` keys a stream of pairs, and `.key_by(|_| ())` gives one total"
)]
pub trait HasKeys {
    fn never() -> !;
}

#[doc(hidden)]
impl<T> Stream<T> {
    pub fn count(self, _: &str) -> Table<(), u64>
    where
        Self: HasKeys,
    {
        Self::never()
    }

    pub fn sum<N>(self, _: &str, _: impl Fn(&T) -> N) -> Table<(), N>
    where
        Self: HasKeys,
    {
        Self::never()
    }

    pub fn reduce(self, _: &str, _: impl Fn(&mut T, T)) -> Table<(), T>
    where
        Self: HasKeys,
    {
        Self::never()
    }

    pub fn fold<A>(self, _: &str, _: A, _: impl Fn(&mut A, T)) -> Table<(), A>
    where
        Self: HasKeys,
    {
        Self::never()
    }
}
