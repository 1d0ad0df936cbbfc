//! A schema as a program declares it, and as the registry holds it.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A program's own schema, and how it is registered. Text converts into one with the defaults.
#[derive(Clone, Debug)]
#[must_use = "a schema does nothing until a codec has it"]
pub struct Schema {
    pub(crate) text: String,
    pub(crate) references: Vec<Reference>,
    pub(crate) subject: Subject,
    pub(crate) registers: bool,
    pub(crate) is_in_header: bool,
}

impl Schema {
    /// The text of an `.avsc` file, a `.proto` file or a JSON Schema.
    pub fn new(text: impl Into<String>) -> Self {
        Self {
            text: text.into(),
            references: Vec::new(),
            subject: Subject::TopicName,
            registers: true,
            is_in_header: false,
        }
    }

    /// Uses a schema that is in the registry already. `name` is what this one calls it: an Avro type's
    /// full name, the path of a Protobuf import, or the target of a `$ref`.
    pub fn reference(mut self, name: &str, subject: &str, version: u32) -> Self {
        let version = version.into();
        self.references.push(Reference { name: name.into(), subject: subject.into(), version });
        self
    }

    /// The subject to register it under. The default is [`Subject::TopicName`].
    pub fn subject(self, subject: Subject) -> Self {
        Self { subject, ..self }
    }

    /// Never registers it. A writer then fails to start unless the subject has this schema.
    pub fn look_up_only(self) -> Self {
        Self { registers: false, ..self }
    }

    /// Writes the schema's GUID in a header, and no prefix. The registry must have GUIDs.
    pub fn id_in_header(self) -> Self {
        Self { is_in_header: true, ..self }
    }
}

impl From<&str> for Schema {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl From<String> for Schema {
    fn from(text: String) -> Self {
        Self::new(text)
    }
}

/// How a writer names its subject. A record's name is the full name of an Avro type or of a Protobuf
/// message, or the `title` of a JSON Schema.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Subject {
    /// `<topic>-key` or `<topic>-value`.
    TopicName,
    /// `<record>`.
    RecordName,
    /// `<topic>-<record>`.
    TopicRecordName,
    /// Exactly this.
    Named(String),
}

impl Subject {
    pub(crate) fn of(&self, topic: &str, is_key: bool, record: Option<&str>) -> Option<String> {
        Some(match self {
            Self::TopicName => format!("{topic}-{}", if is_key { "key" } else { "value" }),
            Self::RecordName => record?.into(),
            Self::TopicRecordName => format!("{topic}-{}", record?),
            Self::Named(name) => name.clone(),
        })
    }
}

/// The kinds of schema, by the registry's names for them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Format {
    /// The registry leaves this one unsaid.
    #[default]
    Avro,
    /// Protocol Buffers.
    Protobuf,
    /// JSON Schema.
    Json,
}

impl fmt::Display for Format {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Avro => "Avro",
            Self::Protobuf => "Protobuf",
            Self::Json => "JSON Schema",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Reference {
    pub name: String,
    pub subject: String,
    pub version: i64,
}

/// A schema before its references have been fetched.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Draft {
    pub format: Format,
    pub text: String,
    pub references: Vec<Reference>,
}

/// A schema with all that it refers to.
#[derive(Debug)]
pub(crate) struct Source {
    pub format: Format,
    pub text: String,
    /// Names and texts, each after those that it needs.
    pub imports: Vec<(String, String)>,
    pub id: Option<u32>,
    pub guid: Option<uuid::Uuid>,
}

impl Source {
    pub fn expect(&self, format: Format) -> Result<(), String> {
        match self.format == format {
            true => Ok(()),
            false => Err(format!("it is {}, and this codec reads {format}", self.format)),
        }
    }
}
