//! Which topics a job's patterns match.

use std::sync::Arc;

use semel_client::{Client, TopicPartition};
use semel_operators::engine::{PatternSpec, Plan, fixed_start, is_pattern};

use super::names::is_internal;
use super::places::Places;
use super::survey::{self, Listing};
use crate::job::Deployment;
use crate::job::manifest::Manifest;
use crate::job::topics::JobTopic;
use crate::{Error, ErrorKind};

/// A topic that a pattern matches.
#[derive(Clone)]
pub(crate) struct Match {
    /// The index of the pattern among the plan's inputs.
    pub input: usize,
    pub topic: JobTopic,
    /// Whether the job has read another topic of that name, so that an origin may mean either. It is known
    /// only once the job reads this one.
    pub has_namesake: bool,
}

impl PartialEq for Match {
    fn eq(&self, other: &Self) -> bool {
        let (one, other) = (&self.topic, &other.topic);
        one.incarnation == other.incarnation && one.partitions == other.partitions
    }
}

impl Match {
    /// Sets topics with few partitions off against each other, so that not all go to the first shards.
    pub fn shard_of(partition: &TopicPartition, shards: u32) -> u32 {
        let first = xxhash_rust::xxh3::xxh3_64(partition.topic().as_bytes()) % u64::from(shards);
        (first as u32 + partition.partition()) % shards
    }
}

/// A job's patterns, and what they leave out.
pub(crate) struct Matcher {
    job: String,
    patterns: Vec<(usize, glob::Pattern, PatternSpec)>,
    named_inputs: Vec<String>,
    /// As in [`Plan::written`].
    written: Vec<String>,
}

impl Matcher {
    pub fn of(job: &str, plan: &Plan) -> Result<Self, Error> {
        let inputs = plan.inputs().iter().enumerate();
        let inputs = inputs.map(|(input, it)| (&*it.name, plan.patterns().get(&input).copied()));
        Self::new(job, inputs, plan.written())
    }

    fn new<'a>(
        job: &str,
        inputs: impl Iterator<Item = (&'a str, Option<PatternSpec>)>,
        written: Vec<String>,
    ) -> Result<Self, Error> {
        let (mut patterns, mut named_inputs) = (Vec::new(), Vec::new());
        for (input, (name, spec)) in inputs.enumerate() {
            let Some(spec) = spec else {
                named_inputs.push(name.to_owned());
                continue;
            };
            let pattern = glob::Pattern::new(name).map_err(|error| {
                let message = format!(
                    "job `{job}` is not valid: {name:?} is not a pattern: close each `[` with `]`, and \
                     use one `*` at a time (character {})",
                    error.pos + 1
                );
                Error::new(ErrorKind::Invalid, message)
            })?;
            patterns.push((input, pattern, spec));
        }
        Ok(Self { job: job.into(), patterns, named_inputs, written })
    }

    /// The input that reads a topic by a pattern, if there is or was such a topic.
    pub fn input_of(&self, name: &str) -> Option<usize> {
        self.matching(name).next().map(|(input, ..)| *input)
    }

    fn matching(&self, name: &str) -> impl Iterator<Item = &(usize, glob::Pattern, PatternSpec)> {
        self.patterns.iter().filter(move |(_, pattern, spec)| {
            pattern.matches(name)
                // As a shell leaves out hidden files. A schema registry keeps such a topic.
                && (!name.starts_with('_') || pattern.as_str().starts_with('_'))
                && !is_internal(name, |id| id == self.job)
                && self.named_inputs.iter().all(|input| input != name)
                && (spec.reads_outputs || !self.is_written(name))
        })
    }

    fn is_written(&self, name: &str) -> bool {
        let is_its =
            |it: &String| it == name || (is_pattern(it) && name.starts_with(fixed_start(it)));
        self.written.iter().any(is_its)
    }

    /// The names that match, but for other jobs' own topics.
    fn select<'a>(&self, all: &'a Listing) -> Vec<&'a str> {
        let names = all.keys().map(String::as_str);
        names.filter(|name| self.input_of(name).is_some() && !is_of_a_job(name, all)).collect()
    }

    fn check(&self, names: &[&str]) -> Result<(), Error> {
        let refusal = |cause| Err(Error::new(ErrorKind::Broker, cause));
        for name in names {
            if let [(_, one, _), (_, other, _), ..] = Vec::from_iter(self.matching(name))[..] {
                return refusal(format!(
                    "topic {name} matches both {one} and {other}, and a job reads a topic once: make the \
                     patterns differ, or read it by one and branch the stream"
                ));
            }
        }
        for (input, pattern, PatternSpec { max_topics, .. }) in &self.patterns {
            let count = names.iter().filter(|name| self.input_of(name) == Some(*input)).count();
            if count > *max_topics {
                return refusal(format!(
                    "{count} topics match {pattern}, and the limit is {max_topics}: raise \
                     `Pattern::max_topics`, or delete topics that are no longer needed"
                ));
            }
        }
        Ok(())
    }
}

