//! The stored form of a state value: a version byte, then MessagePack with field names.

use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::StepError;
use crate::error::{Cause, attempt};

/// A type that can be kept in a store. Every type with the listed traits is one.
///
/// Values are stored with their field names, so fields may be reordered, and added with
/// `#[serde(default)]`. As in JSON, `Some(None)` and `Some(())` read back as `None`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be kept in a store",
    note = "derive `Clone`, `serde::Serialize` and `serde::Deserialize` for it"
)]
pub trait State: Serialize + DeserializeOwned + Clone + Send + Sync + 'static {}

impl<T: Serialize + DeserializeOwned + Clone + Send + Sync + 'static> State for T {}

const VERSION: u8 = 0;

/// Replaces the contents of `out`.
#[inline]
pub(super) fn encode<V: State>(value: &V, out: &mut Vec<u8>) -> Result<(), StepError> {
    out.clear();
    out.push(VERSION);
    attempt(|| Ok(rmp_serde::encode::write_named(out, value)?))
        .map_err(|error| program_error("a value cannot be encoded", &error))
}

pub(super) fn decode<V: State>(bytes: &[u8]) -> Result<V, StepError> {
    attempt(|| match bytes {
        [VERSION, body @ ..] => Ok(rmp_serde::from_slice(body)?),
        [version, ..] => Err(format!("it has version {version}, not {VERSION}").into()),
        [] => Err("it is empty".into()),
    })
    .map_err(|error| {
        let what = format!("a stored value is not a `{}`", std::any::type_name::<V>());
        program_error(&what, &error)
    })
}

fn program_error(what: &str, error: &StepError) -> StepError {
    StepError::with_cause(Cause::Program, format!("{what}: {error}"))
}
