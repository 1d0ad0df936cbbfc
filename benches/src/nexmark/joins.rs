//! The queries that join without a limit in time. Either side may come first, and a person's or an auction's
//! id is used once.

use semel::{Either, Job, Topic};
use serde::{Deserialize, Serialize};

use super::event::{Auction, Event, Person, WholeBid};
use super::input::read;
use super::rows::{ExpandedBid, LocalItem};

/// Query 3: the auctions in category 10 whose sellers live in Oregon, Idaho or California.
pub(super) fn local_items(job: &Job) {
    let sellers = job.value_state::<u64, Person<String>>("sellers");
    let early = job.list_state::<u64, u64>("early-auctions");
    read::<Event<Person<String>>>(job)
        .filter_map(|event| match event {
            Event::Person(person) if ["OR", "ID", "CA"].contains(&&*person.state) => {
                Some((person.id, Either::Left(person)))
            }
            Event::Auction(auction) if auction.category == 10 => {
                Some((auction.seller, Either::Right(auction.id)))
            }
            _ => None,
        })
        .into_keyed()
        .process_with(move |event, cx| {
            match event {
                Either::Left(seller) => {
                    while let Some(id) = early.pop_front(cx) {
                        cx.emit(LocalItem::new(seller.clone(), id));
                    }
                    sellers.set(cx, seller);
                }
                Either::Right(id) => match sellers.get(cx).cloned() {
                    Some(seller) => cx.emit(LocalItem::new(seller, id)),
                    None => early.push(cx, id),
                },
            }
            Ok(())
        })
        .write(&Topic::json(job.name()));
}

#[derive(Clone, Serialize, Deserialize)]
enum Listing {
    Wanted(Box<Auction<String>>),
    /// In another category, so its bids need not be kept.
    Unwanted,
}

/// Query 20: each bid in category 10, with its auction.
pub(super) fn expanded_bids(job: &Job) {
    let listings = job.value_state::<u64, Listing>("auctions");
    // Bids wait only a moment, and a value that is gone by the end of its round is never encoded.
    let early = job.value_state::<u64, Vec<WholeBid>>("early-bids");
    read::<Event<Person, Auction<String>, WholeBid>>(job)
        .filter_map(|event| match event {
            Event::Auction(auction) if auction.category == 10 => {
                Some((auction.id, Either::Left(Listing::Wanted(auction.into()))))
            }
            Event::Auction(auction) => Some((auction.id, Either::Left(Listing::Unwanted))),
            Event::Bid(bid) => Some((bid.auction, Either::Right(bid))),
            Event::Person(_) => None,
        })
        .into_keyed()
        .process_with(move |event, cx| {
            match event {
                Either::Left(listing) => {
                    if let (Some(bids), Listing::Wanted(auction)) = (early.take(cx), &listing) {
                        for bid in bids {
                            cx.emit(ExpandedBid::new(bid, Auction::clone(auction)));
                        }
                    }
                    listings.set(cx, listing);
                }
                Either::Right(bid) => match listings.get(cx) {
                    Some(Listing::Wanted(auction)) => {
                        let row = ExpandedBid::new(bid, Auction::clone(auction));
                        cx.emit(row);
                    }
                    Some(Listing::Unwanted) => {}
                    None => early.get_or_insert_with(cx, Vec::new).push(bid),
                },
            }
            Ok(())
        })
        .write(&Topic::json(job.name()));
}
