//! Why a listener cannot start, and why a connection ends.

use std::io;

/// Why a listener could not start. The message names the cause and the way out.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ListenError {
    /// A setting, or a file that one names, cannot be used.
    #[error("{0}")]
    Config(String),
    /// The operating system refused the address.
    #[error("cannot listen on {address}: {cause}; choose another address, or free this one")]
    Bind {
        /// The address, as it was given.
        address: String,
        /// The refusal.
        cause: io::Error,
    },
}

/// Why a connection ends.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Hangup {
    /// In the ordinary way: the client left, or had nothing more to say.
    #[error("{0}")]
    Gone(#[from] io::Error),
    /// The client broke the protocol or a limit. The text is logged, so it holds nothing secret.
    #[error("{0}")]
    Refused(String),
}

impl Hangup {
    pub fn refused(reason: impl Into<String>) -> Self {
        Self::Refused(reason.into())
    }
}
