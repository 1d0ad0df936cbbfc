//! The queries that only join. Large values are behind an `Arc`, since merging an arrangement clones them.

use std::sync::Arc;

use crate::event::{Auction, Event, Person, WholeBid};
use crate::flow::{Lines, sides};
use crate::output::{Output, borrowed_auction, borrowed_bid};
use crate::rows::{ExpandedBid, LocalItem};

/// Query 3.
pub fn local_items(lines: Lines<'_>, output: &Output) {
    let (sellers, auctions) = sides(lines, |event: Event<Person<String>>| match event {
        Event::Person(person) if ["OR", "ID", "CA"].contains(&&*person.state) => {
            Some(Ok((person.id, Arc::new(person))))
        }
        Event::Auction(auction) if auction.category == 10 => {
            Some(Err((auction.seller, auction.id)))
        }
        _ => None,
    });
    let items =
        sellers.join_map(auctions, |_, seller, &id| LocalItem::new(Person::clone(seller), id));
    output.write(items, |item, change| change.json(item));
}

/// Query 20.
pub fn expanded_bids(lines: Lines<'_>, output: &Output) {
    let (auctions, bids) =
        sides(lines, |event: Event<Person, Auction<String>, WholeBid>| match event {
            Event::Auction(it) if it.category == 10 => Some(Ok((it.id, Arc::new(it)))),
            // With the time in front, sorting seldom has to follow the pointer.
            Event::Bid(bid) => Some(Err((bid.auction, (bid.date_time, bid.price, Arc::new(bid))))),
            _ => None,
        });
    let pairs =
        auctions.join_map(bids, |_, auction, (_, _, bid)| (Arc::clone(auction), Arc::clone(bid)));
    output.write(pairs, |(auction, bid), change| {
        change.json(ExpandedBid::new(borrowed_bid(bid), borrowed_auction(auction)));
    });
}
