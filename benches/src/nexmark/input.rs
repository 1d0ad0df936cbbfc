//! How the queries read their events.

use std::time::Duration;

use semel::{EventTime, Job, Stream, Topic};
use serde::de::DeserializeOwned;

use super::event::{Auction, Bid, Event, Person};

/// The topic that every query reads.
pub const EVENTS: &str = "events";

const LATENESS: Duration = Duration::from_secs(4);

pub(super) fn read<E: DeserializeOwned + Send + 'static>(job: &Job) -> Stream<E> {
    job.read(&Topic::<(), E>::json_input(EVENTS))
}

/// Events with the text of people that is `P`, and the text of bids that is `X`.
type Timed<P, X> = Event<Person<P>, Auction, Bid<X>>;

pub(super) fn on_time<P, X>(events: Stream<Timed<P, X>>) -> Stream<Timed<P, X>>
where
    P: Send + 'static,
    X: Send + 'static,
{
    let time = EventTime::of(|event: &Timed<P, X>| match event {
        Event::Person(Person { date_time, .. })
        | Event::Auction(Auction { date_time, .. })
        | Event::Bid(Bid { date_time, .. }) => *date_time as i64,
    });
    let (on_time, _late) = events.event_time(time.lateness(LATENESS));
    on_time
}

pub(super) fn bids<B: Send + 'static>(events: Stream<Event<Person, Auction, B>>) -> Stream<B> {
    events.filter_map(|event| match event {
        Event::Bid(bid) => Some(bid),
        _ => None,
    })
}
