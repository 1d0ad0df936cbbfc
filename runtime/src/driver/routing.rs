//! What the driver does when a round lacks a topic, or one has gone.

use super::Driver;
use super::intake::overtaken::is_out_of_range;
use crate::job::routing::is_unknown_topic;
use crate::shard::Setback;
use crate::{Error, ErrorKind};

impl Driver {
    /// Gives up a closed round that has left out records, once it has created their topics.
    pub(super) async fn check_routed(&mut self) -> Result<(), Setback> {
        let mut unrouted = std::mem::take(&mut self.round.kept.unrouted);
        if unrouted.is_empty() {
            return Ok(());
        }
        let postponed = unrouted.postponed.take();
        self.job.create_routed(unrouted).await?;
        let error = match postponed {
            Some(cause) => Error::new(ErrorKind::Step, &cause)
                .caused_by(&semel_operators::engine::waiting(cause)),
            None => Error::topics_changed("records have chosen new topics"),
        };
        Err(Setback::Replay(error))
    }

    /// Turns the end of the job into a replay, if the cause is that a matched or routed topic was deleted.
    pub(super) async fn excuse_deletion(&mut self, setback: Setback) -> Setback {
        match setback {
            Setback::Fatal(error)
                if self.job.has_changing_topics()
                    && (is_unknown_topic(&error) || is_out_of_range(&error)) =>
            {
                self.judge_deletion(error).await.unwrap_or_else(Setback::from)
            }
            setback => setback,
        }
    }

    async fn judge_deletion(&mut self, error: Error) -> Result<Setback, Error> {
        self.job.check_fixed_topics().await?;
        self.job.refresh_outputs().await?;
        Ok(if *self.job.find_matches().await? != *self.job.matches() {
            Setback::Replay(Error::topics_changed(error))
        } else if is_unknown_topic(&error) {
            // It was an output, or the brokers of a cluster do not agree yet.
            Setback::Replay(error)
        } else {
            Setback::Fatal(error)
        })
    }
}
