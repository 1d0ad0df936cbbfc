//! Encodes a key that a person has written out, and writes one as JSON, by its [shape](crate::Key::shape).

use std::str::FromStr;

use crate::{Key, Window};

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
    encode_part(shape, &mut parts, &mut out)?;
    if parts.is_empty() { Ok(out) } else { Err("the key has too many parts".into()) }
}

/// The members of a tuple's shape. A window is its start and its end.
fn members(shape: &str) -> Option<Vec<&str>> {
    if shape == Window::shape() {
        return Some(vec!["i64", "i64"]);
    }
    let mut depth = 0;
    let members = shape.strip_prefix('(')?.strip_suffix(')')?.split(|character| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        character == ',' && depth == 0
    });
    Some(members.map(str::trim).filter(|member| !member.is_empty()).collect())
}

/// The shapes of a key's parts, tuples flattened. An optional tuple is one part.
pub fn parts_of(shape: &str) -> Vec<&str> {
    match members(shape).filter(|_| shape.len() <= MAX_SHAPE_BYTES) {
        Some(members) => members.into_iter().flat_map(parts_of).collect(),
        None => vec![shape],
    }
}

/// Reads the key at the front of `encoded` as JSON, in which tuples and bytes are arrays. `None` if it does
/// not have the shape, or only the job's own code knows that.
pub fn key_json(shape: &str, encoded: &mut &[u8]) -> Option<String> {
    fn json<K: Key + serde::Serialize>(encoded: &mut &[u8]) -> Option<String> {
        serde_json::to_string(&K::decode(encoded)?).ok()
    }
    let shape = Some(shape).filter(|shape| shape.len() <= MAX_SHAPE_BYTES)?;
    if let Some(inner) = shape.strip_suffix('?') {
        return if bool::decode(encoded)? { key_json(inner, encoded) } else { Some("null".into()) };
    }
    if let Some(members) = members(shape) {
        let members: Option<Vec<_>> = members.into_iter().map(|it| key_json(it, encoded)).collect();
        return Some(format!("[{}]", members?.join(",")));
    }
    let read = match shape {
        "bytes" => json::<Vec<u8>>,
        "text" => json::<String>,
        "bool" => json::<bool>,
        "char" => json::<char>,
        "u8" => json::<u8>,
        "u16" => json::<u16>,
        "u32" => json::<u32>,
        "u64" => json::<u64>,
        "u128" => json::<u128>,
        "i8" => json::<i8>,
        "i16" => json::<i16>,
        "i32" => json::<i32>,
        "i64" => json::<i64>,
        "i128" => json::<i128>,
        _ => return None,
    };
    read(encoded)
}

/// Encodes what has this shape from the front of `parts`.
pub(crate) fn encode_part(
    shape: &str,
    parts: &mut &[KeyPart],
    out: &mut Vec<u8>,
) -> Result<(), String> {
    if let Some(inner) = shape.strip_suffix('?') {
        let is_some = !matches!(parts.first(), Some(KeyPart::NoneOr(_)));
        is_some.encode(out);
        if is_some {
            return encode_part(inner, parts, out);
        }
        parts.split_off_first();
        return Ok(());
    }
    if let Some(members) = members(shape) {
        return members.into_iter().try_for_each(|member| encode_part(member, parts, out));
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
    fn a_key_is_written_as_json_by_its_shape() {
        fn json<K: Key>(key: K) -> Option<String> {
            let mut encoded = Vec::new();
            key.encode(&mut encoded);
            key_json(&K::shape(), &mut &encoded[..])
        }
        let window = Window { start_ms: -5, end_ms: 5 };
        let key = (Text::from("a\""), (None::<u8>, Some(vec![0u8, 9])), i128::MIN, window);
        assert_eq!(json(key), Some(format!(r#"["a\"",[null,[0,9]],{},[-5,5]]"#, i128::MIN)));
        assert_eq!(key_json("uuid", &mut &[7][..]), None);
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
