//! Stream jobs whose every input takes effect exactly once.
//!
//! Describe a [`Job`], start it on a [`Runtime`], and talk to it through the [`App`] that you get. The
//! job reads only committed records, and commits its outputs, its state and its input offsets in one
//! transaction.
//!
//! ```
//! use semel::{Job, Runtime, Text, Topic};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let data_dir = tempfile::tempdir()?;
//! let lines = Topic::<(), Text>::text("lines");
//! let job = Job::new("word-count");
//! let counts = job
//!     .read(&lines)
//!     .flat_map(|line, out| out.extend(line.split_whitespace().map(Text::from)))
//!     .key_by(|word| word.clone())
//!     .count("counts");
//! counts.write(&Topic::text("word-counts"));
//!
//! let app = Runtime::embedded(data_dir.path()).start(&job).await?;
//! let receipt = app.send(&lines, (), "tick tock tick".into()).await?;
//! assert_eq!(app.query(&counts).after(&receipt).get("tick").await?, Some(2));
//! app.shutdown().await?;
//! # Ok(())
//! # }
//! ```
//!
//! The [`client`] module has the producer, consumer and admin clients, which need no job.

#[cfg(feature = "cli")]
pub mod cli;
pub mod sink;
#[cfg(feature = "testing")]
pub mod testing;

mod app;
mod blocking;
mod cluster;
mod driver;
mod error;
mod files;
mod hidden;
mod hosted;
mod job;
mod monitor;
mod pool;
mod runtime;
mod settings;
mod shard;
mod source;

pub use bytes::Bytes;
pub use semel_client as client;
pub use semel_operators::{
    AsKey, Attempt, Call, Clock, Context, Either, Emitter, EventTime, Expiring, Fixed, Header, Job,
    JoinWindow, Key, Keyed, ListState, Lookup, MapState, Merging, Metadata, Number, OnError,
    Operator, Origin, Outgoing, Payload, Queryable, Regrouped, SideOutput, State, StepError,
    Stream, Table, Text, Timer, Topic, ValueState, Window, Windowed, codec,
};

pub use app::{App, Query, Receipt};
pub use driver::{Stats, Waiting};
pub use error::{Error, ErrorKind};
#[doc(hidden)]
pub use files::Column;
pub use files::{DateOrder, DecimalMark, Encoding, FileFormat, FileSource, Loaded, Zone};
pub use job::{Import, InputInfo, Setup, StartFrom, StoreInfo, StoredJob};
#[cfg(feature = "http")]
pub use monitor::HttpConfig;
#[cfg(feature = "http")]
#[doc(hidden)]
pub use monitor::HttpServer;
#[doc(hidden)]
pub use monitor::Resent;
pub use monitor::{Metric, MetricKind, Metrics, Monitor, Sample, Status};
pub use runtime::Runtime;
pub use settings::{Guarantee, StateStore};
pub use source::{Source, SourceBatch};
