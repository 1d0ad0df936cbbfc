//! Starts one session after another, for as long as waiting can help.

use std::time::Duration;

use semel_client::Backoff;
use tokio::time::Instant;

use super::commit::Tally;
use super::fault::Fault;
use super::names::literal;
use super::position::Keys;
use super::server::{Slot, try_lock};
use super::session::{Lessons, Session};
use super::wire::{Purpose, connect};
use super::{Postgres, publication, topics};
use crate::app::prepare::prepared;
use crate::job::Deployment;
use crate::job::topics::Writes;
use crate::source::Positions;
use crate::source::feed::Feed;
use crate::{Error, ErrorKind, Loaded, Monitor};

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_secs(5));
/// After this long, a session's failure is a new one.
const LONG_SESSION: Duration = Duration::from_secs(30);
/// So many aborts of a long transaction in a row are no accident.
const MAX_CUTS: u32 = 3;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Until {
    Stopped,
    /// It has all that the database had committed when it was first reached.
    CaughtUp,
}

impl Postgres {
    pub(crate) async fn run(
        &self,
        (job, positions): (&Deployment, &Positions),
        monitor: &Monitor,
        until: Until,
    ) -> Result<Loaded, Error> {
        let (slot, names) = (self.slot_name(&job.id)?, self.table_names()?);
        let meter = job.meter.add_source(&slot).ok_or_else(|| {
            let message = format!(
                "the job runs a source with slot {slot} already: give that one all tables, or this \
                 one another name with `Postgres::slot`"
            );
            Error::new(ErrorKind::Invalid, message)
        })?;
        for table in &self.tables {
            prepared(monitor, &table.topic.name, &*table.preparation).await?;
        }
        let session = Session {
            source: self,
            job,
            positions,
            slot: &slot,
            names: &names,
            meter: &meter,
            until,
        };
        let (mut lessons, mut tally) = (Lessons::new(self.tables.len()), Tally::default());
        let (mut backoff, mut cuts) = (BACKOFF, 0);
        loop {
            let (commits, began) = (tally.commits, Instant::now());
            // Only where the records are read can rounds be kept from splitting a transaction.
            let moves = until == Until::Stopped && job.cluster.is_some();
            let mut is_working = job.arrivals.is_working.subscribe();
            if moves {
                meter.lock().stands_by = true;
                _ = is_working.wait_for(|&it| it).await;
            }
            let outcome = tokio::select! {
                biased;
                Ok(()) = async { is_working.wait_for(|&it| !it).await.map(drop) }, if moves => continue,
                outcome = session.run(&mut lessons, &mut tally) => outcome,
            };
            let Err(fault) = outcome else {
                return Ok(Loaded { records: tally.records, earlier_records: 0 });
            };
            if tally.commits > commits {
                lessons.stale.fill(None);
                cuts = 0;
            }
            let mut state = meter.lock().clone();
            if tally.commits > commits || began.elapsed() > LONG_SESSION {
                backoff.reset();
            }
            let cause = match fault.sorted() {
                Fault::Away(cause) => Some(cause),
                Fault::Cut { is_timeout: false, error } if cuts + 1 < MAX_CUTS => {
                    cuts += 1;
                    Some(error.to_string())
                }
                Fault::NeedsRows(table) => {
                    lessons.needs_rows[table] = true;
                    None
                }
                Fault::Stale(table, reason) => {
                    lessons.stale[table] = Some(reason);
                    None
                }
                Fault::Altered => None,
                fault => return Err(fault.into_error()),
            };
            if let Some(cause) = cause {
                if state.trouble.is_none() {
                    tracing::warn!(slot, cause, "the source will try again");
                }
                state.failed(cause);
            }
            (state.uncommitted, state.stands_by) = (None, false);
            *meter.lock() = state;
            backoff.wait().await;
        }
    }

    pub(crate) async fn drop_slot(&self, job: (&Deployment, &Positions)) -> Result<(), Error> {
        let slot = self.slot_name(&job.0.id)?;
        self.try_drop_slot(job, &slot).await.map_err(Fault::into_error)
    }

    /// The position goes first, since a slot without one is harmless to the next start.
    async fn try_drop_slot(&self, job: (&Deployment, &Positions), slot: &str) -> Result<(), Fault> {
        let (client, mut connection) =
            (&job.0.client, connect(&self.address, Purpose::Queries).await?);
        if !try_lock(&mut connection, slot).await? {
            return Err(Fault::fatal(format!(
                "slot {slot} is in use: stop every instance of the job"
            )));
        }
        let exists = Slot::find(&mut connection, slot).await?.is_some();
        let keys = Keys { slot, topics: &topics::ensure(client, &self.tables).await? };
        let mut feed = Feed::open(job, keys.all(), true).await?;
        feed.commit(Writes::new(), keys.forgotten()).await?;
        client.replicated().await?;
        if exists {
            connection
                .query(&format!("SELECT pg_drop_replication_slot({})", literal(slot)))
                .await?;
        }
        tracing::info!("{} slot {slot}", if exists { "dropped" } else { "there is no" });
        publication::drop_if_own(&mut connection, slot).await
    }
}
