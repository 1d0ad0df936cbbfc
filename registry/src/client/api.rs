//! The requests that answer each question.

use std::fmt;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::json;

use super::http::{Failure, Http};
use crate::frame::SchemaId;
use crate::schema::{Draft, Format, Reference, Source};

const MAX_IMPORTS: usize = 100;
const MAX_IMPORTED_BYTES: usize = 8 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Question {
    Id(SchemaId),
    Latest(String),
    /// Only what a program's own schema refers to.
    Imports(Arc<Draft>),
    Register {
        subject: String,
        draft: Arc<Draft>,
        registers: bool,
    },
}

/// What was being done, for a message.
impl fmt::Display for Question {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Id(id) => write!(f, "fetch {id}"),
            Self::Latest(subject) => write!(f, "fetch the latest schema of subject {subject}"),
            Self::Imports(_) => write!(f, "fetch the schema's references"),
            Self::Register { subject, registers, .. } => {
                let verb = if *registers { "register" } else { "look up" };
                write!(f, "{verb} the schema under subject {subject}")
            }
        }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Stored {
    schema: String,
    schema_type: Option<Format>,
    references: Option<Vec<Reference>>,
    id: Option<u32>,
    guid: Option<String>,
}

#[derive(Deserialize)]
struct Registered {
    id: u32,
    guid: Option<String>,
}

pub(super) async fn answer(http: &Http, question: &Question) -> Result<Source, Failure> {
    let stored = match question {
        Question::Id(SchemaId::Number(id)) if i32::try_from(*id).is_err() => {
            // The registry would not take it for an id, and would answer as for a wrong path.
            return Err(Failure::Missing("no id is that large".into()));
        }
        Question::Id(SchemaId::Number(id)) => {
            get(http, &["schemas", "ids", &id.to_string()]).await?
        }
        Question::Id(SchemaId::Guid(id)) => {
            match get(http, &["schemas", "guids", &id.to_string()]).await {
                // A stray record that begins like a GUID must not hold up a job for ever.
                Err(Failure::NoSuchPath) if is_registry(http).await => {
                    return Err(Failure::Missing("it has no GUIDs".into()));
                }
                stored => stored?,
            }
        }
        Question::Latest(subject) => {
            get(http, &["subjects", subject, "versions", "latest"]).await?
        }
        Question::Imports(draft) => own(draft, None),
        Question::Register { subject, draft, registers } => {
            own(draft, Some(register(http, subject, draft, *registers).await?))
        }
    };
    let imports = imports(http, stored.references.unwrap_or_default()).await?;
    let format = stored.schema_type.unwrap_or_default();
    let guid = stored.guid.and_then(|it| it.parse().ok());
    Ok(Source { format, text: stored.schema, imports, id: stored.id, guid })
}

async fn get(http: &Http, path: &[&str]) -> Result<Stored, Failure> {
    http.request(path, None, None).await
}

async fn is_registry(http: &Http) -> bool {
    http.request::<Vec<String>>(&["schemas", "types"], None, None).await.is_ok()
}

fn own(draft: &Draft, registered: Option<Registered>) -> Stored {
    Stored {
        schema: draft.text.clone(),
        schema_type: Some(draft.format),
        references: Some(draft.references.clone()),
        id: registered.as_ref().map(|it| it.id),
        guid: registered.and_then(|it| it.guid),
    }
}

async fn register(
    http: &Http,
    subject: &str,
    draft: &Draft,
    registers: bool,
) -> Result<Registered, Failure> {
    let mut body = json!({ "schema": draft.text });
    if draft.format != Format::Avro {
        body["schemaType"] = json!(draft.format);
    }
    if !draft.references.is_empty() {
        body["references"] = json!(draft.references);
    }
    let path = ["subjects", subject, "versions"];
    http.request(&path[..if registers { 3 } else { 2 }], None, Some(body.to_string())).await
}

/// All that the references lead to, each after those that it needs.
async fn imports(http: &Http, first: Vec<Reference>) -> Result<Vec<(String, String)>, Failure> {
    enum Task {
        Fetch(Reference),
        Add(String, String),
    }
    let mut tasks = Vec::from_iter(first.into_iter().rev().map(Task::Fetch));
    let (mut imports, mut seen, mut bytes) = (Vec::new(), Vec::new(), 0);
    while let Some(task) = tasks.pop() {
        let Reference { name, subject, version } = match task {
            Task::Add(name, text) => {
                imports.push((name, text));
                continue;
            }
            Task::Fetch(reference) if seen.contains(&reference.name) => continue,
            Task::Fetch(reference) => reference,
        };
        let path = ["subjects", &subject, "versions", &version.to_string()];
        // Records outlive the deletion of a version that their schema refers to.
        let stored: Stored = match http.request(&path, Some("deleted=true"), None).await {
            Err(Failure::Missing(_)) => {
                let what = format!("it refers to version {version} of {subject}, which is missing");
                return Err(Failure::Refused(what));
            }
            stored => stored?,
        };
        seen.push(name.clone());
        bytes += stored.schema.len();
        let references = stored.references.unwrap_or_default();
        if seen.len().max(references.len()) > MAX_IMPORTS || bytes > MAX_IMPORTED_BYTES {
            let limit = format!("it refers to more than {MAX_IMPORTS} schemas, or 8 MiB of them");
            return Err(Failure::Refused(limit));
        }
        tasks.push(Task::Add(name, stored.schema));
        tasks.extend(references.into_iter().rev().map(Task::Fetch));
    }
    Ok(imports)
}
