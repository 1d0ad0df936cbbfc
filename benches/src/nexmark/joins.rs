//! The queries that join without a limit in time. Either side may come first, and a person's or an auction's
//! id is used once.

use nexmark::event::{Event, Person};
use semel::{Either, Job, Stream, Topic};
use serde::{Deserialize, Serialize};

#[derive(Clone, Serialize, Deserialize)]
struct Seller {
    name: String,
    city: String,
    state: String,
}

/// Query 3: the auctions in category 10 whose sellers live in Oregon, Idaho or California.
pub(super) fn local_items(events: Stream<Event>, job: &Job) {
    #[derive(Serialize, Deserialize)]
    struct Row {
        #[serde(flatten)]
        seller: Seller,
        id: u64,
    }
    let sellers = job.value_state::<u64, Seller>("sellers");
    let early = job.list_state::<u64, u64>("early-auctions");
    events
        .filter_map(|event| match event {
            Event::Person(Person { id, name, city, state, .. })
                if ["OR", "ID", "CA"].contains(&&*state) =>
            {
                Some((id as u64, Either::Left(Seller { name, city, state })))
            }
            Event::Auction(auction) if auction.category == 10 => {
                Some((auction.seller as u64, Either::Right(auction.id as u64)))
            }
            _ => None,
        })
        .into_keyed()
        .process_with(move |event, cx| {
            match event {
                Either::Left(seller) => {
                    while let Some(id) = early.pop_front(cx) {
                        cx.emit(Row { seller: seller.clone(), id });
                    }
                    sellers.set(cx, seller);
                }
                Either::Right(id) => match sellers.get(cx).cloned() {
                    Some(seller) => cx.emit(Row { seller, id }),
                    None => early.push(cx, id),
                },
            }
            Ok(())
        })
        .write(&Topic::json(job.name()));
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Terms {
    category: u64,
    opens: u64,
    expires: u64,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Offer {
    at: u64,
    price: u64,
}

/// Query 4: for each category, the average of its auctions' highest bids, rounded down. Later rows of a
/// category replace earlier ones.
pub(super) fn average_price(events: Stream<Event>, job: &Job) {
    #[derive(Serialize, Deserialize)]
    struct Row {
        id: u64,
        r#final: u64,
    }
    valid_bids(events, job)
        .into_keyed()
        .reduce("highest", |(_, highest), (_, price)| *highest = price.max(*highest))
        .group_by(|_auction, &category_and_price| category_and_price)
        .fold(
            "totals",
            (0u64, 0u64),
            |(sum, count), price| (*sum, *count) = (*sum + price, *count + 1),
            |(sum, count), price| (*sum, *count) = (*sum - price, *count - 1),
        )
        .updates()
        .into_stream()
        .map(|(id, (sum, count))| (id, Row { id, r#final: sum / count }))
        .into_keyed()
        .write(&Topic::json(job.name()));
}

/// The auction, category and price of each bid that was made while its auction was open.
fn valid_bids(events: Stream<Event>, job: &Job) -> Stream<(u64, (u64, u64))> {
    let auctions = job.value_state::<u64, Terms>("auctions");
    let early = job.list_state::<u64, Offer>("early-bids");
    events
        .filter_map(|event| match event {
            Event::Auction(auction) => {
                let (category, opens) = (auction.category as u64, auction.date_time);
                let terms = Terms { category, opens, expires: auction.expires };
                Some((auction.id as u64, Either::Left(terms)))
            }
            Event::Bid(bid) => {
                let offer = Offer { at: bid.date_time, price: bid.price as u64 };
                Some((bid.auction as u64, Either::Right(offer)))
            }
            Event::Person(_) => None,
        })
        .into_keyed()
        .process_with(move |event, cx| {
            match event {
                Either::Left(terms) => {
                    auctions.set(cx, terms);
                    while let Some(offer) = early.pop_front(cx) {
                        cx.emit((*cx.key(), terms, offer));
                    }
                }
                Either::Right(offer) => match auctions.get(cx).copied() {
                    Some(terms) => cx.emit((*cx.key(), terms, offer)),
                    None => early.push(cx, offer),
                },
            }
            Ok(())
        })
        .filter(|(_, terms, offer)| (terms.opens..=terms.expires).contains(&offer.at))
        .map(|(auction, terms, offer)| (auction, (terms.category, offer.price)))
}
