//! A string that keeps short text off the heap.

mod short;

use std::borrow::Borrow;
use std::cmp::Ordering;
use std::convert::Infallible;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::{Deref, DerefMut};
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use short::Short;

/// An owned string that stores up to 23 bytes inline, so that a word, a name or a short id costs no
/// allocation. It dereferences to `str` and serializes as a string.
///
/// ```
/// # use semel_operators::Text;
/// let mut word = Text::from("Tick");
/// word.make_ascii_lowercase();
/// assert_eq!(word, "tick");
/// ```
pub struct Text(Repr);

/// What fits is always short.
enum Repr {
    Short(Short),
    Long(Long),
}

enum Long {
    Exact(Box<str>),
    /// With room to append to.
    #[expect(clippy::box_collection, reason = "a `String` would make every text larger")]
    Growing(Box<String>),
}

impl Clone for Text {
    #[inline(always)]
    fn clone(&self) -> Self {
        match &self.0 {
            Repr::Short(short) => Self(Repr::Short(*short)),
            Repr::Long(long) => Self(Repr::Long(Long::copy_of(long.as_str()))),
        }
    }
}

impl Long {
    #[inline(never)]
    fn copy_of(text: &str) -> Self {
        Self::Exact(text.into())
    }

    #[inline]
    fn as_str(&self) -> &str {
        match self {
            Self::Exact(text) => text,
            Self::Growing(text) => text,
        }
    }
}

impl Text {
    /// The empty text.
    pub const fn new() -> Self {
        Self(Repr::Short(Short::EMPTY))
    }

    /// The text as a string slice.
    #[inline]
    pub fn as_str(&self) -> &str {
        match &self.0 {
            Repr::Short(short) => short.as_str(),
            Repr::Long(long) => long.as_str(),
        }
    }

    /// Appends a character.
    #[inline]
    pub fn push(&mut self, character: char) {
        self.push_str(character.encode_utf8(&mut [0; 4]));
    }

    /// Appends a string slice.
    pub fn push_str(&mut self, text: &str) {
        let (at, mut joined) = (self.len(), [0; short::MAX_BYTES]);
        if let Repr::Long(Long::Growing(growing)) = &mut self.0 {
            growing.push_str(text);
        } else if let Some(joined) = joined.get_mut(..at + text.len()) {
            joined[..at].copy_from_slice(self.as_bytes());
            joined[at..].copy_from_slice(text.as_bytes());
            *self = str::from_utf8(joined).expect("both parts are text").into();
        } else {
            self.0 = Repr::Long(Long::Growing((String::from(std::mem::take(self)) + text).into()));
        }
    }

    /// Appends its bytes and says so, if it is short and none of them is 0 or 1.
    #[inline(always)]
    pub(crate) fn append_if_plain(&self, out: &mut Vec<u8>) -> bool {
        let Repr::Short(short) = &self.0 else { return false };
        let Some(bytes) = short.unless_low() else { return false };
        let end = out.len() + short.len();
        out.extend_from_slice(&bytes);
        out.truncate(end);
        true
    }

    /// Quicker than `Hash`, which has to agree with that of `str`.
    #[inline(always)]
    pub(crate) fn hash_words(&self, state: &mut impl Hasher) {
        match &self.0 {
            Repr::Short(short) => short.hash(state),
            Repr::Long(long) => long.as_str().hash(state),
        }
    }
}

impl Default for Text {
    fn default() -> Self {
        Self::new()
    }
}

impl PartialEq for Text {
    #[inline(always)]
    fn eq(&self, other: &Self) -> bool {
        match (&self.0, &other.0) {
            (Repr::Short(own), Repr::Short(other)) => own == other,
            _ => self.as_str() == other.as_str(),
        }
    }
}

impl Eq for Text {}

impl PartialOrd for Text {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Text {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        self.as_str().cmp(other.as_str())
    }
}

impl Deref for Text {
    type Target = str;

