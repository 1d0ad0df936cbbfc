//! Exporting a job's state, and importing it elsewhere.

use std::path::{Path, PathBuf};
use std::time::Duration;

use semel::client::testing::{Fault, Faults, Target};
use semel::client::{Client, Producer, ProducerConfig, ProducerRecord, TopicPartition};
use semel::{
    App, Call, Clock, Context, ErrorKind, EventTime, FileSource, Import, Job, JoinWindow, Key,
    Operator, Runtime, StartFrom, StepError, StoredJob, Text, Timer, Topic, ValueState,
};
use tempfile::TempDir;

use crate::support::*;

const TEN: Duration = Duration::from_millis(10);
const HOUR: Duration = Duration::from_secs(3600);

fn events() -> Topic<u32, i64> {
    Topic::json("events").partitions(1)
}

fn names() -> Topic<u32, Text> {
    Topic::json("names").partitions(2)
}

fn shown(label: &'static str) -> impl Fn(&dyn std::fmt::Debug) -> Text + Copy {
    move |value| format!("{label} {value:?}").into()
}

/// Says each key's last time once that key has been quiet for a while.
struct Quiet(ValueState<u32, i64>);

impl Operator for Quiet {
    type Key = u32;
    type Input = i64;
    type Output = (u32, Option<i64>);

    fn process(&self, at: i64, cx: &mut Context<'_, u32, Self::Output>) -> Result<(), StepError> {
        self.0.set(cx, at);
        cx.set_timer(Clock::Event, "quiet", at + 25);
        Ok(())
    }

    fn on_timer(&self, _: Timer, cx: &mut Context<'_, u32, Self::Output>) -> Result<(), StepError> {
        let last = self.0.take(cx);
        cx.emit((*cx.key(), last));
        Ok(())
    }
}

/// A job with every kind of store, whose output does not depend on where rounds end.
fn every_store() -> Job {
    let job = Job::new("all");
    macro_rules! show {
        ($label:literal, $stream:expr) => {
            $stream.map(|value| shown($label)(&value)).write(&output())
        };
    }
    let (lookup, table) = (job.read_lookup("lookup", &names()), job.read_table("table", &names()));
    let timed = job.read_keyed(&events()).event_time(EventTime::of(|&at: &i64| at).lateness(TEN));
    let events = || timed.0.clone();
    show!("late", timed.1.clone().into_stream().map(|(_, at)| at));
    show!("tumbling", events().tumbling(TEN * 5).count("tumbling").into_stream());
    show!("sliding", events().sliding(TEN * 5).count("sliding").into_stream());
    show!("sessions", events().sessions(TEN * 3).count("sessions").into_stream());
    show!("first", events().deduplicate("firsts", Clock::Event, TEN * 5).into_stream());
    show!("pairs", events().join("pairs", events(), JoinWindow::within(TEN * 3)).into_stream());
    show!("as of", events().join_as_of("as-of", events().map_values(Some)).into_stream());
    show!("quiet", events().with_timers("timers").process(Quiet(job.value_state("last"))));
    show!("named", events().into_stream().look_up(&lookup, |(_, at)| *at as u32 % 30));
    show!("joined", events().join_table(&table.clone().load_first()).into_stream());
    show!(
        "called",
        events().call("calls", Call::new(|_, at, _| async move { Ok(at) })).into_stream()
    );
    let _ = table.group_by(|_, name| (name.clone(), ())).count("regrouped");
    let (list, map) = (job.list_state::<u32, i64>("list"), job.map_state::<u32, i64, ()>("map"));
    job.expire(&map, HOUR);
    show!(
        "kept",
        events().process_with(move |at, cx| {
            list.push(cx, at);
            let kept = (*cx.key(), list.len(cx), map.insert(cx, &(at % 4), ()));
            cx.emit(kept);
            Ok(())
        })
    );
    job
}

pub async fn feed(runtime: Runtime, part: std::ops::Range<i64>) -> App {
    let app = runtime.start(&every_store()).await.unwrap();
    if part.start == 0 {
        app.send_all(&names(), (0..30).map(|n| (n, format!("n{}", n % 3).into()))).await.unwrap();
        app.drain().await.unwrap();
    }
    // One is late, which only the watermark can tell.
    let records = part.map(|n| ((n * n % 23) as u32, if n == 200 { 5 } else { 1000 + n }));
    app.send_all(&events(), records).await.unwrap();
    app.drain().await.unwrap();
    app
}

async fn finish(app: App) {
    app.finish().await.unwrap();
    tokio::time::sleep(HOUR * 2).await;
    assert_eq!(app.stats().rounds_aborted, 0);
    app.shutdown().await.unwrap();
}

pub async fn sorted_output(clients: &[&Client]) -> Vec<String> {
    let mut lines = Vec::new();
    for client in clients {
        lines.extend(values(client, "out").await);
    }
    lines.sort();
    lines
}

