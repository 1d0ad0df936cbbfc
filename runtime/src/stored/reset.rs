//! Starts a job afresh, at a place in each of its inputs.

use std::collections::BTreeMap;

use semel_client::{Client, Offsets};
use semel_operators::engine::InputUse;

use super::job::{clear, input_topics, manifest, start_at};
use super::letters::Replay;
use crate::job::manifest::Manifest;
use crate::job::routing::Places;
use crate::job::topics::loss;
use crate::{Error, ErrorKind, StartFrom};

/// Deletes a job's state, timers and watermarks, and sets where its next run starts to read. Its input and
/// output stay. Dead letters whose records it will read again are dismissed. An instance that is running fails
/// at its next commit.
///
/// A topic that the job keeps as a table is read from its start, since old rows are still in force.
///
/// That covers `read_table`, `read_lookup`, `into_table` and the versions of `join_as_of`. Dead letters that are
/// not dismissed go on waiting, some of them at a new offset.
///
/// It is refused without [`accept_loss`](Self::accept_loss) if records to read again were deleted, left on another
/// broker, dropped by a salvage, or compacted in a topic that the job reads as a stream. The same goes for a
/// deleted topic that a pattern had matched.
#[derive(Clone, Debug)]
#[must_use]
pub struct Reset {
    job: String,
    from: StartFrom,
    topics: BTreeMap<String, StartFrom>,
    accepts_loss: bool,
}

impl Reset {
    /// A reset after which the job reads its streams from this position.
    pub fn new(job_id: impl AsRef<str>, from: StartFrom) -> Self {
        Self { job: job_id.as_ref().into(), from, topics: BTreeMap::new(), accepts_loss: false }
    }

    /// Where to read one topic from, be it a stream or a table. One of the job's patterns stands for its topics.
    pub fn topic(mut self, name: impl AsRef<str>, from: StartFrom) -> Self {
        self.topics.insert(name.as_ref().into(), from);
        self
    }

    /// Whether to go on although records that the job should read again are gone. Otherwise that is an error.
    pub fn accept_loss(self, accepts_loss: bool) -> Self {
        Self { accepts_loss, ..self }
    }

    /// Checks every position, and only then changes the broker. If this is cut short, the job refuses to
    /// start until it has been reset again.
    pub async fn run(self, client: &Client) -> Result<(), Error> {
        let manifest = manifest(client, &self.job).await?;
        if let Some(name) = self.topics.keys().find(|name| !manifest.reads(name)) {
            return Err(self.refusal(format!("it does not read topic {name}")));
        }
        let (inputs, mut offsets) =
            (input_topics(client, &self.job, &manifest).await?, Offsets::new());
        if let Some(name) =
            Places::read(client, &self.job, &manifest).await?.lost(&manifest, &inputs, i64::MIN)
            && !self.accepts_loss
            && self.start_of(&manifest, name)? != StartFrom::Latest
        {
            return Err(self.refusal(format!(
                "it has read a topic {name} that was deleted since, so the new state would lack records \
                 that the present one has. Add --accept-loss"
            )));
        }
        for topic in &inputs {
            let from = self.start_of(&manifest, topic.name())?;
            let chosen = from.offsets(client, &topic.partitions).await?;
            let is_table = manifest.use_of(topic.name()) == Some(InputUse::Table);
            let first_read = manifest.notes.as_ref().and_then(|it| it.first_read.get(topic.name()));
            let is_other = first_read.is_some_and(|first| ![0, topic.incarnation].contains(first));
            let replaced = is_other
                .then(|| format!("{} is not the topic that the job first read", topic.name()));
            if !self.accepts_loss
                && from != StartFrom::Latest
                && let Some(loss) = loss(client, topic, &chosen, is_table).await?.or(replaced)
            {
                return Err(self.refusal(format!(
                    "{loss}, so the new state could lack records that the present one has. Choose a \
                     later position, or add --accept-loss"
                )));
            }
            offsets.merge(chosen);
        }
        let replay =
            Replay::check((client, &self.job), (&manifest, &inputs), &offsets, false).await?;
        let mut manifest = clear(client, &self.job, manifest).await?;
        replay.dismiss_repeated().await?;
        let reset_to = inputs.iter().map(|topic| {
            let offsets = topic.partitions.iter().map(|at| offsets.get(at).unwrap_or(0));
            (topic.name().to_owned(), offsets.collect())
        });
        manifest.notes.get_or_insert_default().reset_to = reset_to.collect();
        start_at(client, &self.job, manifest, &inputs, offsets).await
    }

    fn start_of(&self, manifest: &Manifest, topic: &str) -> Result<StartFrom, Error> {
        let had_tables = match manifest.shards {
            Some(_) => manifest
                .stores
                .iter()
                .any(|store| matches!(&*store.kind, "table" | "lookup table" | "join as of")),
            None => manifest.inputs.len() > 1,
        };
        let of_pattern = || self.topics.get(manifest.pattern_of(topic)?);
        let doubt = match (self.topics.get(topic).or_else(of_pattern), manifest.use_of(topic)) {
            (Some(&from), _) => return Ok(from),
            (None, Some(InputUse::Table)) => return Ok(StartFrom::Earliest),
            _ if self.from == StartFrom::Earliest => return Ok(self.from),
            (None, Some(InputUse::Both)) => {
                format!("it reads {topic} both as a table and as a stream")
            }
            (None, None) if had_tables => {
                format!(
                    "it has not run with this release, so it is not known if {topic} is a table"
                )
            }
            (None, _) => return Ok(self.from),
        };
        Err(self.refusal(format!(
            "{doubt}, and a table lacks the rows before its position. Say where to read it from, \
             with --topic {topic}=POSITION"
        )))
    }

    fn refusal(&self, cause: String) -> Error {
        Error::new(ErrorKind::Invalid, format!("cannot reset job `{}`: {cause}", self.job))
    }
}
