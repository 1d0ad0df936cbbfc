//! Several jobs in one service.

use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::process::ExitCode;
use std::sync::{Arc, Mutex, RwLock};

use clap::Parser;
use semel::cli::JobArgs;
use semel::client::Client;
use semel::client::testing::{in_memory, power_cut};
use semel::{ErrorKind, EventTime, HttpConfig, Job, Routes, Runtime, Service, Table, Text};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::support::*;

fn adder(name: &str) -> (Job, Table<Text, i64>) {
    let job = Job::new(name);
    let checked = job.read_keyed(&numbers(format!("{name}.in"))).map_values(|value| {
        assert!(value >= 0, "a negative value");
        value
    });
    let sums = checked.sum("sums", |value| *value);
    (job, sums)
}

/// Adds up the values that fall into each second, and writes the sum at the time of that second.
fn seconds(name: &str, input: &str, output: &str) -> Job {
    let job = Job::new(name);
    let values = job.read_keyed(&numbers(input).partitions(1));
    let values = values.map_values(|ms| if ms < 0 { panic!("a negative value") } else { ms });
    let (timed, _) = values.event_time(EventTime::of(|ms: &i64| *ms));
    let sums = timed.tumbling(SECOND).sum("sums", |ms| *ms);
    sums.map_values(|(_, sum)| sum).write(&numbers(output).partitions(1));
    job
}

async fn memory(service: &Service, job: &str) -> f64 {
    let metrics = service.metrics().await;
    let samples = &metrics.iter().find(|it| it.name == "semel_state_memory_bytes").unwrap().samples;
    samples.iter().filter(|it| it.labels[0] == ("job_id", job.into())).map(|it| it.value).sum()
}

