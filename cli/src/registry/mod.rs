//! `--registry`, or its refusal in a build without the feature.

#[cfg(not(feature = "registry"))]
mod absent;
#[cfg(feature = "registry")]
mod present;

use std::path::PathBuf;

use clap::Args;

#[cfg(not(feature = "registry"))]
pub use absent::{Encoders, Reader, show_in_console};
#[cfg(feature = "registry")]
pub use present::{Encoders, Reader, show_in_console};

/// Which schemas `semel produce` writes with.
#[derive(Args)]
#[command(about = None, long_about = None, next_help_heading = "Schema registry options")]
#[cfg_attr(not(feature = "registry"), allow(dead_code))]
pub struct Schemas {
    /// Register this .avsc, .proto or .json file and write with it [default: the subject's latest]
    #[arg(long, value_name = "FILE", requires = "registry")]
    schema: Option<PathBuf>,
    /// The values' subject [default: TOPIC-value]
    #[arg(long, value_name = "NAME", requires = "registry")]
    subject: Option<String>,
    /// The values' Protobuf message, with its package [default: the first]
    #[arg(long, value_name = "NAME", requires = "registry")]
    message: Option<String>,
    /// As --schema, for keys. Without either this or a subject for them, keys are text
    #[arg(long, value_name = "FILE", requires_all = ["registry", "key_separator"])]
    key_schema: Option<PathBuf>,
    /// The keys' subject [default: TOPIC-key]
    #[arg(long, value_name = "NAME", requires_all = ["registry", "key_separator"])]
    key_subject: Option<String>,
    /// The keys' Protobuf message [default: the first]
    #[arg(long, value_name = "NAME", requires_all = ["registry", "key_separator"])]
    key_message: Option<String>,
    /// Put the schema's GUID in a header, and write no prefix
    #[arg(long, requires = "registry")]
    id_in_header: bool,
}
