//! The keys and values of the internal topics: a version byte, then bincode.

use semel_storage::encoding;
use serde::Serialize;
use serde::de::DeserializeOwned;

const VERSION: u8 = 1;

/// Encodes into `buffer`, replacing what it held.
pub(super) fn encode<'a>(value: &impl Serialize, buffer: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    buffer.clear();
    buffer.push(VERSION);
    encoding::encode_into(value, buffer);
    Some(buffer)
}

pub(super) fn decode<T: DeserializeOwned>(field: Option<&[u8]>) -> Result<T, String> {
    match field {
        Some([VERSION, rest @ ..]) => encoding::decode(rest).map_err(|error| error.to_string()),
        _ => Err("a record of an internal topic has an unknown version".into()),
    }
}
