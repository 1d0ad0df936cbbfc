//! State that shows in the output, so that any round which is lost or repeated leaves a trace.

use std::collections::BTreeMap;

use semel::testing::{Outcome, Simulation};
use semel::{Job, Topic, ValueState};
use serde::{Deserialize, Serialize};

use super::events::{Checked, Event, events, inputs, same};

/// A user's latest event. Its nonce is random, so a round that is run twice leaves different links, and
/// state from the one that did not commit breaks the chain.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Link {
    event: Event,
    nonce: u32,
    previous: Option<u32>,
}

fn links() -> Topic<u32, Link> {
    Topic::json("links").partitions(2)
}

pub fn simulation(sent: Vec<Event>) -> Simulation<ValueState<u32, Link>> {
    let job = || {
        let job = Job::new("chains");
        let latest = job.value_state::<u32, Link>("latest");
        let linked =
            job.read(&events()).key_by(|event| event.user).process_with(move |event, cx| {
                let previous = latest.get(cx).map(|link| link.nonce);
                let link = Link { event, nonce: fastrand::u32(..), previous };
                latest.set(cx, link.clone());
                cx.emit((event.user, link));
                Ok(())
            });
        linked.into_keyed().write(&links());
        (job, latest)
    };
    Simulation::with_state(job)
        .send_all(&events(), inputs(&sent))
        .ignore(&links())
        .mirrors(&links())
        .check(move |outcome, _| check(outcome, &sent))
}

fn check(outcome: &Outcome, sent: &[Event]) -> Checked {
    let (mut nonces, mut written) = (BTreeMap::new(), Vec::new());
    for (user, link) in outcome.read(&links())? {
        if nonces.insert(user, link.nonce) != link.previous {
            return Err(format!("{link:?} does not follow the link before it").into());
        }
        written.push(link.event);
    }
    // A stable sort, so the order within a user and a partition is checked too.
    let mut sent = sent.to_vec();
    [&mut sent, &mut written]
        .into_iter()
        .for_each(|it| it.sort_by_key(|it| (it.user, it.partition)));
    same("the linked events", &written, &sent)
}
