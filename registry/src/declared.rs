//! A codec's own schema: compiling it, registering it, and putting its id on records.

use std::sync::{Arc, OnceLock};

use semel_operators::StepError;
use semel_operators::codec::Encoder;
use semel_operators::engine::{self, Cause};

use crate::client::Question;
use crate::frame::{SchemaId, header_name};
use crate::memo::{Memo, guarded};
use crate::schema::{Draft, Format, Source};
use crate::{Registry, Schema};

/// A schema that is ready to write with.
pub(crate) trait Compiled: Sized {
    const FORMAT: Format;

    /// Only Protobuf has a `message` to choose.
    fn compile(source: &Source, message: Option<&str>) -> Result<Self, String>;

    fn record_name(&self) -> Option<&str>;

    /// What follows the id.
    fn indexes(&self) -> &[u8] {
        &[]
    }
}

pub(crate) struct Declared<C> {
    pub registry: Registry,
    pub message: Option<String>,
    schema: Schema,
    draft: Arc<Draft>,
    compiled: OnceLock<Result<C, String>>,
    /// By topic, for values and for keys.
    marks: [Memo<String, Vec<u8>>; 2],
}

impl<C: Compiled> Declared<C> {
    pub fn new(registry: &Registry, schema: Schema, message: Option<&str>) -> Self {
        let (text, references) = (schema.text.clone(), schema.references.clone());
        Self {
            registry: registry.clone(),
            message: message.map(String::from),
            schema,
            draft: Arc::new(Draft { format: C::FORMAT, text, references }),
            compiled: OnceLock::new(),
            marks: Default::default(),
        }
    }

    #[inline]
    pub fn compiled(&self) -> Result<&C, StepError> {
        let compiled = match self.compiled.get() {
            Some(compiled) => compiled,
            None => {
                let source = self.registry.complete(&self.draft)?;
                let compile = || C::compile(&source, self.message.as_deref());
                self.compiled.get_or_init(|| guarded(compile))
            }
        };
        let invalid = |cause| mistake(format!("its {} schema is not valid: {cause}", C::FORMAT));
        compiled.as_ref().map_err(invalid)
    }

    pub fn prepare(&self, topic: &str, is_key: bool) -> Result<(), StepError> {
        self.with_mark(topic, is_key, |_| ())
    }

    /// Adds the prefix or the header.
    pub fn mark(&self, out: &mut Encoder<'_>) -> Result<(), StepError> {
        let (topic, is_key) = (out.topic(), out.is_key());
        self.with_mark(topic, is_key, |mark| match self.schema.is_in_header {
            true => out.add_header(header_name(is_key), mark),
            false => out.buffer().extend_from_slice(mark),
        })
    }

    pub fn with_mark<R>(
        &self,
        topic: &str,
        is_key: bool,
        work: impl FnOnce(&[u8]) -> R,
    ) -> Result<R, StepError> {
        let register = || {
            let compiled = self.compiled()?;
            let subject = (self.schema.subject.of(topic, is_key, compiled.record_name()))
                .ok_or_else(|| {
                    mistake("its subject needs a record name, and the schema has none")
                })?;
            let (draft, registers) = (self.draft.clone(), self.schema.registers);
            let source = self.registry.ask(Question::Register { subject, draft, registers })?;
            mark(&source, self.schema.is_in_header, compiled.indexes())
        };
        self.marks[usize::from(is_key)].with(topic, register, |mark| Ok(work(mark)))
    }
}

pub(crate) fn mark(source: &Source, in_header: bool, indexes: &[u8]) -> Result<Vec<u8>, StepError> {
    let id = match in_header {
        true => (source.guid.map(SchemaId::Guid))
            .ok_or("the registry gave no GUID, which a header needs; put the id in the prefix"),
        false => source.id.map(SchemaId::Number).ok_or("the registry gave the schema no id"),
    };
    Ok([&id.map_err(mistake)?.to_bytes(), indexes].concat())
}

/// No record would do better, so this stops the job whatever its policy.
pub(crate) fn mistake(message: impl Into<String>) -> StepError {
    engine::error(Cause::Program, message.into())
}
