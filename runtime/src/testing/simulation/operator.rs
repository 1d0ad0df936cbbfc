//! What a person does to a job, and does again when a crash cuts it short.

use std::future::pending;
use std::path::{Path, PathBuf};
use std::time::Duration;

use semel_client::Client;
use tokio::time::sleep;

use super::instance::{self, Mortal};
use super::roles::is_from_faults;
use super::world::World;
use crate::support::blocking::IN_PLACE;
use crate::testing::letters;
use crate::{Error, ErrorKind, Import, StartFrom, StoredJob};

const RETRY_PAUSE: Duration = Duration::from_millis(300);
const MAX_SHARDS: u32 = 3;

/// What an operator can do to the job of a [`Simulation`](super::Simulation).
#[derive(Clone, Debug)]
pub enum Operation {
    /// Starts the job's next [version](super::Simulation::version). It stops the job first, or lets a
    /// cluster hand over.
    Deploy,
    /// Stops the job, exports it to this file, and imports that with another number of shards.
    Move(PathBuf),
    /// Stops the job, dismisses its dead letters, and resets it to the start of its input.
    Reset,
    /// Sends its dead letters back while it runs.
    Resend,
}

impl Operation {
    /// Tries until it is done, or until the job has to run first, and says which. The job then runs again.
    pub(super) async fn perform(&self, world: &World<'_>) -> bool {
        world.tell(self.names().0, "");
        let mut hands_over =
            matches!(self, Self::Deploy) && world.conditions.is_cluster() && world.one_in(2);
        let mut crashes = if world.conditions.is_clean() { 0 } else { world.pick(0..3) };
        let mut was_cut_short = false;
        let is_done = loop {
            if std::mem::take(&mut hands_over) {
                world.tell("deploy beside the running version", "");
                world.update_place(|place| place.is_handing_over = true);
            } else if !matches!(self, Self::Resend) {
                stop_job(world).await;
            }
            let process = world.machine.process();
            let crash = async {
                if crashes == 0 {
                    pending::<()>().await;
                }
                for _ in 0..world.pick(1..self.most_changes()) {
                    process.changing().await;
                }
            };
            let attempt = IN_PLACE.scope((), self.attempt(world, process.client(), was_cut_short));
            let result =
                tokio::select! { biased; result = attempt => Some(result), () = crash => None };
            drop(process);
            match result {
                Some(Ok(is_done)) => break is_done,
                Some(Err(error)) if asks_for_drain(world, &error) => break false,
                Some(Err(error)) => {
                    let problem = format!("the {} failed: {error}", self.names().0);
                    if !is_passing(world, &error) {
                        world.fail(problem.clone());
                    }
                    world.last_error.replace(Some(problem));
                    sleep(RETRY_PAUSE).await;
                }
                None => {
                    world.tell(self.names().1, "");
                    (crashes, was_cut_short) = (crashes - 1, true);
                }
            }
        };
        if world.place.get().is_handing_over {
            world.replace_processes();
        }
        world.update_place(|place| {
            (place.is_job_down, place.is_handing_over, place.has_export) = Default::default();
        });
        is_done
    }

    async fn attempt(
        &self,
        world: &World<'_>,
        client: &Client,
        was_cut_short: bool,
    ) -> Result<bool, Error> {
        let (job, place) = (&world.until(|| world.job_topics.get()).await.job, world.place.get());
        match self {
            Self::Deploy => {
                drop(Mortal(instance::start(world, client, place.version + 1).await?.0));
                world.update_place(|place| place.version += 1);
            }
            Self::Move(file) => {
                if was_cut_short && world.one_in(2) && starts_as_before(world, client).await? {
                    return Ok(false);
                }
                relocate(world, client, job, file).await?;
            }
            Self::Reset => {
                StoredJob::reset(client, job, StartFrom::Earliest).await?;
            }
            Self::Resend => letters::resend(client, job).await?,
        }
        Ok(true)
    }

    fn names(&self) -> (&'static str, &'static str) {
        match self {
            Self::Deploy => ("deploy", "interrupted deploy"),
            Self::Move(_) => ("export and import", "interrupted export or import"),
            Self::Reset => ("reset", "interrupted reset"),
            Self::Resend => ("resend", "interrupted resend"),
        }
    }

    /// About how many changes it asks of the broker.
    fn most_changes(&self) -> usize {
        match self {
            Self::Deploy => 10,
            Self::Move(_) => 24,
            Self::Reset => 20,
            Self::Resend => 4,
        }
    }
}

async fn stop_job(world: &World<'_>) {
    if !world.place.get().is_job_down {
        world.update_place(|place| place.is_job_down = true);
        // That may not be long enough for a clean stop.
        sleep(Duration::from_millis(world.pick(1..200) as u64)).await;
    }
    // As when each command opens the data directory in turn.
    world.replace_processes();
}

async fn relocate(world: &World<'_>, client: &Client, job: &str, file: &Path) -> Result<(), Error> {
    if !world.place.get().has_export {
        // If an earlier run's file stays, the export says so.
        _ = std::fs::remove_file(file);
        StoredJob::export(client, job, file).await?;
        world.update_place(|place| place.has_export = true);
    }
    let shards = world.place.get().shards % MAX_SHARDS + 1;
    Import::new(file).shards(shards).replace(true).run(client).await?;
    world.update_place(|place| place.shards = shards);
    Ok(())
}

/// An operator may give up and start the job. That has to be refused unless its state is whole.
async fn starts_as_before(world: &World<'_>, client: &Client) -> Result<bool, Error> {
    match instance::start(world, client, world.place.get().version).await {
        Ok((app, _)) => {
            drop(Mortal(app));
            Ok(true)
        }
        Err(error) if error.kind() == ErrorKind::Incompatible => Ok(false),
        Err(error) => Err(error),
    }
}

/// A cluster's instances tell each other their watermarks whenever shards move, even after a drain.
fn asks_for_drain(world: &World<'_>, error: &Error) -> bool {
    world.conditions.is_cluster() && error.to_string().contains("--drain first")
}

/// Whether waiting is the answer: faults end, and so does a dead instance's session.
fn is_passing(world: &World<'_>, error: &Error) -> bool {
    let conditions = &world.conditions;
    (!conditions.is_clean() && is_from_faults(error))
        || (conditions.is_cluster() && error.to_string().contains("stop every instance"))
}
