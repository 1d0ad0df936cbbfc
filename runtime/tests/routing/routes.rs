//! Outputs that records choose.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use semel::client::{Client, NewTopic};
use semel::codec::{Codec, Decoder, Encoder, Utf8};
use semel::testing::{Input, TestDriver};
use semel::{ErrorKind, Job, OnError, Routes, Runtime, StepError, Text, Topic};

use crate::support::*;

fn by_key(routes: &Routes<Text, i64>, on_error: OnError) -> Job {
    let job = Job::new("out.job").on_error(on_error);
    job.read_keyed(&numbers("out.in").partitions(1)).route(routes, |key, _| key.clone());
    job
}

#[test]
fn each_record_reaches_its_topic_once_and_in_order_through_crashes_and_spills() {
    for seed in 0..3 {
        let (job, input) = (Job::new("router"), numbers("in"));
        let [copies, running, totals] =
            ["copy.", "running.", "total."].map(|it| Routes::new(numbers(it).partitions(2)));
        let records = job.read_keyed(&input);
        records.clone().route(&copies, |_, value| value % 7);
        let sums = records.clone().every_update().sum("running", |value| *value);
        sums.updates().route(&running, |key, _| key.len());
        records.sum("totals", |value| *value).route(&totals, |key| key.len());

        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().to_owned();
        let cramped = move |it: Runtime| it.shards(3).state_memory(64 << 10).state_dir(&path);
        let mut test = TestDriver::start_with(&job, cramped).unwrap();
        test.crash_at_random(seed);
        let (mut rng, mut sums) = (fastrand::Rng::with_seed(seed), BTreeMap::<Text, i64>::new());
        let mut model = BTreeMap::<(String, Text), Vec<i64>>::new();
        for step in 1..=5 {
            let mut record =
                || (Text::from(rng.u32(..step * 400).to_string()), i64::from(rng.u32(..step + 2)));
            let records = Vec::from_iter((0..500).map(|_| record()));
            for (key, value) in &records {
                let sum = sums.entry(key.clone()).or_default();
                *sum += value;
                model.entry((format!("copy.{}", value % 7), key.clone())).or_default().push(*value);
                model
                    .entry((format!("running.{}", key.len()), key.clone()))
                    .or_default()
                    .push(*sum);
            }
            test.send_all(&input, records).unwrap();
        }
        let (mut found, mut last) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
        for suffix in 0..7 {
            for topic in [copies.topic(suffix), running.topic(suffix)] {
                for (key, value) in test.read(&topic).unwrap() {
                    found.entry((topic.name().to_owned(), key)).or_default().push(value);
                }
            }
            for (key, value) in test.read(&totals.topic(suffix)).unwrap() {
                assert_eq!(key.len(), suffix);
                last.insert(key, value);
            }
        }
        assert!(found == model && last == sums, "seed {seed}");
        assert!(dir.path().join("router").exists(), "nothing was spilled");
    }
}

#[test]
fn a_name_that_is_not_allowed_fails_its_record_and_nothing_else() {
    let (routes, input) = (Routes::new(numbers("out.")).max_topics(3), numbers("out.in"));
    let mut test = TestDriver::start(&by_key(&routes, OnError::DeadLetter)).unwrap();
    let long = "x".repeat(100_000);
    let cases = [
        ("a.b", ""),
        ("a_b", "could not tell it from the topic out.a.b"),
        ("", "nothing after the prefix"),
        ("a/b", "'/' is not an ASCII letter"),
        ("é\n", "'é' is not an ASCII letter"),
        (&long, "the most is 249"),
        ("job-manifest", "jobs keep such names"),
        ("other-changelog.sums", "jobs keep such names"),
        ("in", "the job uses it for something else"),
        ("z", ""),
        ("y", ""),
        ("b", "the limit for out.* is 3 topics"),
        ("z", ""),
    ];
    test.send_all(&input, cases.iter().zip(0..).map(|((key, _), at)| (Text::from(*key), at)))
        .unwrap();
    let letters = test.dead_letters().unwrap();
    let expected = Vec::from_iter(cases.iter().map(|it| it.1).filter(|it| !it.is_empty()));
    assert_eq!(letters.len(), expected.len());
    for (letter, expected) in letters.iter().zip(expected) {
        assert!(letter.error.contains(expected), "{}", letter.error);
    }
    assert_eq!(test.read_values(&routes.topic("z")).unwrap(), [9, 12]);

    // The limit counts the topics of earlier runs, and a letter goes on once there is room.
    test.restart().unwrap();
    test.send(&input, "b".into(), 13).unwrap();
    assert!(test.dead_letters().unwrap()[0].error.contains("max_topics"));
    test.restart_as(&by_key(&routes.clone().max_topics(4), OnError::DeadLetter)).unwrap();
    test.resend_dead_letters().unwrap();
    assert_eq!(test.read_values(&routes.topic("b")).unwrap(), [11, 13]);

    let mut test = TestDriver::start(&by_key(&routes, OnError::Stop)).unwrap();
    let error = test.send(&input, "a b".into(), 0).unwrap_err();
    assert_eq!((error.kind(), error.step()), (ErrorKind::Step, Some("route out.*")));
}

