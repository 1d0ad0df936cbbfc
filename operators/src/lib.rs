//! Semel's typed pipeline API, codecs and state.
//!
//! This crate is pure computation: it knows no runtime, file or broker. Programs use it through the
//! `semel` crate, which also drives the [`engine`].

pub mod codec;
pub mod engine;

mod error;
mod graph;
mod key;
mod operator;
mod pipeline;
mod record;
mod state;
mod steps;
mod store;
mod text;
mod topic;

pub use error::{OnError, StepError};
pub use key::{AsKey, Key};
pub use operator::{Context, Operator};
pub use pipeline::{Job, Keyed, Stream, Table};
pub use record::{Emitter, Header, Origin};
pub use state::{ListState, MapState, Queryable, ValueState};
pub use steps::Number;
pub use store::State;
pub use text::Text;
pub use topic::Topic;
