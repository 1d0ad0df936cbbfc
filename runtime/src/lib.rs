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
//!
//! # Features
//!
//! | feature | default | adds | needs besides a C compiler |
//! | --- | --- | --- | --- |
//! | `cli` | yes | the `cli` module: standard flags, signals and logging | |
//! | `http` | yes | `Runtime::http`: the console, metrics, health and state | |
//! | `listen` | yes | `Runtime::listen`: serves the built-in broker to Kafka clients | |
//! | `tls` | | TLS for that listener | |
//! | `kafka` | | `Runtime::kafka` and `Client::kafka` | `make`, `pkg-config`, the headers of OpenSSL and zlib |
//! | `avro`, `protobuf`, `json-schema` | | the `registry` module: codecs for a schema registry. Each turns on the feature `registry`. | |
//! | `postgres`, `sqlite` | | sinks for those databases, and a source for PostgreSQL | |
//! | `replica` | | `Runtime::replica`: keeps the built-in broker's data in an object store, or in a second directory | |
//! | `sled` | | a second store for state on disk | |
//! | `testing` | | the `testing` module. It gives tokio a clock that can be paused, so enable it for tests only. | |

#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(feature = "cli")]
pub mod cli;
pub mod client;
#[doc(hidden)]
pub mod internal;
#[cfg(feature = "registry")]
pub mod registry;
pub mod sink;
pub mod source;
#[cfg(feature = "testing")]
pub mod testing;

mod app;
mod driver;
mod error;
mod job;
mod monitor;
#[cfg(feature = "postgres")]
mod postgres;
mod service;
mod settings;
mod shard;
mod stored;
mod support;

#[doc(no_inline)]
pub use bytes::Bytes;
#[doc(inline)]
pub use semel_operators::{
    AsKey, Attempt, Call, Change, Clock, Context, Correctable, Either, Emitter, EventTime,
    Expiring, Fixed, Header, Job, JoinWindow, Key, KeyParts, Keyed, ListState, Lookup, MapState,
    Merging, Metadata, Number, OnError, OpenWindows, Operator, Order, Origin, Outgoing, Pattern,
    Payload, Period, Queryable, Regrouped, Revision, Routes, SideOutput, State, StepError, Stream,
    Table, Text, Timer, Topic, Upcoming, ValueState, Versions, Walk, Window, Windowed, codec, key,
    local_date,
};

pub use app::runtime::Runtime;
pub use app::{App, Cursor, Page, Query, Receipt};
pub use driver::{Stats, Waiting};
pub use error::{Error, ErrorKind};
pub use job::Setup;
#[cfg(feature = "http")]
pub use monitor::HttpConfig;
pub use monitor::{Metric, MetricKind, Metrics, Monitor, Sample, Status};
pub use service::Service;
pub use settings::{Guarantee, StateStore};
pub use source::files::{DateOrder, DecimalMark, Encoding, FileFormat, FileSource, Zone};
pub use source::{Loaded, Source, SourceBatch, SourceTopics};
pub use stored::{
    Import, InputInfo, Repeat, Reset, Rewind, RewindPlan, Savepoint, StartFrom, StoreInfo,
    StoredJob,
};
