//! The queries about each auction's highest bids. The order of a bid's fields settles ties as in the other systems.

use std::cmp::Reverse;
use std::sync::Arc;

use differential_dataflow::operators::CountTotal;

use crate::event::{Auction, Bid, Event, Person, WholeBid};
use crate::firsts::Least;
use crate::flow::{Diff, Lines, as_differences, bids, sides};
use crate::output::{Output, borrowed_auction, borrowed_bid};
use crate::rows::{AveragePrice, BidRow, RankedBid, WinningBid};

/// Query 4.
pub fn average_price(lines: Lines<'_>, output: &Output) {
    let (auctions, bids) = sides(lines, |event: Event| match event {
        Event::Auction(it) => Some(Ok((it.id, (it.category, it.date_time, it.expires)))),
        Event::Bid(bid) => Some(Err((bid.auction, (bid.date_time, bid.price)))),
        Event::Person(_) => None,
    });
    let valid = auctions.arrange_by_key().join_core(
        bids.arrange_by_key(),
        |&id, &(category, opens, expires), &(at, price)| {
            (opens..=expires).contains(&at).then_some(((id, category), price))
        },
    );
    let prices = as_differences(valid, |(key, price)| (key, Least::<_, 1>::of(Reverse(price))));
    let totals = (prices.consolidate_stream().count_total_core::<i64>())
        .explode(|((_, category), highest)| Some((category, (highest.0[0].0 as i64, 1i64))))
        .count_total_core::<Diff>();
    output.write(totals, |&(id, (sum, count)), change| {
        change.json(AveragePrice { id, r#final: (sum / count) as u64 });
    });
}

/// Query 9.
pub fn winning_bids(lines: Lines<'_>, output: &Output) {
    let (auctions, bids) =
        sides(lines, |event: Event<Person, Auction<String>, Bid<String>>| match event {
            Event::Auction(auction) => Some(Ok((auction.id, Arc::new(auction)))),
            Event::Bid(bid) => {
                let bid = Arc::new(BidRow::from(bid));
                Some(Err((bid.auction, (Reverse(bid.price), bid.date_time, bid))))
            }
            Event::Person(_) => None,
        });
    let valid = auctions.arrange_by_key().join_core(bids.arrange_by_key(), |&id, auction, bid| {
        auction.is_open(bid.1).then(|| (id, (bid.clone(), Arc::clone(auction))))
    });
    let pairs = as_differences(valid, |(id, pair)| (id, Least::<_, 1>::of(pair)));
    output.write(pairs.consolidate_stream().count_total_core::<Diff>(), |(_, best), change| {
        let ((_, _, bid), item) = &best.0[0];
        let BidRow { auction, bidder, price, date_time, ref extra } = **bid;
        let bid = BidRow { auction, bidder, price, date_time, extra: extra.as_str() };
        change.json(WinningBid::new(borrowed_auction(item), bid));
    });
}

/// Query 19.
pub fn top_bids(lines: Lines<'_>, output: &Output) {
    let bids = as_differences(bids::<WholeBid>(lines), |bid| {
        (bid.auction, Least::<_, 10>::of((Reverse(bid.price), bid.date_time, Arc::new(bid))))
    });
    output.write(bids.consolidate_stream().count_total_core::<Diff>(), |(_, top), change| {
        for (rank, (_, _, bid)) in (1..).zip(&top.0) {
            change.json(RankedBid::new(borrowed_bid(bid), rank));
        }
    });
}
