//! The collections that every workload starts from.

use differential_dataflow::{AsCollection, VecCollection};
use serde::de::DeserializeOwned;
use timely::dataflow::operators::OkErr;
use timely::dataflow::operators::vec::Map;

use crate::event::{Auction, Event, Person};

pub type Time = u32;
pub type Diff = i32;
pub type Rows<'scope, D, R = Diff> = VecCollection<'scope, Time, D, R>;
pub type Lines<'scope> = Rows<'scope, &'static [u8]>;

pub fn text(line: &[u8]) -> &str {
    str::from_utf8(line).expect("a record is UTF-8")
}

fn parse<E: DeserializeOwned>(line: &[u8]) -> E {
    serde_json::from_str(text(line)).expect("a record is an event")
}

pub fn bids<B: DeserializeOwned + Clone + 'static>(lines: Lines<'_>) -> Rows<'_, B> {
    lines.flat_map(|line| match parse::<Event<Person, Auction, B>>(line) {
        Event::Bid(bid) => Some(bid),
        _ => None,
    })
}

/// The two inputs of a join, from events that are parsed once.
pub fn sides<'scope, E: DeserializeOwned, L: Clone + 'static, R: Clone + 'static>(
    lines: Lines<'scope>,
    side: impl Fn(E) -> Option<Result<L, R>> + 'static,
) -> (Rows<'scope, L>, Rows<'scope, R>) {
    let rows = lines.flat_map(move |line| side(parse(line))).inner;
    let (left, right) = rows.ok_err::<Vec<_>, _, Vec<_>, _, _>(|(row, time, diff)| match row {
        Ok(left) => Ok((left, time, diff)),
        Err(right) => Err((right, time, diff)),
    });
    (left.as_collection(), right.as_collection())
}

/// Moves a part of each added row into its difference, where rows with the same key add up as they meet.
/// Rows that are taken back are left out.
pub fn as_differences<'scope, D: Clone + 'static, K: Clone + 'static, R: Clone + 'static>(
    rows: Rows<'scope, D>,
    split: impl Fn(D) -> (K, R) + 'static,
) -> Rows<'scope, K, R> {
    let updates = rows.inner.flat_map(move |(row, time, diff)| {
        let copies = usize::try_from(diff).unwrap_or(0);
        let (key, difference) = split(row);
        std::iter::repeat_n((key, time, difference), copies)
    });
    updates.as_collection()
}
