//! The queries that look at one bid at a time.

use semel::{Job, Topic};
use serde::{Deserialize, Serialize};

use super::event::Bid;
use super::input::{bids, read};
use super::rows::BidRow;

/// Query 0: every bid.
pub(super) fn pass_through(job: &Job) {
    bids::<Bid<String>>(read(job)).map(BidRow::from).write(&Topic::json(job.name()));
}

/// Query 1: every bid, at 0.908 euros to the dollar.
pub(super) fn currency_conversion(job: &Job) {
    bids::<Bid<String>>(read(job))
        .map(|Bid { auction, bidder, price, date_time, extra, .. }| {
            // Dividing last gives the float that prints as the exact decimal.
            BidRow { auction, bidder, price: (price * 908) as f64 / 1000.0, date_time, extra }
        })
        .write(&Topic::json(job.name()));
}

/// Query 2: the bids on one auction in 123.
pub(super) fn selection(job: &Job) {
    #[derive(Serialize, Deserialize)]
    struct Row {
        auction: u64,
        price: u64,
    }
    bids::<Bid>(read(job))
        .filter(|bid| bid.auction % 123 == 0)
        .map(|Bid { auction, price, .. }| Row { auction, price })
        .write(&Topic::json(job.name()));
}
