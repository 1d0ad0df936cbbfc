use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{Codec, Decoder, Encoder};
use crate::StepError;

/// JSON, for any serde type. Input nested more than 128 deep is unreadable, as is an array in place
/// of a record that is a struct.
#[derive(Clone, Copy, Debug, Default)]
pub struct Json;

impl<T: Serialize + DeserializeOwned> Codec<T> for Json {
    fn encode(&self, value: &T, out: &mut Encoder<'_>) -> Result<(), StepError> {
        Ok(serde_json::to_writer(out.buffer(), value)?)
    }

    fn decode(&self, input: &Decoder<'_>) -> Result<T, StepError> {
        let bytes = input.bytes()?;
        // Serde would fill the fields by their order, which the array's writer may not share.
        if bytes.trim_ascii_start().starts_with(b"[") && super::struct_fields::<T>().is_some() {
            return Err("it is an array where an object is expected".into());
        }
        // One pass over the whole record is quicker than one for each string in it.
        Ok(serde_json::from_str(str::from_utf8(bytes)?)?)
    }
}

/// The standard layout of bincode 2, for any serde type, up to 64 MiB.
///
/// It is compact but names no fields, so writer and reader must agree on the type exactly. It does
/// not limit nesting: use [`Json`] for a recursive type whose writers you do not trust.
#[derive(Clone, Copy, Debug, Default)]
pub struct Bincode;

const BINCODE_LIMIT_BYTES: usize = 64 << 20;

impl<T: Serialize + DeserializeOwned> Codec<T> for Bincode {
    fn encode(&self, value: &T, out: &mut Encoder<'_>) -> Result<(), StepError> {
        bincode::serde::encode_into_std_write(value, out.buffer(), bincode::config::standard())?;
        Ok(())
    }

    fn decode(&self, input: &Decoder<'_>) -> Result<T, StepError> {
        let bytes = input.bytes()?;
        let config = bincode::config::standard().with_limit::<BINCODE_LIMIT_BYTES>();
        match bincode::serde::decode_from_slice(bytes, config)? {
            (value, read) if read == bytes.len() => Ok(value),
            (_, read) => Err(format!("{} bytes are left over", bytes.len() - read).into()),
        }
    }
}
