use std::io::Write;

use super::{Codec, Decoder, Encoder};
use crate::{StepError, Text};

/// UTF-8 text, as [`Text`] or `String`, and numbers written in decimal.
#[derive(Clone, Copy, Debug, Default)]
pub struct Utf8;

macro_rules! utf8_codecs {
    ($($type:ty),* => $encode:expr, $decode:expr) => {$(
        impl Codec<$type> for Utf8 {
            fn encode(&self, value: &$type, out: &mut Encoder<'_>) -> Result<(), StepError> {
                let encode: fn(&$type, &mut Vec<u8>) -> std::io::Result<()> = $encode;
                Ok(encode(value, out.buffer())?)
            }
            fn decode(&self, input: &Decoder<'_>) -> Result<$type, StepError> {
                let decode: fn(&str) -> Result<$type, StepError> = $decode;
                decode(str::from_utf8(input.bytes()?)?)
            }
        }
    )*};
}

utf8_codecs!(Text, String =>
    |text, out| out.write_all(text.as_bytes()),
    |text| Ok(text.into())
);
utf8_codecs!(u8, u16, u32, u64, u128, usize, i8, i16, i32, i64, i128, isize =>
    |number, out| out.write_all(itoa::Buffer::new().format(*number).as_bytes()),
    |text| Ok(text.parse()?)
);
utf8_codecs!(f32, f64, bool, char =>
    |value, out| write!(out, "{value}"),
    |text| Ok(text.parse()?)
);
