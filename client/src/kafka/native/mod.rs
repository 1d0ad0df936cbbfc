//! Safe calls to the parts of librdkafka that the `rdkafka` crate lacks or wraps too slowly: most
//! admin requests, a queue for each partition, and polls that return as soon as there is news.
//!
//! All `unsafe` code of the backend is here. It rests on these invariants:
//!
//! 1. librdkafka's objects may be used from any thread, and it copies every argument of a call.
//! 2. An object that belongs to a client is destroyed before it: it holds or borrows a [`Handle`].
//! 3. What an event or a message points to is copied, or only borrowed, while that lives.
#![allow(unsafe_code)]

mod call;
mod group;
mod handle;
mod offsets;
mod partition_queue;
mod produce;
mod report;
mod topics;
mod unanswered;
mod values;

pub(super) use call::Answer;
pub(super) use group::Generation;
pub(super) use handle::{Handle, Notice, Opener};
pub(super) use partition_queue::{Item, PartitionQueue};
pub(super) use produce::Outgoing;
pub(super) use report::Report;
pub(super) use topics::{Shape, Topic};
pub(super) use values::Entry;

type Native<T> = Result<T, super::fault::Fault>;
