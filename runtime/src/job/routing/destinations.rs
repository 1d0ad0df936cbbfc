//! The topics that a job writes, and how those that records choose come to be.
//!
//! A worker thread never asks the broker. It leaves out a record whose topic is not known, and notes the name.
//! The round runs to its end, the driver creates all its topics, and the round is replayed.

use std::collections::{BTreeMap, HashMap};
use std::ops::Deref;
use std::sync::Arc;

use futures::future::join_all;
use semel_client::ErrorKind as ClientErrorKind;
use semel_operators::engine::{InputId, MAX_TOPICS, Plan, RouteSpec, TopicSpec};

use super::names::{self, in_metrics};
use super::survey::{self, Listing};
use crate::job::Deployment;
use crate::job::topics::{JobTopic, TimeLimits};
use crate::{Error, ErrorKind};

/// The topics are counted again after so many are created, since other instances may be creating too.
const CREATED_AT_ONCE: usize = 16;

/// It is a slice of the plan's outputs, and then of its routes' topics, as they were last seen.
#[derive(Default)]
pub(crate) struct Destinations {
    topics: Vec<JobTopic>,
    is_interleaved: Vec<bool>,
    /// The indexes of the routes' topics.
    routed: HashMap<String, usize>,
    /// The topics that a new one could collide with, by their names in Kafka's metrics.
    rivals: HashMap<String, String>,
    /// For each route, how many more topics the job may create.
    room: Vec<usize>,
}

/// What keeps a round from committing.
#[derive(Default)]
pub(crate) struct Unrouted {
    /// The topics that it lacks, each with the place of its first record, and its route.
    names: BTreeMap<String, ((InputId, i64), usize)>,
    /// Set if a codec waits for an answer.
    pub postponed: Option<String>,
}

impl Unrouted {
    pub fn is_empty(&self) -> bool {
        self.names.is_empty() && self.postponed.is_none()
    }

    pub fn add(&mut self, name: &str, order: (InputId, i64), route: usize) {
        // No more can be created, and the replay would find the rest.
        let has_room = self.names.len() < MAX_TOPICS;
        match self.names.get_mut(name) {
            Some((first, _)) => *first = order.min(*first),
            None if has_room => _ = self.names.insert(name.into(), (order, route)),
            None => {}
        }
    }

    pub fn append(&mut self, other: Self) {
        other.names.into_iter().for_each(|(name, (order, route))| self.add(&name, order, route));
        self.postponed = self.postponed.take().or(other.postponed);
    }
}

impl Deref for Destinations {
    type Target = [JobTopic];

    fn deref(&self) -> &[JobTopic] {
        &self.topics
    }
}

impl Destinations {
    pub fn named(plan: &Plan, outputs: Vec<JobTopic>) -> Self {
        Self::new(plan, outputs, Vec::new(), &Listing::new())
    }

    fn new(plan: &Plan, outputs: Vec<JobTopic>, routed: Vec<JobTopic>, all: &Listing) -> Self {
        let mut new = Self {
            is_interleaved: (0..outputs.len()).map(|output| plan.is_interleaved(output)).collect(),
            room: plan.routes().iter().map(|route| route.max_topics).collect(),
            topics: outputs,
            ..Self::default()
        };
        for topic in routed {
            let Some(route) = route_of(plan, topic.name()) else { continue };
            new.room[route] = new.room[route].saturating_sub(1);
            new.is_interleaved.push(plan.routes()[route].is_interleaved);
            new.routed.insert(topic.name().into(), new.topics.len());
            new.topics.push(topic);
        }
        let prefixes = Vec::from_iter(plan.routes().iter().map(|it| in_metrics(it.prefix())));
        let rivals = all.keys().chain(new.routed.keys()).map(|it| (in_metrics(it), it.clone()));
        new.rivals =
            rivals.filter(|(name, _)| prefixes.iter().any(|it| name.starts_with(it))).collect();
        new
    }

    /// Whether a topic gets values from several shards that have one order.
    pub fn is_interleaved(&self, index: usize) -> bool {
        self.is_interleaved[index]
    }

    /// The index of a route's topic, or `None` if that may be created. The error says why it may not.
    #[inline]
    pub fn find(&self, plan: &Plan, route: usize, name: &str) -> Result<Option<usize>, String> {
        match self.routed.get(name) {
            Some(&index) => Ok(Some(index)),
            None => self.check_new(plan, route, name).map(|()| None),
        }
    }

    fn check_new(&self, plan: &Plan, route: usize, name: &str) -> Result<(), String> {
        let spec = &plan.routes()[route];
        check_name(plan, spec, name)?;
        if let Some(rival) = self.rivals.get(&in_metrics(name)).filter(|it| *it != name) {
            let problem = format!("Kafka's metrics could not tell it from the topic {rival}");
            return Err(names::refusal(name, &problem));
        }
        if self.room[route] > 0 {
            return Ok(());
        }
        Err(format!(
            "cannot create the topic {name}: the limit for {} is {} topics. Raise \
             `Routes::max_topics`, or delete topics that are no longer needed",
            spec.pattern(),
            spec.max_topics
        ))
    }
}

fn check_name(plan: &Plan, route: &RouteSpec, name: &str) -> Result<(), String> {
    names::check(route.prefix(), name)?;
    match plan.inputs().iter().chain(plan.outputs()).any(|it| *it.name == *name) {
        true => Err(names::refusal(name, "the job uses it for something else")),
        false => Ok(()),
    }
}

