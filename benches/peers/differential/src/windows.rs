//! The queries over windows. There are no watermarks: a window is part of the key, and its row is corrected as
//! more events come.

use differential_dataflow::operators::{CountTotal, ThresholdTotal};

use crate::event::{Auction, Bid, Event, Person};
use crate::firsts::Greatest;
use crate::flow::{Diff, Lines, as_differences, bids, sides};
use crate::output::Output;
use crate::rows::{BidRow, HotItem, NewSeller, Session};

const PERIOD_MS: u64 = 10_000;
const HOP_MS: u64 = 2_000;

/// Query 5.
pub fn hot_items(lines: Lines<'_>, output: &Output) {
    let counts = bids::<Bid>(lines)
        .map(|bid| (bid.date_time / HOP_MS, bid.auction))
        .consolidate_stream()
        .consolidate()
        .flat_map(|(hop, auction)| (0..PERIOD_MS / HOP_MS).map(move |back| (hop - back, auction)))
        .count_total_core::<Diff>();
    // A count only grows, so one that is taken back has been replaced by a greater one.
    let hottest = as_differences(counts, |((window, auction), count)| {
        (window, Greatest::of(count as u64, auction))
    });
    output.write(
        hottest.consolidate_stream().count_total_core::<Diff>(),
        |(_, hottest), change| {
            for &auction in &hottest.values {
                change.json(HotItem { auction, num: hottest.score });
            }
        },
    );
}

/// Query 7.
pub fn highest_bids(lines: Lines<'_>, output: &Output) {
    let (on_edge, within) =
        sides(lines, |event: Event<Person, Auction, Bid<String>>| match event {
            Event::Bid(bid) if bid.date_time % PERIOD_MS == 0 => Some(Ok(BidRow::from(bid))),
            Event::Bid(bid) => Some(Err(BidRow::from(bid))),
            _ => None,
        });
    let bids = within.concat(on_edge.clone());
    let highest =
        as_differences(bids, |bid| (bid.date_time / PERIOD_MS, Greatest::of(bid.price, bid)))
            .consolidate_stream()
            .count_total_core::<Diff>();
    // The query also takes a bid of that price in the millisecond after the window.
    let prices = highest.clone().map(|(window, highest)| (window + 1, highest.score));
    let on_edge = on_edge.map(|bid| ((bid.date_time / PERIOD_MS, bid.price), bid));
    let ties = on_edge.semijoin(prices).map(|(_, bid)| bid);
    let rows = highest.flat_map(|(_, highest)| highest.values).concat(ties);
    output.write(rows, |bid, change| change.json(bid));
}

/// Query 8.
pub fn new_sellers(lines: Lines<'_>, output: &Output) {
    let (people, sellers) = sides(lines, |event: Event<Person<String>>| match event {
        Event::Person(it) => Some(Ok(((it.id, it.date_time / PERIOD_MS), it.name))),
        Event::Auction(it) => Some(Err((it.seller, it.date_time / PERIOD_MS))),
        Event::Bid(_) => None,
    });
    let rows = people.semijoin(sellers.distinct_total_core::<Diff>());
    output.write(rows, |&((id, window), ref name), change| {
        change.json(NewSeller { id, name: name.clone(), stime: window * PERIOD_MS });
    });
}

/// Query 11.
pub fn bidder_sessions(lines: Lines<'_>, output: &Output) {
    let times = bids::<Bid>(lines).map(|bid| (bid.bidder, bid.date_time)).consolidate_stream();
    let sessions = times.reduce(|_, times, sessions: &mut Vec<(_, Diff)>| {
        for session in times.chunk_by(|(earlier, _), (later, _)| *later - *earlier <= PERIOD_MS) {
            let count: Diff = session.iter().map(|(_, count)| count).sum();
            sessions.push(((*session[0].0, *session[session.len() - 1].0, count), 1));
        }
    });
    output.write(sessions, |&(bidder, (starttime, last, count)), change| {
        change.json(Session {
            bidder,
            bid_count: count as u64,
            starttime,
            endtime: last + PERIOD_MS,
        });
    });
}