#[tokio::test(start_paused = true)]
async fn many_new_names_cost_one_replay_and_a_deleted_topic_is_created_again() {
    let (client, routes) = (Client::in_memory(), Routes::new(numbers("out.").partitions(1)));
    let records = Vec::from_iter((0..90).map(|at| (format!("k{at}"), at)));
    put(&client, "out.in", &records).await;
    client.admin().create_topic(NewTopic::new("out.k7").partitions(3)).await.unwrap();
    let app = inline(&client).start(&by_key(&routes, OnError::Stop)).await.unwrap();
    soon(app.drain()).await;
    assert_eq!(topics(&client, "out.k").await.len(), 90);
    assert_eq!(app.stats().rounds_aborted, 1);
    assert_eq!(app.read(&routes.topic("k7")).await.unwrap(), pairs(&[("k7", 7)]));

    delete(&client, "out.k7").await;
    put(&client, "out.in", &[("k7", 70), ("k8", 80)]).await;
    soon(app.drain()).await;
    assert_eq!(app.read(&routes.topic("k7")).await.unwrap(), pairs(&[("k7", 70)]));
    assert_eq!(app.read(&routes.topic("k8")).await.unwrap(), pairs(&[("k8", 8), ("k8", 80)]));
    assert_eq!(app.monitor().status().await.to_string(), "Running and caught up");
}

#[test]
fn a_record_that_is_undone_creates_no_topic_and_codecs_see_only_names_that_exist() {
    struct Watching(Arc<AtomicUsize>);
    impl Codec<i64> for Watching {
        fn encode(&self, value: &i64, out: &mut Encoder<'_>) -> Result<(), StepError> {
            self.0.fetch_add(usize::from(out.topic() != "out.good"), Ordering::Relaxed);
            Utf8.encode(value, out)
        }
        fn decode(&self, input: &Decoder<'_>) -> Result<i64, StepError> {
            Utf8.decode(input)
        }
    }
    let others = Arc::new(AtomicUsize::new(0));
    let routes = Routes::new(Topic::new("out.", Utf8, Watching(others.clone()))).max_topics(1);
    let (job, input) =
        (Job::new("undone").on_error(OnError::DeadLetter), numbers("in").partitions(1));
    let records = job.read_keyed(&input);
    records.clone().route(&routes, |key: &Text, _| key.clone());
    _ = records.values().try_inspect(|value| if *value < 0 { Err("negative") } else { Ok(()) });
    let mut test = TestDriver::start(&job).unwrap();
    test.send_all(&input, pairs(&[("bad", -1), ("good", 1), ("surplus", 2)])).unwrap();
    assert_eq!(test.read_values(&routes.topic("good")).unwrap(), [1]);
    assert_eq!((test.dead_letters().unwrap().len(), others.load(Ordering::Relaxed)), (2, 0));
}

