//! Brings records from outside into topics, each once.

mod batch;
mod feed;
pub(crate) mod files;
mod ingest;
mod ledger;
mod outbox;
mod positions;
#[cfg(feature = "postgres")]
mod postgres;

use semel_operators::StepError;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use batch::{SourceBatch, SourceTopics};
pub(crate) use ingest::ingest;
pub(crate) use ledger::fed_topics;
pub(crate) use ledger::{FILE_PREFIX, StoredPosition};
pub(crate) use positions::{Positions, Progress, decode_position};
#[cfg(feature = "postgres")]
pub(crate) use postgres::Until;
#[cfg(feature = "postgres")]
pub use postgres::{Change, Postgres};

/// About the size of one transaction.
pub(crate) const TRANSACTION_BYTES: usize = 2 << 20;

/// Something outside that can be read again from a position; see [`App::ingest`](crate::App::ingest).
///
/// Each batch commits in one transaction with the position after it, so a record is neither lost nor
/// repeated, provided that the same position always leads to the same records.
pub trait Source: Send {
    /// The type of the topic's keys.
    type Key: 'static;
    /// The type of the topic's values.
    type Value: 'static;
    /// How far the source has been read. It is stored as JSON, of at most 1 MiB.
    type Position: Serialize + DeserializeOwned + Send + Sync;

    /// The name that the position is stored under, for one job and one topic.
    fn name(&self) -> &str;

    /// Names the topics that it writes to besides the one given to `ingest`. A batch commits in all together.
    fn topics(&self, _topics: &mut SourceTopics) {}

    /// Adds the records that follow `after` to the batch, and returns the position after them. It waits
    /// if there are none yet. If there never will be, it adds nothing and returns `None`.
    ///
    /// `after` is always committed, so this is also the place to acknowledge what lies before it. After
    /// an error, nothing of the batch is written. After [`StepError::try_again`] this is called again, with
    /// pauses that grow to 5 seconds; any other error ends the call of `ingest`.
    fn read(
        &mut self,
        after: Option<&Self::Position>,
        batch: &mut SourceBatch<Self::Key, Self::Value>,
    ) -> impl Future<Output = Result<Option<Self::Position>, StepError>> + Send;
}

/// What a load added.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Loaded {
    /// The records written now.
    pub records: u64,
    /// The records of files that earlier loads had covered.
    pub earlier_records: u64,
}
