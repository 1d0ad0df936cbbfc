//! Who may connect: SASL PLAIN and SCRAM over a fixed list of users.
//!
//! Nothing here implements `Debug`, and no error quotes what it was given.

mod login;
mod scram;
mod users;

pub(super) use login::{Login, MECHANISMS};
pub(super) use users::Users;