/// The keys that each store's changelog leaves alive. A timer counts for each key that shares it.
pub async fn live_entries(client: &Client) -> Vec<(String, usize)> {
    let mut counts = Vec::new();
    for store in StoredJob::describe(client, "all").await.unwrap().stores {
        let mut live = std::collections::BTreeMap::new();
        for record in records(client, &store.changelog).await {
            live.insert(record.key, record.value);
        }
        let shared = |value: &semel::Bytes| semel_operators::engine::further_keys(value).len();
        let keys = |value| 1 + if store.name.ends_with(".writes") { shared(&value) } else { 0 };
        let count = live.into_values().flatten().map(keys).sum();
        counts.push((store.name, count));
    }
    counts
}

async fn exported(client: &Client, job: &str) -> (TempDir, PathBuf) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("job.semel");
    assert!(StoredJob::export(client, job, &path).await.unwrap() > 0);
    (dir, path)
}

#[tokio::test(start_paused = true)]
async fn every_kind_of_state_goes_on_with_other_shards_and_on_another_broker() {
    let whole = Client::in_memory();
    finish(feed(inline(&whole).shards(3), 0..400).await).await;
    let expected = (sorted_output(&[&whole]).await, live_entries(&whole).await);
    assert!(expected.0.contains(&"late 5".into()));

    for (clustered, shards, moves) in [
        ([false, false], 7, false),
        ([false, true], 2, true),
        ([true, false], 3, true),
        ([true, true], 5, false),
    ] {
        let on = |client: &Client, side: usize| match clustered[side] {
            true => inline(client).as_cluster(),
            false => inline(client),
        };
        let (old, other) = (Client::in_memory(), Client::in_memory());
        feed(on(&old, 0).shards(3), 0..200).await.shutdown().await.unwrap();
        let (_dir, path) = exported(&old, "all").await;
        let new = if moves { &other } else { &old };
        let job = Import::new(path).shards(shards).replace(!moves).run(new).await.unwrap();
        assert_eq!(job.shards, Some(shards));
        finish(feed(on(new, 1), 200..400).await).await;
        let output = sorted_output(&[&old, &other][..1 + usize::from(moves)]).await;
        assert_eq!(output, expected.0, "{clustered:?}, {shards} shards");
        assert_eq!(live_entries(new).await, expected.1, "{clustered:?}, {shards} shards");
    }
}

async fn counted(values: &[&str]) -> (Client, TempDir, PathBuf) {
    let client = Client::in_memory();
    let app = inline(&client).shards(2).start(&counter().0).await.unwrap();
    send(&app, values).await;
    app.drain().await.unwrap();
    app.shutdown().await.unwrap();
    let (dir, path) = exported(&client, "counter").await;
    (client, dir, path)
}

async fn refusal(import: Import, client: &Client) -> String {
    import.run(client).await.unwrap_err().to_string()
}

#[tokio::test(start_paused = true)]
async fn a_job_that_has_run_is_replaced_only_on_request_and_its_position_outlives_its_group() {
    let (client, _dir, path) = counted(&["a", "b", "a"]).await;
    assert!(refusal(Import::new(&path), &client).await.contains("--force"));
    Import::new(&path).job_id("copy").run(&client).await.unwrap();
    client.admin().delete_group("copy").await.unwrap();
    produce(&client, [ProducerRecord::new("in").value("c")]).await;
    assert_eq!(counts(inline(&client).job_id("copy")).await, tally(&["a", "b", "a", "c"]));
}

#[tokio::test(start_paused = true)]
async fn offsets_are_never_guessed_in_another_topic() {
    let (old, dir, path) = counted(&["a", "b"]).await;
    let mirror = async || {
        let client = Client::in_memory();
        create(&client, "in", 1).await;
        produce(&client, ["a", "b", "c"].map(|value| ProducerRecord::new("in").value(value))).await;
        client
    };
    let (new, at) = (mirror().await, |partition| TopicPartition::new("in", partition));
    assert!(refusal(Import::new(&path), &new).await.contains("it holds records"));
    assert!(refusal(Import::new(&path).offset(at(0), 4), &new).await.contains("from 0 to 3"));
    let stray = Import::new(&path).start_from(StartFrom::Latest).offset(at(1), 0);
    assert!(refusal(stray, &new).await.contains("does not read in-1"));
    assert_eq!(
        StoredJob::describe(&new, "counter").await.unwrap_err().kind(),
        ErrorKind::UnknownJob
    );
    Import::new(&path).offset(at(0), 2).run(&new).await.unwrap();
    assert_eq!(counts(inline(&new)).await, tally(&["a", "b", "c"]));

    produce(&old, [ProducerRecord::new("in").value("unread")]).await;
    let behind = dir.path().join("behind");
    StoredJob::export(&old, "counter", &behind).await.unwrap();
    assert!(refusal(Import::new(&behind), &Client::in_memory()).await.contains("not read all"));
    let new = mirror().await;
    Import::new(&behind).start_from(StartFrom::Latest).run(&new).await.unwrap();
    assert_eq!(counts(inline(&new)).await, tally(&["a", "b"]));
}