/// A name such as `open-positions` is a user's, unless a job `open` has run.
fn is_of_a_job(name: &str, all: &Listing) -> bool {
    is_internal(name, |id| {
        let has = |ending| all.contains_key(&format!("{id}-{ending}"));
        has("manifest") && (has("positions") || has("positions.embedded"))
    })
}

impl Deployment {
    /// The topics that match now, by name. Fails if they are too many.
    pub async fn find_matches(&self) -> Result<Vec<Match>, Error> {
        if !self.has_patterns() {
            return Ok(Vec::new());
        }
        let (all, known) = (survey::list(&self.client).await?, self.matches());
        let names = self.matcher.select(&all);
        self.matcher.check(&names)?;
        let mut known = Vec::from_iter(known.iter().map(|it| &it.topic));
        known.retain(|topic| !is_of_a_job(topic.name(), &all));
        let found =
            survey::survey(&self.client, (&all, names.into_iter()), known.into_iter(), true);
        let matches = found.await?.into_iter().filter_map(|topic| {
            Some(Match { input: self.matcher.input_of(topic.name())?, topic, has_namesake: false })
        });
        Ok(matches.collect())
    }

    /// The topics that the driver reads by patterns, by name. They change only between rounds.
    pub fn matches(&self) -> Arc<[Match]> {
        self.matches.lock().clone()
    }

    pub fn set_matches(&self, matches: Vec<Match>) {
        *self.matches.lock() = matches.into();
    }

    pub fn matched(&self, name: &str) -> Option<Match> {
        let matches = self.matches();
        let found = matches.binary_search_by(|it| it.topic.name().cmp(name));
        found.ok().map(|index| matches[index].clone())
    }

    /// The input topic of this name, unless it has been deleted.
    pub fn input_topic(&self, name: &str) -> Option<JobTopic> {
        let matched = || self.matched(name).map(|it| it.topic);
        self.named_inputs().find(|it| it.name() == name).cloned().or_else(matched)
    }

    /// See [`Match::has_namesake`].
    pub fn has_namesake(&self, name: &str) -> bool {
        self.matched(name).is_some_and(|it| it.has_namesake)
    }
}

/// The topics that the patterns of a job's manifest match, for those who do not have its code.
pub(crate) async fn stored_matches(
    client: &Client,
    job: &str,
    manifest: &Manifest,
) -> Result<Vec<JobTopic>, Error> {
    if !manifest.inputs.iter().any(|input| is_pattern(&input.topic)) {
        return Ok(Vec::new());
    }
    let spec = PatternSpec { max_topics: usize::MAX, reads_outputs: true };
    let inputs =
        manifest.inputs.iter().map(|it| (&*it.topic, is_pattern(&it.topic).then_some(spec)));
    let matcher = Matcher::new(job, inputs, manifest.outputs.clone())?;
    let (all, places) = (survey::list(client).await?, Places::read(client, job, manifest).await?);
    let mut names = matcher.select(&all);
    // Only its positions show that it was asked to read its outputs.
    names.retain(|name| !matcher.is_written(name) || places.incarnations(name).next().is_some());
    survey::survey(client, (&all, names.into_iter()), [].iter(), true).await
}

/// The outputs of a job's manifest, with the topics that there are for each of its routes.
pub(crate) async fn stored_outputs(
    client: &Client,
    manifest: &Manifest,
) -> Result<Vec<String>, Error> {
    let (routes, mut names): (Vec<_>, Vec<_>) =
        manifest.outputs.iter().cloned().partition(|it| is_pattern(it));
    if !routes.is_empty() {
        let all = survey::list(client).await?;
        let is_routed = |name: &&String| {
            routes.iter().any(|it| name.starts_with(fixed_start(it)))
                && !is_of_a_job(name, &all)
                && manifest.inputs.iter().all(|it| it.topic != **name)
        };
        names.extend(all.keys().filter(is_routed).cloned());
    }
    Ok(names)
}
