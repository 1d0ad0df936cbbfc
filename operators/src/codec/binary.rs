use bytes::Bytes;

use super::{Codec, Decoder, Encoder};
use crate::StepError;

/// The bytes as they are, as `Bytes` or `Vec<u8>`.
#[derive(Clone, Copy, Debug, Default)]
pub struct Raw;

macro_rules! raw_codecs {
    ($($bytes:ty),*) => {$(
        impl Codec<$bytes> for Raw {
            fn encode(&self, value: &$bytes, out: &mut Encoder<'_>) -> Result<(), StepError> {
                out.buffer().extend_from_slice(value);
                Ok(())
            }
            // A copy, so that a value kept in state does not hold its whole batch in memory.
            fn decode(&self, input: &Decoder<'_>) -> Result<$bytes, StepError> {
                Ok(input.bytes()?.to_vec().into())
            }
        }
    )*};
}

raw_codecs!(Bytes, Vec<u8>);
