use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::{ArgGroup, Args, Parser, value_parser};
use semel_operators::Job;

use super::kafka::KafkaArgs;
use super::process::WrongUsage;
use super::size::parse_size;
use super::{Program, ServiceProgram, parse_duration};
use crate::settings::MAX_SHARDS;
use crate::{Guarantee, Runtime, StateStore};

const KEPT_SAVEPOINTS: u16 = 7;

/// The flags that every job takes. To add your own, put this in a clap 4 parser with
/// `#[command(flatten)]`.
#[derive(Args, Clone, Debug)]
#[command(about = None, long_about = None, next_help_heading = "Job options")]
#[cfg_attr(feature = "listen", command(mut_group("ListenArgs", |flags| flags.requires("listen").conflicts_with("brokers"))))]
#[command(mut_group("DiskArgs", |flags| flags.conflicts_with("brokers")))]
#[command(mut_group("ReplicaArgs", |flags| flags.conflicts_with("brokers")))]
#[command(group(ArgGroup::new("shared").args(["brokers", "replica"])))]
pub struct JobArgs {
    /// Where the state is kept, and without --brokers the built-in broker's data [default: semel-data/JOB]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,

    /// Stop when all committed input is processed
    #[arg(long)]
    pub(super) drain: bool,

    /// As --drain, and take the input as complete, which closes every window
    #[arg(long)]
    pub(super) finish: bool,

    /// exactly-once, at-least-once or at-most-once
    #[arg(long, value_name = "NAME", default_value_t)]
    guarantee: Guarantee,

    /// Names the consumer group and prefixes the job's own topics [default: the job's name]
    #[arg(long, value_name = "NAME")]
    job_id: Option<String>,

    /// How many parts the keys are divided into; a change moves the state [default: the last run's, or 16]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(MAX_SHARDS)))]
    shards: Option<u32>,

    /// Take a savepoint this often, for `semel job rewind` [default: never]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    savepoint_every: Option<Duration>,

    /// How many of those savepoints to keep [default: 7]
    #[arg(long, value_name = "N", requires = "savepoint_every", value_parser = value_parser!(u16).range(1..))]
    keep_savepoints: Option<u16>,

    /// Worker threads [default: one for each core]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..))]
    threads: Option<u16>,

    /// Memory for state, beyond which it spills to disk [default: 1GiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    state_memory: Option<usize>,

    /// What keeps state on disk: lsm, or sled in a build with that feature
    #[arg(long, value_name = "NAME", default_value_t)]
    state_store: StateStore,

    /// The most input, output or changed state in one transaction [default: 16MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_round_size: Option<usize>,

    /// How long a transaction works before it commits, while more input waits [default: 100ms]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    max_round_time: Option<Duration>,

    /// The least time between commits, to trade latency for fewer writes [default: none]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    min_round_interval: Option<Duration>,

    /// Let a store's values lose a field that this version does not have, as in a rollback
    #[arg(long, value_name = "STORE:FIELD", value_parser = parse_field)]
    drop_field: Vec<(String, String)>,

    /// Delete a store that this version does not have, as in a rollback
    #[arg(long, value_name = "STORE")]
    drop_store: Vec<String>,

    /// Keep a copy of the state, and work only while no other instance does; needs --brokers or --replica
    #[arg(long, requires = "shared")]
    standby: bool,

    /// Move a sink back to where it parts from its restored topic; its error gives the code
    #[arg(long, value_name = "CODE")]
    move_sink: Vec<String>,

    /// Drop the replication slot of each PostgreSQL source, forget its position, and exit
    #[cfg(feature = "postgres")]
    #[arg(long, conflicts_with_all = ["drain", "finish", "standby"])]
    pub(super) drop_slot: bool,

    /// Print the pipeline as a Mermaid flowchart, and exit
    #[arg(long)]
    print_graph: bool,

    #[command(flatten)]
    http: super::HttpArgs,

    #[command(flatten)]
    disk: super::DiskArgs,

    #[command(flatten)]
    replica: super::ReplicaArgs,

    #[command(flatten)]
    pub(super) kafka: KafkaArgs,

    #[cfg(feature = "listen")]
    #[command(flatten)]
    listener: super::ListenArgs,
}

impl JobArgs {
    /// Parses the program's arguments, or prints the usage and exits.
    pub fn from_env() -> Self {
        #[derive(Parser)]
        struct Command {
            #[command(flatten)]
            job: JobArgs,
        }
        Command::parse().job
    }

    /// The runtime that the flags describe, for a program that manages the job itself. With
    /// `--print-setup` or `--print-graph` it prints that and exits, as `--help` does.
    pub fn runtime(&self, job: &Job) -> Runtime {
        let runtime = self.configure(job);
        self.kafka.exit_if_printing(|| Ok(vec![runtime.setup(job)?]));
        runtime
    }

