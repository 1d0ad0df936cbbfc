//! Turns one file's bytes into text, the text into frames, and the frames into the values of records.

mod frames;
mod input;
mod json;
mod layout;
mod plan;
mod position;
mod records;
mod typed;

pub(super) use frames::Frames;
pub(super) use plan::Plan;
pub(super) use position::Position;
pub(super) use records::{Flow, Records};
pub(super) use typed::{Parsers, Typed, TypedTopic};