#[tokio::test]
async fn offsets_from_after_a_backup_are_not_used_in_its_restore() {
    let (client, dir, early) = counted(&["a"]).await;
    let (backup, late) = (dir.path().join("backup"), dir.path().join("late"));
    client.back_up(&backup).await.unwrap();
    produce(&client, [ProducerRecord::new("in").value("lost")]).await;
    counts(inline(&client)).await;
    StoredJob::export(&client, "counter", &late).await.unwrap();

    let restored = Client::open(&backup).await.unwrap();
    produce(&restored, [ProducerRecord::new("in").value("new")]).await;
    assert!(refusal(Import::new(&late).job_id("late"), &restored).await.contains("restored"));
    Import::new(&early).job_id("early").run(&restored).await.unwrap();
    assert_eq!(counts(inline(&restored).job_id("early")).await, tally(&["a", "new"]));
}

#[tokio::test(start_paused = true)]
async fn a_file_that_was_loaded_is_not_loaded_again_on_the_new_broker() {
    let files = tempfile::tempdir().unwrap();
    let load = async |client: &Client, text: &str| {
        std::fs::write(files.path().join("lines"), text).unwrap();
        let app = inline(client).start(&counter().0).await.unwrap();
        app.load(&input(), FileSource::text(files.path().join("lines"))).await.unwrap();
        app.drain().await.unwrap();
        app.shutdown().await.unwrap();
    };
    let (old, new) = (Client::in_memory(), Client::in_memory());
    load(&old, "a\nb\n").await;
    let (_dir, path) = exported(&old, "counter").await;
    for client in [&old, &new] {
        // On the old broker the import goes back in time, but the topic keeps the third line.
        if std::ptr::eq(client, &old) {
            load(&old, "a\nb\nc\n").await;
        }
        Import::new(&path).replace(true).run(client).await.unwrap();
        load(client, "a\nb\nc\n").await;
        assert_eq!(counts(inline(client)).await, tally(&["a", "b", "c"]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_damaged_file_is_refused_before_anything_changes() {
    let (client, dir, path) = counted(&["a", "b"]).await;
    let (whole, damaged) = (std::fs::read(&path).unwrap(), dir.path().join("damaged"));
    for at in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[at] ^= 0x41;
        for bytes in [&flipped[..], &whole[..at]] {
            std::fs::write(&damaged, bytes).unwrap();
            let error = refusal(Import::new(&damaged).replace(true), &client).await;
            assert!(error.contains(damaged.to_str().unwrap()), "{at}: {error}");
        }
    }
    assert_eq!(counts(inline(&client)).await, tally(&["a", "b"]));
}

#[tokio::test(start_paused = true)]
async fn an_import_that_is_cut_short_never_leaves_a_job_that_starts_wrong() {
    let mut refused = 0;
    for passed in 0.. {
        let (client, _dir, path) = counted(&["a", "b", "c", "a"]).await;
        let (faults, import) = (Faults::new(), Import::new(&path).shards(3).replace(true));
        (0..passed).for_each(|_| faults.inject(Target::Any, Fault::None));
        faults.inject(Target::Any, Fault::DelayReply(HOUR));
        let broken = faults.wrap(&client).unwrap();
        let outcome = tokio::time::timeout(TEN * 100, import.clone().run(&broken)).await;
        if let Err(error) = inline(&client).start(&counter().0).await {
            assert!(error.to_string().contains("cut short"), "{error}");
            refused += 1;
            import.run(&client).await.unwrap();
        }
        assert_eq!(counts(inline(&client)).await, tally(&["a", "b", "c", "a"]));
        if matches!(outcome, Ok(Ok(_))) {
            break;
        }
    }
    assert!(refused > 2);
}

async fn export_error(client: &Client, job: &str, dir: &Path) -> String {
    let error = StoredJob::export(client, job, dir.join("job")).await.unwrap_err().to_string();
    assert_eq!(std::fs::read_dir(dir).unwrap().count(), 0, "{error}");
    error
}

#[tokio::test(start_paused = true)]
async fn a_job_that_is_at_work_is_not_exported() {
    let (client, dir) = (Client::in_memory(), tempfile::tempdir().unwrap());
    let job = Job::new("calling");
    let never = Call::new(|_: Text, _: Text, _| std::future::pending::<Result<(), _>>());
    let _ = job.read(&input()).key_by(Text::clone).call("slow", never.timeout(HOUR));
    let app = inline(&client).start(&job).await.unwrap();
    send(&app, &["a"]).await;
    tokio::time::sleep(TEN).await;
    assert!(export_error(&client, "calling", dir.path()).await.contains("pending calls (1)"));

    let app = inline(&client).start(&counter().0).await.unwrap();
    let faults = Faults::new();
    (0..1000).for_each(|_| faults.inject(Target::Any, Fault::DelayReply(TEN)));
    let slow = faults.wrap(&client).unwrap();
    let work = async {
        loop {
            send(&app, &["a"]).await;
            // Long enough for the export to find the ends at rest, and far shorter than all of it.
            tokio::time::sleep(TEN * 5).await;
        }
    };
    tokio::select! {
        biased;
        error = export_error(&slow, "counter", dir.path()) => assert!(error.contains("is running"), "{error}"),
        () = work => {}
    }
}

#[tokio::test(start_paused = true)]
async fn a_store_that_is_keyed_by_windows_changes_shards() {
    let (client, job) = (Client::in_memory(), Job::new("windows"));
    let timed = job.read_keyed(&events()).event_time(EventTime::of(|&at: &i64| at)).0;
    let windows = timed.tumbling(TEN).count("tumbling").into_stream();
    let keys = windows.key_by(|(_, (window, _))| *window).count("keys");
    let app = inline(&client).shards(2).start(&job).await.unwrap();
    app.send_all(&events(), (0..100).map(|at| (at as u32 % 3, at))).await.unwrap();
    app.finish().await.unwrap();
    let before = app.query(&keys).entries().await.unwrap();
    app.shutdown().await.unwrap();

    let (_dir, path) = exported(&client, "windows").await;
    Import::new(path).shards(5).replace(true).run(&client).await.unwrap();
    let app = inline(&client).start(&job).await.unwrap();
    assert_eq!(before.len(), 10);
    for (window, _) in before {
        assert_eq!(app.query(&keys).get(&window).await.unwrap(), Some(3));
    }
}

/// Leaves a transaction open in the input, and gives its producer.
async fn open_transaction(client: &Client) -> Producer {
    let producer = client.producer(ProducerConfig::new().transactional_id("writer")).await.unwrap();
    producer.init_transactions().await.unwrap();
    producer.begin_transaction().unwrap();
    producer.send(ProducerRecord::new("in").value("open")).await.unwrap();
    producer.flush().await.unwrap();
    producer
}

#[tokio::test(start_paused = true)]
async fn drain_and_export_see_records_behind_an_open_transaction() {
    let (client, dir, _) = counted(&["a"]).await;
    let _stopped_writer = open_transaction(&client).await;
    write_input(&client, &["b"]).await;
    let early = dir.path().join("early");
    StoredJob::export(&client, "counter", &early).await.unwrap();
    let moved = Import::new(early).run(&Client::in_memory()).await;
    let drained = counts(inline(&client)).await;
    assert_eq!((moved.is_err(), drained), (true, tally(&["a", "b"])));

    let ((_dir, path), new) = (exported(&client, "counter").await, Client::in_memory());
    Import::new(path).run(&new).await.unwrap();
    assert_eq!(counts(inline(&new)).await, tally(&["a", "b"]));
}

#[tokio::test(start_paused = true)]
async fn drain_does_not_wait_for_a_transaction_that_holds_nothing_back() {
    let (client, ..) = counted(&["a"]).await;
    let writer = open_transaction(&client).await;
    assert_eq!(counts(inline(&client)).await, tally(&["a"]));
    writer.commit_transaction().await.unwrap();
    assert_eq!(counts(inline(&client)).await, tally(&["a", "open"]));
}

#[tokio::test(start_paused = true)]
async fn keys_whose_shape_misleads_keep_their_shards() {
    #[derive(Clone, PartialEq, Eq, Hash)]
    struct Odd(Text);
    impl Key for Odd {
        fn encode(&self, out: &mut Vec<u8>) {
            self.0.encode(out);
        }
        fn decode(input: &mut &[u8]) -> Option<Self> {
            Key::decode(input).map(Self)
        }
        fn shape() -> String {
            "u8".into()
        }
    }
    let (client, job) = (Client::in_memory(), Job::new("odd"));
    let _ = job.read(&input()).key_by(|text| Odd(text.clone())).count("counts");
    let app = inline(&client).start(&job).await.unwrap();
    send(&app, &refs(&random_values(1, 50, 50))).await;
    app.drain().await.unwrap();
    let (_dir, path) = exported(&client, "odd").await;
    let copy = Import::new(&path).job_id("copy");
    assert!(refusal(copy.clone().shards(3), &client).await.contains("keep the number of shards"));
    copy.run(&client).await.unwrap();
}
