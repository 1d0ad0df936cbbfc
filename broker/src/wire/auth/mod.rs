//! Who may connect, by SASL PLAIN and SCRAM over a fixed list of users, and what they may do.
//!
//! Nothing here implements `Debug`, and no error quotes what it was given.

mod login;
mod rights;
mod scram;
mod users;

pub(super) use login::{Login, MECHANISMS};
pub(super) use rights::{Limited, Resource, Rights};
pub(super) use users::Users;