/// The route that may write to a topic.
fn route_of(plan: &Plan, name: &str) -> Option<usize> {
    let is_its = |route: &RouteSpec| {
        name.starts_with(&**route.prefix()) && check_name(plan, route, name).is_ok()
    };
    plan.routes().iter().position(is_its)
}

impl Deployment {
    /// Whether it writes to a topic, or a record may choose it.
    pub fn may_write(&self, name: &str) -> bool {
        self.outputs.iter().chain(self.set_aside()).any(|it| it.name() == name)
            || route_of(&self.plan, name).is_some()
    }

    /// The outputs, with the partitions that they were last seen to have.
    pub fn outputs_now(&self) -> Arc<Destinations> {
        self.outputs_now.lock().clone()
    }

    pub async fn refresh_outputs(&self) -> Result<(), Error> {
        let mut outputs = self.outputs_now()[..self.outputs.len()].to_vec();
        let found = self.outputs.iter().map(|topic| JobTopic::find(&self.client, topic.name()));
        let found = futures::future::try_join_all(found).await?;
        for (output, found) in outputs.iter_mut().zip(found) {
            // A broker that is behind may not know of the newest partitions.
            if let Some(found) = found.filter(|it| it.partitions.len() > output.partitions.len()) {
                output.partitions = found.partitions;
            }
        }
        self.find_routed(outputs, Vec::new()).await
    }

    /// Looks at the routes' topics again. Those that have just been `created` may not be listed yet.
    async fn find_routed(&self, outputs: Vec<JobTopic>, created: Vec<String>) -> Result<(), Error> {
        let (plan, client, earlier) = (&*self.plan, &self.client, self.outputs_now());
        let (mut all, mut routed) = (Listing::new(), Vec::new());
        if !plan.routes().is_empty() {
            all = survey::list(client).await?;
            let names = all.keys().chain(&created).map(String::as_str);
            let wanted = Vec::from_iter(names.filter(|name| route_of(plan, name).is_some()));
            let (wanted, known) = ((&all, wanted.into_iter()), earlier[outputs.len()..].iter());
            routed = survey::survey(client, wanted, known, !client.is_remote()).await?;
        }
        // The built-in broker has no retention unless it is asked for, and then waits for its readers.
        for topic in routed.iter_mut().filter(|_| client.is_remote()) {
            let known = earlier.routed.get(topic.name()).map(|&index| &earlier[index]);
            topic.times = match known.filter(|it| it.incarnation == topic.incarnation) {
                Some(known) => known.times,
                None => TimeLimits::of(&client.admin().topic_settings(topic.name()).await?),
            };
        }
        *self.outputs_now.lock() = Arc::new(Destinations::new(plan, outputs, routed, &all));
        Ok(())
    }

    /// Creates the topics that a round lacked, in the order of their first records, as far as that is allowed.
    pub async fn create_routed(&self, unrouted: Unrouted) -> Result<(), Error> {
        let mut wanted = Vec::from_iter(unrouted.names);
        wanted.sort_by_key(|(_, (order, _))| *order);
        let (mut wanted, mut created) = (wanted.into_iter(), Vec::new());
        let outputs = self.outputs_now()[..self.outputs.len()].to_vec();
        let mut failures = Vec::<(usize, String, Error)>::new();
        loop {
            self.find_routed(outputs.clone(), created).await?;
            let now = self.outputs_now();
            // Another instance may have created a topic whose name collides. The replay then fails the record.
            for (route, name, error) in failures.drain(..) {
                if now.find(&self.plan, route, &name) == Ok(None) {
                    return Err(not_created(&self.plan.routes()[route], &name, error));
                }
            }
            let (mut chosen, mut room) = (Vec::<(usize, TopicSpec)>::new(), now.room.clone());
            while chosen.len() < CREATED_AT_ONCE
                && let Some((name, (_, route))) = wanted.next()
            {
                if room[route] > 0
                    && now.find(&self.plan, route, &name) == Ok(None)
                    && chosen.iter().all(|(_, it)| in_metrics(&it.name) != in_metrics(&name))
                {
                    room[route] -= 1;
                    let template = self.plan.routes()[route].template.clone();
                    chosen.push((route, TopicSpec { name: name.into(), ..template }));
                }
            }
            if chosen.is_empty() {
                return Ok(());
            }
            let ensured = chosen.iter().map(|it| JobTopic::ensure(&self.client, &it.1));
            let ensured = join_all(Vec::from_iter(ensured)).await;
            created = Vec::new();
            for ((route, spec), ensured) in chosen.iter().zip(ensured) {
                match ensured {
                    Ok(_) => created.push(spec.name.to_string()),
                    Err(error) => failures.push((*route, spec.name.to_string(), error)),
                }
            }
            tracing::info!(topics = ?created, "created output topics");
        }
    }
}

fn not_created(route: &RouteSpec, name: &str, error: Error) -> Error {
    let cure = match error.client_error().map(semel_client::Error::kind) {
        Some(ClientErrorKind::Denied) => {
            format!("Allow the job to create topics that start with {}", route.prefix())
        }
        Some(ClientErrorKind::Config | ClientErrorKind::Protected) => {
            "Create it yourself, or give the routes fewer partitions or a lower `max_topics`".into()
        }
        _ => return error,
    };
    let message =
        format!("a record needs the topic {name}, which cannot be created: {error}. {cure}");
    Error::new(ErrorKind::Broker, message)
}
