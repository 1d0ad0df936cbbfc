//! What handlers are made of: safe decoding, replies, and Kafka's error codes.

mod api;
pub(super) mod codes;
mod context;
mod frame;
mod guard;

pub(super) use api::{Api, Order, PendingReply};
pub(super) use context::{Context, NODE_ID, Session, isolation, topic_name};
pub(super) use frame::{Answer, Frame, FrameBuilder};
