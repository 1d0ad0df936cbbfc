//! The rows that the queries write. The peer in `benches/peers/differential` includes this file too.

use serde::{Deserialize, Serialize};

use super::event::{Auction, Bid, Person};

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BidRow<Text = String, Price = u64> {
    pub auction: u64,
    pub bidder: u64,
    pub price: Price,
    pub date_time: u64,
    pub extra: Text,
}

impl<Text, Link> From<Bid<Text, Link>> for BidRow<Text> {
    fn from(Bid { auction, bidder, price, date_time, extra, .. }: Bid<Text, Link>) -> Self {
        Self { auction, bidder, price, date_time, extra }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LocalItem {
    name: String,
    city: String,
    state: String,
    id: u64,
}

impl LocalItem {
    pub fn new(Person { name, city, state, .. }: Person<String>, id: u64) -> Self {
        Self { name, city, state, id }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct AveragePrice {
    pub id: u64,
    pub r#final: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct HotItem {
    pub auction: u64,
    pub num: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct NewSeller {
    pub id: u64,
    pub name: String,
    pub stime: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct WinningBid<Text = String> {
    id: u64,
    item_name: Text,
    description: Text,
    initial_bid: u64,
    reserve: u64,
    date_time: u64,
    expires: u64,
    seller: u64,
    category: u64,
    extra: Text,
    auction: u64,
    bidder: u64,
    price: u64,
    bid_date_time: u64,
    bid_extra: Text,
}

impl<Text> WinningBid<Text> {
    pub fn new(auction: Auction<Text>, bid: BidRow<Text>) -> Self {
        Self {
            id: auction.id,
            item_name: auction.item_name,
            description: auction.description,
            initial_bid: auction.initial_bid,
            reserve: auction.reserve,
            date_time: auction.date_time,
            expires: auction.expires,
            seller: auction.seller,
            category: auction.category,
            extra: auction.extra,
            auction: bid.auction,
            bidder: bid.bidder,
            price: bid.price,
            bid_date_time: bid.date_time,
            bid_extra: bid.extra,
        }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Session {
    pub bidder: u64,
    pub bid_count: u64,
    pub starttime: u64,
    pub endtime: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RankedBid<Text = String> {
    auction: u64,
    bidder: u64,
    price: u64,
    channel: Text,
    url: Text,
    date_time: u64,
    extra: Text,
    rank_number: u64,
}

impl<Text> RankedBid<Text> {
    pub fn new(bid: Bid<Text, Text>, rank_number: u64) -> Self {
        let Bid { auction, bidder, price, channel, url, date_time, extra } = bid;
        Self { auction, bidder, price, channel, url, date_time, extra, rank_number }
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ExpandedBid<Text = String> {
    auction: u64,
    bidder: u64,
    price: u64,
    channel: Text,
    url: Text,
    bid_date_time: u64,
    bid_extra: Text,
    item_name: Text,
    description: Text,
    initial_bid: u64,
    reserve: u64,
    auction_date_time: u64,
    expires: u64,
    seller: u64,
    category: u64,
    auction_extra: Text,
}

impl<Text> ExpandedBid<Text> {
    pub fn new(bid: Bid<Text, Text>, auction: Auction<Text>) -> Self {
        Self {
            auction: bid.auction,
            bidder: bid.bidder,
            price: bid.price,
            channel: bid.channel,
            url: bid.url,
            bid_date_time: bid.date_time,
            bid_extra: bid.extra,
            item_name: auction.item_name,
            description: auction.description,
            initial_bid: auction.initial_bid,
            reserve: auction.reserve,
            auction_date_time: auction.date_time,
            expires: auction.expires,
            seller: auction.seller,
            category: auction.category,
            auction_extra: auction.extra,
        }
    }
}
