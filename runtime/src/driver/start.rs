//! What must happen before a job's driver starts: a handover from its earlier version, the rest of a
//! rewind, and rebuilds.

use std::sync::Arc;
use std::time::Duration;

use semel_client::{Action, Backoff};

use super::recovery::is_fenced_producer;
use super::state::rebuild::Rebuild;
use crate::Error;
use crate::job::{Deployment, Handover};
use crate::shard::Setback;
use crate::stored::republish::republish;

/// It doubles, so that instances which start together do not keep fencing each other.
const WAIT_FOR_OTHERS: Backoff =
    Backoff::new(Duration::from_millis(250), Duration::from_secs(3600));

/// Prepares a job, and again after each of those steps. The handover keeps the earlier version away, and must
/// live until this one has joined its group.
pub(crate) async fn when_ready<F: Future<Output = Result<Arc<Deployment>, Error>>>(
    prepare: impl Fn() -> F,
) -> Result<(Arc<Deployment>, Option<Handover>), Error> {
    let (mut backoff, mut handover) = (WAIT_FOR_OTHERS, None);
    loop {
        let job = prepare().await?;
        if job.unfilled.is_none() && job.replaces.is_none() && job.succession.replaced.is_empty() {
            return Ok((job, handover));
        }
        let outcome = Box::pin(take_step(&job, &mut handover)).await;
        job.cluster.iter().for_each(|cluster| cluster.instance.release());
        // A rebuild may meet schemas that the registry has yet to give.
        let needs_schema = job.plan.registry().is_some()
            && matches!(&outcome, Err(Setback::Replay(it)) if it.kind() == crate::ErrorKind::Step);
        match outcome.map_err(Setback::into_error) {
            Err(error) if error.is_waiting() => {}
            Err(error) if needs_schema => tracing::warn!(%error, "the rebuild has to wait"),
            Ok(true) => continue,
            Ok(false) => {}
            Err(error) if job.cluster.is_some() && is_fenced_producer(&error) => {}
            // The manifest tells whether it got through, and the next try has a new producer.
            Err(error) if job.client.is_remote() && is_outcome_unknown(&error) => {}
            Err(error) => return Err(error),
        }
        tracing::info!("the rebuild gave way to another instance, or was cut short; looking again");
        backoff.wait().await;
    }
}

fn is_outcome_unknown(error: &Error) -> bool {
    error.client_error().is_some_and(|error| error.action() == Action::OutcomeUnknown)
}

/// Says whether it got through.
async fn take_step(
    job: &Arc<Deployment>,
    handover: &mut Option<Handover>,
) -> Result<bool, Setback> {
    // Before a rebuild, which passes on only what differs from the stored rows.
    if !job.succession.replaced.is_empty() {
        return republish(job).await.map(|()| true).map_err(Setback::Fatal);
    }
    match (Rebuild::of(job), &job.replaces) {
        (Some(rebuild), None) => return rebuild.run().await,
        // A version that cannot start must not stop the one that runs.
        (Some(rebuild), Some(_)) => rebuild.check().await?,
        (None, _) => {}
    }
    handover.insert(Handover::ask(job).await).wait(job).await?;
    Ok(true)
}
