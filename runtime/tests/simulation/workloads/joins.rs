//! A join of two streams, and windows behind a second shuffle. A watermark that runs ahead of its records
//! loses a pair, and one that is lost leaves a window open.

use std::collections::BTreeMap;
use std::time::Duration;

use semel::testing::{Input, Outcome, Simulation};
use semel::{EventTime, Job, JoinWindow, Topic, Window};

use super::events::{Checked, Event, PARTITIONS, same};

const DISTANCE_MS: i64 = 30;
const WINDOW_MS: i64 = 25;

fn side(name: &str) -> Topic<(), Event> {
    Topic::json(name).partitions(PARTITIONS)
}

/// The numbers of a view and of a click near it.
fn pairs() -> Topic<u32, (u32, Option<u32>)> {
    Topic::json("pairs").partitions(1)
}

fn counts() -> Topic<u32, (Window, u64)> {
    Topic::json("counts").partitions(1)
}

fn job() -> Job {
    let (job, ms) = (Job::new("joins"), |ms| Duration::from_millis(ms as u64));
    let timed = |name| {
        let time = EventTime::of(|event: &Event| event.at_ms);
        job.read(&side(name)).event_time(time).0.key_by(|event| event.user % 2)
    };
    let (views, near) = (timed("views"), JoinWindow::within(ms(DISTANCE_MS)));
    let joined = views.clone().left_join("near", timed("clicks"), near);
    joined.map_values(|(view, click)| (view.number, click.map(|it| it.number))).write(&pairs());
    let by_user = views.tumbling(ms(WINDOW_MS)).count("views").into_stream();
    let of_all = by_user.map(|(_, (_, count))| count).key_by(|_| 0u32);
    of_all.tumbling(ms(2 * WINDOW_MS)).sum("sums", |&count| count).write(&counts());
    job
}

pub fn simulation(mut sent: Vec<Event>) -> Simulation {
    // In order and with no lateness, so that each record moves a watermark as far as it can go.
    sent.sort_by_key(|event| event.at_ms);
    let (views, clicks): (Vec<_>, Vec<_>) = sent.iter().partition(|event| event.number % 5 < 3);
    let input =
        |&event: &Event| Input::new((), event).partition(event.partition).timestamp_ms(event.at_ms);
    Simulation::new(job)
        .send_all(&side("views"), views.iter().map(input))
        .send_all(&side("clicks"), clicks.iter().map(input))
        .interleaved()
        .finish()
        .check(move |outcome, ()| check(outcome, &views, &clicks))
}

fn check(outcome: &Outcome, views: &[Event], clicks: &[Event]) -> Checked {
    let (mut expected_pairs, mut expected_counts) = (Vec::new(), BTreeMap::new());
    for view in views {
        let is_near = |click: &&Event| {
            click.user % 2 == view.user % 2 && (click.at_ms - view.at_ms).abs() <= DISTANCE_MS
        };
        let mut near: Vec<_> = clicks.iter().filter(is_near).map(|it| Some(it.number)).collect();
        if near.is_empty() {
            near.push(None);
        }
        expected_pairs.extend(near.into_iter().map(|click| (view.user % 2, (view.number, click))));
        let start_ms = view.at_ms - view.at_ms % (2 * WINDOW_MS);
        let window = Window { start_ms, end_ms: start_ms + 2 * WINDOW_MS };
        *expected_counts.entry(window).or_insert(0) += 1;
    }
    let mut written = outcome.read(&pairs())?;
    [&mut written, &mut expected_pairs].into_iter().for_each(|pairs| pairs.sort_unstable());
    same("the pairs", &written, &expected_pairs)?;
    // One key, so they leave in order.
    let written: Vec<_> = outcome.read(&counts())?.into_iter().map(|(_, count)| count).collect();
    same("the counts", &written, &Vec::from_iter(expected_counts))
}
