use std::borrow::Cow;

use crate::support::hidden::is_hidden;

/// Text for one field of a line of output: tabs, line ends, other control characters, marks that reorder
/// text, and backslashes are written as escapes, so that data cannot forge a field or a line, or drive the terminal.
///
/// ```
/// assert_eq!(semel::cli::escaped("a\tb\\"), r"a\tb\\");
/// ```
pub fn escaped(text: &str) -> Cow<'_, str> {
    escape_where(text, |c| is_hidden(c) || c == '\\')
}

pub(super) fn escape_where(text: &str, special: fn(char) -> bool) -> Cow<'_, str> {
    if !text.contains(special) {
        return text.into();
    }
    text.chars()
        .map(|c| if special(c) { c.escape_default().to_string() } else { c.into() })
        .collect()
}
