//! A bound on the keys of a tree.
//!
//! Every run ends with the position, so the key ranges of tables cannot rule out a key that is after all
//! others. Without this, each new timer or rising id would be looked for in every run.

/// The bound looks at so much of each key.
const HEAD_BYTES: usize = 128;
const KNOWN: u8 = 1;

/// The head of the greatest key that was ever written. A tree from an earlier release has none.
#[derive(Clone)]
pub(super) struct Ceiling(Option<Vec<u8>>);

fn head(key: &[u8]) -> &[u8] {
    &key[..key.len().min(HEAD_BYTES)]
}

impl Ceiling {
    pub fn of_empty_tree() -> Self {
        Self(Some(Vec::new()))
    }

    /// Reads what follows the position in its entry.
    pub fn decode(bytes: &[u8]) -> Self {
        Self(bytes.strip_prefix(&[KNOWN]).map(Vec::from))
    }

    pub fn encode(&self) -> Vec<u8> {
        self.0.as_ref().map_or(Vec::new(), |last| [&[KNOWN], &last[..]].concat())
    }

    /// Whether the tree is known to have nothing from this key on.
    #[inline]
    pub fn is_below(&self, key: &[u8]) -> bool {
        self.0.as_ref().is_some_and(|last| &last[..] < head(key))
    }

    pub fn raise_to(&mut self, key: &[u8]) {
        if self.is_below(key) {
            self.0 = Some(head(key).into());
        }
    }
}
