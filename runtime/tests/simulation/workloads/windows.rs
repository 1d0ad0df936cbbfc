//! Event time, timers, deleted state, two shuffles in a row, calls and dead letters.

use std::collections::BTreeMap;
use std::time::Duration;

use semel::testing::{Outcome, Simulation};
use semel::{Call, Clock, EventTime, Job, OnError, Topic, Window};

use super::events::{Checked, Event, PARTITIONS, events, inputs, same};

const GAP_MS: i64 = 30;
const LATENESS_MS: i64 = 20;

fn sessions() -> Topic<u32, (Window, u64)> {
    Topic::json("sessions").partitions(1)
}

fn totals() -> Topic<u32, u64> {
    Topic::json("totals").partitions(1)
}

pub fn simulation(sent: Vec<Event>) -> Simulation {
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
        .check(move |outcome, ()| check(outcome, &sent))
}

fn check(outcome: &Outcome, sent: &[Event]) -> Checked {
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
