//! Looks after the stores between rounds: fills them, saves them, and answers queries from them.

pub(crate) mod budget;
pub(crate) mod copies;
pub(crate) mod queries;
pub(crate) mod rebuild;
pub(crate) mod restore;
