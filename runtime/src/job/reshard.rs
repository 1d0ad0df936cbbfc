//! Brings what a job has stored to the number of shards that it is started with.

use std::time::Duration;

use semel_client::{Action, Backoff};
use tokio::time::Instant;

use super::change::{Change, Verdict, has_members};
use super::cluster;
use super::manifest::Manifest;
use super::notes::Notes;
use crate::stored::{reshard, switch};
use crate::{Error, ErrorKind};

/// It doubles, so that instances which start together do not keep fencing each other.
const WAIT_FOR_OTHERS: Backoff = Backoff::new(Duration::from_millis(250), Duration::from_secs(60));
/// Longer than the session of an instance that has died.
const MEMBERS_PATIENCE: Duration = Duration::from_secs(15);
const MEMBERS_INTERVAL: Duration = Duration::from_millis(500);

impl Change<'_> {
    /// As [`check`](Self::check), and then changes the shards. It first settles a change or a rewind that
    /// was cut short. A job that does not fit its state is refused before anything is moved.
    pub async fn check_and_reshard(&self) -> Result<(Verdict, Option<Manifest>), Error> {
        let Self { client, job, plan, .. } = *self;
        let (mut backoff, mut deadline) = (WAIT_FOR_OTHERS, None);
        loop {
            let (verdict, stored) = self.check().await?;
            let shards = stored.as_ref().and_then(|it| it.shards).zip(self.shards);
            let outcome = match (&stored, shards.filter(|(was, is)| was != is)) {
                (Some(old), _) if !old.is_settled() => {
                    Box::pin(switch::settle(client, job, self.instance.is_some())).await
                }
                (Some(_), Some((was, is))) if has_members(client, job, None).await? => {
                    if Instant::now() >= *deadline.get_or_insert(Instant::now() + MEMBERS_PATIENCE)
                    {
                        let message = format!(
                            "job `{job}` is running with {was} shards, so it cannot change to {is}: \
                             stop every instance and standby first, or start with --shards {was}"
                        );
                        return Err(Error::new(ErrorKind::Incompatible, message));
                    }
                    tokio::time::sleep(MEMBERS_INTERVAL).await;
                    continue;
                }
                // The switch takes away what shows that the job has been stopped for too long.
                (Some(_), Some((was, is)))
                    if verdict.wanted.notes.iter().any(Notes::awaits_any_refill) =>
                {
                    let message = format!(
                        "job `{job}` must read a table again, so it cannot change to {is} shards yet: \
                         start it once with --shards {was}"
                    );
                    return Err(Error::new(ErrorKind::Incompatible, message));
                }
                (Some(old), Some((_, is))) => {
                    // A start that was cut short may have left some that no manifest names.
                    let sharded = self.instance.iter().flat_map(|_| cluster::topics(job, plan, is));
                    let sharded = sharded.map(|topic| topic.name).collect();
                    Box::pin(reshard::reshard(client, job, old, is, sharded)).await
                }
                _ => return Ok((verdict, stored)),
            };
            match outcome {
                Err(error) if self.instance.is_some() && is_worth_another_look(&error) => {
                    tracing::info!(%error, "the change of shards gave way, or was cut short; looking again");
                    backoff.wait().await;
                }
                outcome => outcome?,
            }
        }
    }
}

/// The manifest tells how far it got, or who else is at work.
fn is_worth_another_look(error: &Error) -> bool {
    let action = error.client_error().map(semel_client::Error::action);
    error.kind() == ErrorKind::Fenced
        || matches!(action, Some(Action::OutcomeUnknown | Action::Abort))
}
