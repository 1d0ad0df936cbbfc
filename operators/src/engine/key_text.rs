//! Encodes a key that a person has written out, by its [shape](crate::Key::shape).

use std::str::FromStr;

use crate::Key;

const MAX_SHAPE_BYTES: usize = 1024;

/// One text, number or other plain part of a key.
#[derive(Clone, Debug)]
pub enum KeyPart {
    /// The part as it is written.
    Text(Vec<u8>),
    /// Stands for `None` where the key is optional, and for this text elsewhere.
    NoneOr(Vec<u8>),
}

/// The encoding of the key of this shape that has these parts, tuples flattened.
pub fn encode_key(shape: &str, parts: &[KeyPart]) -> Result<Vec<u8>, String> {
    let (mut parts, mut out) = (parts, Vec::new());
    if shape.len() > MAX_SHAPE_BYTES {
        return Err("its shape is too long".into());
    }
    encode(shape, &mut parts, &mut out)?;
    if parts.is_empty() { Ok(out) } else { Err("the key has too many parts".into()) }
}

fn encode(shape: &str, parts: &mut &[KeyPart], out: &mut Vec<u8>) -> Result<(), String> {
    if let Some(inner) = shape.strip_suffix('?') {
        let is_some = !matches!(parts.first(), Some(KeyPart::NoneOr(_)));
        is_some.encode(out);
        if is_some {
            return encode(inner, parts, out);
        }
        parts.split_off_first();
        return Ok(());
    }
    if let Some(members) = shape.strip_prefix('(').and_then(|rest| rest.strip_suffix(')')) {
        let mut depth = 0;
        let members = members.split(|character| {
            depth += i32::from(character == '(') - i32::from(character == ')');
            character == ',' && depth == 0
        });
        let mut members = members.map(str::trim).filter(|member| !member.is_empty());
        return members.try_for_each(|member| encode(member, parts, out));
    }
    let encode: fn(&[u8], &mut Vec<u8>) -> Option<()> = match shape {
        "bytes" => |bytes, out| {
            bytes.to_vec().encode(out);
            Some(())
        },
        "text" => parsed::<String>,
        "bool" => parsed::<bool>,
        "char" => parsed::<char>,
        "u8" => parsed::<u8>,
        "u16" => parsed::<u16>,
        "u32" => parsed::<u32>,
        "u64" => parsed::<u64>,
        "u128" => parsed::<u128>,
        "i8" => parsed::<i8>,
        "i16" => parsed::<i16>,
        "i32" => parsed::<i32>,
        "i64" => parsed::<i64>,
        "i128" => parsed::<i128>,
        _ => return Err(format!("only the job's own code can encode a `{shape}`")),
    };
    let (KeyPart::Text(text) | KeyPart::NoneOr(text)) =
        parts.split_off_first().ok_or("the key has too few parts")?;
    encode(text, out).ok_or_else(|| format!("\"{}\" is not a `{shape}`", text.escape_ascii()))
}

fn parsed<K: Key + FromStr>(text: &[u8], out: &mut Vec<u8>) -> Option<()> {
    str::from_utf8(text).ok()?.parse::<K>().ok().map(|key| key.encode(out))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Text;

    fn written(shape: &str, parts: &[&str]) -> Result<Vec<u8>, String> {
        let part = |&text: &&str| match text {
            "@" => KeyPart::NoneOr(text.into()),
            _ => KeyPart::Text(text.into()),
        };
        encode_key(shape, &Vec::from_iter(parts.iter().map(part)))
    }

    fn check<K: Key>(key: K, parts: &[&str]) {
        let mut expected = Vec::new();
        key.encode(&mut expected);
        assert_eq!(written(&K::shape(), parts), Ok(expected), "{}", K::shape());
    }

    #[test]
    fn written_keys_are_encoded_as_the_typed_ones() {
        check((), &[]);
        check(Text::from("a\0,(b"), &["a\0,(b"]);
        check((Text::from("@"), -5i16, 'x', true), &["@", "-5", "x", "true"]);
        check(
            (Some((vec![0u8], None::<u64>)), ((), u128::MAX)),
            &["\0", "@", &u128::MAX.to_string()],
        );
        check((None::<(u8, u8)>, Some(Some(7i64))), &["@", "7"]);
    }

    #[test]
    fn a_key_that_does_not_fit_its_shape_is_refused() {
        let refusal = |shape, parts| written(shape, parts).unwrap_err();
        assert_eq!(refusal("u8", &["256"]), "\"256\" is not a `u8`");
        assert_eq!(refusal("(text, i64)", &["a"]), "the key has too few parts");
        assert_eq!(refusal("text", &["a", "b"]), "the key has too many parts");
        assert_eq!(
            refusal("(uuid, u8)", &["a", "1"]),
            "only the job's own code can encode a `uuid`"
        );
    }
}
