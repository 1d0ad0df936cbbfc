//! JSON Schema, checked by `boon`.

mod multiples;

use std::any::Any;
use std::error::Error;
use std::fmt;
use std::sync::Arc;

use boon::{Compiler, Draft, ErrorKind, SchemaIndex, Schemas, UrlLoader, ValidationError};
use reqwest::Url;
use semel_operators::StepError;
use semel_operators::codec::{Codec, Decoder, Encoder, none, read_json};
use semel_operators::engine::write_json;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::multiples::Divisors;
use crate::declared::{Compiled, Declared};
use crate::frame::Frame;
use crate::from_json::{Columns, agreed};
use crate::memo::Readers;
use crate::number::not_json;
use crate::schema::{Format, Source};
use crate::{Registry, Schema};

/// What relative references start from. Nothing is ever fetched from it.
const ROOT: &str = "semel://schemas/semel-root-schema.json";

/// JSON with a JSON Schema, for any serde type. A value that its schema does not allow cannot be
/// written. In reading, the type decides what fits. An `Option` is `None` for a tombstone.
///
/// `multipleOf` is judged in decimal, on the digits as they are written, so 19.99 is a multiple of 0.01. A schema
/// may have 32 different values of it. Other keywords, such as `maximum`, compare doubles. A value may nest 127
/// levels.
#[derive(Clone)]
pub struct JsonSchema(Arc<(Declared<Writer>, Readers<()>)>);

impl JsonSchema {
    /// A codec whose type has this schema. Without `$schema` it is taken for draft 7.
    pub fn new(registry: &Registry, schema: impl Into<Schema>) -> Self {
        Self(Arc::new((Declared::new(registry, schema.into(), None), Readers::default())))
    }
}

impl<T: Serialize + DeserializeOwned> Codec<T> for JsonSchema {
    fn encode(&self, value: &T, out: &mut Encoder<'_>) -> Result<(), StepError> {
        let (own, mut json) = (&self.0.0, Vec::new());
        write_json(value, &mut json)?;
        if json == b"null" && none::<T>().is_some() {
            out.set_null();
            return Ok(());
        }
        own.mark(out)?;
        Ok(own.compiled()?.write_json(&json, out.buffer())?)
    }

    fn decode(&self, input: &Decoder<'_>) -> Result<T, StepError> {
        if let Err(null) = input.bytes() {
            return none().ok_or(null);
        }
        let ((own, readers), frame) = (&*self.0, Frame::of(input)?);
        let read = |(): &()| read_json(frame.payload).map_err(|it| it.to_string());
        readers.read(&own.registry, frame.id, |source| source.expect(Format::Json), read)
    }

    fn prepare(&self, topic: &str, is_key: bool) -> Result<(), StepError> {
        self.0.0.prepare(topic, is_key)
    }

    fn registry(&self) -> Option<Arc<dyn Any + Send + Sync>> {
        self.0.0.registry.erased()
    }
}

impl fmt::Debug for JsonSchema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("JsonSchema").field(&self.0.0.registry).finish()
    }
}

pub(crate) struct Writer {
    schemas: Schemas,
    root: SchemaIndex,
    title: Option<String>,
    divisors: Divisors,
    columns: Columns,
}

impl Writer {
    pub fn write_json(&self, json: &[u8], out: &mut Vec<u8>) -> Result<(), String> {
        let value = serde_json::from_slice(json).map_err(not_json)?;
        let validate = || self.schemas.validate(&value, self.root).map_err(|it| first_cause(&it));
        self.divisors.during(json, &value, validate)??;
        out.extend_from_slice(json);
        Ok(())
    }

    pub fn columns(&self) -> Columns {
        self.columns.clone()
    }
}

fn columns(schema: &Value) -> Columns {
    let properties = schema["properties"].as_object().into_iter().flatten();
    let columns = properties.filter_map(|(name, property)| {
        let target = property["$ref"].as_str().and_then(|it| schema.pointer(it.strip_prefix('#')?));
        let types = &target.unwrap_or(property)["type"];
        let types = types.as_array().map_or(std::slice::from_ref(types), |it| it);
        let is_number = |it: &Value| it.as_str().map(|it| matches!(it, "number" | "integer"));
        Some((name.clone(), agreed(types.iter().filter(|it| *it != "null").map(is_number))?))
    });
    columns.collect()
}

fn first_cause(mut error: &ValidationError<'_, '_>) -> String {
    while let Some(cause) = error.causes.first() {
        error = cause;
    }
    let cause = match &error.kind {
        ErrorKind::Format { want, err, .. } if want.starts_with(multiples::PREFIX) => {
            err.to_string()
        }
        kind => kind.to_string(),
    };
    format!("the schema does not allow it: at '{}': {cause:.300}", error.instance_location)
}

/// Gives a schema's references, and never a file or a page.
struct Imports(Vec<(String, Value)>);

impl UrlLoader for Imports {
    fn load(&self, url: &str) -> Result<Value, Box<dyn Error>> {
        // A reference's name is as it was written, and the URL has been resolved against an `$id`.
        let resolved = Url::parse(url)?;
        let named = self.0.iter().filter(|(name, _)| {
            let tail = name.trim_start_matches(['.', '/']);
            url.ends_with(&format!("/{tail}")) || Url::parse(name).is_ok_and(|it| it == resolved)
        });
        let (_, schema) =
            named.max_by_key(|it| it.0.len()).ok_or("it is not among the references")?;
        Ok(schema.clone())
    }
}

impl Compiled for Writer {
    const FORMAT: Format = Format::Json;

    fn compile(source: &Source, _: Option<&str>) -> Result<Self, String> {
        let mut divisors = Divisors::default();
        let mut parse = |text: &str| {
            let mut schema = serde_json::from_str::<Value>(text).map_err(|it| it.to_string())?;
            divisors.take_from(&mut schema);
            Ok::<_, String>(schema)
        };
        let imports = source.imports.iter().map(|(name, text)| Ok((name.clone(), parse(text)?)));
        let (mut compiler, mut schemas) = (Compiler::new(), Schemas::new());
        compiler.set_default_draft(Draft::V7);
        compiler.use_loader(Box::new(Imports(imports.collect::<Result<_, String>>()?)));
        let schema = parse(&source.text)?;
        let title = schema["title"].as_str().map(String::from);
        let columns = columns(&schema);
        divisors.register(&mut compiler)?;
        compiler.add_resource(ROOT, schema).map_err(|it| format!("{it:#}"))?;
        let root = compiler.compile(ROOT, &mut schemas).map_err(|it| format!("{it:#}"))?;
        Ok(Self { root, schemas, title, divisors, columns })
    }

    fn record_name(&self) -> Option<&str> {
        self.title.as_deref()
    }
}
