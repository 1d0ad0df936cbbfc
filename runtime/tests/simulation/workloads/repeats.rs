//! Wall-clock timers that delete state, and a rest so long that the broker expires all that it may.

use std::collections::BTreeSet;
use std::time::Duration;

use semel::testing::Simulation;
use semel::{Clock, Job, Topic};

use super::events::{Event, events, inputs, same};

pub fn simulation(sent: Vec<Event>) -> Simulation {
    const DAY: Duration = Duration::from_secs(24 * 3600);
    let firsts = || Topic::<u32, u32>::json("firsts").partitions(1);
    let job = move || {
        let job = Job::new("repeats");
        let users = job.read(&events()).map(|event| event.user).key_by(|&user| user);
        users.deduplicate("seen", Clock::Wall, DAY).write(&firsts());
        job
    };
    let (early, rest) = sent.split_at(sent.len() / 2);
    let users = |events: &[Event]| BTreeSet::from_iter(events.iter().map(|event| event.user)).len();
    let expected = users(early) + users(rest);
    Simulation::new(job)
        .send_all(&events(), inputs(early))
        .advance(DAY * 10)
        .send_all(&events(), inputs(rest))
        .check(move |outcome, ()| same("the firsts", &outcome.read(&firsts())?.len(), &expected))
}
