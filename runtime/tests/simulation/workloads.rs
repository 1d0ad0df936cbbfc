//! The jobs that test Semel, with seeded inputs and what must come of them.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use semel::testing::{Failure, Input, Outcome, Report, Simulation};
use semel::{Call, Clock, EventTime, Job, OnError, Topic, ValueState, Window};
use serde::{Deserialize, Serialize};

/// This many seeds in a row share a job and its input, and so a clean run.
pub const BLOCK: u64 = 20;

const GAP_MS: i64 = 30;
const LATENESS_MS: i64 = 20;
const PARTITIONS: u32 = 2;

type Checked = Result<(), Box<dyn std::error::Error>>;

/// Runs seeds of one block. Most are short, since a fault's harm shows soon or never.
pub fn run(seeds: Range<u64>) -> Result<Report, Failure> {
    let block = seeds.start / BLOCK;
    let count = if block % 21 == 20 { 48 } else { 10 };
    let events = random_events(&mut Rng::with_seed(block), count);
    match block % 10 {
        1 => windows(events).thorough().seeds(seeds).run(),
        3 | 8 => repeats(events).seeds(seeds).run(),
        _ => chains(events).thorough().seeds(seeds).run(),
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
struct Event {
    number: u32,
    user: u32,
    at_ms: i64,
    partition: u32,
}

fn random_events(rng: &mut Rng, count: u32) -> Vec<Event> {
    let event = |number| Event {
        number,
        user: rng.u32(..4),
        at_ms: i64::from(number) * 8 + rng.i64(0..45),
        partition: rng.u32(..PARTITIONS),
    };
    (0..count).map(event).collect()
}

fn events() -> Topic<(), Event> {
    Topic::json("events").partitions(PARTITIONS)
}

fn inputs(events: &[Event]) -> impl Iterator<Item = Input<(), Event>> {
    events.iter().map(|&event| Input::new((), event).partition(event.partition))
}

/// A user's latest event. Its nonce is random, so a round that is run twice leaves different links, and
/// state from the one that did not commit breaks the chain.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Link {
    event: Event,
    nonce: u32,
    previous: Option<u32>,
}

fn links() -> Topic<u32, Link> {
    Topic::json("links").partitions(2)
}

fn chains(sent: Vec<Event>) -> Simulation<ValueState<u32, Link>> {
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
        .check(move |outcome, _| check_chains(outcome, &sent))
}

fn check_chains(outcome: &Outcome, sent: &[Event]) -> Checked {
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

fn sessions() -> Topic<u32, (Window, u64)> {
    Topic::json("sessions").partitions(1)
}

fn totals() -> Topic<u32, u64> {
    Topic::json("totals").partitions(1)
}

/// Event time, timers, deleted state, two shuffles in a row, calls and dead letters.
fn windows(sent: Vec<Event>) -> Simulation {
    let job = || {
        let job = Job::new("windows").on_error(OnError::DeadLetter);
        let lateness = Duration::from_millis(LATENESS_MS as u64);
        let time = EventTime::of(|event: &Event| event.at_ms).lateness(lateness);
        let (timed, late) = job.read(&events()).event_time(time);
        late.try_map(|_| Err::<Event, _>("too late")).write(&Topic::json("never").partitions(1));
        let by_user = timed.key_by(|event| event.user);

        let counts = by_user.clone().count("counts");
        counts.group_by(|user, &count| (user % 2, count)).sum("totals", |&it| it).write(&totals());
        let gap = Duration::from_millis(GAP_MS as u64);
        by_user.clone().sessions(gap).count("sessions").write(&sessions());
        let firsts = by_user.deduplicate("seen", Clock::Wall, Duration::from_secs(30 * 24 * 3600));
        let echo = Call::new(|_, event: Event, _| async move {
            tokio::time::sleep(Duration::from_millis(event.number.into())).await;
            Ok(event.user)
        });
        firsts.call("echo", echo).write(&Topic::json("users").partitions(1));
        job
    };
    let (early, rest) = sent.split_at(sent.len() / 2);
    Simulation::new(job)
        .send_all(&events(), inputs(early))
        .send_all(&events(), inputs(rest))
        .finish()
        .check(move |outcome, ()| check_windows(outcome, &sent))
}

fn check_windows(outcome: &Outcome, sent: &[Event]) -> Checked {
    let (mut newest, mut times, mut late) = ([0; PARTITIONS as usize], BTreeMap::new(), 0);
    for event in sent {
        let newest = &mut newest[event.partition as usize];
        *newest = event.at_ms.max(*newest);
        match event.at_ms < *newest - LATENESS_MS {
            true => late += 1,
            false => times.entry(event.user).or_insert_with(Vec::new).push(event.at_ms),
        }
    }
    let (mut expected_sessions, mut expected_totals) = (Vec::new(), BTreeMap::new());
    for (&user, times) in &mut times {
        times.sort_unstable();
        *expected_totals.entry(user % 2).or_insert(0) += times.len() as u64;
        for run in times.chunk_by(|a, b| b - a <= GAP_MS) {
            let window = Window { start_ms: run[0], end_ms: run[run.len() - 1] };
            expected_sessions.push((user, (window, run.len() as u64)));
        }
    }
    let mut written = outcome.read(&sessions())?;
    written.sort();
    same("the sessions", &written, &expected_sessions)?;
    same("the totals", &BTreeMap::from_iter(outcome.read(&totals())?), &expected_totals)?;
    same("the dead letters", &outcome.dead_letters()?.len(), &late)
}

/// Wall-clock timers that delete state, and a rest so long that the broker expires all that it may.
fn repeats(sent: Vec<Event>) -> Simulation {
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

fn same<T: PartialEq + std::fmt::Debug>(what: &str, found: &T, expected: &T) -> Checked {
    if found == expected {
        Ok(())
    } else {
        Err(format!("{what} are {found:?}, not {expected:?}").into())
    }
}
