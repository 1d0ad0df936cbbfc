//! Which keys a query asks for. Keys are compared part by part, with their tuples flattened.

use std::ops::Bound;

use crate::engine::{KeyPart, encode_part, parts_of};
use crate::store::after_prefix;
use crate::{AsKey, Key, Text};

/// One or more parts of a key, by which a query chooses entries: any [`Key`], or a `str`.
pub trait KeyParts {
    #[doc(hidden)]
    fn parts(&self) -> Parts;
}

impl<K: Key> KeyParts for K {
    fn parts(&self) -> Parts {
        let mut bytes = Vec::new();
        self.encode(&mut bytes);
        Parts { shapes: parts_of(&K::shape()).into_iter().map(String::from).collect(), bytes }
    }
}

impl KeyParts for str {
    fn parts(&self) -> Parts {
        Text::from(self).parts()
    }
}

impl KeyParts for &str {
    fn parts(&self) -> Parts {
        Text::from(*self).parts()
    }
}

/// Some parts of a key, encoded.
#[derive(Clone, Debug, Default)]
pub struct Parts {
    shapes: Vec<String>,
    bytes: Vec<u8>,
}

impl Parts {
    /// Adds the parts that follow.
    pub fn extend(&mut self, more: Self) {
        self.shapes.extend(more.shapes);
        self.bytes.extend(more.bytes);
    }

    /// Encodes what a person has written as the first of these parts.
    fn written(shapes: &[&str], mut written: &[KeyPart]) -> Result<Self, String> {
        let (mut parts, mut shapes) = (Self::default(), shapes.iter());
        while !written.is_empty() {
            let shape = shapes.next().ok_or("the key has too many parts")?;
            encode_part(shape, &mut written, &mut parts.bytes)?;
            parts.shapes.push((*shape).into());
        }
        Ok(parts)
    }

    /// The parts of a key that follow these.
    fn rest<'a>(&self, key: &'a [&'a str]) -> Result<&'a [&'a str], String> {
        match key.split_at_checked(self.shapes.len()) {
            Some((first, rest)) if first == self.shapes => Ok(rest),
            _ => Err(format!(
                "the query gives ({}) where they have ({})",
                self.shapes.join(", "),
                key.join(", ")
            )),
        }
    }
}

/// The encoded keys from `start` up to but without `end`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct KeyRange {
    /// The least key.
    pub start: Vec<u8>,
    /// `None` if every later key is in it.
    pub end: Option<Vec<u8>>,
}

impl KeyRange {
    /// The keys that start with these bytes.
    pub fn under(start: Vec<u8>) -> Self {
        Self { end: after_prefix(&start).map(|end| end.to_vec()), start }
    }

    /// Whether it has a key.
    pub fn contains(&self, key: &[u8]) -> bool {
        &self.start[..] <= key && self.end.as_deref().is_none_or(|end| key < end)
    }

    /// Whether no key can be in it.
    pub fn is_empty(&self) -> bool {
        !self.contains(&self.start)
    }

    /// Leaves out the keys before this one.
    pub fn skip_to(&mut self, key: &[u8]) {
        if &self.start[..] < key {
            self.start = key.to_vec();
        }
    }

    fn end_at(&mut self, key: Option<Vec<u8>>) {
        self.end = self.end.take().into_iter().chain(key).min();
    }
}

/// The keys that a query asks for.
#[derive(Clone, Debug, Default)]
pub struct Selection {
    /// Their first parts. If that is all of them and the last is text, it need only start so.
    pub prefix: Parts,
    /// How the part after those starts.
    pub text: Option<Vec<u8>>,
    /// The least and the greatest of the parts after the prefix.
    pub bounds: Option<[Bound<Parts>; 2]>,
}

impl Selection {
    /// What a person has written, for keys of this shape. The range includes `from`, and not `before`.
    pub fn written(
        shape: &str,
        prefix: &[KeyPart],
        text: Option<Vec<u8>>,
        [from, before]: [&[KeyPart]; 2],
    ) -> Result<Self, String> {
        let key = parts_of(shape);
        let prefix = Parts::written(&key, prefix)?;
        let rest = prefix.rest(&key)?;
        let bound = |written: &[KeyPart], bound: fn(Parts) -> Bound<Parts>| match written {
            [] => Ok(Bound::Unbounded),
            _ => Parts::written(rest, written).map(bound),
        };
        let bounds = [bound(from, Bound::Included)?, bound(before, Bound::Excluded)?];
        Ok(Self { prefix, text, bounds: (from.len() + before.len() > 0).then_some(bounds) })
    }

