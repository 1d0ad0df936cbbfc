//! The queries about each auction's highest bids. A bid never changes, so one that is outbid can be dropped.
//!
//! Flink's suite leaves ties open. Here they go to the earlier bid, and then by bidder and by `extra`.

use std::cmp::{Ordering, Reverse};

use semel::codec::Json;
use semel::{Change, Either, Job, State, Stream, Table, Topic};

use super::event::{Auction, Bid, Event, Person, WholeBid};
use super::input::{bids, read};
use super::rows::{AveragePrice, BidRow, RankedBid, WinningBid};

pub(super) const TOP: usize = 10;

/// Query 4: for each category, the average of its auctions' highest bids, rounded down.
pub(super) fn average_price(job: &Job) {
    let events = read::<Event>(job).filter_map(|event| match event {
        Event::Auction(Auction { id, category, date_time, expires, .. }) => {
            Some((id, Either::Left((category, date_time, expires))))
        }
        Event::Bid(bid) => Some((bid.auction, Either::Right((bid.price, bid.date_time)))),
        Event::Person(_) => None,
    });
    let is_open = |&(_, opens, expires): &_, &(_, at): &_| opens <= at && at <= expires;
    best_bids(events, is_open, |one, other| other.cmp(one))
        .filter_map("highest", |_, (terms, bids)| Some((terms?.0, bids.first()?.0)))
        .group_by(|_auction, &category_and_price| category_and_price)
        .fold(
            "totals",
            (0u64, 0u64),
            |(sum, count), price| (*sum, *count) = (*sum + price, *count + 1),
            |(sum, count), price| (*sum, *count) = (*sum - price, *count - 1),
        )
        .updates()
        .map_with_key(|&id, (sum, count)| AveragePrice { id, r#final: sum / count })
        .write(&Topic::json(job.name()));
}

/// Query 9: each auction with its highest bid.
pub(super) fn winning_bids(job: &Job) {
    fn place(bid: &BidRow) -> impl Ord {
        (Reverse(bid.price), bid.date_time, bid.bidder, &bid.extra)
    }
    let events =
        read::<Event<Person, Auction<String>, Bid<String>>>(job).filter_map(|event| match event {
            Event::Auction(auction) => Some((auction.id, Either::Left(Box::new(auction)))),
            Event::Bid(bid) => Some((bid.auction, Either::Right(BidRow::from(bid)))),
            Event::Person(_) => None,
        });
    best_bids(
        events,
        |auction, bid| auction.is_open(bid.date_time),
        |a, b| place(a).cmp(&place(b)),
    )
    .updates()
    .filter_map_values(|(auction, mut bids)| Some(WinningBid::new(*auction?, bids.pop()?)))
    .write(&Topic::json(job.name()));
}

/// Each auction, and the first in `order` of the bids that came while it was open. Until the auction itself
/// has been read, all of its bids wait.
fn best_bids<A: State, B: State>(
    events: Stream<(u64, Either<A, B>)>,
    is_open: impl Fn(&A, &B) -> bool + Send + Sync + 'static,
    order: impl Fn(&B, &B) -> Ordering + Send + Sync + 'static,
) -> Table<u64, (Option<A>, Vec<B>)> {
    events.into_keyed().fold("auctions", (None, Vec::new()), move |(auction, bids), event| {
        match event {
            Either::Left(new) => *auction = Some(new),
            Either::Right(bid) => bids.push(bid),
        }
        if let Some(auction) = auction {
            let best = bids.drain(..).filter(|bid| is_open(auction, bid)).min_by(&order);
            bids.extend(best);
            bids.shrink_to(4);
        }
    })
}

/// Query 19: the ten highest bids of each auction.
pub(super) fn top_bids(job: &Job) {
    fn place(bid: &WholeBid) -> impl Ord {
        (Reverse(bid.price), bid.date_time, bid.bidder, &bid.extra)
    }
    let by_auction = bids::<WholeBid>(read(job)).key_by(|bid| bid.auction);
    let tops = by_auction.fold("tops", Vec::new(), |top: &mut Vec<WholeBid>, bid| {
        let rank = top.partition_point(|kept| place(kept) <= place(&bid));
        if rank < TOP {
            top.truncate(TOP - 1);
            top.insert(rank, bid);
        }
    });
    write_ranks(&tops, job);
}

/// Writes a row for each auction and rank whose bid has changed. No list ever gets shorter.
pub(super) fn write_ranks(tops: &Table<u64, Vec<WholeBid>>, job: &Job) {
    tops.changes_with_old()
        .into_stream()
        .flat_map(|(auction, Change { old, new, .. }), out| {
            let mut old = old.into_iter().flatten();
            for (rank, bid) in (1u64..).zip(new.into_iter().flatten()) {
                if old.next().as_ref() != Some(&bid) {
                    out.emit(((auction, rank), RankedBid::new(bid, rank)));
                }
            }
        })
        .into_keyed()
        .write(&Topic::new(job.name(), Json, Json));
}
