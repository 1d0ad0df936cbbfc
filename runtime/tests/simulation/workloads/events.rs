//! The seeded input of the jobs, and how their results are compared.

use fastrand::Rng;
use semel::Topic;
use semel::testing::Input;
use serde::{Deserialize, Serialize};

pub const PARTITIONS: u32 = 2;

pub type Checked = Result<(), Box<dyn std::error::Error>>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub number: u32,
    pub user: u32,
    pub at_ms: i64,
    pub partition: u32,
}

pub fn random_events(rng: &mut Rng, count: u32) -> Vec<Event> {
    let event = |number| Event {
        number,
        user: rng.u32(..4),
        at_ms: i64::from(number) * 8 + rng.i64(0..45),
        partition: rng.u32(..PARTITIONS),
    };
    (0..count).map(event).collect()
}

pub fn events() -> Topic<(), Event> {
    Topic::json("events").partitions(PARTITIONS)
}

pub fn inputs(events: &[Event]) -> impl Iterator<Item = Input<(), Event>> {
    events.iter().map(|&event| Input::new((), event).partition(event.partition))
}

pub fn same<T: PartialEq + std::fmt::Debug>(what: &str, found: &T, expected: &T) -> Checked {
    if found == expected {
        Ok(())
    } else {
        Err(format!("{what} are {found:?}, not {expected:?}").into())
    }
}
