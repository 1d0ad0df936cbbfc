//! The stored form of a state value: a version byte, the time of its write if it expires, and then
//! [MessagePack](crate::pack) with field names.

use std::borrow::Cow;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::error::{Cause, attempt};
use crate::pack::{MayDrop, TypePrint};
use crate::{StepError, pack};

/// Comes before the time of a write. No MessagePack starts with it.
const TIME_MARK: u8 = 0xc1;
const TIME_BYTES: usize = 6;
/// In place of that time, for a value that does not expire.
pub(crate) const UNTIMED: i64 = 0;

/// A stored value's version, the time of its write or 0, and its MessagePack.
#[inline]
pub fn parts_of_value(stored: &[u8]) -> Option<(u8, i64, &[u8])> {
    match stored {
        [version, TIME_MARK, rest @ ..] => {
            let (time, body) = rest.split_at_checked(TIME_BYTES)?;
            Some((*version, time.iter().fold(0, |ms, &byte| ms << 8 | i64::from(byte)), body))
        }
        [version, body @ ..] => Some((*version, UNTIMED, body)),
        [] => None,
    }
}

#[inline]
pub(super) fn written_ms(stored: &[u8]) -> i64 {
    parts_of_value(stored).map_or(UNTIMED, |(_, written_ms, _)| written_ms)
}

/// A type that can be kept in a store. Every type with the listed traits is one.
///
/// Values are stored with their field names, so fields may be reordered, and added with
/// `#[serde(default)]`. A stored field that the type no longer has is an error; see
/// [`Job::upgrade_store`](crate::Job::upgrade_store) and [`Job::drop_field`](crate::Job::drop_field).
///
/// What a type does not write is lost: a `#[serde(skip)]` field, or which it is of two untagged variants
/// that look alike. Each round reads back one value of each store, and a type that cannot read what it
/// wrote stops the job before the commit.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be kept in a store",
    note = "derive `Clone`, `serde::Serialize` and `serde::Deserialize` for it"
)]
pub trait State: Serialize + DeserializeOwned + Clone + Send + Sync + 'static {}

impl<T: Serialize + DeserializeOwned + Clone + Send + Sync + 'static> State for T {}

/// A stored value that is either the user's or the step's own.
#[derive(Clone, Serialize, Deserialize)]
pub enum Cell<Own, V> {
    #[serde(rename = "o")]
    Own(Own),
    #[serde(rename = "v")]
    Value(V),
}

/// A table's row or its absence. Unlike an `Option`, it shows an upgrade where the row is.
pub(crate) type Row<V> = Cell<(), V>;

impl<V> Row<V> {
    pub fn of(row: Option<V>) -> Self {
        row.map_or(Self::Own(()), Self::Value)
    }

    pub fn into_option(self) -> Option<V> {
        match self {
            Self::Own(()) => None,
            Self::Value(row) => Some(row),
        }
    }
}

/// Where the user's value lies in a stored one, so that an upgrade can replace it. It always comes last.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) enum Layout {
    #[default]
    Plain,
    /// A [`Cell`].
    Cell,
    /// A pair of the step's own value and the user's.
    Pair,
}

impl Layout {
    /// The user's value, if the stored one has one.
    fn users_part(self, body: &[u8]) -> Result<Option<&[u8]>, StepError> {
        Ok(match self {
            Self::Plain => Some(body),
            Self::Cell => body.strip_prefix(b"\x81\xa1v"),
            Self::Pair => Some(pack::skip(body.strip_prefix(b"\x92").ok_or("it is not a pair")?)?),
        })
    }
}

type Convert = dyn Fn(&[u8], MayDrop<'_>) -> Result<Vec<u8>, StepError> + Send + Sync;

/// Turns an encoded value of one version into one of the next.
#[derive(Clone)]
pub(crate) struct Upgrade {
    convert: Arc<Convert>,
    print_old: fn(&mut TypePrint),
}

impl Upgrade {
    pub fn new<Old: State, New: State>(
        convert: impl Fn(Old) -> New + Send + Sync + 'static,
    ) -> Self {
        let convert = move |bytes: &[u8], may_drop: MayDrop<'_>| {
            let mut converted = Vec::new();
            pack::write(&convert(pack::read(bytes, may_drop)?), &mut converted)?;
            Ok(converted)
        };
        Self { convert: Arc::new(convert), print_old: TypePrint::add::<Old> }
    }
}

