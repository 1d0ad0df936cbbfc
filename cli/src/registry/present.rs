//! Records of a schema registry, to and from JSON.

use std::path::Path;

use semel::cli::RegistryArgs;
use semel::cli::process::{Failure, WrongUsage};
use semel::internal::{Format, FromJson, POLL_INTERVAL, Written, is_waiting};
use semel::registry::{AnyFormat, Registry};
use semel::{Header, Monitor, StepError};

use super::Schemas;

pub fn show_in_console(args: &RegistryArgs, monitor: &Monitor) -> Result<(), Failure> {
    if let Some(registry) = args.registry()? {
        monitor.use_registry(std::sync::Arc::new(registry));
    }
    Ok(())
}

pub struct Reader(AnyFormat);

impl Reader {
    pub fn new(args: &RegistryArgs) -> Result<Option<Self>, Failure> {
        Ok(args.registry()?.map(|registry| Self(AnyFormat::new(&registry))))
    }

    pub fn key_prefix<'a>(key: &'a [u8], headers: &[Header<'a>]) -> Option<&'a [u8]> {
        AnyFormat::key_prefix(key, headers)
    }

    /// `None` if the bytes name no schema.
    pub fn to_json(
        &self,
        bytes: &[u8],
        headers: &[Header<'_>],
        is_key: bool,
    ) -> Result<Option<Vec<u8>>, StepError> {
        self.0.to_json(bytes, headers, is_key)
    }
}

pub struct Encoders {
    key: Option<FromJson>,
    value: FromJson,
}

impl Encoders {
    pub async fn new(
        args: &RegistryArgs,
        schemas: &Schemas,
        topic: &str,
        has_keys: bool,
    ) -> Result<Option<Self>, Failure> {
        let Some(registry) = args.registry()? else { return Ok(None) };
        let value = encoder(&registry, schemas, topic, false).await?;
        let key = if has_keys { encoder(&registry, schemas, topic, true).await? } else { None };
        Ok(value.map(|value| Self { key, value }))
    }

    pub fn columns(&self) -> &[(String, bool)] {
        self.value.columns()
    }

    pub fn header(&self, is_key: bool) -> Option<Header<'_>> {
        self.of(is_key)?.header().map(|(name, value)| (name, Some(value)))
    }

    pub fn encode(&self, text: &[u8], is_key: bool) -> Result<Vec<u8>, String> {
        let part = if is_key { "key" } else { "value" };
        let encoded = self.of(is_key).map_or_else(|| Ok(text.into()), |it| it.encode(text));
        encoded.map_err(|cause| format!("has a {part} that does not fit its schema: {cause}"))
    }

    fn of(&self, is_key: bool) -> Option<&FromJson> {
        if is_key { self.key.as_ref() } else { Some(&self.value) }
    }
}

/// `None` only for keys that nothing gives a schema.
async fn encoder(
    registry: &Registry,
    all: &Schemas,
    topic: &str,
    is_key: bool,
) -> Result<Option<FromJson>, Failure> {
    let (file, named, message, part, flag) = match is_key {
        true => (&all.key_schema, &all.key_subject, &all.key_message, "key", "--key-schema"),
        false => (&all.schema, &all.subject, &all.message, "value", "--schema"),
    };
    let schema = file.as_deref().map(read).transpose()?;
    let subject = named.clone().unwrap_or_else(|| format!("{topic}-{part}"));
    let written = Written {
        subject: &subject,
        schema: schema.as_ref().map(|(format, text)| (*format, &**text)),
        message: message.as_deref(),
        is_key,
        is_in_header: all.id_in_header,
    };
    loop {
        match FromJson::new(registry, &written) {
            Err(error) if is_waiting(&error) => tokio::time::sleep(POLL_INTERVAL).await,
            Err(error) => return Err(format!("{error}. Nothing is written").into()),
            Ok(None) if !is_key || named.is_some() || message.is_some() => {
                return Err(
                    format!("the registry has no subject {subject}; give {flag} FILE").into()
                );
            }
            Ok(encoder) => return Ok(encoder),
        }
    }
}

fn read(path: &Path) -> Result<(Format, String), Failure> {
    let format = match path.extension().and_then(|it| it.to_str()) {
        Some("avsc") => Format::Avro,
        Some("proto") => Format::Protobuf,
        Some("json") => Format::Json,
        _ => {
            return Err(
                WrongUsage("a schema's file must end in .avsc, .proto or .json".into()).into()
            );
        }
    };
    let text = std::fs::read_to_string(path);
    Ok((format, text.map_err(|error| format!("cannot read {}: {error}", path.display()))?))
}
