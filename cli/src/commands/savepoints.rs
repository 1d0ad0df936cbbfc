//! `semel job savepoint`, `savepoints` and `rewind`.

use clap::Args;
use semel::cli::escaped;
use semel::cli::process::{Failure, say};
use semel::client::Client;
use semel::{Rewind, RewindPlan, StoredJob};
use serde::Serialize;

use super::job::moment;
use crate::kafka::Position;
use crate::output::{Cell, Report, Table, counted};
use crate::target::usage;

#[derive(Args)]
pub struct SavepointsArgs {
    /// The job's id
    job: String,
    /// Delete this savepoint, without asking; may be repeated
    #[arg(long, value_name = "ID")]
    pub delete: Vec<u64>,
}

#[derive(Args)]
pub struct RewindArgs {
    /// The job's id
    job: String,
    /// A savepoint's id, latest, earliest, or the last one up to a UTC time such as 2026-01-31T09:30:00Z
    #[arg(long, value_name = "SAVEPOINT", default_value = "latest")]
    to: Position,
    /// Go on although input that the job should read again is gone
    #[arg(long)]
    accept_loss: bool,
    /// Replace the job's state. Without this, only say what would be done again
    #[arg(long)]
    pub force: bool,
}

#[derive(Serialize)]
struct Savepoint {
    id: u64,
    time_ms: i64,
    scheduled: bool,
    bytes: u64,
}

impl From<semel::Savepoint> for Savepoint {
    fn from(semel::Savepoint { id, time_ms, is_scheduled, bytes, .. }: semel::Savepoint) -> Self {
        Self { id, time_ms, scheduled: is_scheduled, bytes }
    }
}

#[derive(Serialize)]
pub struct Taken {
    job: String,
    savepoint: Savepoint,
}

pub async fn take(client: &Client, job: String) -> Result<Taken, Failure> {
    Ok(Taken { savepoint: StoredJob::savepoint(client, &job).await?.into(), job })
}

impl Report for Taken {
    fn text(&self) -> String {
        let Savepoint { id, bytes, .. } = self.savepoint;
        format!("{}: took savepoint {id}, of {}\n", escaped(&self.job), counted(bytes, "byte"))
    }
}

#[derive(Serialize)]
pub struct Savepoints(Vec<Savepoint>);

impl SavepointsArgs {
    pub async fn run(self, client: &Client) -> Result<Savepoints, Failure> {
        for id in self.delete {
            StoredJob::delete_savepoint(client, &self.job, id).await?;
        }
        let savepoints = StoredJob::savepoints(client, &self.job).await?;
        Ok(Savepoints(savepoints.into_iter().map(Savepoint::from).collect()))
    }
}

impl Report for Savepoints {
    fn text(&self) -> String {
        let rows = self.0.iter().map(|it| {
            let by = Cell::text(if it.scheduled { "schedule" } else { "request" });
            [Cell::number(it.id), Cell::text(moment(it.time_ms)), Cell::number(it.bytes), by]
        });
        Table::new(["ID", "TIME", "BYTES", "TAKEN BY"], rows).to_string()
    }
}

#[derive(Serialize)]
pub struct Rewound {
    job: String,
    savepoint: Savepoint,
    inputs: Vec<Input>,
    outputs: Vec<Output>,
    late_records: u64,
    dead_letters: u64,
    calls: Vec<String>,
    added_stores: Vec<String>,
    removed_stores: Vec<String>,
}

#[derive(Serialize)]
struct Input {
    topic: String,
    partition: u32,
    from: i64,
    to: i64,
}

#[derive(Serialize)]
struct Output {
    topic: String,
    records: u64,
    sinks: Vec<String>,
}

