//! Semel's typed pipeline API, codecs and state.
//!
//! This crate is pure computation: it knows no runtime, file or broker. Programs use it through the
//! `semel` crate, which also drives the [`engine`].

pub mod codec;
pub mod engine;

mod allowance;
mod aside;
mod builtin;
mod calendar;
mod call;
mod context;
mod edges;
mod error;
mod exact_sum;
mod graph;
mod key;
mod key_shape;
mod lineage;
mod operator;
mod order;
mod pack;
mod pass;
mod pipeline;
mod placement;
mod raw;
mod record;
mod routing;
mod state;
mod steps;
mod store;
mod text;
mod time;
mod timers;
mod topic;

pub use builtin::{Revision, Window};
pub use calendar::{Period, local_date};
pub use call::{Attempt, Call};
pub use context::{Context, SideOutput};
pub use error::{OnError, StepError};
pub use key::{AsKey, Key};
pub use operator::Operator;
pub use order::Order;
pub use pipeline::{
    Correctable, Fixed, Job, JoinWindow, Keyed, Merging, Regrouped, Stream, Table, Windowed,
};
pub use record::{Change, Either, Emitter, Header, Metadata, Origin};
pub use routing::{Pattern, Routes};
pub use state::{
    Expiring, KeyParts, ListState, Lookup, MapState, OpenWindows, Queryable, ValueState, Versions,
    Walk,
};
pub use steps::{Number, Outgoing, Payload};
pub use store::{State, Upcoming};
pub use text::Text;
pub use time::{Clock, EventTime, Timer};
pub use topic::Topic;
