//! A job under steady load with small segments, while its memory, open files and disk are sampled.
//!
//! It counts for each key and in windows, so its changelogs get updates and tombstones. A tenth of the
//! input transactions abort.

use std::path::Path;
use std::time::{Duration, Instant};

use semel::client::{Client, ProducerConfig, ProducerRecord};
use semel::{EventTime, Job, Runtime, Topic};

const KEYS: u64 = 50_000;
const TICK: Duration = Duration::from_millis(50);
const RECORDS_PER_TICK: u64 = 500;
const TICKS_PER_SAMPLE: u64 = 20;
const ROWS: u64 = 10;

async fn make_small(client: &Client) {
    for topic in client.admin().list_topics().await.unwrap() {
        let forgetting = match topic.compacted {
            true => ("delete.retention.ms", Some("60000")),
            false => ("retention.bytes", Some("2000000")),
        };
        let settings = [("segment.bytes", Some("262144")), forgetting];
        if !topic.name.starts_with("__") {
            client.admin().alter_topic(&topic.name, &settings).await.unwrap();
        }
    }
}

/// Resident bytes, open files, files in the directory and their bytes.
fn sample(dir: &Path) -> [u64; 4] {
    let (files, bytes) = files_below(dir);
    let open = std::fs::read_dir("/proc/self/fd").unwrap().count() as u64;
    [semel_benches::rig::memory_bytes("VmRSS"), open, files, bytes]
}

fn files_below(dir: &Path) -> (u64, u64) {
    let entries = std::fs::read_dir(dir).into_iter().flatten().flatten();
    let sizes = entries.map(|entry| match entry.metadata() {
        Ok(found) if found.is_dir() => files_below(&entry.path()),
        Ok(found) => (1, found.len()),
        // The cleaner has just removed it.
        Err(_) => (0, 0),
    });
    sizes.fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1))
}

pub async fn run(minutes: u64) {
    let (job, input) = (Job::new("soak"), Topic::<(), u64>::text("in"));
    let totals = job.read(&input).key_by(|n| n % KEYS).count("totals");
    totals.write(&Topic::text("totals"));
    // Ten records to the millisecond, as they are sent.
    let (timed, _late) = job.read(&input).event_time(EventTime::of(|&n| n as i64 / 10));
    let windows = timed.key_by(|n| n % KEYS).tumbling(Duration::from_secs(10)).count("windows");
    windows.map_values(|(_, count)| count).write(&Topic::text("windows"));

    let dir = tempfile::tempdir_in(super::SCRATCH).unwrap();
    let app = Runtime::embedded(dir.path()).threads(2).start(&job).await.unwrap();
    make_small(app.client()).await;
    let config = ProducerConfig::new().transactional_id("load");
    let producer = app.client().producer(config).await.unwrap();
    producer.init_transactions().await.unwrap();

    println!("minute  records read  memory MiB  open files  files  disk MiB");
    let (started, mut clock) = (Instant::now(), tokio::time::interval(TICK));
    let (ticks, mut committed, mut most) = (minutes * 60_000 / TICK.as_millis() as u64, 0, [0; 4]);
    for tick in 1..=ticks {
        clock.tick().await;
        producer.begin_transaction().unwrap();
        for n in tick * RECORDS_PER_TICK..(tick + 1) * RECORDS_PER_TICK {
            let value = n.to_string();
            let record = ProducerRecord::new("in").partition(n as u32 % 4).value(&value);
            producer.send(record).await.unwrap();
        }
        producer.flush().await.unwrap();
        if tick % 10 == 0 {
            producer.abort_transaction().await.unwrap();
        } else {
            producer.commit_transaction().await.unwrap();
            committed += RECORDS_PER_TICK;
        }
        if tick % TICKS_PER_SAMPLE == 0 {
            let now = sample(dir.path());
            most = std::array::from_fn(|at| now[at].max(most[at]));
        }
        if tick % (ticks / ROWS) == 0 {
            let [memory, open, files, disk] = std::mem::take(&mut most);
            let (minute, read) = (started.elapsed().as_secs_f64() / 60.0, app.stats().records_read);
            println!("{minute:6.1}{read:14}{:12}{open:12}{files:7}{:10}", memory >> 20, disk >> 20);
        }
    }
    app.drain().await.unwrap();
    app.shutdown().await.unwrap();

    let app = Runtime::embedded(dir.path()).state_dir(dir.path().join("anew")).start(&job).await;
    let totals = app.unwrap().query(&totals).entries().await.unwrap();
    assert_eq!(totals.iter().map(|(_, count)| count).sum::<u64>(), committed);
    println!("state rebuilt from the compacted changelog counts all {committed} committed records");
}
