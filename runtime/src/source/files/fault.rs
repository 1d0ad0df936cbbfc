//! Why a file, or one of its records, cannot be read.

use std::cell::RefCell;
use std::path::Path;
use std::{fmt, io};

use serde::de::{Expected, Unexpected};

use crate::{Error, ErrorKind};

/// Why reading a file has stopped.
#[derive(Debug)]
pub(super) enum Fault {
    /// It does not start with what was loaded.
    Changed(String),
    /// It was cut back or moved while it was being read, so it needs another look.
    Moved,
    /// Its gzip ends early, perhaps only for now.
    CutShort,
    /// Nothing shows whether its records were loaded.
    Undecided(String),
    Other(String),
}

impl From<String> for Fault {
    fn from(cause: String) -> Self {
        Self::Other(cause)
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::NotFound => Self::Other("there is no such file; check the path".into()),
            io::ErrorKind::StaleNetworkFileHandle => Self::Moved,
            _ => Self::Other(error.to_string()),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Changed(how) => write!(
                f,
                "{how}. If it was rotated, put the old file beside it. To add all of it as it is \
                 now, use --reload-changed or copy it to a new name"
            ),
            Self::Moved => f.write_str("it was cut back while it was being read"),
            Self::CutShort => f.write_str("its gzip is cut short"),
            Self::Undecided(cause) | Self::Other(cause) => f.write_str(cause),
        }
    }
}

pub(super) fn too_long(line: u64, limit: usize) -> String {
    format!("line {line} does not fit the topic's limit of {limit} bytes for a record; split it")
}

pub(super) fn name(path: &Path) -> String {
    if path.as_os_str() == "-" { "standard input".into() } else { path.display().to_string() }
}

pub(super) fn failure(path: &Path, cause: impl fmt::Display) -> Error {
    Error::new(ErrorKind::File, format!("cannot load {}: {cause}", name(path)))
}

/// Why a record cannot be taken.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Problem {
    pub message: String,
    pub kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Kind {
    Unreadable,
    /// It has more than one reading, so loading stops until the user has chosen.
    Ambiguous,
    /// Two columns fill one field.
    Duplicate,
    /// No cell fills this field.
    Missing(&'static str),
    /// A field wants another type. If it was given text, this has the text's address.
    WrongType(Option<usize>),
}

thread_local! {
    static RAISED: RefCell<Option<Vec<Problem>>> = const { RefCell::new(None) };
}

impl Problem {
    /// Also gives the problems that serde raises meanwhile, since it drops those of a flattened `Option`.
    pub fn watch<T>(read: impl FnOnce() -> T) -> (T, Vec<Self>) {
        RAISED.set(Some(Vec::new()));
        (read(), RAISED.take().unwrap_or_default())
    }

    fn raised(message: String, kind: Kind) -> Self {
        let problem = Self { message, kind };
        RAISED.with_borrow_mut(|all| all.iter_mut().for_each(|it| it.push(problem.clone())));
        problem
    }

    pub fn unreadable(message: impl fmt::Display) -> Self {
        Self { message: message.to_string(), kind: Kind::Unreadable }
    }

    pub fn ambiguous(message: impl fmt::Display) -> Self {
        Self { message: message.to_string(), kind: Kind::Ambiguous }
    }

    pub fn is_ambiguous(&self) -> bool {
        self.kind == Kind::Ambiguous
    }

    /// Puts the place in front, keeping the message short whatever it quotes.
    pub fn at(self, place: impl fmt::Display) -> Self {
        // The cause comes after the quote.
        let Self { message, kind } = self;
        let (head, tail) = (message.floor_char_boundary(200), message.len().saturating_sub(300));
        let message = match message.floor_char_boundary(tail) {
            tail if tail > head => format!("{place}: {}…{}", &message[..head], &message[tail..]),
            _ => format!("{place}: {message}"),
        };
        Self { message, kind }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Problem {}

impl serde::de::Error for Problem {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::raised(message.to_string(), Kind::Unreadable)
    }

    fn missing_field(field: &'static str) -> Self {
        Self::raised(format!("column `{field}` is empty or missing"), Kind::Missing(field))
    }

    fn duplicate_field(field: &'static str) -> Self {
        Self::raised(format!("two columns fill `{field}`"), Kind::Duplicate)
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        let text =
            if let Unexpected::Str(text) = found { Some(text.as_ptr().addr()) } else { None };
        Self::raised(format!("expected {expected}, not {found}"), Kind::WrongType(text))
    }
}
