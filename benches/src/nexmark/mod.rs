//! Nexmark's queries over an auction site's people, auctions and bids, as Apache Flink's suite defines them
//! (<https://github.com/nexmark/nexmark>).
//!
//! As there, all events are JSON in one topic, and the watermark is four seconds behind. A query writes its
//! rows as JSON to the topic that has its name.

mod event;
mod input;
mod joins;
mod ranks;
mod rows;
mod stateless;
mod tables;
mod windows;

use nexmark::EventGenerator;
use nexmark::config::NexmarkConfig;
use nexmark::event::Event;
use semel::Job;

pub use input::EVENTS;

/// One of [`QUERIES`] or of [`ON_TABLES`].
#[derive(Clone, Copy, Debug)]
pub struct Query {
    /// Names its job and its output topic.
    pub name: &'static str,
    /// Whether its rows have keys, and each replaces the one before it with the same key.
    pub is_changelog: bool,
    build: fn(&Job),
}

/// Queries 0 to 5, 7 to 9, 11, 19 and 20.
pub const QUERIES: [Query; 12] = [
    Query::appending("q0", stateless::pass_through),
    Query::appending("q1", stateless::currency_conversion),
    Query::appending("q2", stateless::selection),
    Query::appending("q3", joins::local_items),
    Query::changelog("q4", ranks::average_price),
    Query::appending("q5", windows::hot_items),
    Query::appending("q7", windows::highest_bids),
    Query::appending("q8", windows::new_sellers),
    Query::changelog("q9", ranks::winning_bids),
    Query::appending("q11", windows::bidder_sessions),
    Query::changelog("q19", ranks::top_bids),
    Query::appending("q20", joins::expanded_bids),
];

/// Queries 19 and 20 again, with the operators for tables, which would also follow bids that change.
pub const ON_TABLES: [Query; 2] =
    [Query::changelog("q19", tables::top_bids), Query::appending("q20", tables::expanded_bids)];

impl Query {
    const fn appending(name: &'static str, build: fn(&Job)) -> Self {
        Self { name, is_changelog: false, build }
    }

    const fn changelog(name: &'static str, build: fn(&Job)) -> Self {
        Self { name, is_changelog: true, build }
    }

    /// The query as a job.
    pub fn job(&self) -> Job {
        let job = Job::new(self.name);
        (self.build)(&job);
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