    /// Whether it asks for every key.
    pub fn is_everything(&self) -> bool {
        self.prefix.shapes.is_empty() && self.text.is_none() && self.bounds.is_none()
    }

    /// Fails if it does not fit keys of this shape.
    pub fn range(&self, shape: &str) -> Result<KeyRange, String> {
        let key = parts_of(shape);
        let (rest, mut start) = (self.prefix.rest(&key)?, self.prefix.bytes.clone());
        let is_text = |part: Option<&&str>| matches!(part, Some(&"text" | &"bytes"));
        // Without its last byte, which ends it, a text stands for all that start with it.
        match &self.text {
            Some(text) if is_text(rest.first()) => {
                AsKey::<Vec<u8>>::encode_key(&text[..], &mut start);
                start.pop();
            }
            Some(_) => return Err("the part that must start with a text is not text".into()),
            None if rest.is_empty() && is_text(key.last()) => _ = start.pop(),
            None => {}
        }
        let mut range = KeyRange::under(start);
        let Some([least, greatest]) = &self.bounds else { return Ok(range) };
        let under = |parts: &Parts| {
            parts
                .rest(rest)
                .map(|_| KeyRange::under([&self.prefix.bytes[..], &parts.bytes].concat()))
        };
        match least {
            Bound::Included(parts) => range.skip_to(&under(parts)?.start),
            Bound::Excluded(parts) => match under(parts)?.end {
                Some(after) => range.skip_to(&after),
                None => range.end_at(Some(Vec::new())),
            },
            Bound::Unbounded => {}
        }
        match greatest {
            Bound::Included(parts) => range.end_at(under(parts)?.end),
            Bound::Excluded(parts) => range.end_at(Some(under(parts)?.start)),
            Bound::Unbounded => {}
        }
        Ok(range)
    }
}

#[test]
fn a_range_has_the_keys_that_comparing_their_parts_would_choose() {
    type Sample = ((u8, Text), u8);
    let texts = ["", "\0", "a", "a\0", "a\u{1}", "ab", "b"].map(Text::from);
    let numbers = [0u8, 7, 255];
    let pairs = numbers.iter().flat_map(|&a| texts.iter().map(move |text| (a, text.clone())));
    let keys = Vec::from_iter(pairs.flat_map(|pair| numbers.map(|c| (pair.clone(), c))));
    let check = |selection: Selection, expected: &dyn Fn(&Sample) -> bool| {
        let range = selection.range(&Sample::shape()).unwrap();
        for key in &keys {
            assert_eq!(range.contains(&key.parts().bytes), expected(key), "{selection:?} {key:?}");
        }
    };
    fn bounds<T: Clone>(value: &T) -> [Bound<T>; 3] {
        [Bound::Included(value.clone()), Bound::Excluded(value.clone()), Bound::Unbounded]
    }
    use std::ops::RangeBounds;
    for (pair, _) in &keys {
        let (first, text) = (pair.0, &pair.1);
        check(Selection { prefix: pair.parts(), ..Selection::default() }, &|it| it.0 == *pair);
        let start =
            Selection { prefix: first.parts(), text: Some(text.as_bytes().into()), bounds: None };
        check(start, &|((a, b), _)| *a == first && b.starts_with(&**text));
        for (least, greatest) in bounds(&first).into_iter().flat_map(|a| bounds(&7).map(|b| (a, b)))
        {
            let bounds = Some([least, greatest].map(|it| it.map(|number| number.parts())));
            let of_first = Selection { bounds: bounds.clone(), ..Selection::default() };
            check(of_first, &|((a, _), _)| (least, greatest).contains(a));
            let of_last = Selection { prefix: pair.parts(), text: None, bounds };
            check(of_last, &|it| it.0 == *pair && (least, greatest).contains(&it.1));
        }
    }
    let wrong = Selection { prefix: 7i32.parts(), ..Selection::default() };
    let refusal = wrong.range(&Sample::shape()).unwrap_err();
    assert_eq!(refusal, "the query gives (i32) where they have (u8, text, u8)");
}
