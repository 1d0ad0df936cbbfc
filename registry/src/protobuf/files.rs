//! Has `protox` compile a schema and its imports, and finds messages in it.

use std::collections::HashMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use prost_reflect::{FileDescriptor, MessageDescriptor};
use protox::file::{File, FileResolver, GoogleFileResolver};

use super::{built_in, nesting};
use crate::schema::Source;

const ROOT: &str = "semel-root-schema.proto";

/// Some clients register a file's descriptor in base64, and some registries give that back.
fn parse(name: &str, text: &str) -> Result<File, String> {
    match STANDARD.decode(text.trim()).ok().filter(|it| !it.is_empty()) {
        Some(bytes) => {
            let file =
                File::decode_file_descriptor_proto(&bytes[..]).map_err(|it| it.to_string())?;
            let mut descriptor = file.file_descriptor_proto().clone();
            descriptor.name = Some(name.into());
            Ok(File::from_file_descriptor_proto(descriptor))
        }
        None => {
            nesting::check(text)?;
            File::from_source(name, text).map_err(|it| it.to_string())
        }
    }
}

/// It never looks on the disk.
struct Imports(HashMap<String, File>);

impl FileResolver for Imports {
    fn open_file(&self, name: &str) -> Result<File, protox::Error> {
        let well_known = GoogleFileResolver::new().open_file(name);
        let known = well_known.or_else(|missing| self.0.get(name).cloned().ok_or(missing));
        known.or_else(|missing| File::from_source(name, &built_in::text(name).ok_or(missing)?))
    }
}

pub(super) fn compile(source: &Source) -> Result<FileDescriptor, String> {
    let imports = source.imports.iter().map(|(name, text)| (&**name, text));
    let files = imports.chain([(ROOT, &source.text)]);
    let files = files.map(|(name, text)| Ok((name.into(), parse(name, text)?)));
    let mut compiler =
        protox::Compiler::with_file_resolver(Imports(files.collect::<Result<_, String>>()?));
    compiler.open_file(ROOT).map_err(|it| it.to_string())?;
    compiler.descriptor_pool().get_file_by_name(ROOT).ok_or_else(|| "it is empty".into())
}

/// Each message's full name by its path. It needs no import.
pub(super) fn names(source: &Source) -> Result<HashMap<Vec<usize>, String>, String> {
    let file = parse(ROOT, &source.text)?;
    let file = file.file_descriptor_proto();
    let mut names = HashMap::new();
    let mut scopes = vec![(Vec::new(), file.package().to_string(), &file.message_type)];
    while let Some((path, scope, messages)) = scopes.pop() {
        for (index, message) in messages.iter().enumerate() {
            let path = [&path[..], &[index]].concat();
            let name = format!("{scope}.{}", message.name()).trim_start_matches('.').to_string();
            names.insert(path.clone(), name.clone());
            scopes.push((path, name, &message.nested_type));
        }
    }
    Ok(names)
}

pub(super) fn message_at(file: &FileDescriptor, path: &[usize]) -> Option<MessageDescriptor> {
    let (first, rest) = path.split_first()?;
    let outer = file.messages().nth(*first)?;
    let message = rest.iter().try_fold(outer, |outer, index| outer.child_messages().nth(*index));
    message.filter(|it| !it.is_map_entry())
}