impl RewindArgs {
    pub async fn run(self, client: &Client) -> Result<Rewound, Failure> {
        let Self { job, to, accept_loss, force } = self;
        let all = StoredJob::savepoints(client, &job).await?;
        let chosen = match to {
            Position::Earliest => all.first(),
            Position::Latest => all.last(),
            Position::Time(ms) => all.iter().rfind(|it| it.time_ms <= ms),
            Position::Offset(id) => all.iter().find(|it| it.id.try_into() == Ok(id)),
        };
        let Some(chosen) = chosen else {
            return Err(usage(match all.is_empty() {
                true => format!(
                    "job `{job}` has no savepoint. `semel job savepoint` and --savepoint-every take \
                     them, and `semel job reset` starts a job afresh"
                ),
                false => format!(
                    "job `{job}` has no such savepoint: `semel job savepoints {job}` lists them"
                ),
            }));
        };
        let rewind = Rewind::new(&job, chosen.id).accept_loss(accept_loss);
        if force {
            return Ok(Rewound::of(job, rewind.run(client).await?));
        }
        let plan = Rewound::of(job, rewind.plan(client).await?);
        plan.effects().lines().for_each(say);
        let (Rewound { job, savepoint, .. }, time) = (&plan, moment(plan.savepoint.time_ms));
        Err(format!(
            "rewinding {job} to savepoint {} of {time} deletes its present state for good, and does \
             all of the above; add --force to do it",
            savepoint.id
        )
        .into())
    }
}

impl Rewound {
    fn of(job: String, plan: RewindPlan) -> Self {
        let RewindPlan { late_records, dead_letters, calls, added_stores, removed_stores, .. } =
            plan;
        let inputs = plan.inputs.into_iter().map(|(at, again)| Input {
            topic: at.topic().into(),
            partition: at.partition(),
            from: again.end,
            to: again.start,
        });
        let outputs = plan.outputs.into_iter().map(|it| Output {
            topic: it.topic,
            records: it.records,
            sinks: it.sinks,
        });
        let (savepoint, inputs, outputs) =
            (plan.savepoint.into(), inputs.collect(), outputs.collect());
        Self {
            job,
            savepoint,
            inputs,
            outputs,
            late_records,
            dead_letters,
            calls,
            added_stores,
            removed_stores,
        }
    }

    /// A line for each thing that the next run does again.
    fn effects(&self) -> String {
        let mut lines = Vec::new();
        for Input { topic, partition, from, to } in self.inputs.iter().filter(|it| it.to < it.from)
        {
            lines.push(format!(
                "offsets {to} to {} of {topic}-{partition} are read again",
                from - 1
            ));
        }
        for Output { topic, records, sinks } in self.outputs.iter().filter(|it| it.records > 0) {
            let sinks = match &sinks[..] {
                [] => "any sink".into(),
                sinks => format!("the sinks {}", sinks.join(", ")),
            };
            let records = counted(*records, "record");
            lines.push(format!(
                "{topic} gets up to {records} a second time, as do its readers and {sinks}"
            ));
        }
        if !lines.is_empty() {
            lines.push("the topic of a table first gets the savepoint's rows, and tombstones for newer keys".into());
        }
        lines.extend(self.calls.iter().map(|step| {
            format!("the calls of `{step}` are made again, and may have new idempotency keys")
        }));
        if self.late_records > 0 {
            lines.push(format!(
                "up to {} are set aside again",
                counted(self.late_records, "late record")
            ));
        }
        let letters = counted(self.dead_letters, "dead letter");
        lines.push(format!("the dead letters that wait are replaced by the savepoint's {letters}"));
        lines.extend(self.added_stores.iter().map(|store| {
            format!(
                "the store `{store}` is newer than the savepoint, and starts as a new store does"
            )
        }));
        lines.extend(self.removed_stores.iter().map(|store| {
            format!("the savepoint has a store `{store}` that the job no longer has, so the next start needs its `rename_store`, or --drop-store {store}")
        }));
        lines.iter().map(|line| format!("{}\n", escaped(line))).collect()
    }
}

impl Report for Rewound {
    fn text(&self) -> String {
        format!(
            "{}: rewound to savepoint {}\n{}",
            escaped(&self.job),
            self.savepoint.id,
            self.effects()
        )
    }
}
