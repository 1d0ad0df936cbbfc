//! Changes to a job that are declared, and resets.

use std::time::Duration;

use semel::client::testing::{Fault, Faults, Target};
use semel::client::{Client, ProducerRecord};
use semel::testing::TestDriver;
use semel::{Clock, ErrorKind, EventTime, Job, StartFrom, State, StoredJob, Table, Text, Topic};
use serde::{Deserialize, Serialize};

use crate::support::*;

fn folding<A: State>(name: &str, initial: A, add: fn(&mut A)) -> (Job, Table<Text, A>) {
    let job = Job::new("job");
    let table =
        job.read(&input()).key_by(Text::clone).fold(name, initial, move |kept, _| add(kept));
    (job, table)
}

fn having_read_a(job: &Job) -> TestDriver {
    let mut test = TestDriver::start(job).unwrap();
    test.send(&input(), (), "a".into()).unwrap();
    test
}

fn assert_refused(test: &mut TestDriver, job: &Job, expected: &str) {
    let error = test.restart_as(job).unwrap_err();
    assert!(
        error.kind() == ErrorKind::Incompatible && error.to_string().contains(expected),
        "{error}"
    );
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Narrow {
    count: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct Wide {
    #[serde(default)]
    extra: u32,
    count: u32,
}

#[test]
fn a_defaulted_field_can_be_added_but_a_field_is_not_lost_unless_that_is_declared() {
    let narrow = || folding("kept", Narrow::default(), |kept| kept.count += 1);
    let mut test = having_read_a(&narrow().0);
    let (job, wide) = folding("kept", Wide::default(), |kept| kept.extra += 1);
    test.restart_as(&job).unwrap();
    test.send(&input(), (), "a".into()).unwrap();
    assert_eq!(test.get(&wide, "a").unwrap(), Some(Wide { extra: 1, count: 1 }));

    assert_refused(&mut test, &narrow().0, "has no field `extra`");
    let (job, table) = narrow();
    job.upgrade_store("kept", |old: Wide| Narrow { count: old.count + old.extra });
    test.restart_as(&job).unwrap();
    assert_eq!(test.get(&table, "a").unwrap(), Some(Narrow { count: 2 }));
}

#[test]
fn a_rollback_says_which_field_it_drops() {
    #[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
    struct Flat<T> {
        #[serde(flatten)]
        rest: T,
    }
    fn roll_back<New: State, Old: State + Default + PartialEq + std::fmt::Debug>(
        new: New,
        old: Old,
    ) {
        let mut test = having_read_a(&folding("kept", new, |_| ()).0);
        let (job, table) = folding("kept", Old::default(), |_| ());
        job.drop_field("kept", "another");
        assert_refused(&mut test, &job, "has no field `extra`. Undo");
        job.drop_field("kept", "extra");
        test.restart_as(&job).unwrap();
        assert_eq!(test.get(&table, "a").unwrap(), Some(old));
        assert_refused(&mut test, &folding("kept", Old::default(), |_| ()).0, "--drop-field");
    }
    roll_back(Wide { extra: 7, count: 5 }, Narrow { count: 5 });
    roll_back(Flat { rest: Wide { extra: 7, count: 5 } }, Flat { rest: Narrow { count: 5 } });
}

#[tokio::test(start_paused = true)]
async fn one_value_that_does_not_fit_is_found_among_many_on_disk() {
    fn keeping<N: State + TryFrom<u32> + Default>() -> Job {
        let job = Job::new("job");
        let keyed = job.read(&input()).key_by(Text::clone);
        _ = keyed.fold("kept", N::default(), |kept, key| {
            *kept = N::try_from(if key == "2000" { 1000 } else { 1 }).unwrap_or_default();
        });
        job
    }
    let (client, dir) = (Client::in_memory(), tempfile::tempdir().unwrap());
    let runtime = || inline(&client).shards(1).state_dir(dir.path()).state_memory(64 << 10);
    let app = runtime().start(&keeping::<u32>()).await.unwrap();
    send(&app, &refs(&Vec::from_iter((0..4000).map(|it| it.to_string())))).await;
    app.drain().await.unwrap();
    app.shutdown().await.unwrap();
    let error = runtime().start(&keeping::<u8>()).await.unwrap_err();
    assert!(error.to_string().contains("1000"), "{error}");
    runtime().start(&keeping::<u16>()).await.unwrap();
}

#[test]
fn neither_a_float_nor_a_field_beside_a_flattened_one_is_lost_unless_that_is_declared() {
    #[derive(Clone, Default, Serialize, Deserialize)]
    struct Flat<T> {
        #[serde(flatten)]
        rest: T,
    }
    let mut test = having_read_a(&folding("kept", Flat::<Wide>::default(), |_| ()).0);
    let narrow = folding("kept", Flat::<Narrow>::default(), |_| ()).0;
    assert_refused(&mut test, &narrow, "has no field `extra`");

    let mut test = having_read_a(&folding("kept", 19.99f64, |_| ()).0);
    let (job, table) = folding("kept", 0f32, |_| ());
    assert_refused(&mut test, &job, "would be rounded");
    job.upgrade_store("kept", |wide: f64| wide as f32);
    test.restart_as(&job).unwrap();
    assert_eq!(test.get(&table, "a").unwrap(), Some(19.99));
}

#[test]
fn a_horizon_grows_without_forgetting_its_ids_and_does_not_shrink() {
    let (ids, firsts) = (Topic::<Text, i64>::text("ids"), Topic::<Text, i64>::text("firsts"));
    let job = |clock, seconds| {
        let job = Job::new("job");
        let timed = job.read_keyed(&ids).event_time(EventTime::of(|&second: &i64| second * 1000)).0;
        timed.deduplicate("seen", clock, Duration::from_secs(seconds)).write(&firsts);
        job
    };
    for (clock, other) in [(Clock::Wall, Clock::Event), (Clock::Event, Clock::Wall)] {
        let mut test = TestDriver::start(&job(clock, 10)).unwrap();
        test.send(&ids, "a".into(), 0).unwrap();
        assert_refused(&mut test, &job(clock, 5), "within 5000 ms");
        assert_refused(&mut test, &job(other, 100), "within 100000 ms");
        test.restart_as(&job(clock, 100)).unwrap();
        for (second, wait) in [(90, 90), (250, 160)] {
            test.advance(Duration::from_secs(wait)).unwrap();
            test.send(&ids, format!("at {second}").into(), second).unwrap();
            test.send(&ids, "a".into(), second).unwrap();
        }
        test.finish().unwrap();
        assert_eq!(test.read_values(&firsts).unwrap(), [0, 90, 250, 250], "{clock:?}");
    }
}

#[test]
fn a_float_that_leaves_its_group_takes_its_rounding_with_it() {
    let (job, rows) = (Job::new("job"), Topic::<Text, f64>::text("rows"));
    let total = job.read_table("rows", &rows).group_by(|_, &it| (0u8, it)).sum("total", |&it| it);
    let mut test = TestDriver::start(&job).unwrap();
    test.send(&rows, "small".into(), 19.99).unwrap();
    test.send(&rows, "large".into(), 1e18).unwrap();
    assert_eq!(test.get(&total, &0).unwrap(), Some(1e18));
    test.restart().unwrap();
    test.send(&rows, "large".into(), 0.0).unwrap();
    assert_eq!(test.get(&total, &0).unwrap(), Some(19.99));
}

#[test]
fn a_groups_sum_of_floats_goes_on_from_what_an_upgrade_makes_of_it() {
    let rows = Topic::<Text, f64>::text("rows");
    let grouped = |job: &Job| job.read_table("rows", &rows).group_by(|_, &it| (0u8, it));
    let euros = Job::new("job");
    grouped(&euros).sum("total", |&it| it);
    let mut test = TestDriver::start(&euros).unwrap();
    test.send(&rows, "a".into(), 10.0).unwrap();

    let cents = Job::new("job");
    let total = grouped(&cents).sum("total", |&it| it * 100.0);
    cents.upgrade_store("total", |euros: f64| euros * 100.0);
    test.restart_as(&cents).unwrap();
    test.send(&rows, "b".into(), 1.0).unwrap();
    assert_eq!(test.get(&total, &0).unwrap(), Some(1100.0));

    let whole = Job::new("job");
    let total = grouped(&whole).sum("total", |&it| (it * 100.0) as i64);
    whole.upgrade_store("total", |euros: f64| euros * 100.0);
    whole.upgrade_store("total", |cents: f64| cents as i64);
    test.restart_as(&whole).unwrap();
    test.send(&rows, "a".into(), 2.0).unwrap();
    assert_eq!(test.get(&total, &0).unwrap(), Some(300));
}

#[test]
fn upgrades_apply_once_and_in_turn_and_must_stay() {
    let mut test = having_read_a(&folding("kept", 0u32, |n| *n += 1).0);
    let in_cents = || {
        let (job, table) = folding("kept", 0u32, |n| *n += 100);
        job.upgrade_store("kept", |euros: u32| euros * 100);
        (job, table)
    };
    test.restart_as(&in_cents().0).unwrap();
    test.send(&input(), (), "b".into()).unwrap();

    let (job, table) = folding("kept", String::new(), |_| ());
    job.upgrade_store("kept", |euros: u32| euros * 100);
    job.upgrade_store("kept", |cents: u32| format!("{cents}c"));
    test.restart_as(&job).unwrap();
    assert_eq!(
        test.entries(&table).unwrap(),
        [("a".into(), "100c".into()), ("b".into(), "100c".into())]
    );
    assert_refused(&mut test, &in_cents().0, "has had 2 upgrades and the job declares 1");
}

#[test]
fn a_refused_upgrade_is_not_recorded() {
    let (original, table) = folding("kept", 0u32, |n| *n += 1);
    let mut test = having_read_a(&original);
    let (job, _) = folding("kept", 0u32, |_| ());
    job.upgrade_store("kept", |_: String| 0u32);
    assert_refused(&mut test, &job, "upgrade_store");
    test.restart_as(&original).unwrap();
    assert_eq!(test.get(&table, "a").unwrap(), Some(1));
}

fn sessions<A: State>(name: &str, gap_ms: u64, initial: A) -> (Job, Topic<(), A>) {
    let (job, closed) = (Job::new("job"), Topic::json("closed"));
    let keyed = job.read(&input()).event_time(EventTime::of_record()).0.key_by(|_| ());
    let folded =
        keyed.sessions(Duration::from_millis(gap_ms)).fold(name, initial, |_, _| (), |_, _| ());
    folded.map_values(|(_, value)| value).write(&closed);
    (job, closed)
}

#[test]
fn a_window_is_renamed_and_upgraded_with_its_timers_but_keeps_its_size() {
    let mut test = having_read_a(&sessions("old", 10, 7u32).0);
    assert_refused(&mut test, &sessions("old", 20, 7u32).0, "a gap of 20 ms");
    assert_refused(&mut test, &sessions("new", 10, 7u32).0, "no longer has the store `old`. Undo");
    let (job, closed) = sessions("new", 10, String::new());
    job.rename_store("old", "new");
    job.upgrade_store("new", |n: u32| format!("was {n}"));
    test.restart_as(&job).unwrap();
    test.restart().unwrap();
    test.finish().unwrap();
    assert_eq!(test.read_values(&closed).unwrap(), ["was 7"]);
}

#[test]
fn list_values_are_upgraded() {
    fn listing<V: State + Default>() -> (Job, semel::ListState<Text, V>) {
        let job = Job::new("job");
        let list = job.list_state("list");
        _ = job.read(&input()).key_by(Text::clone).process_with::<()>(move |_, cx| {
            list.push(cx, V::default());
            Ok(())
        });
        (job, list)
    }
    let mut test = having_read_a(&listing::<u8>().0);
    let (job, list) = listing::<String>();
    job.upgrade_store("list", |n: u8| n.to_string());
    test.restart_as(&job).unwrap();
    test.send(&input(), (), "a".into()).unwrap();
    assert_eq!(test.get(&list, "a").unwrap().unwrap(), ["0", ""]);
}

#[test]
fn a_name_that_was_dropped_or_renamed_can_be_used_afresh() {
    let counting = |name| folding(name, 0u32, |n| *n += 1);
    let mut test = having_read_a(&counting("first").0);
    let (job, _) = counting("second");
    job.rename_store("first", "second");
    test.restart_as(&job).unwrap();

    let (job, first) = counting("first");
    job.drop_store("second");
    test.restart_as(&job).unwrap();
    test.send(&input(), (), "b".into()).unwrap();
    test.restart().unwrap();
    assert_eq!(test.entries(&first).unwrap(), [("b".into(), 1)]);

    job.drop_store("first");
    assert!(test.restart().unwrap_err().to_string().contains("still has one so named"));
}

#[tokio::test(start_paused = true)]
async fn a_reset_forgets_state_and_starts_where_it_is_told() {
    let (client, (job, counts)) = (Client::in_memory(), counter());
    let missing = StoredJob::describe(&client, "counter").await.unwrap_err();
    assert_eq!(missing.kind(), ErrorKind::UnknownJob);
    let mut app = inline(&client).start(&job).await.unwrap();
    let record = |(ms, value)| ProducerRecord::new("in").value(value).timestamp_ms(ms);
    produce(&client, [(10, "a"), (20, "b"), (30, "c")].map(record)).await;
    app.drain().await.unwrap();
    let stored = StoredJob::describe(&client, "counter").await.unwrap();
    assert_eq!(
        (stored.shards, stored.inputs[0].offset, &*stored.stores[0].kind),
        (Some(16), 3, "count")
    );

    let cases = [
        (StartFrom::TimestampMs(15), &["b", "c"][..]),
        (StartFrom::TimestampMs(31), &[]),
        (StartFrom::Earliest, &["a", "b", "c"]),
        (StartFrom::Latest, &[]),
    ];
    for (shards, (from, expected)) in (1..).zip(cases) {
        app.shutdown().await.unwrap();
        StoredJob::reset(&client, "counter", from).await.unwrap();
        app = inline(&client).shards(shards).start(&job).await.unwrap();
        app.drain().await.unwrap();
        assert_eq!(app.query(&counts).entries().await.unwrap(), tally(expected), "{from:?}");
    }
}

#[test]
fn a_table_is_moved_to_another_source_only_by_a_rebuild() {
    let grouped = |source| {
        let (job, table) = folding(source, 0u32, |n| *n += 1);
        table.group_by(|_, &n| ((), n)).sum("total", |&n| n);
        job
    };
    let mut test = having_read_a(&grouped("first"));
    let job = grouped("second");
    job.drop_store("first");
    assert_refused(&mut test, &job, "holds rows from another table");
    job.rebuild_store("total", "another source");
    test.restart_as(&job).unwrap();
}

#[test]
fn a_window_takes_no_change_that_would_reopen_it_or_leave_it_untold() {
    let windows = |topics: &[&str], every_update: bool| {
        let job = Job::new("job");
        let timed =
            |name| job.read(&Topic::<(), Text>::text(name)).event_time(EventTime::of_record()).0;
        let keyed = topics.iter().map(timed).reduce(semel::Stream::merge).unwrap().key_by(|_| ());
        let keyed = if every_update { keyed.every_update() } else { keyed };
        _ = keyed.tumbling(Duration::from_secs(1)).count("open");
        job
    };
    let mut test = having_read_a(&windows(&["in", "more"], false));
    assert_refused(&mut test, &windows(&["in", "more"], true), "is now \"running count");
    test.restart_as(&windows(&["in"], false)).unwrap();
    assert_refused(&mut test, &windows(&["in", "other"], false), "topic other is new to `open`");
}

#[tokio::test(start_paused = true)]
async fn an_instance_that_was_replaced_by_another_version_does_not_take_the_job_back() {
    let (client, faults) = (Client::in_memory(), Faults::new());
    let old = inline(&faults.wrap(&client).unwrap()).start(&counter().0).await.unwrap();
    faults.inject(Target::Commit, Fault::LoseRequest);
    faults.inject(Target::Commit, Fault::DelayRequest(Duration::from_secs(5)));
    send(&old, &["a"]).await;
    tokio::time::sleep(Duration::from_secs(1)).await;

    let (job, _) = counter();
    let added = job.read(&input()).key_by(Text::clone).count("added");
    let new = inline(&client).start(&job).await.unwrap();
    let stopped = tokio::time::timeout(Duration::from_secs(600), old.stopped()).await;
    assert_eq!(stopped.unwrap().unwrap_err().kind(), ErrorKind::Fenced);
    let receipt = new.send(&input(), (), "a".into()).await.unwrap();
    assert_eq!(new.query(&added).after(&receipt).get("a").await.unwrap(), Some(2));
}
