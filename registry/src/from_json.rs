//! Writes lines of JSON with a schema, for `semel produce`.

use std::sync::Arc;

use semel_operators::StepError;

use crate::Registry;
use crate::client::Question;
use crate::declared::{Compiled, mark, mistake};
use crate::frame::header_name;
use crate::memo::guarded;
use crate::schema::{Draft, Format, Source};

type Write = dyn Fn(&[u8], &mut Vec<u8>) -> Result<(), String> + Send + Sync;

/// The fields that take only numbers (true) or only text (false).
pub(crate) type Columns = Vec<(String, bool)>;

/// What all the types of one field say.
pub(crate) fn agreed(mut are_numbers: impl Iterator<Item = Option<bool>>) -> Option<bool> {
    let first = are_numbers.next()?;
    first.filter(|_| are_numbers.all(|it| it == first))
}

/// Which schema keys or values are written with.
#[derive(Debug)]
pub struct Written<'a> {
    /// Where it is registered.
    pub subject: &'a str,
    /// One to register. Without it the subject's latest is used.
    pub schema: Option<(Format, &'a str)>,
    /// Protobuf's message, if it is not the first.
    pub message: Option<&'a str>,
    /// Whether these are keys.
    pub is_key: bool,
    /// Whether the id goes in a header.
    pub is_in_header: bool,
}

/// Encodes JSON with one schema.
pub struct FromJson {
    prefix: Vec<u8>,
    header: Option<(&'static str, Vec<u8>)>,
    write: Box<Write>,
    columns: Columns,
}

impl FromJson {
    /// `None` if the subject has no schema. Like a codec, it fails while the registry has yet to answer.
    pub fn new(registry: &Registry, written: &Written<'_>) -> Result<Option<Self>, StepError> {
        let subject = written.subject.to_string();
        let source = match written.schema {
            None => registry.find(Question::Latest(subject))?,
            Some((format, text)) => {
                let draft = Arc::new(Draft { format, text: text.into(), references: Vec::new() });
                // What cannot be written with must not be registered.
                drop(compile(&*registry.complete(&draft)?, written.message)?);
                Some(registry.ask(Question::Register { subject, draft, registers: true })?)
            }
        };
        let Some(source) = source else { return Ok(None) };
        let (indexes, write, columns) = compile(&source, written.message)?;
        let mark = mark(&source, written.is_in_header, &indexes)?;
        Ok(Some(match written.is_in_header {
            true => Self {
                prefix: Vec::new(),
                header: Some((header_name(written.is_key), mark)),
                write,
                columns,
            },
            false => Self { prefix: mark, header: None, write, columns },
        }))
    }

    /// The header that each record needs, if the id goes there.
    pub fn header(&self) -> Option<(&str, &[u8])> {
        self.header.as_ref().map(|(name, value)| (*name, &value[..]))
    }

    /// The fields that take only numbers (true) or only text (false), for reading a table.
    pub fn columns(&self) -> &[(String, bool)] {
        &self.columns
    }

    /// The bytes of a key or value.
    pub fn encode(&self, json: &[u8]) -> Result<Vec<u8>, String> {
        let mut bytes = self.prefix.clone();
        (self.write)(json, &mut bytes).map(|()| bytes)
    }
}

fn compile(
    source: &Source,
    message: Option<&str>,
) -> Result<(Vec<u8>, Box<Write>, Columns), StepError> {
    fn boxed<C: Compiled + Send + Sync + 'static>(
        source: &Source,
        message: Option<&str>,
        columns: impl Fn(&C) -> Columns,
        write: impl Fn(&C, &[u8], &mut Vec<u8>) -> Result<(), String> + Send + Sync + 'static,
    ) -> Result<(Vec<u8>, Box<Write>, Columns), StepError> {
        let writer = guarded(|| C::compile(source, message))
            .map_err(|cause| mistake(format!("the {} schema is not valid: {cause}", C::FORMAT)))?;
        let (indexes, columns) = (writer.indexes().into(), columns(&writer));
        Ok((indexes, Box::new(move |json, out| write(&writer, json, out)), columns))
    }
    match source.format {
        format if message.is_some() && format != Format::Protobuf => {
            Err(mistake(format!("the schema is {format}, which has no messages to choose from")))
        }
        #[cfg(feature = "avro")]
        Format::Avro => {
            boxed(source, message, crate::avro::Writer::columns, crate::avro::Writer::write_json)
        }
        #[cfg(feature = "protobuf")]
        Format::Protobuf => boxed(
            source,
            message,
            crate::protobuf::Writer::columns,
            crate::protobuf::Writer::write_json,
        ),
        #[cfg(feature = "json-schema")]
        Format::Json => boxed(
            source,
            message,
            crate::json_schema::Writer::columns,
            crate::json_schema::Writer::write_json,
        ),
        #[cfg(not(all(feature = "avro", feature = "json-schema", feature = "protobuf")))]
        format => Err(mistake(format!("this build lacks the feature for {format}"))),
    }
}