#[test]
fn a_deletion_follows_its_row_and_a_program_chooses_partitions() {
    let (job, input) =
        (Job::new("parts").on_error(OnError::DeadLetter), numbers("in").partitions(1));
    let (routes, output) =
        (Routes::new(numbers("rows.").partitions(5)), numbers("out").partitions(3));
    let last = |_: &Text, out: &mut semel::Outgoing<'_>| out.set_partition(out.partitions() - 1);
    job.read_table("rows", &input).route_with(&routes, Text::clone, last);
    let direct = numbers("direct").partitions(1);
    job.read_keyed(&direct).write_with(&output, |_, &value, out| {
        if value != 100 {
            out.set_partition(value as u32);
        }
    });
    let mut test = TestDriver::start(&job).unwrap();
    test.send(&input, "a".into(), 1).unwrap();
    test.send_all(&input, [Input::tombstone("a".into())]).unwrap();
    let rows = test.read_records(&routes.topic("a")).unwrap();
    assert_eq!(
        Vec::from_iter(rows.iter().map(|it| (it.partition, it.value))),
        [(4, Some(1)), (4, None)]
    );

    let usual = semel::internal::partition_for_key(b"k", 3);
    let (one, other) = (i64::from((usual + 1) % 3), i64::from((usual + 2) % 3));
    test.send_all(&direct, [one, other, 100, 3].map(|value| (Text::from("k"), value))).unwrap();
    let written = test.read_records(&output).unwrap();
    let written =
        BTreeMap::from_iter(written.iter().map(|it| (it.value.unwrap(), i64::from(it.partition))));
    assert_eq!(written, BTreeMap::from([(one, one), (other, other), (100, usual.into())]));
    assert!(test.dead_letters().unwrap()[0].error.contains("topic out has no partition 3"));
}

#[test]
fn mistakes_are_refused_and_the_setup_has_prefixed_rights() {
    let setup = |job: &Job| Runtime::embedded("unused").setup(job).map_err(|it| it.to_string());
    for (routes, expected) in [
        (Routes::new(numbers("")), "cannot be the prefix"),
        (Routes::new(numbers("__")), "cannot be the prefix"),
        (Routes::new(numbers("out.*")), "cannot be the prefix"),
        (Routes::new(numbers("out.")).max_topics(0), "use 1 to 10000"),
    ] {
        assert!(setup(&by_key(&routes, OnError::Stop)).unwrap_err().contains(expected));
    }
    for pattern in ["in", "in\\..+", "in.[a", "in.***"] {
        let job = summing(semel::Pattern::new(numbers(pattern))).0;
        assert!(setup(&job).unwrap_err().contains("is not a pattern"), "{pattern}");
    }
    let job = Job::new("both");
    let records = job.read_keyed_matching(&inputs());
    records.clone().route(&Routes::new(numbers("out.")), |key, _| key.clone());
    let script = setup(&job).unwrap().to_string();
    for line in [
        "--operation Read --operation DescribeConfigs --topic 'in.' --resource-pattern-type prefixed",
        "--operation Create --operation Read --operation Write --operation DescribeConfigs --topic 'out.' --resource-pattern-type prefixed",
        "--topic 'both-positions.matched' --partitions 1",
    ] {
        assert!(script.contains(line) && !script.contains("in.*"), "{script}");
    }
    records.route(&Routes::new(numbers("out.eu.")), |key, _| key.clone());
    assert!(setup(&job).unwrap_err().contains("none starts another"));
}

#[tokio::test(start_paused = true)]
async fn a_codec_that_waits_for_each_topics_schema_costs_one_more_replay() {
    #[derive(Default)]
    struct Registering(std::sync::Mutex<std::collections::BTreeSet<String>>);
    impl Codec<i64> for Registering {
        fn encode(&self, value: &i64, out: &mut Encoder<'_>) -> Result<(), StepError> {
            match self.0.lock().unwrap().insert(out.topic().into()) {
                true => Err(semel_operators::engine::waiting("the schema is on its way".into())),
                false => Utf8.encode(value, out),
            }
        }
        fn decode(&self, input: &Decoder<'_>) -> Result<i64, StepError> {
            Utf8.decode(input)
        }
    }
    let routes = Routes::new(Topic::new("out.", Utf8, Registering::default()).partitions(1));
    let client = Client::in_memory();
    put(&client, "out.in", &Vec::from_iter((0..20).map(|at| (format!("k{at}"), at)))).await;
    let app = inline(&client).start(&by_key(&routes, OnError::Stop)).await.unwrap();
    soon(app.drain()).await;
    assert_eq!(app.stats().rounds_aborted, 2);
    for at in 0..20 {
        let key = Text::from(format!("k{at}"));
        assert_eq!(app.read(&routes.topic(&key)).await.unwrap(), [(key, at)]);
    }
}