#[tokio::test(start_paused = true)]
async fn jobs_that_feed_each_other_match_a_model_through_crashes_and_spills() {
    for seed in 0..2 {
        let (mut client, dir) = (in_memory(seed), tempfile::tempdir().unwrap());
        let (router, (adder, sums)) = (Job::new("router"), summing(inputs()));
        router.read_keyed(&numbers("all")).route(&Routes::new(numbers("in.")), |_, it| *it / 20);
        let start = async |client: &Client| {
            let runtime = inline(client).state_memory(128 << 10).state_dir(dir.path());
            runtime.start_all(&[&adder, &router]).await.unwrap()
        };
        let (mut rng, mut model) = (fastrand::Rng::with_seed(seed), BTreeMap::<Text, i64>::new());
        let mut service = start(&client).await;
        for step in 1..=6 {
            let records = Vec::from_iter(
                (0..500).map(|_| (rng.u32(..700).to_string(), rng.i64(0..step * 20))),
            );
            put(&client, "all", &records).await;
            for (key, value) in records {
                *model.entry(format!("in.{}/{key}", value / 20).into()).or_default() += value;
            }
            tokio::time::sleep(SECOND * rng.u32(..2)).await;
            for _ in 0..rng.u32(..200) {
                tokio::task::yield_now().await;
            }
            client = power_cut(&client).unwrap();
            for app in service.apps() {
                app.abandon().await;
            }
            service = start(&client).await;
        }
        soon(service.drain()).await;
        let found = soon(service.app("sums").unwrap().query(&sums).entries()).await;
        assert!(found == Vec::from_iter(model), "seed {seed}");
        assert!(dir.path().join("sums").exists(), "nothing was spilled");
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_borrows_memory_and_gives_it_back_while_it_is_idle() {
    const TOTAL: f64 = (1 << 20) as f64;
    let (client, dir) = (Client::in_memory(), tempfile::tempdir().unwrap());
    let ((first, sums), (second, _)) = (adder("first"), adder("second"));
    let runtime = inline(&client).state_memory(1 << 20).state_dir(dir.path());
    let service = runtime.start_all(&[&first, &second]).await.unwrap();
    let mut keys = 0;
    let mut grow = async |job: &str, until: f64| {
        while memory(&service, job).await < until {
            put(
                &client,
                &format!("{job}.in"),
                &Vec::from_iter((keys..keys + 300).map(|it| (it.to_string(), 1))),
            )
            .await;
            soon(service.app(job).unwrap().drain()).await;
            keys += 300;
            assert!(keys < 30_000, "{job} cannot grow");
        }
    };
    grow("first", 0.7 * TOTAL).await;
    grow("second", 0.35 * TOTAL).await;
    tokio::time::sleep(SECOND).await;
    assert!(memory(&service, "first").await + memory(&service, "second").await <= TOTAL);
    assert_eq!(soon(service.apps()[0].query(&sums).get("0")).await, Some(1));
}

async fn get(address: SocketAddr, path: &str, token: &str) -> (u16, String) {
    let mut stream = tokio::net::TcpStream::connect(address).await.unwrap();
    let request =
        format!("GET {path} HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\n\r\n");
    stream.write_all(request.as_bytes()).await.unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).await.unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    (head[9..12].parse().unwrap(), body.trim_end().into())
}

#[tokio::test]
async fn a_failure_shows_on_the_one_console_and_the_other_jobs_go_on() {
    const TOKEN: &str = "0123456789abcdef";
    let (client, (good, _), (bad, _)) = (Client::in_memory(), adder("good"), adder("bad"));
    let runtime = inline(&client).threads(1).http(HttpConfig::new("127.0.0.1:0").token(TOKEN));
    let service = runtime.start_all(&[&good, &bad]).await.unwrap();
    let address = service.http_addr().unwrap();
    let get = async |path| get(address, path, TOKEN).await;
    assert_eq!(get("/readyz").await, (200, "2 running".into()));
    put(&client, "bad.in", &[("k", -1)]).await;
    assert!(failure(service.app("bad").unwrap()).await.contains("a negative value"));
    put(&client, "good.in", &[("k", 5)]).await;
    assert!(service.drain().await.unwrap_err().to_string().starts_with("job `bad`: step"));

    assert_eq!(get("/jobs/good/state/sums/k").await, (200, "5".into()));
    assert_eq!(get("/healthz").await, (200, "1 failed, 1 running".into()));
    assert_eq!(get("/readyz").await.0, 503);
    assert_eq!(get("/jobs/bad/healthz").await, (503, "failed".into()));
    let metrics = get("/metrics").await.1;
    assert!(metrics.contains("semel_ready{job_id=\"good\"} 1\nsemel_ready{job_id=\"bad\"} 0"));
    assert_eq!(metrics.matches("# TYPE semel_ready ").count(), 1);
    let jobs: serde_json::Value = serde_json::from_str(&get("/api/jobs").await.1).unwrap();
    assert_eq!([&jobs[0]["name"], &jobs[1]["phase"]], ["good", "failed"]);
    assert!(get("/").await.1.contains("jobs.js") && get("/jobs/good/").await.1.contains("main.js"));
    assert_eq!((get("/jobs.js").await.0, get("/jobs/other/").await.0), (200, 404));
    for path in ["/metrics", "/api/jobs", "/jobs/good/state/sums/k", "/jobs/good/api/overview"] {
        assert_eq!(self::get(address, path, "wrong").await.0, 401, "{path}");
    }
    assert_eq!(service.shutdown().await.unwrap_err().kind(), ErrorKind::Step);
    assert!(tokio::net::TcpStream::connect(address).await.is_err());
}

#[tokio::test]
async fn jobs_share_their_threads_and_a_step_that_blocks_them_all_holds_up_no_other_job() {
    let (client, gate) = (Client::in_memory(), Arc::new(RwLock::new(())));
    let (threads, (entered, mut has_entered)) =
        (Arc::new(Mutex::new(BTreeSet::new())), tokio::sync::mpsc::unbounded_channel());
    let [slow, quick] = ["slow", "quick"].map(|name| {
        let (job, gate, threads, entered) =
            (Job::new(name), gate.clone(), threads.clone(), entered.clone());
        let values = job.read_keyed(&numbers(format!("{name}.in"))).map_values(move |value| {
            threads.lock().unwrap().insert(format!("{:?}", std::thread::current().id()));
            if value < 0 && entered.send(()).is_ok() {
                drop(gate.read());
            }
            value
        });
        values.write(&numbers(format!("{name}.out")));
        job
    });
    let service = inline(&client).threads(1).start_all(&[&slow, &quick]).await.unwrap();
    for app in service.apps() {
        put(&client, &format!("{}.in", app.job_id()), &[("k", 1)]).await;
        soon(app.drain()).await;
    }
    assert_eq!(threads.lock().unwrap().len(), 1);

    let (open, opened) = std::sync::mpsc::channel::<()>();
    let (closed, is_closed) = tokio::sync::oneshot::channel();
    std::thread::spawn(move || {
        let _closed = gate.write();
        _ = (closed.send(()), opened.recv());
    });
    is_closed.await.unwrap();
    put(&client, "slow.in", &[("k", -1)]).await;
    has_entered.recv().await;
    put(&client, "quick.in", &[("k", 2)]).await;
    let drained = tokio::time::timeout(SECOND * 20, service.apps()[1].drain()).await;
    drained.expect("it waited for the other job's step").unwrap();
    let output = service.apps()[1].read(&numbers("quick.out")).await.unwrap();
    assert_eq!(output, pairs(&[("k", 1), ("k", 2)]));
    drop(open);
    soon(service.shutdown()).await;
}

#[tokio::test(start_paused = true)]
async fn a_job_is_finished_after_those_that_feed_it_and_not_if_one_has_failed() {
    let (first, second) = (seconds("first", "a", "b"), seconds("second", "b", "c"));
    let client = Client::in_memory();
    let service = inline(&client).start_all(&[&second, &first]).await.unwrap();
    put(&client, "a", &[("k", 100), ("k", 200), ("k", 1500)]).await;
    soon(service.finish()).await;
    let sums = service.apps()[0].read(&numbers("c")).await.unwrap();
    assert_eq!(sums, pairs(&[("k", 300), ("k", 1500)]));

    let client = Client::in_memory();
    let service = inline(&client).start_all(&[&second, &first]).await.unwrap();
    put(&client, "a", &[("k", 100), ("k", 1500)]).await;
    soon(service.drain()).await;
    put(&client, "a", &[("k", -1)]).await;
    assert_eq!(service.finish().await.unwrap_err().kind(), ErrorKind::Step);
    assert_eq!(service.apps()[0].read(&numbers("c")).await.unwrap(), []);
}

#[tokio::test]
async fn a_service_that_cannot_start_says_why_and_frees_its_directory() {
    let (dir, (a, _), (b, _)) = (tempfile::tempdir().unwrap(), adder("a"), adder("b"));
    let runtime = || runtime_at(dir.path());
    for (runtime, jobs, expected) in [
        (runtime(), &[][..], "at least one job"),
        (runtime(), &[&a, &a], "two jobs are named `a`"),
        (runtime().job_id("x"), &[&a, &b], "cannot have one job id"),
        (runtime().state_memory(100 << 10), &[&a, &b], "64 KiB for each"),
    ] {
        assert!(runtime.start_all(jobs).await.unwrap_err().to_string().contains(expected));
    }
    runtime().start(&b).await.unwrap().shutdown().await.unwrap();
    let changed = Job::new("b");
    changed.read_keyed(&numbers("b.in")).write(&numbers("a.in").partitions(7));
    let error = runtime().start_all(&[&a, &changed]).await.unwrap_err();
    assert!(error.kind() == ErrorKind::Incompatible && error.to_string().starts_with("job `b`"));

    changed.drop_store("sums");
    let start =
        async move { runtime_at(dir.path()).start_all(&[&a, &changed]).await.map(|it| (it, dir)) };
    let (service, _dir) = tokio::spawn(start).await.unwrap().unwrap();
    assert_eq!(service.client().admin().describe_topic("a.in").await.unwrap().partitions, 7);
    service.shutdown().await.unwrap();
}

fn runtime_at(dir: &std::path::Path) -> Runtime {
    Runtime::embedded(dir).threads(1).shards(2)
}

#[test]
fn a_program_runs_its_jobs_in_turn_and_its_status_tells_of_a_failure() {
    #[derive(Parser)]
    struct Command {
        #[command(flatten)]
        job: JobArgs,
    }
    let (dir, tokio) = (tempfile::tempdir().unwrap(), tokio::runtime::Runtime::new().unwrap());
    let (first, second) = (seconds("first", "a", "b"), seconds("second", "b", "c"));
    let run = |flags: &[&str]| {
        let usual = ["service", "--shards", "2", "--data-dir", dir.path().to_str().unwrap()];
        let args = Command::parse_from(usual.iter().chain(flags)).job;
        args.service("both").job(&second).job(&first).run()
    };
    let append_and_read = |records: &[(&str, i64)]| {
        tokio.block_on(async {
            let client = Client::open(dir.path()).await.unwrap();
            put_in_order(&client, "a", records).await;
            let reader = inline(&client).start(&adder("reader").0).await.unwrap();
            put_in_order(&client, "c", &[]).await;
            let sums = reader.read(&numbers("c")).await.unwrap();
            reader.shutdown().await.unwrap();
            client.close().await.unwrap();
            sums
        })
    };
    append_and_read(&[("k", 100), ("k", 200), ("k", 1500)]);
    for wrong in [["--job-id", "x"], ["--drop-store", "sums"]] {
        assert_eq!(run(&wrong), ExitCode::from(2));
    }
    assert_eq!(run(&["--finish", "--drop-store", "first/old"]), ExitCode::SUCCESS);
    assert_eq!(append_and_read(&[("k", -1)]), pairs(&[("k", 300), ("k", 1500)]));
    assert_eq!(run(&["--drain"]), ExitCode::FAILURE);
}
