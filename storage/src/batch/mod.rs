//! Record batches in Kafka's version 2 format: the unit that is produced, stored and fetched.
//!
//! ```
//! use semel_storage::batch::{BatchBuilder, Compression};
//!
//! let mut builder = BatchBuilder::new();
//! builder.push(1_000, Some(b"key"), Some(b"value"), &[]);
//! let batch = builder.finish(Compression::None, None);
//!
//! let records = batch.decode(1 << 20)?;
//! let first = records.iter().next().unwrap()?;
//! assert_eq!(first.value, Some(&b"value"[..]));
//! # Ok::<(), semel_storage::batch::BatchError>(())
//! ```

mod builder;
mod codecs;
mod compression;
mod error;
mod header;
mod marker;
mod record_batch;
mod records;
mod repack;
#[cfg(test)]
mod tests;
mod varint;

pub use builder::BatchBuilder;
pub use compression::Compression;
pub use error::BatchError;
pub use header::{BatchHeader, HEADER_SIZE, ProducerStamp, sequence_after};
pub use marker::Marker;
pub use record_batch::{Batches, Contents, RecordBatch};
pub use records::{Headers, RecordIter, RecordRef, Records};
pub(crate) use repack::Repacker;
