//! Nexmark's queries over an auction site's people, auctions and bids, as Apache Flink's suite defines them
//! (<https://github.com/nexmark/nexmark>).
//!
//! As there, all events are JSON in one topic, and the watermark is four seconds behind. A query writes its
//! rows as JSON to the topic that has its name.

mod joins;
mod stateless;
mod windows;

use std::time::Duration;

use nexmark::EventGenerator;
use nexmark::config::NexmarkConfig;
use nexmark::event::{Bid, Event};
use semel::{EventTime, Job, Stream, Topic};

/// The topic that every query reads.
pub const EVENTS: &str = "events";

const LATENESS: Duration = Duration::from_secs(4);

/// One of [`QUERIES`].
#[derive(Clone, Copy, Debug)]
pub struct Query {
    /// Names its job and its output topic.
    pub name: &'static str,
    build: fn(Stream<Event>, &Job),
}

/// Queries 0 to 5, 7, 8 and 11.
pub const QUERIES: [Query; 9] = [
    Query { name: "q0", build: stateless::pass_through },
    Query { name: "q1", build: stateless::currency_conversion },
    Query { name: "q2", build: stateless::selection },
    Query { name: "q3", build: joins::local_items },
    Query { name: "q4", build: joins::average_price },
    Query { name: "q5", build: windows::hot_items },
    Query { name: "q7", build: windows::highest_bids },
    Query { name: "q8", build: windows::new_sellers },
    Query { name: "q11", build: windows::bidder_sessions },
];

impl Query {
    /// The query as a job.
    pub fn job(&self) -> Job {
        let job = Job::new(self.name);
        (self.build)(job.read(&Topic::<(), Event>::json(EVENTS)), &job);
        job
    }
}

/// The generator's defaults, with a fixed start, and with states in capitals as query 3 expects them.
pub fn config() -> NexmarkConfig {
    let defaults = NexmarkConfig::default();
    let us_states = defaults.us_states.iter().map(|state| state.to_uppercase()).collect();
    NexmarkConfig { base_time: 1_700_000_000_000, us_states, ..defaults }
}

/// Events without end. The same configuration gives the same events.
pub fn events(config: NexmarkConfig) -> impl Iterator<Item = Event> {
    EventGenerator::new(config)
}

/// One event to a line.
pub fn json_lines(events: impl IntoIterator<Item = Event>) -> String {
    let line = |event| serde_json::to_string(&event).expect("an event has only text and numbers");
    events.into_iter().map(|event| line(event) + "\n").collect()
}

fn on_time(events: Stream<Event>) -> Stream<Event> {
    let time = EventTime::of(|event: &Event| event.timestamp() as i64).lateness(LATENESS);
    let (on_time, _late) = events.event_time(time);
    on_time
}

fn bids(events: Stream<Event>) -> Stream<Bid> {
    events.filter_map(|event| match event {
        Event::Bid(bid) => Some(bid),
        _ => None,
    })
}
