//! Writes what the decoder has made, and commits it with the position.

use std::convert::Infallible;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::Lsn;
use super::decode::{Piece, Pieces};
use super::fault::Fault;
use super::lookout::Lookout;
use super::position::{Head, Keys};
use crate::monitor::meter::SourceMeter;
use crate::source::feed::Feed;
use crate::source::ledger::ByName;
use crate::source::outbox::count;
use crate::support::words::span;
use crate::{Error, ErrorKind};

pub(super) struct Committer<'a> {
    pub feed: Feed<'a>,
    pub keys: Keys<'a>,
    pub head: Head,
    /// Goes with the first commit.
    pub news: ByName,
    pub committed: watch::Sender<Lsn>,
    pub target: Option<Lsn>,
    pub meter: &'a SourceMeter,
    /// Held during a commit. One that is dropped may still land, and the job would not know where it ends.
    pub committing: &'a tokio::sync::Mutex<()>,
    pub lookout: &'a Lookout<'a>,
    /// Whether the next commit has a copy. That ends first, or a table that gets a partition every hour might
    /// never have one.
    pub is_copy: bool,
}

/// What a run has committed.
#[derive(Default)]
pub(super) struct Tally {
    pub commits: u64,
    pub records: u64,
}

impl Committer<'_> {
    pub async fn run(mut self, mut pieces: Pieces, tally: &mut Tally) -> Result<Infallible, Fault> {
        // When the open transaction began, and its timeout.
        let (mut open, mut records) = (None::<(Instant, Duration)>, 0);
        loop {
            let panicked = || Fault::fatal("the PostgreSQL source stopped: a row's type panicked");
            let Piece { writes, position } = pieces.recv().await.ok_or_else(panicked)??;
            records += count(&writes);
            let Some(lsn) = position else {
                let began = Instant::now();
                self.feed.write(writes).await.map_err(|error| failure(error, open))?;
                open = open.or(self.feed.timeout().map(|timeout| (began, timeout)));
                self.show(Some(records));
                continue;
            };
            if !std::mem::take(&mut self.is_copy) {
                self.lookout.glance().await?;
            }
            self.head.lsn = lsn;
            let mut positions = std::mem::take(&mut self.news);
            positions.extend([self.keys.store(&self.head)?]);
            let committing = self.committing.lock().await;
            self.feed.commit(writes, positions).await.map_err(|error| failure(error, open))?;
            drop(committing);
            self.committed.send_replace(lsn);
            self.show(None);
            (tally.commits, tally.records) = (tally.commits + 1, tally.records + records);
            (open, records) = (None, 0);
            if self.target.is_some_and(|target| lsn >= target) {
                return std::future::pending().await;
            }
        }
    }

    fn show(&self, uncommitted: Option<u64>) {
        let mut state = self.meter.lock();
        (state.uncommitted, state.trouble) = (uncommitted, None);
    }
}

/// A cluster does not say that a transaction has timed out. It fences the producer, or refuses its writes.
fn failure(error: Error, open: Option<(Instant, Duration)>) -> Fault {
    use semel_client::ErrorKind::{Aborted, Fenced};
    let is_abort = error.client_error().is_some_and(|it| matches!(it.kind(), Aborted | Fenced));
    let Some((began, timeout)) = open.filter(|(_, timeout)| *timeout < Duration::MAX) else {
        return error.into();
    };
    let is_timeout = began.elapsed() >= timeout;
    if !is_abort && !is_timeout {
        return error.into();
    }
    let message = format!(
        "a copy of PostgreSQL's tables, or one of its transactions, must fit in one transaction of the \
         cluster, which aborted that after {}. Raise the brokers' transaction.max.timeout.ms, to at \
         most 86400000, and leave the client's transaction.timeout.ms unset. The cluster said: {error}",
        span(began.elapsed())
    );
    Fault::Cut { is_timeout, error: Error::new(ErrorKind::Source, message) }
}
