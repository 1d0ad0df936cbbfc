//! Prints a store's entries from its changelog, without the job's code.

use std::io;

use semel_client::{Client, TopicPartition};
use semel_operators::engine::{KeyPart, KeyRange, Placement, Placer, Selection, encode_key};

use super::entries::{Entries, PASS_BYTES};
use super::job::manifest;
use super::json::{key_json, value_json};
use crate::job::manifest::Store;
use crate::job::topics::{JobTopic, check_nothing_lost};
use crate::{Cursor, Error, ErrorKind};

/// How the user's value starts in a list's entry, or in a version of a row.
const CELL: &[u8] = b"\x81\xa1v";

/// One store of a job, whether that runs or not.
pub struct StoredState {
    client: Client,
    store: Store,
    /// That of the keys as they are stored.
    shape: String,
    partitions: Vec<TopicPartition>,
}

/// The keys of a scan as a person has written them, with a text for each part.
#[derive(Debug, Default)]
pub struct WrittenScan {
    /// Their first parts.
    pub prefix: Vec<String>,
    /// How the part after those starts.
    pub starts_with: Option<String>,
    /// The least of the parts after the prefix.
    pub from: Vec<String>,
    /// The parts before which it ends.
    pub before: Vec<String>,
    /// Where an earlier scan has ended.
    pub cursor: Option<Cursor>,
    /// How many entries to print.
    pub limit: Option<u64>,
}

/// What has been printed.
#[derive(Debug, Default)]
pub struct Printed {
    /// How many entries.
    pub entries: u64,
    /// Whether some value is from before an `upgrade_store`, which only the job can apply.
    pub has_old_versions: bool,
    /// Where to go on, if the limit was reached.
    pub next: Option<Cursor>,
}

/// Takes the JSON, a piece at a time.
type Print<'a> = &'a mut dyn FnMut(&str) -> io::Result<()>;
type Failure = Box<dyn std::error::Error>;

impl StoredState {
    /// Finds the store in the job's manifest.
    pub async fn open(client: &Client, job: &str, name: &str) -> Result<Self, Error> {
        let manifest = manifest(client, job).await?;
        let invalid = |message: String| Error::new(ErrorKind::Invalid, message);
        if manifest.resetting {
            return Err(invalid(format!("the reset or import of job `{job}` was cut short")));
        }
        let Some(store) = manifest.stores.iter().find(|store| store.name == name).cloned() else {
            let names = Vec::from_iter(manifest.stores.iter().map(|store| &*store.name));
            let names = if names.is_empty() { "none".into() } else { names.join(", ") };
            return Err(invalid(format!("job `{job}` has no store `{name}`; it has {names}")));
        };
        let topic = JobTopic::find(client, &store.changelog).await?;
        let Some(mut topic) = topic.filter(|topic| topic.incarnation == store.incarnation) else {
            let gone =
                format!("topic {}, which held the store `{name}`, was deleted", store.changelog);
            return Err(Error::new(ErrorKind::Incompatible, gone));
        };
        check_nothing_lost(topic.name(), &client.admin().topic_settings(topic.name()).await?)?;
        if store.placement == Placement::Everywhere {
            topic.partitions.truncate(1);
        }
        let shape = match &*store.kind {
            "queue" => format!("(u8, i64, {})", store.key_shape),
            "call" => format!("({}, u64)", store.key_shape),
            _ => store.key_shape.clone(),
        };
        Ok(Self { client: client.clone(), store, shape, partitions: topic.partitions })
    }

    /// Prints the value of a key on a line, if it has one.
    pub async fn get(&self, key: &[String], print: Print<'_>) -> Result<Printed, Failure> {
        let key = encode_key(&self.shape, &parts(key)).map_err(|cause| self.misfit(cause))?;
        self.print(KeyRange::under(key), (None, false), print).await
    }

    /// Prints a line for each entry, in the order of their keys.
    pub async fn scan(&self, scan: WrittenScan, print: Print<'_>) -> Result<Printed, Failure> {
        let [prefix, from, before] = [&scan.prefix, &scan.from, &scan.before].map(|it| parts(it));
        let text = scan.starts_with.map(String::into_bytes);
        let selection = Selection::written(&self.shape, &prefix, text, [&from, &before]);
        let range = selection.and_then(|it| it.range(&self.shape));
        let mut range = range.map_err(|cause| self.misfit(cause))?;
        scan.cursor.iter().for_each(|cursor| range.skip_to(&cursor.0));
        self.print(range, (scan.limit, true), print).await
    }

    fn misfit(&self, cause: String) -> Error {
        let (name, shape) = (&self.store.name, &self.shape);
        let how = "with an argument for each part";
        Error::new(ErrorKind::Invalid, format!("the keys of `{name}` are {shape}, {how}: {cause}"))
    }

