//! The queries over windows of event time.

use std::cmp::Ordering;
use std::time::Duration;

use nexmark::event::Event;
use semel::{Job, JoinWindow, Stream, Topic};
use serde::{Deserialize, Serialize};

use super::stateless::BidRow;
use super::{bids, on_time};

const PERIOD_MS: u64 = 10_000;
const PERIOD: Duration = Duration::from_millis(PERIOD_MS);
const HOP: Duration = Duration::from_secs(2);

/// Query 5: every two seconds, the auctions that had the most bids in the last ten.
pub(super) fn hot_items(events: Stream<Event>, job: &Job) {
    #[derive(Clone, Serialize, Deserialize)]
    struct Row {
        auction: u64,
        num: u64,
    }
    bids(on_time(events))
        .map(|bid| (bid.auction as u64, ()))
        .into_keyed()
        .hopping(PERIOD, HOP)
        .count("bids")
        .into_stream()
        .map(|(auction, (window, num))| (window, Row { auction, num }))
        .into_keyed()
        // A count has the time of its window's last millisecond, so a window's counts fall in one hop.
        .tumbling(HOP)
        .fold("hottest", Vec::new(), |hottest, row| keep_greatest(hottest, row, |row| row.num))
        .into_stream()
        .flat_map(|(_, (_, hottest)), out| out.extend(hottest))
        .write(&Topic::json(job.name()));
}

/// Query 7: the highest bids of each ten seconds.
pub(super) fn highest_bids(events: Stream<Event>, job: &Job) {
    let bids = bids(on_time(events)).map(BidRow::from);
    let (on_edge, within) = bids.branch(|bid| bid.date_time % PERIOD_MS == 0);
    let highest = (within.merge(on_edge.clone()).key_by(|_| ()))
        .tumbling(PERIOD)
        .fold("highest", Vec::new(), |highest, bid| keep_greatest(highest, bid, |bid| bid.price))
        .into_stream()
        .map(|(_, (_, highest))| highest);

    // Flink's query also takes a bid of that price in the millisecond after the window.
    let prices = highest.clone().map(|highest| (highest[0].price as u64, ())).into_keyed();
    let just_after = JoinWindow::between(Duration::ZERO, Duration::from_millis(1));
    let ties = prices.join("ties", on_edge.key_by(|bid| bid.price as u64), just_after);

    highest
        .flat_map(|highest, out| out.extend(highest))
        .merge(ties.into_stream().map(|(_, ((), bid))| bid))
        .write(&Topic::json(job.name()));
}

/// Query 8: the people who opened an auction in the ten seconds in which they joined.
pub(super) fn new_sellers(events: Stream<Event>, job: &Job) {
    #[derive(Serialize, Deserialize)]
    struct Row {
        id: u64,
        name: String,
        stime: i64,
    }
    on_time(events)
        .filter_map(|event| match event {
            Event::Person(person) => Some((person.id as u64, (Some(person.name), false))),
            Event::Auction(auction) => Some((auction.seller as u64, (None, true))),
            Event::Bid(_) => None,
        })
        .into_keyed()
        .tumbling(PERIOD)
        .reduce("people", |(name, sells), (new_name, sells_now)| {
            *name = name.take().or(new_name);
            *sells |= sells_now;
        })
        .into_stream()
        .filter_map(|(id, (window, (name, sells)))| {
            Some(Row { id, name: name.filter(|_| sells)?, stime: window.start_ms })
        })
        .write(&Topic::json(job.name()));
}

/// Query 11: the number of bids in each of a bidder's sessions, which end ten seconds after their last bid.
pub(super) fn bidder_sessions(events: Stream<Event>, job: &Job) {
    #[derive(Serialize, Deserialize)]
    struct Row {
        bidder: u64,
        bid_count: u64,
        starttime: i64,
        endtime: i64,
    }
    bids(on_time(events))
        .map(|bid| (bid.bidder as u64, ()))
        .into_keyed()
        .sessions(PERIOD)
        .count("sessions")
        .into_stream()
        .map(|(bidder, (session, bid_count))| {
            let endtime = session.end_ms + PERIOD_MS as i64;
            Row { bidder, bid_count, starttime: session.start_ms, endtime }
        })
        .write(&Topic::json(job.name()));
}

/// Keeps all rows that share the greatest score.
fn keep_greatest<T: Clone, S: Ord>(kept: &mut Vec<T>, row: &T, score: impl Fn(&T) -> S) {
    match kept.first().map_or(Ordering::Greater, |best| score(row).cmp(&score(best))) {
        Ordering::Greater => *kept = vec![row.clone()],
        Ordering::Equal => kept.push(row.clone()),
        Ordering::Less => {}
    }
}
