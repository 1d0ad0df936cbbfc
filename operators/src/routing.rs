//! Sets of topics whose names are known only while a job runs.

use std::fmt;
use std::sync::Arc;

use crate::Topic;
use crate::graph::Graph;
use crate::topic::TopicSpec;

/// The most topics that a job may ask to read by one pattern, or to write under one prefix.
pub const MAX_TOPICS: usize = 10_000;
/// Leaves room for a record's part in a name of 249 characters.
const MAX_PREFIX_BYTES: usize = 200;
const WILDCARDS: [char; 3] = ['*', '?', '['];

/// Output topics that share a prefix, of which each record chooses one.
///
/// ```
/// # use semel_operators::{Job, Routes, Text, Topic};
/// # let job = Job::new("example");
/// let by_shop = Routes::new(Topic::<Text, i64>::text("sales.").partitions(1));
/// job.read_keyed(&Topic::<Text, i64>::text("all-sales")).route(&by_shop, |shop, _| shop.clone());
/// assert_eq!(by_shop.topic("berlin").name(), "sales.berlin");
/// ```
pub struct Routes<K, V> {
    pub(crate) template: Topic<K, V>,
    pub(crate) max_topics: usize,
}

impl<K: 'static, V: 'static> Routes<K, V> {
    /// The template's name is the prefix. Each topic has its codecs, and is created with its settings.
    pub fn new(template: Topic<K, V>) -> Self {
        Self { template, max_topics: 100 }
    }

    /// The job creates no topic once this many have the prefix, and a record that needs one then fails.
    /// The default is 100 and the most is 10,000.
    #[must_use]
    pub fn max_topics(self, max_topics: usize) -> Self {
        Self { max_topics, ..self }
    }

    /// The topic whose name is the prefix and then `suffix`, to read it or to copy it to a sink.
    pub fn topic(&self, suffix: impl fmt::Display) -> Topic<K, V> {
        self.template.renamed(format!("{}{suffix}", self.template.name()))
    }
}

/// Input topics that are found by their names, also while the job runs.
///
/// ```
/// # use semel_operators::{Job, Pattern, Text, Topic};
/// # let job = Job::new("example");
/// let shops = Pattern::new(Topic::<Text, i64>::text("sales.*"));
/// let totals = job.read_keyed_matching(&shops).sum("totals", |cents| *cents);
/// ```
pub struct Pattern<K, V> {
    pub(crate) template: Topic<K, V>,
    pub(crate) spec: PatternSpec,
}

impl<K: 'static, V: 'static> Pattern<K, V> {
    /// The template's name is the pattern, and its codecs read every topic. As in a shell, `*` stands for
    /// any characters, `?` for one, and `[a-z]` or `[!a-z]` for one of a set.
    pub fn new(template: Topic<K, V>) -> Self {
        Self { template, spec: PatternSpec { max_topics: 1000, reads_outputs: false } }
    }

    /// The job stops if more topics match. The default is 1,000 and the most is 10,000.
    #[must_use]
    pub fn max_topics(mut self, max_topics: usize) -> Self {
        self.spec.max_topics = max_topics;
        self
    }

    /// Also reads the matching topics that the job itself writes, which are otherwise left out.
    #[must_use]
    pub fn with_outputs(mut self) -> Self {
        self.spec.reads_outputs = true;
        self
    }
}

impl<K, V> Clone for Routes<K, V> {
    fn clone(&self) -> Self {
        Self { template: self.template.clone(), ..*self }
    }
}

impl<K, V> Clone for Pattern<K, V> {
    fn clone(&self) -> Self {
        Self { template: self.template.clone(), ..*self }
    }
}

impl<K, V> fmt::Debug for Routes<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Routes").field(&self.template).finish()
    }
}

impl<K, V> fmt::Debug for Pattern<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Pattern").field(&self.template).finish()
    }
}

/// [`Routes`] without their types.
#[derive(Clone, Debug)]
pub struct RouteSpec {
    /// Its name is the prefix.
    pub template: TopicSpec,
    /// See [`Routes::max_topics`].
    pub max_topics: usize,
    /// Whether its topics get values from several shards that have one order.
    pub is_interleaved: bool,
    /// The steps that write to it.
    pub(crate) steps: Vec<usize>,
}

impl RouteSpec {
    /// What the names of its topics start with.
    pub fn prefix(&self) -> &Arc<str> {
        &self.template.name
    }

    /// The pattern that its topics match.
    pub fn pattern(&self) -> String {
        format!("{}*", self.prefix())
    }
}

/// What a [`Pattern`] has besides its text.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PatternSpec {
    /// See [`Pattern::max_topics`].
    pub max_topics: usize,
    /// See [`Pattern::with_outputs`].
    pub reads_outputs: bool,
}

/// Whether a name is a pattern. No topic's name is.
pub fn is_pattern(name: &str) -> bool {
    name.contains(WILDCARDS)
}

/// What every name that a pattern matches starts with.
pub fn fixed_start(pattern: &str) -> &str {
    pattern.split(WILDCARDS).next().unwrap_or_default()
}

/// Whether Kafka allows a character in a topic's name.
pub fn is_name_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '.' | '_' | '-')
}

impl Graph {
    /// The routes that a step writes to, if it does.
    pub fn route_at(&self, step: usize) -> Option<&RouteSpec> {
        self.routes.iter().find(|route| route.steps.contains(&step))
    }

    /// Notes what is wrong with the routes and the patterns.
    pub fn check_routing(&mut self) {
        let Self { routes, patterns, inputs, first_inputs, mistakes, .. } = self;
        let mut limits = Vec::new();
        for route in routes.iter() {
            let prefix = route.prefix();
            if !prefix.starts_with(|it: char| it.is_ascii_alphanumeric())
                || prefix.len() > MAX_PREFIX_BYTES
                || !prefix.chars().all(is_name_character)
            {
                mistakes.push(format!(
                    "{prefix:?} cannot be the prefix of routes: use up to {MAX_PREFIX_BYTES} ASCII \
                     letters, digits, `.`, `_` and `-`, starting with a letter or a digit"
                ));
            }
            let mut others = routes.iter().map(RouteSpec::prefix).filter(|it| *it != prefix);
            if let Some(longer) = others.find(|it| it.starts_with(&**prefix)) {
                mistakes.push(format!(
                    "a record for the routes {prefix:?} could choose a topic of the routes {longer:?}: \
                     use prefixes of which none starts another"
                ));
            }
            limits.push((prefix, route.max_topics));
        }
        for (input, spec) in patterns.iter() {
            let pattern = &inputs[*input].name;
            let is_legal = |it| is_name_character(it) || "*?[]!".contains(it);
            if !is_pattern(pattern) || !pattern.chars().all(is_legal) {
                mistakes.push(format!(
                    "{pattern:?} is not a pattern: use a topic's name with `*`, `?` or `[a-z]` in it, \
                     as in a shell and not a regular expression"
                ));
            }
            if first_inputs.contains(input) {
                mistakes.push(format!(
                    "the topics {pattern} cannot be loaded first, since more may come at any time: \
                     copy them to one topic, and load that"
                ));
            }
            limits.push((pattern, spec.max_topics));
        }
        for (name, limit) in limits.into_iter().filter(|it| !(1..=MAX_TOPICS).contains(&it.1)) {
            mistakes.push(format!("`max_topics` of {name} is {limit}: use 1 to {MAX_TOPICS}"));
        }
    }
}