    /// One, if the range's ends have the same key that picks the shard.
    fn partitions_of(&self, range: &KeyRange) -> &[TopicPartition] {
        let only = || {
            let Placement::ByKey { shape, after: 0 } = &self.store.placement else { return None };
            let (placer, end) = (Placer::new(shape, 0)?, range.end.as_ref()?);
            let sharding = KeyRange::under(range.start[..placer.length(&range.start)?].to_vec());
            let shard = placer.shard(&range.start, self.partitions.len() as u32)? as usize;
            sharding.end.is_none_or(|after| *end <= after).then(|| &self.partitions[shard..=shard])
        };
        only().unwrap_or(&self.partitions)
    }

    async fn print(
        &self,
        range: KeyRange,
        (limit, with_keys): (Option<u64>, bool),
        print: Print<'_>,
    ) -> Result<Printed, Failure> {
        let (mut printed, is_list) = (Printed::default(), self.store.kind == "list");
        let source = (self.partitions_of(&range), self.client.is_remote());
        // The entry whose line has not ended, and the oldest version in it. A list may span passes.
        let mut open: Option<(Vec<u8>, u8)> = None;
        let end_line = |(_, version): (Vec<u8>, u8), printed: &mut Printed| {
            let (is_old, list_end) = (version < self.store.version, if is_list { "]" } else { "" });
            printed.has_old_versions |= is_old;
            match with_keys {
                true if is_old => format!("{list_end},\"version\":{version}}}\n"),
                true => format!("{list_end}}}\n"),
                false => format!("{list_end}\n"),
            }
        };
        let mut next = Some(range.start.clone()).filter(|_| !range.is_empty());
        while let Some(start) = next.filter(|_| printed.next.is_none()) {
            let rest = KeyRange { start, end: range.end.clone() };
            let entries = Entries::read(&self.client, source, rest, PASS_BYTES).await?;
            next = entries.next();
            for (mut key, stored) in entries.into_iter() {
                let (version, _, body) = semel_operators::engine::parts_of_value(&stored)
                    .ok_or_else(|| self.damaged(&key))?;
                // A list's other entry holds its bounds.
                if is_list && !body.starts_with(CELL) {
                    continue;
                }
                let value = self.value(body).ok_or_else(|| self.damaged(&key))?;
                key.truncate(key.len().saturating_sub(if is_list { size_of::<u64>() } else { 0 }));
                if let Some((_, oldest)) = open.as_mut().filter(|it| is_list && it.0 == key) {
                    *oldest = version.min(*oldest);
                    print(&format!(",{value}"))?;
                    continue;
                }
                open.take().map(|line| print(&end_line(line, &mut printed))).transpose()?;
                if limit == Some(printed.entries) {
                    printed.next = Some(Cursor(key));
                    break;
                }
                if with_keys {
                    print(&format!(r#"{{"key":{},"value":"#, key_json(&self.shape, &key)))?;
                }
                print(&if is_list { format!("[{value}") } else { value })?;
                (open, printed.entries) = (Some((key, version)), printed.entries + 1);
            }
        }
        open.map(|line| print(&end_line(line, &mut printed))).transpose()?;
        Ok(printed)
    }

    /// Leaves out what a step keeps around the user's value, unless that says something.
    fn value(&self, body: &[u8]) -> Option<String> {
        let kind = &*self.store.kind;
        let is_sessions = kind.contains(" over sessions ");
        if kind == "list" || kind == "versions" {
            return body
                .strip_prefix(CELL)
                .map_or(Some("null".into()), |mut it| value_json(&mut it));
        }
        if is_sessions || kind == "call" || kind == "right" || kind.contains("join from ") {
            let mut pair = body.strip_prefix(b"\x92")?;
            let (own, value) = (value_json(&mut pair)?, value_json(&mut pair)?);
            return Some(if is_sessions {
                format!(r#"{{"end_ms":{own},"value":{value}}}"#)
            } else {
                value
            });
        }
        value_json(&mut { body })
    }

    fn damaged(&self, key: &[u8]) -> Error {
        let (topic, key) = (&self.store.changelog, key_json(&self.shape, key));
        Error::new(
            ErrorKind::Incompatible,
            format!("no job wrote the value of {key} in topic {topic}"),
        )
    }
}

/// `@` stands for `None` where a part is optional.
fn parts(written: &[String]) -> Vec<KeyPart> {
    let part = |text: &String| match &**text {
        "@" => KeyPart::NoneOr(text.clone().into()),
        _ => KeyPart::Text(text.clone().into()),
    };
    written.iter().map(part).collect()
}
