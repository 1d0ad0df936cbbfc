//! The queries over windows of event time.

use std::cmp::Ordering;
use std::time::Duration;

use semel::{Job, JoinWindow, Topic};

use super::event::{Bid, Event, Person};
use super::input::{bids, on_time, read};
use super::rows::{BidRow, HotItem, NewSeller, Session};

const PERIOD_MS: u64 = 10_000;
const PERIOD: Duration = Duration::from_millis(PERIOD_MS);
const HOP: Duration = Duration::from_secs(2);

/// Query 5: every two seconds, the auctions that had the most bids in the last ten.
pub(super) fn hot_items(job: &Job) {
    bids::<Bid>(on_time(read(job)))
        .map(|bid| (bid.auction, ()))
        .into_keyed()
        .hopping(PERIOD, HOP)
        .count("bids")
        .into_stream()
        .map(|(auction, (window, num))| (window, HotItem { auction, num }))
        .into_keyed()
        // A count has the time of its window's last millisecond, so a window's counts fall in one hop.
        .tumbling(HOP)
        .fold("hottest", Vec::new(), |hottest, row| keep_greatest(hottest, row, |row| row.num))
        .into_stream()
        .flat_map(|(_, (_, hottest)), out| out.extend(hottest))
        .write(&Topic::json(job.name()));
}

/// Query 7: the highest bids of each ten seconds.
pub(super) fn highest_bids(job: &Job) {
    let bids = bids::<Bid<String>>(on_time(read(job))).map(BidRow::from);
    let (on_edge, within) = bids.branch(|bid| bid.date_time % PERIOD_MS == 0);
    let highest = (within.merge(on_edge.clone()).key_by(|_| ()))
        .tumbling(PERIOD)
        .fold("highest", Vec::new(), |highest, bid| keep_greatest(highest, bid, |bid| bid.price))
        .into_stream()
        .map(|(_, (_, highest))| highest);

    // Flink's query also takes a bid of that price in the millisecond after the window.
    let prices = highest.clone().map(|highest| (highest[0].price, ())).into_keyed();
    let just_after = JoinWindow::between(Duration::ZERO, Duration::from_millis(1));
    let ties = prices.join("ties", on_edge.key_by(|bid| bid.price), just_after);

    highest
        .flat_map(|highest, out| out.extend(highest))
        .merge(ties.into_stream().map(|(_, ((), bid))| bid))
        .write(&Topic::json(job.name()));
}

/// Query 8: the people who opened an auction in the ten seconds in which they joined.
pub(super) fn new_sellers(job: &Job) {
    on_time(read::<Event<Person<String>>>(job))
        .filter_map(|event| match event {
            Event::Person(person) => Some((person.id, (Some(person.name), false))),
            Event::Auction(auction) => Some((auction.seller, (None, true))),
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
            Some(NewSeller { id, name: name.filter(|_| sells)?, stime: window.start_ms as u64 })
        })
        .write(&Topic::json(job.name()));
}

/// Query 11: the number of bids in each of a bidder's sessions, which end ten seconds after their last bid.
pub(super) fn bidder_sessions(job: &Job) {
    bids::<Bid>(on_time(read(job)))
        .map(|bid| (bid.bidder, ()))
        .into_keyed()
        .sessions(PERIOD)
        .count("sessions")
        .into_stream()
        .map(|(bidder, (session, bid_count))| {
            let endtime = session.end_ms as u64 + PERIOD_MS;
            Session { bidder, bid_count, starttime: session.start_ms as u64, endtime }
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
