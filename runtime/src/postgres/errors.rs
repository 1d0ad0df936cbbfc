//! Sorts PostgreSQL's errors by whether waiting helps.

use std::error::Error as _;
use std::io;

use tokio_postgres::Error;
use tokio_postgres::error::SqlState;

pub(crate) fn will_pass(error: &Error) -> bool {
    match error.code() {
        Some(state) => state_will_pass(state.code()),
        // A certificate that is refused arrives as invalid data, and waiting does not fix it.
        None => {
            error.is_closed()
                || io_cause(error).is_some_and(|it| it.kind() != io::ErrorKind::InvalidData)
        }
    }
}

/// The same for an SQLSTATE.
pub(crate) fn state_will_pass(state: &str) -> bool {
    const PASSING: [&str; 9] = [
        "08",    // the connection failed
        "25006", // read-only, as during a failover
        "25P03", // idle in a transaction for too long
        "25P04", // in a transaction for too long
        "40",    // a deadlock, or a failure to serialize
        "53",    // out of disk, memory or connections
        "55P03", // a lock was not to be had
        "57",    // starting, stopping or cancelled
        "58",    // an I/O error in the server
    ];
    PASSING.iter().any(|prefix| state.starts_with(prefix))
}

/// Whether the handshake failed, or `pg_hba.conf` has no line for this kind of connection.
pub(super) fn may_be_about_tls(error: &Error) -> bool {
    error.code() == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION)
        || io_cause(error).is_some_and(|it| {
            matches!(it.kind(), io::ErrorKind::InvalidData | io::ErrorKind::InvalidInput)
        })
}

fn io_cause(error: &Error) -> Option<&io::Error> {
    error.source()?.downcast_ref()
}
