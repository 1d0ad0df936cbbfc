//! Semel's side of the comparison in `benches/peers`, which also loads every system's input and checks its output.

mod cache;
mod digest;
mod expected;
mod limits;
mod lines;
mod output;
#[path = "../../tests/nexmark/sql.rs"]
mod sql;
mod topics;
mod workloads;

use std::path::PathBuf;
use std::time::Instant;

use clap::{Args, Parser};
use semel::cli::JobArgs;
use semel::client::{Client, KafkaConfig};
use semel_benches::{rig, workload};

use workloads::Workload;

/// As the Rust peer has.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
enum Command {
    /// Prints the file of the input that these workloads share, and the digest of each one's right output
    Prepare {
        #[arg(required = true)]
        workloads: Vec<Workload>,
        #[arg(long)]
        records: usize,
        #[arg(long, default_value_t = workload::VOCABULARY)]
        vocabulary: usize,
        /// Where to keep the file and the digests for the next time
        #[arg(long)]
        cache: PathBuf,
    },
    /// Replaces all topics by a workload's input
    Load {
        workload: Workload,
        file: PathBuf,
        #[arg(long, default_value_t = 4)]
        partitions: u32,
        #[command(flatten)]
        broker: Broker,
    },
    /// Replaces all topics but a workload's input by its empty outputs
    Clear {
        workload: Workload,
        #[command(flatten)]
        broker: Broker,
    },
    /// Runs the job to the end of its input, and prints the seconds, CPU seconds and peak KiB
    Run {
        workload: Workload,
        /// Run until killed instead
        #[arg(long)]
        serve: bool,
        /// Write the query with the operators for tables
        #[arg(long)]
        on_tables: bool,
        #[command(flatten)]
        job: Box<JobArgs>,
    },
    /// Prints the digest of the committed output, and deletes all that the run has written
    Check {
        workload: Workload,
        #[command(flatten)]
        broker: Broker,
    },
    /// Prints the digest of what a file of differential dataflow's changes adds up to
    CheckChanges { workload: Workload, file: PathBuf },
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
    fn with_client(self, work: impl AsyncFnOnce(&Client)) {
        rig::tokio().block_on(async {
            let client = match self.data_dir {
                Some(directory) => Client::open(directory).await,
                None => Client::kafka(KafkaConfig::new(self.brokers.unwrap())).await,
            };
            let client = client.unwrap();
            work(&client).await;
            client.close().await.unwrap();
        });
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
        Command::Prepare { workloads, records, vocabulary, cache } => {
            let input = cache::input(&cache, workloads[0], records, vocabulary);
            println!("{}\n{}", input.display(), cache::digests(&input, &workloads).join("\n"));
        }
        Command::Load { workload, file, partitions, broker } => {
            broker.with_client(async |it| topics::load(it, workload, &file, partitions).await);
        }
        Command::Clear { workload, broker } => {
            broker.with_client(async |client| topics::clear(client, workload).await);
        }
        Command::Run { mut workload, serve, on_tables, job } => {
            if on_tables {
                workload = workload.on_tables().expect("it has no version on tables");
            }
            if serve {
                let _ = job.program(&workload.job()).run();
            } else {
                rig::tokio().block_on(run(workload, &job));
            }
        }
        Command::Check { workload, broker } => broker.with_client(async |client| {
            println!("{}", output::of_topics(client, workload).await);
            topics::clear(client, workload).await;
        }),
        Command::CheckChanges { workload, file } => {
            println!("{}", output::of_changes(&file, workload));
        }
        Command::Disk { records, directory } => limits::disk(records, &directory),
        Command::Transactions { directory } => limits::transactions(&directory),
    }
}
