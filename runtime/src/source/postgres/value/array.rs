//! Reads an array's text, such as `{{1,NULL},{"a \"b\"",c}}`.

use serde::de::value::Error;
use serde::de::{DeserializeSeed, Error as _, SeqAccess, Visitor};

use super::field::Field;
use super::{Base, Kind};

pub(super) fn visit<'de, V: Visitor<'de>>(
    text: &str,
    kind: Kind,
    visitor: V,
) -> Result<V::Value, Error> {
    // Bounds that do not start at 1 come first, as in `[0:1]={a,b}`.
    let inside = text.split_once('{').and_then(|(_, rest)| rest.strip_suffix('}'));
    let mut elements = Elements { rest: inside.ok_or_else(malformed)?, kind };
    let array = visitor.visit_seq(&mut elements)?;
    match elements.rest.is_empty() {
        true => Ok(array),
        false => Err(Error::custom("the array has more elements than its type")),
    }
}

fn malformed() -> Error {
    Error::custom("it is not an array's text")
}

struct Elements<'a> {
    rest: &'a str,
    kind: Kind,
}

impl<'a> Elements<'a> {
    /// The text up to the next delimiter that is outside quotes and braces.
    fn take(&mut self) -> &'a str {
        let delimiter =
            if (self.kind.base, self.kind.arrays) == (Base::Box, 1) { b';' } else { b',' };
        let (mut depth, mut is_quoted, mut is_escaped) = (0_isize, false, false);
        let end = self.rest.bytes().position(|byte| {
            match byte {
                _ if is_escaped => is_escaped = false,
                b'\\' => is_escaped = true,
                b'"' => is_quoted = !is_quoted,
                _ if is_quoted => {}
                b'{' => depth += 1,
                b'}' => depth -= 1,
                _ => return depth == 0 && byte == delimiter,
            }
            false
        });
        let (element, rest) =
            end.map_or((self.rest, ""), |at| (&self.rest[..at], &self.rest[at + 1..]));
        self.rest = rest;
        element
    }
}

impl<'de> SeqAccess<'de> for Elements<'_> {
    type Error = Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, Error> {
        if self.rest.is_empty() {
            return Ok(None);
        }
        let element = self.take();
        let unescaped;
        let kind = Kind { arrays: self.kind.arrays.saturating_sub(1), ..self.kind };
        let field = match element.strip_prefix('"') {
            None if element == "NULL" => Field { text: None, kind },
            // A further dimension of the same array.
            None if element.starts_with('{') => Field { text: Some(element), kind: self.kind },
            None => Field { text: Some(element), kind },
            Some(quoted) => {
                let mut chars = quoted.strip_suffix('"').ok_or_else(malformed)?.chars();
                let next =
                    || chars.next().and_then(|c| if c == '\\' { chars.next() } else { Some(c) });
                unescaped = String::from_iter(std::iter::from_fn(next));
                Field { text: Some(&unescaped), kind }
            }
        };
        seed.deserialize(field).map(Some)
    }
}
