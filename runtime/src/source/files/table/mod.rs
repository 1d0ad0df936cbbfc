//! CSV and its kin, as people and spreadsheets save them.

mod cell;
mod dates;
mod flatten;
mod habits;
mod header;
mod numbers;
mod row;
mod sample;
mod split;

pub(super) use cell::folded;
pub(super) use habits::Habits;
pub(super) use header::Header;
pub(super) use row::Row;
pub(super) use sample::SAMPLE_BYTES;
