//! Semel's side of the comparison in `benches/peers`, which also loads every system's input and checks its output.

mod digest;
mod expected;
mod limits;
#[path = "../../tests/nexmark/sql.rs"]
mod sql;
mod workloads;

use std::path::PathBuf;
use std::time::Instant;

use clap::{Args, Parser};
use semel::cli::JobArgs;
use semel::client::{Client, KafkaConfig, NewTopic, ProducerConfig};
use semel_benches::{rig, workload};

use workloads::Workload;

#[derive(Parser)]
enum Command {
    /// Replaces all topics by a workload's input, and prints the digest of the right output
    Load {
        workload: Workload,
        #[arg(long)]
        records: usize,
        #[arg(long, default_value_t = 4)]
        partitions: u32,
        #[arg(long, default_value_t = workload::VOCABULARY)]
        vocabulary: usize,
        #[command(flatten)]
        broker: Broker,
    },
    /// Runs the job to the end of its input, and prints the seconds, CPU seconds and peak KiB
    Run {
        workload: Workload,
        /// Run until killed instead
        #[arg(long)]
        serve: bool,
        #[command(flatten)]
        job: Box<JobArgs>,
    },
    /// Prints the digest of the committed output, and deletes all that the run has written
    Check {
        workload: Workload,
        #[command(flatten)]
        broker: Broker,
    },
    /// Prints the seconds that the disk takes to write that many records of the pass-through
    Disk { records: usize, directory: PathBuf },
    /// Prints the seconds of a sync, and of a transaction over 1 and over 64 partitions
    Transactions { directory: PathBuf },
}

#[derive(Args)]
#[group(required = true, multiple = false)]
struct Broker {
    #[arg(long)]
    brokers: Option<String>,
    #[arg(long)]
    data_dir: Option<PathBuf>,
}

impl Broker {
    async fn connect(self) -> Client {
        match self.data_dir {
            Some(directory) => Client::open(directory).await,
            None => Client::kafka(KafkaConfig::new(self.brokers.unwrap())).await,
        }
        .unwrap()
    }
}

async fn load(client: &Client, workload: Workload, lines: &[&str], partitions: u32) {
    reset(client, workload, &[], partitions).await;
    let producer = client.producer(ProducerConfig::new()).await.unwrap();
    for (number, line) in lines.iter().enumerate() {
        producer.send(workload.record(number, line, partitions)).await.unwrap();
    }
    producer.close().await.unwrap();
}

/// Leaves only the workload's topics, all of them empty but `kept`.
async fn reset(client: &Client, workload: Workload, kept: &[&str], partitions: u32) {
    let admin = client.admin();
    for topic in admin.list_topics().await.unwrap() {
        if !topic.name.starts_with("__") && !kept.contains(&&*topic.name) {
            admin.delete_topic(&topic.name).await.unwrap();
        }
    }
    for name in workload.outputs().into_iter().chain(workload.inputs().iter().copied()) {
        if !kept.contains(&name) {
            admin.create_topic(NewTopic::new(name).partitions(partitions)).await.unwrap();
        }
    }
}

async fn run(workload: Workload, args: &JobArgs) {
    let job = workload.job();
    let app = args.runtime(&job).start(&job).await.unwrap();
    let (started, cpu_before) = (Instant::now(), rig::cpu_time());
    assert_eq!(app.stats().records_read, 0, "the clock starts before the work");
    if workload.has_event_time() { app.finish().await } else { app.drain().await }.unwrap();
    let (time, cpu) = (started.elapsed(), rig::cpu_time() - cpu_before);
    println!("{} {} {}", time.as_secs_f64(), cpu.as_secs_f64(), rig::memory_bytes("VmHWM") >> 10);
    app.shutdown().await.unwrap();
}

fn main() {
    // `cargo bench` runs every benchmark with this flag.
    if std::env::args().any(|argument| argument == "--bench") {
        return eprintln!("benches/peers/run starts this program");
    }
    match Command::parse() {
        Command::Load { workload, records, partitions, vocabulary, broker } => {
            let text = workload.generate(records, vocabulary);
            let lines: Vec<_> = text.lines().collect();
            rig::tokio().block_on(async {
                let client = broker.connect().await;
                load(&client, workload, &lines, partitions).await;
                client.close().await.unwrap();
            });
            println!("{}", expected::of(workload, &lines));
        }
        Command::Run { workload, serve: true, job } => drop(job.program(&workload.job()).run()),
        Command::Run { workload, job, .. } => rig::tokio().block_on(run(workload, &job)),
        Command::Check { workload, broker } => rig::tokio().block_on(async {
            let client = broker.connect().await;
            println!("{}", digest::of_output(&client, workload).await);
            let input = client.admin().describe_topic(workload.inputs()[0]).await.unwrap();
            let partitions = input.topic_partitions().len() as u32;
            reset(&client, workload, workload.inputs(), partitions).await;
            client.close().await.unwrap();
        }),
        Command::Disk { records, directory } => limits::disk(records, &directory),
        Command::Transactions { directory } => limits::transactions(&directory),
    }
}
