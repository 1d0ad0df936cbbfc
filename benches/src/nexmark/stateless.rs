//! The queries that look at one bid at a time.

use nexmark::event::{Bid, Event};
use semel::{Job, Stream, Topic};
use serde::{Deserialize, Serialize};

use super::bids;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct BidRow<Price = usize> {
    auction: usize,
    bidder: usize,
    pub price: Price,
    pub date_time: u64,
    extra: String,
}

impl From<Bid> for BidRow {
    fn from(Bid { auction, bidder, price, date_time, extra, .. }: Bid) -> Self {
        Self { auction, bidder, price, date_time, extra }
    }
}

/// Query 0: every bid.
pub(super) fn pass_through(events: Stream<Event>, job: &Job) {
    bids(events).map(BidRow::from).write(&Topic::json(job.name()));
}

/// Query 1: every bid, at 0.908 euros to the dollar.
pub(super) fn currency_conversion(events: Stream<Event>, job: &Job) {
    bids(events)
        .map(|Bid { auction, bidder, price, date_time, extra, .. }| {
            // Dividing last gives the float that prints as the exact decimal.
            BidRow { auction, bidder, price: (price * 908) as f64 / 1000.0, date_time, extra }
        })
        .write(&Topic::json(job.name()));
}

/// Query 2: the bids on one auction in 123.
pub(super) fn selection(events: Stream<Event>, job: &Job) {
    #[derive(Serialize, Deserialize)]
    struct Row {
        auction: usize,
        price: usize,
    }
    bids(events)
        .filter(|bid| bid.auction % 123 == 0)
        .map(|Bid { auction, price, .. }| Row { auction, price })
        .write(&Topic::json(job.name()));
}