    #[inline]
    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl DerefMut for Text {
    #[inline]
    fn deref_mut(&mut self) -> &mut str {
        match &mut self.0 {
            Repr::Short(short) => short.as_mut_str(),
            Repr::Long(Long::Exact(text)) => text,
            Repr::Long(Long::Growing(text)) => text,
        }
    }
}

impl AsRef<str> for Text {
    fn as_ref(&self) -> &str {
        self
    }
}

impl AsRef<[u8]> for Text {
    #[inline]
    fn as_ref(&self) -> &[u8] {
        self.as_bytes()
    }
}

impl Borrow<str> for Text {
    fn borrow(&self) -> &str {
        self
    }
}

impl Hash for Text {
    #[inline]
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.as_str().hash(state);
    }
}

impl From<&str> for Text {
    #[inline(always)]
    fn from(text: &str) -> Self {
        match Short::new(text) {
            Some(short) => Self(Repr::Short(short)),
            None => Self(Repr::Long(Long::copy_of(text))),
        }
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        Self(Short::new(&text).map_or_else(|| Repr::Long(Long::Exact(text.into())), Repr::Short))
    }
}

impl From<&String> for Text {
    fn from(text: &String) -> Self {
        text.as_str().into()
    }
}

impl FromStr for Text {
    type Err = Infallible;

    fn from_str(text: &str) -> Result<Self, Infallible> {
        Ok(text.into())
    }
}

impl From<Text> for String {
    fn from(text: Text) -> Self {
        match text.0 {
            Repr::Short(short) => short.as_str().into(),
            Repr::Long(Long::Exact(text)) => text.into(),
            Repr::Long(Long::Growing(text)) => *text,
        }
    }
}

impl FromIterator<char> for Text {
    fn from_iter<I: IntoIterator<Item = char>>(characters: I) -> Self {
        String::from_iter(characters).into()
    }
}

impl PartialEq<str> for Text {
    #[inline]
    fn eq(&self, other: &str) -> bool {
        self.as_str() == other
    }
}

impl PartialEq<&str> for Text {
    #[inline]
    fn eq(&self, other: &&str) -> bool {
        self.as_str() == *other
    }
}

impl PartialEq<String> for Text {
    fn eq(&self, other: &String) -> bool {
        self.as_str() == other
    }
}

impl fmt::Display for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl fmt::Write for Text {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        self.push_str(text);
        Ok(())
    }
}

impl Serialize for Text {
    #[inline]
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}

impl<'de> Deserialize<'de> for Text {
    #[inline]
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;

        impl de::Visitor<'_> for Visitor {
            type Value = Text;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string")
            }

            #[inline]
            fn visit_str<E: de::Error>(self, text: &str) -> Result<Text, E> {
                Ok(text.into())
            }
        }

        deserializer.deserialize_str(Visitor)
    }
}

#[test]
fn it_does_what_a_string_does_at_every_length() {
    use std::hash::BuildHasher;

    use crate::Key;

    assert_eq!(size_of::<Text>(), 24);
    let (mut rng, hasher) = (fastrand::Rng::with_seed(1), std::hash::RandomState::new());
    let mut last = (Text::new(), String::new());
    for _ in 0..2000 {
        let (mut text, mut model) = (Text::new(), String::new());
        let letters = ['a', 'Z', '\u{7f}', '\u{2}', 'é', '€', '😀', '\0', '\u{1}'];
        let letters = &letters[..rng.usize(1..=letters.len())];
        while model.len() < 30 {
            let made = Text::from(&model);
            assert_eq!((text.as_str(), made.as_str()), (&*model, &*model));
            let (copied, moved) = (text.clone(), Text::from(model.clone()));
            assert!(text == made && copied == moved);
            assert_eq!((text == last.0, text.cmp(&last.0)), (model == last.1, model.cmp(&last.1)));
            assert_eq!(hasher.hash_one(&text), hasher.hash_one(&model));
            let quickly = |text: &Text| crate::key::quick_hash(&hasher, text);
            assert_eq!(quickly(&text), quickly(&made));
            let (mut own, mut expected) = (vec![9], vec![9]);
            text.encode(&mut own);
            model.encode(&mut expected);
            assert_eq!(own, expected);
            assert_eq!(String::from(text.clone()), model);
            if rng.u8(..8) == 0 {
                last = (made, model.clone());
                text.make_ascii_uppercase();
                model.make_ascii_uppercase();
            }
            let letter = letters[rng.usize(..letters.len())];
            text.push(letter);
            model.push(letter);
        }
    }
}
