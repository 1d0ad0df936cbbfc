//! Queries with `top_n` and `join_on`. These take tables, so each bid is stored as a row.

use std::cmp::Reverse;

use semel::{Job, Stream, Table, Topic};

use super::event::{Auction, Event, Person, WholeBid};
use super::input::{bids, read};
use super::ranks::{TOP, write_ranks};
use super::rows::ExpandedBid;

/// Query 19: the ten highest bids of each auction.
pub(super) fn top_bids(job: &Job) {
    let rank =
        |bid: &WholeBid| (bid.price, Reverse((bid.date_time, bid.bidder, bid.extra.clone())));
    let by_auction = table_of(bids(read(job))).group_by(|_, bid| (bid.auction, bid.clone()));
    write_ranks(&by_auction.top_n("tops", TOP, rank), job);
}

/// Query 20: each bid in category 10, with its auction.
pub(super) fn expanded_bids(job: &Job) {
    let (auctions, bids) = read::<Event<Person, Auction<String>, WholeBid>>(job)
        .filter_map(|event| match event {
            Event::Auction(it) if it.category == 10 => Some(Ok((it.id, Some(it)))),
            Event::Bid(bid) => Some(Err(bid)),
            _ => None,
        })
        .split();
    table_of(bids)
        .join_on("expanded", &auctions.into_keyed().into_table("auctions"), |_, bid| {
            Some(bid.auction)
        })
        .changes_with_old()
        .values()
        .filter_map(|change| change.new.filter(|_| change.old.is_none()))
        .map(|(bid, auction)| ExpandedBid::new(bid, auction))
        .write(&Topic::json(job.name()));
}

/// A bid has no id, so its partition and offset are its key.
fn table_of(bids: Stream<WholeBid>) -> Table<(u32, i64), WholeBid> {
    let rows = bids.flat_map(|bid, out| {
        let origin = out.metadata().origin().expect("a bid comes straight from its topic");
        out.emit(((origin.partition, origin.offset), Some(bid)));
    });
    rows.into_keyed().into_table("bids")
}
