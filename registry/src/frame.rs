//! How a record names its schema: in a prefix, or in a header.

use std::fmt;

use semel_operators::codec::{Decoder, SCHEMA_HEADERS};
use semel_operators::{Header, StepError};
use uuid::Uuid;

const NUMBER: u8 = 0;
const GUID: u8 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum SchemaId {
    Number(u32),
    Guid(Uuid),
}

impl SchemaId {
    #[inline]
    fn split(bytes: &[u8]) -> Option<(Self, &[u8])> {
        match bytes.split_first()? {
            (&NUMBER, rest) => (rest.split_first_chunk())
                .map(|(id, rest)| (Self::Number(u32::from_be_bytes(*id)), rest)),
            (&GUID, rest) => {
                rest.split_first_chunk().map(|(id, rest)| (Self::Guid(Uuid::from_bytes(*id)), rest))
            }
            _ => None,
        }
    }

    pub fn to_bytes(self) -> Vec<u8> {
        match self {
            Self::Number(id) => [&[NUMBER][..], &id.to_be_bytes()].concat(),
            Self::Guid(id) => [&[GUID][..], id.as_bytes()].concat(),
        }
    }
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(id) => write!(f, "schema {id}"),
            Self::Guid(id) => write!(f, "schema {id}"),
        }
    }
}

/// A key or value, and the schema that it names.
pub(crate) struct Frame<'a> {
    pub id: SchemaId,
    /// What follows the id if that is in a header. Protobuf has its message indexes there.
    pub rest_of_header: Option<&'a [u8]>,
    pub payload: &'a [u8],
}

impl<'a> Frame<'a> {
    #[inline]
    pub fn of(input: &Decoder<'a>) -> Result<Self, StepError> {
        Self::find(input.bytes()?, &input.headers(), input.is_key())?.ok_or_else(|| {
            "it names no schema: it has neither the registry's prefix nor its header".into()
        })
    }

    /// A header counts first, since the payload after one may begin with any byte.
    #[inline]
    pub fn find(
        bytes: &'a [u8],
        headers: &[Header<'a>],
        is_key: bool,
    ) -> Result<Option<Self>, StepError> {
        let name = header_name(is_key);
        let Some(header) = headers.iter().rfind(|it| it.0 == name).and_then(|it| it.1) else {
            let framed = |(id, payload)| Self { id, rest_of_header: None, payload };
            return Ok(SchemaId::split(bytes).map(framed));
        };
        let (id, rest) = SchemaId::split(header)
            .ok_or_else(|| format!("its header {name} holds no schema id"))?;
        Ok(Some(Self { id, rest_of_header: Some(rest), payload: bytes }))
    }
}

pub(crate) fn header_name(is_key: bool) -> &'static str {
    SCHEMA_HEADERS[usize::from(!is_key)]
}
