//! Finds what a type lost while serde read it through a buffer, as it does for flattened fields and for
//! enums that are not tagged from outside. The reader sees none of that, so the value is written again.

use std::collections::{HashMap, HashSet};

use rmp::decode::{read_array_len, read_bin_len, read_map_len, read_str_len};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::read::field_name;
use super::{F32, F64, MayDrop, read_loosely, skip, write};

/// A string that no value holds.
const PROBE: &[u8] = b"\xab\0semel\x01lost";

/// Says what `stored` has and `value`, which was read from it, lacks.
pub(super) fn find<V: Serialize + DeserializeOwned>(
    stored: &[u8],
    value: &V,
    may_drop: MayDrop<'_>,
) -> Option<String> {
    // A field that is not written again may have been read under an alias, or be skipped when empty.
    let mut probed_keys = HashSet::new();
    let mut is_ignored = |key: &[u8], field: &[u8]| {
        if may_drop(field_name(key)) || !probed_keys.insert(key.to_vec()) {
            return false;
        }
        let start = field.as_ptr().addr() - stored.as_ptr().addr();
        let probed = [&stored[..start], PROBE, &stored[start + field.len()..]].concat();
        let again =
            read_loosely::<V>(&probed, may_drop).ok().and_then(|(value, _)| written(&value));
        again.is_some_and(|bytes| !bytes.windows(PROBE.len()).any(|part| part == PROBE))
    };
    compare(stored, &written(value)?, &mut is_ignored)
}

/// Whether `value` has a field that `stored`, which it was read from, lacks.
pub(super) fn gains<V: Serialize>(stored: &[u8], value: &V) -> bool {
    written(value).is_none_or(|again| compare(&again, stored, &mut |_, _| true).is_some())
}

/// Whether a value is written as these bytes, apart from the order within sets and maps, which may be
/// written inside a string.
pub(super) fn is_written_as<V: Serialize>(value: &V, bytes: &[u8]) -> bool {
    written(value).is_some_and(|again| again == bytes || sorted(&again) == sorted(bytes))
}

fn sorted(value: &[u8]) -> Vec<u8> {
    let mut parts = match (elements(value), entries(value)) {
        (Some(elements), _) => Vec::from_iter(elements.into_iter().map(sorted)),
        (_, Some(entries)) => {
            entries.into_iter().map(|(key, it)| [sorted(key), sorted(it)].concat()).collect()
        }
        _ if read_str_len(&mut { value }).is_ok() || read_bin_len(&mut { value }).is_ok() => {
            value.iter().map(|&byte| vec![byte]).collect()
        }
        _ => return value.to_vec(),
    };
    parts.sort_unstable();
    parts.concat()
}

fn written<V: Serialize>(value: &V) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    write(value, &mut bytes).ok().map(|_| bytes)
}

fn compare(
    stored: &[u8],
    again: &[u8],
    is_ignored: &mut dyn FnMut(&[u8], &[u8]) -> bool,
) -> Option<String> {
    if stored == again {
        return None;
    } else if (stored.first(), again.first()) == (Some(&F64), Some(&F32)) {
        return Some("would round an `f64` to an `f32`".into());
    } else if let Some((stored, again)) = elements(stored).zip(elements(again)) {
        // A set is written in another order each time.
        let same = HashSet::<_>::from_iter(&again);
        let mut changed = stored.iter().zip(&again).filter(|(old, _)| !same.contains(old));
        return changed.find_map(|(old, new)| compare(old, new, is_ignored));
    }
    let again = HashMap::<_, _>::from_iter(entries(again)?);
    entries(stored)?.into_iter().find_map(|(key, old)| match again.get(key) {
        Some(new) => compare(old, new, is_ignored),
        None => is_ignored(key, old).then(|| format!("has no field `{}`", field_name(key))),
    })
}

fn elements(mut array: &[u8]) -> Option<Vec<&[u8]>> {
    (0..read_array_len(&mut array).ok()?).map(|_| next(&mut array)).collect()
}

fn entries(mut map: &[u8]) -> Option<Vec<(&[u8], &[u8])>> {
    (0..read_map_len(&mut map).ok()?).map(|_| next(&mut map).zip(next(&mut map))).collect()
}

fn next<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    bytes.split_off(..bytes.len() - skip(bytes).ok()?.len())
}
