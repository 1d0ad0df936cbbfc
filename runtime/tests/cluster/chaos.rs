//! Results stay exact while instances come, go, die and freeze.

use std::collections::BTreeMap;
use std::time::Duration;

use semel::client::testing::{Fault, Target};
use semel::{Call, EventTime, Job, Text, Topic};

use crate::support::*;

const GAP_MS: i64 = 30;
const LATENESS_MS: i64 = 20;

/// A user, a time and a number that counts the events of its partition.
type Event = (u32, i64, u32);

fn events() -> Topic<(), Event> {
    Topic::json("events").partitions(3)
}

/// Four pipelines, which between them have every kind of state and two shuffles in a row.
fn job() -> Job {
    let job = Job::new("chaos");
    let (timed, late) = job.read(&events()).event_time(
        EventTime::of(|event: &Event| event.1).lateness(Duration::from_millis(LATENESS_MS as u64)),
    );
    late.write(&Topic::json("late"));
    let by_user = timed.key_by(|event| event.0);

    let counts = by_user.clone().count("counts");
    counts
        .group_by(|user, &count| (user % 2, count))
        .sum("totals", |&count| count)
        .write(&Topic::json("totals"));

    let seen = job.value_state::<u32, u32>("seen");
    let numbered = by_user.clone().process_with(move |(_, _, number), cx| {
        let seen = seen.get_or_insert_with(cx, || 0);
        *seen += 1;
        let emitted = (*seen, cx.origin().map(|origin| origin.partition), number);
        cx.emit((*cx.key(), emitted));
        Ok(())
    });
    let echo = Call::new(|_, value, _| async move { Ok(value) });
    numbered.into_keyed().call("echo", echo).write(&Topic::json("numbered"));

    let sessions = by_user.sessions(Duration::from_millis(GAP_MS as u64)).count("sessions");
    sessions.clone().write(&Topic::json("sessions"));
    let clicks = sessions.into_stream().key_by(|_| Text::new()).tumbling(SECOND * 1000);
    clicks
        .sum("clicks", |(_, (_, count))| *count)
        .map_values(|(_, sum)| sum)
        .write(&Topic::json("clicks"));
    job
}

async fn check(app: &semel::App, sent: &[Vec<Event>], seed: u64) {
    let (mut by_user, mut late) = (BTreeMap::<u32, Vec<i64>>::new(), 0);
    for partition in sent {
        let mut newest = i64::MIN / 2;
        for &(user, at, _) in partition {
            newest = newest.max(at);
            if at < newest - LATENESS_MS {
                late += 1
            } else {
                by_user.entry(user).or_default().push(at)
            }
        }
    }
    assert_eq!(
        app.read(&Topic::<(), Event>::json("late")).await.unwrap().len(),
        late,
        "seed {seed}"
    );

    let (mut sessions, mut totals) = (Vec::new(), BTreeMap::new());
    for (&user, times) in &mut by_user {
        times.sort_unstable();
        *totals.entry(user % 2).or_insert(0) += times.len() as u64;
        for run in times.chunk_by(|a, b| b - a <= GAP_MS) {
            sessions.push((
                user,
                (semel::Window { start_ms: run[0], end_ms: run[run.len() - 1] }, run.len() as u64),
            ));
        }
    }
    let mut written =
        app.read(&Topic::<u32, (semel::Window, u64)>::json("sessions")).await.unwrap();
    written.sort();
    assert_eq!(written, sessions, "seed {seed}");
    let clicks = app.read(&Topic::<Text, u64>::json("clicks")).await.unwrap();
    assert_eq!(clicks, [(Text::new(), totals.values().sum())], "seed {seed}");
    assert_eq!(
        BTreeMap::from_iter(app.read(&Topic::<u32, u64>::json("totals")).await.unwrap()),
        totals,
        "seed {seed}"
    );

    let (mut counted, mut last_numbers) = (BTreeMap::new(), BTreeMap::new());
    for (user, (count, partition, number)) in
        app.read(&Topic::<u32, (u32, u32, u32)>::json("numbered")).await.unwrap()
    {
        assert_eq!(counted.insert(user, count).unwrap_or(0) + 1, count, "seed {seed}");
        assert!(
            last_numbers.insert((user, partition), number) < Some(number),
            "seed {seed}: out of order"
        );
    }
    assert!(
        counted.into_iter().eq(by_user.iter().map(|(&user, times)| (user, times.len() as u32))),
        "seed {seed}"
    );
}

async fn run(seed: u64) {
    let (mut rng, cluster) = (fastrand::Rng::with_seed(seed), Cluster::new(&job(), seed));
    let mut instances = BTreeMap::from([("a", cluster.start("a").await)]);
    let mut sent = vec![Vec::<Event>::new(); 3];
    for step in 0..25 {
        let mut records = Vec::new();
        for _ in 0..rng.usize(..20) {
            let partition = rng.usize(..3);
            let event = (rng.u32(..9), step * 20 + rng.i64(0..45), sent[partition].len() as u32);
            sent[partition].push(event);
            records.push((partition as u32, serde_json::to_string(&event).unwrap()));
        }
        cluster.produce("events", records).await;
        for _ in 0..rng.usize(..40) {
            tokio::task::yield_now().await;
        }

        let name = rng.choice(["a", "b", "c"]).unwrap();
        match (instances.remove(name), rng.u8(..6)) {
            (None, _) => {
                _ = instances
                    .insert(name, cluster.start_with(name, |it| it.max_round_bytes(256)).await)
            }
            (Some(instance), 0) => instance.kill().await,
            (Some(instance), 1) => {
                instance.faults.clear();
                let _ = instance.app.shutdown_within(SECOND * 5).await;
            }
            (Some(instance), mishap) => {
                let faults = &instance.faults;
                match mishap {
                    2 => faults.randomize(rng.u64(..), 0.1),
                    3 => faults.inject(Target::Commit, Fault::LoseReply),
                    // Frozen past its session, with a commit on its way.
                    _ => {
                        faults
                            .inject(Target::Commit, Fault::DelayRequest(SECOND * rng.u32(11..25)));
                        (0..12).for_each(|_| {
                            faults.inject(Target::Heartbeat, Fault::DelayRequest(SECOND * 20))
                        });
                    }
                }
                instances.insert(name, instance);
            }
        }
        tokio::time::sleep(Duration::from_millis(rng.u64(..4000))).await;
    }

    instances.values().for_each(|instance| instance.faults.clear());
    let last = cluster.start("d").await;
    soon(last.app.finish()).await;
    check(&last.app, &sent, seed).await;
    for instance in instances.values().chain([&last]) {
        soon(instance.app.shutdown()).await;
    }
}

#[test]
fn every_result_is_exact_whatever_happens_to_the_instances() {
    let seeds = std::env::var("SEMEL_SEEDS").map_or(8, |seeds| seeds.parse().unwrap());
    for seed in 0..seeds {
        let tokio =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        eprintln!("seed {seed}");
        tokio.unwrap().block_on(run(seed));
    }
}
