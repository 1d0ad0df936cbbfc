//! The time from opening a directory after `kill -9` to a first write and a first read.

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use semel::client::{Client, ConsumerConfig, NewTopic, ProducerConfig, ProducerRecord};

/// The first argument of a child process.
pub const CHILD: &str = "--child";

const TOPIC: &str = "log";
const PARTITIONS: u32 = 16;
const RUNS: usize = 5;
const RECORD: [u8; 1024] = [b'x'; 1024];

/// Writes this much in bulk, says so, and goes on with writes that are small enough to fill the journal.
pub async fn write_until_killed(dir: &str, gib: u64) {
    let client = Client::open(dir).await.unwrap();
    let producer = client.producer(ProducerConfig::new()).await.unwrap();
    for number in 0.. {
        let partition = (number % u64::from(PARTITIONS)) as u32;
        let record = ProducerRecord::new(TOPIC).partition(partition).value(&RECORD);
        producer.send(record).await.unwrap();
        if number >= gib << 20 && number % 64 == 0 {
            producer.flush().await.unwrap();
        }
        if number == gib << 20 {
            println!("written");
        }
    }
}

fn write_and_kill(dir: &Path, gib: u64) {
    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([CHILD, &gib.to_string()]).arg(dir).stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let said = BufReader::new(child.stdout.take().unwrap()).lines().next();
    std::thread::sleep(Duration::from_millis(fastrand::u64(500..1_000)));
    child.kill().unwrap();
    child.wait().unwrap();
    assert!(said.is_some(), "the writer failed");
}

async fn start(dir: &Path) -> Duration {
    let started = Instant::now();
    let client = Client::open(dir).await.unwrap();
    let producer = client.producer(ProducerConfig::new()).await.unwrap();
    producer.send(ProducerRecord::new(TOPIC).partition(0).value("first")).await.unwrap();
    producer.close().await.unwrap();
    let partitions = client.admin().describe_topic(TOPIC).await.unwrap().topic_partitions();
    let mut consumer = client.consumer(ConsumerConfig::new()).await.unwrap();
    let end = consumer.end_offsets(&partitions).await.unwrap().get(&partitions[0]).unwrap();
    consumer.assign(&partitions[..1]).await.unwrap();
    consumer.seek(&partitions[0], end - 1).unwrap();
    assert_eq!(consumer.recv().await.unwrap().value.unwrap(), "first");
    let elapsed = started.elapsed();
    client.close().await.unwrap();
    elapsed
}

pub async fn run(gib: u64) {
    let dir = tempfile::tempdir_in(super::SCRATCH).unwrap();
    let client = Client::open(&dir).await.unwrap();
    client.admin().create_topic(NewTopic::new(TOPIC).partitions(PARTITIONS)).await.unwrap();
    client.close().await.unwrap();
    println!("GiB added  least ms  median ms  most ms");
    for gib in [0, gib] {
        let mut times = Vec::new();
        for run in 0..RUNS {
            write_and_kill(dir.path(), if run == 0 { gib } else { 0 });
            times.push(start(dir.path()).await.as_millis());
        }
        times.sort();
        println!("{gib:9}{:10}{:11}{:9}", times[0], times[RUNS / 2], times[RUNS - 1]);
    }
}