    fn configure(&self, job: &Job) -> Runtime {
        self.drop_field.iter().for_each(|(store, field)| job.drop_field(store, field));
        self.drop_store.iter().for_each(|store| job.drop_store(store));
        let id = self.job_id.clone().unwrap_or_else(|| job.name());
        self.exit_if_drawing(&[job]);
        self.runtime_named(&id).job_id(id)
    }

    /// The runtime for a job or a service, whose name is that of its data directory unless one is given.
    fn runtime_named(&self, name: &str) -> Runtime {
        let data_dir = self.data_dir.clone().unwrap_or_else(|| Path::new("semel-data").join(name));
        let mut runtime = self.kafka.runtime(data_dir).guarantee(self.guarantee);
        runtime = runtime.state_store(self.state_store).standby(self.standby);
        runtime = self.move_sink.iter().fold(runtime, Runtime::move_sink);
        if let Some(shards) = self.shards {
            runtime = runtime.shards(shards);
        }
        if let Some(every) = self.savepoint_every {
            runtime =
                runtime.savepoints(every, self.keep_savepoints.unwrap_or(KEPT_SAVEPOINTS).into());
        }
        if let Some(threads) = self.threads {
            runtime = runtime.threads(threads.into());
        }
        if let Some(bytes) = self.state_memory {
            runtime = runtime.state_memory(bytes);
        }
        if let Some(bytes) = self.disk.max_disk_bytes() {
            runtime = runtime.max_disk_bytes(bytes);
        }
        if let Some(replica) = self.replica.config() {
            runtime = runtime.replica(replica);
        }
        if let Some(bytes) = self.max_round_size {
            runtime = runtime.max_round_bytes(bytes);
        }
        if let Some(time) = self.max_round_time {
            runtime = runtime.max_round_time(time);
        }
        if let Some(interval) = self.min_round_interval {
            runtime = runtime.min_round_interval(interval);
        }
        #[cfg(feature = "listen")]
        if let Some(config) = self.listener.config() {
            runtime = runtime.listen(config);
        }
        #[cfg(feature = "http")]
        if let Some(config) = self.http.config() {
            runtime = runtime.http(config);
        }
        runtime
    }

    fn exit_if_drawing(&self, jobs: &[&Job]) {
        if self.print_graph {
            let graphs = Vec::from_iter(jobs.iter().map(|job| job.to_mermaid()));
            super::process::print_and_exit("the graph", &graphs.join("\n"));
        }
    }

    /// A program of several jobs, which share a broker, threads, memory and a console. Its data is in
    /// `semel-data/NAME` unless `--data-dir` is given.
    pub fn service(&self, name: &str) -> ServiceProgram {
        ServiceProgram::new(self.clone(), name)
    }

    pub(super) fn part_of_service(&self, name: &str, job: &Job) -> Program {
        Program::new(self.runtime_named(name), job.clone(), self)
    }

    /// As [`runtime`](Self::runtime), for a service.
    pub(super) fn service_runtime(&self, name: &str, jobs: &[&Job]) -> Result<Runtime, WrongUsage> {
        if self.job_id.is_some() {
            return Err(WrongUsage(
                "this program has several jobs, so it takes no --job-id".into(),
            ));
        }
        let find = |store: &str| {
            let (id, store) = store.split_once('/').unwrap_or_default();
            let found = jobs.iter().find(|job| job.name() == id).map(|job| (job, store.to_owned()));
            found.ok_or_else(|| {
                let ids = Vec::from_iter(jobs.iter().map(|job| job.name())).join(", ");
                WrongUsage(format!("give a store as JOB/STORE, where the job is one of {ids}"))
            })
        };
        for (store, field) in &self.drop_field {
            find(store).map(|(job, store)| job.drop_field(&store, field))?;
        }
        for store in &self.drop_store {
            find(store).map(|(job, store)| job.drop_store(&store))?;
        }
        semel_operators::engine::agree_on_topics(jobs);
        self.exit_if_drawing(jobs);
        Ok(self.runtime_named(name))
    }

    /// The whole program around a job, as the flags describe it.
    pub fn program(&self, job: &Job) -> Program {
        Program::new(self.configure(job), job.clone(), self)
    }
}

fn parse_field(text: &str) -> Result<(String, String), &'static str> {
    let (store, field) =
        text.split_once(':').ok_or("give a store and a field, such as accounts:note")?;
    Ok((store.into(), field.into()))
}

#[test]
fn the_times_of_a_round_reach_the_runtime() {
    use clap::{Args, FromArgMatches};
    let flags = ["job", "--max-round-time", "7ms", "--min-round-interval", "3s"];
    let matches = JobArgs::augment_args(clap::Command::new("job")).get_matches_from(flags);
    let runtime = JobArgs::from_arg_matches(&matches).unwrap().runtime(&Job::new("job"));
    let shown = format!("{runtime:?}");
    assert!(shown.contains("max_round_time: 7ms") && shown.contains("min_round_interval: 3s"));
}
