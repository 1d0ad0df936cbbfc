//! How entries lie in a tree, whose keys must have from 1 to 65,535 bytes.
//!
//! An entry's key follows a tag. Keys that are too long share one stored entry with all that start
//! alike: a bucket, which maps the rest of each key to its value.

use std::collections::BTreeMap;

use bincode::config::standard;

const ENTRY_TAG: u8 = 0;
/// After every entry, so that tables of ascending keys overlap only at their ends.
pub(super) const POSITION: &[u8] = &[1];
/// A key of this length or more lies in a bucket.
pub(super) const LONG_KEY_BYTES: usize = 32 << 10;

pub(super) type Bucket = BTreeMap<Vec<u8>, Vec<u8>>;

/// The part of a key that the tree knows, and for a long key its rest.
pub(super) fn split(key: &[u8]) -> (&[u8], Option<&[u8]>) {
    key.split_at_checked(LONG_KEY_BYTES).map_or((key, None), |(head, rest)| (head, Some(rest)))
}

/// Replaces the contents of `out` with the tree's key.
pub(super) fn stored<'a>(key: &[u8], out: &'a mut Vec<u8>) -> &'a [u8] {
    out.clear();
    out.push(ENTRY_TAG);
    out.extend_from_slice(split(key).0);
    out
}

pub(super) fn encode(bucket: &Bucket) -> lsm_tree::Result<Vec<u8>> {
    bincode::encode_to_vec(bucket, standard()).map_err(|_| lsm_tree::Error::Unrecoverable)
}

pub(super) fn decode(bytes: &[u8]) -> lsm_tree::Result<Bucket> {
    let decoded =
        bincode::decode_from_slice(bytes, standard().with_limit::<{ u32::MAX as usize }>());
    decoded.map(|(bucket, _)| bucket).map_err(|_| lsm_tree::Error::InvalidHeader("bucket"))
}