/// What can be done with the type of a store's values before there is a slice.
#[derive(Clone, Copy)]
pub(crate) struct ValueType {
    pub print: fn(&mut TypePrint),
    pub check: fn(&Format, &[u8]) -> Result<(), StepError>,
}

impl ValueType {
    pub fn of<V: State>() -> Self {
        Self {
            print: TypePrint::add::<V>,
            check: |format, bytes| format.decode::<V>(bytes).map(drop),
        }
    }
}

/// How one store's values are stored. Its version is the number of its upgrades.
#[derive(Clone, Default)]
pub(crate) struct Format {
    pub layout: Layout,
    pub upgrades: Vec<Upgrade>,
    /// The stored fields that the type need not have.
    pub dropped_fields: Vec<String>,
}

impl Format {
    #[inline]
    pub fn version(&self) -> u8 {
        self.upgrades.len() as u8
    }

    /// Tells it from formats that may read a stored value differently.
    pub fn print(&self, values: ValueType) -> TypePrint {
        let mut print = TypePrint::of_fields(&self.dropped_fields);
        self.upgrades.iter().for_each(|upgrade| (upgrade.print_old)(&mut print));
        (values.print)(&mut print);
        print
    }

    /// Replaces the contents of `out`, and returns about how much heap the value owns.
    #[inline]
    pub fn encode<V: State>(
        &self,
        value: &V,
        written_ms: i64,
        out: &mut Vec<u8>,
    ) -> Result<usize, StepError> {
        out.clear();
        out.push(self.version());
        if written_ms != UNTIMED {
            out.push(TIME_MARK);
            out.extend_from_slice(&written_ms.to_be_bytes()[size_of::<i64>() - TIME_BYTES..]);
        }
        attempt(|| pack::write(value, out))
            .map_err(|error| program_error("a value cannot be encoded", &error))
    }

    /// Fails if what [`encode`](Self::encode) wrote could not be decoded.
    pub fn check<V: State>(&self, encoded: &[u8]) -> Result<(), StepError> {
        attempt(|| pack::check::<V>(parts_of_value(encoded).ok_or("it is cut short")?.2))
            .map_err(|error| program_error("a value cannot be stored", &error))
    }

    pub fn decode<V: State>(&self, bytes: &[u8]) -> Result<V, StepError> {
        let may_drop = &|field: &str| self.dropped_fields.iter().any(|it| it == field);
        attempt(|| pack::read(&self.upgraded(bytes, may_drop)?, may_drop))
            .map_err(|error| program_error("a stored value cannot be read", &error))
    }

    /// A local copy may have been written by a version of the job that was then refused. If the value is
    /// as unreadable in the changelog, the rebuild says so, and where.
    pub fn decode_copied<V: State>(&self, bytes: &[u8]) -> Result<V, StepError> {
        self.decode(bytes)
            .map_err(|error| StepError::with_cause(Cause::LocalCopy, error.into_inner()))
    }

    fn upgraded<'a>(
        &self,
        bytes: &'a [u8],
        may_drop: MayDrop<'_>,
    ) -> Result<Cow<'a, [u8]>, StepError> {
        let (version, _, body) = parts_of_value(bytes).ok_or("it is cut short")?;
        let Some(upgrades) = self.upgrades.get(usize::from(version)..) else {
            return Err(format!("it has version {version}, not {}", self.version()).into());
        };
        let mut body = Cow::Borrowed(body);
        for upgrade in upgrades {
            if let Some(value) = self.layout.users_part(&body)? {
                let converted = (upgrade.convert)(value, may_drop)?;
                body = [&body[..body.len() - value.len()], &converted].concat().into();
            }
        }
        Ok(body)
    }
}

/// About how much heap a value owns.
pub(crate) fn heap_bytes<V: State>(value: &V) -> usize {
    attempt(|| pack::write(value, std::io::sink())).unwrap_or(0)
}

fn program_error(what: &str, error: &StepError) -> StepError {
    StepError::with_cause(Cause::Program, format!("{what}: {error}"))
}
