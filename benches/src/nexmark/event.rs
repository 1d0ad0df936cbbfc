//! The events as a query reads them. Text that the query does not use has the type [`Skip`].
//!
//! The peer in `benches/peers/differential` includes this file, so that it parses just as much.

use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer, Serialize};

#[derive(Clone, Debug, Deserialize)]
pub enum Event<P = Person, A = Auction, B = Bid> {
    Person(P),
    Auction(A),
    Bid(B),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Person<Words = Skip> {
    pub id: u64,
    pub date_time: u64,
    pub name: Words,
    pub city: Words,
    pub state: Words,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Auction<Words = Skip> {
    pub id: u64,
    pub initial_bid: u64,
    pub reserve: u64,
    pub date_time: u64,
    pub expires: u64,
    pub seller: u64,
    pub category: u64,
    pub item_name: Words,
    pub description: Words,
    pub extra: Words,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Bid<Extra = Skip, Link = Skip> {
    pub auction: u64,
    pub bidder: u64,
    pub price: u64,
    pub date_time: u64,
    pub extra: Extra,
    pub channel: Link,
    pub url: Link,
}

pub type WholeBid = Bid<String, String>;

/// A field that is passed over.
#[derive(Clone, Debug)]
pub struct Skip;

impl<'de> Deserialize<'de> for Skip {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        IgnoredAny::deserialize(input).map(|_| Self)
    }
}

impl<Words> Auction<Words> {
    pub fn is_open(&self, at: u64) -> bool {
        (self.date_time..=self.expires).contains(&at)
    }
}
