//! The windows and the joins by time. Each is an [`Operator`](crate::Operator) over keyed state and timers.

mod as_of;
mod bounds;
mod correctable;
mod deduplicate;
mod deferred;
mod hopping;
mod sessions;
mod sliding;
mod spans;
mod window;
mod window_join;

pub(crate) use as_of::AsOf;
pub(crate) use bounds::{Bounds, Hop};
pub(crate) use correctable::{Corrections, FixedWindows};
pub(crate) use deduplicate::{DeduplicateByEvent, DeduplicateByWall};
pub(crate) use deferred::Deferred;
pub(crate) use hopping::Hopping;
pub(crate) use sessions::Sessions;
pub(crate) use sliding::Sliding;
pub(crate) use window::Fold;
pub use window::{Revision, Window};
pub(crate) use window_join::{Side, Standing, WindowJoin};

use crate::{Context, Key, MapState, State};

/// A key's records by their event time, and among those of one time by their order of arrival.
type Buffer<K, V> = MapState<K, (i64, u32), V>;

/// Adds a record, and says whether it is the first of its time.
///
/// The records of one time are numbered without gaps and leave together, so bisection finds the next
/// number, and no counter has to be stored.
fn push<K: Key, V: State, Out>(
    buffer: Buffer<K, V>,
    cx: &mut Context<'_, K, Out>,
    time_ms: i64,
    value: V,
) -> bool {
    let mut is_free = |number: u32| buffer.get(cx, &(time_ms, number)).is_none();
    let (mut low, mut high) = (0, 0);
    while !is_free(high) {
        (low, high) = (high + 1, high * 2 + 1);
    }
    while low < high {
        match low.midpoint(high) {
            middle if is_free(middle) => high = middle,
            middle => low = middle + 1,
        }
    }
    buffer.insert(cx, &(time_ms, high), value);
    high == 0
}

/// Takes out the records of one time, in order.
fn drain<K: Key, V: State, Out>(
    buffer: Buffer<K, V>,
    cx: &mut Context<'_, K, Out>,
    time_ms: i64,
    mut visit: impl FnMut(V, &mut Context<'_, K, Out>),
) {
    for number in 0u32.. {
        let Some(value) = buffer.take(cx, &(time_ms, number)) else { return };
        visit(value, cx);
    }
}
