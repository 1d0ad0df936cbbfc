//! The topics and rights that a job needs, for clusters where it may not create its own.

use std::fmt::{self, Write};

use semel_operators::engine::{Plan, fixed_start};

use super::{manifest, routing};
use crate::job::cluster;
use crate::job::topics::{MAX_BYTES_SETTING, OwnTopic, user_topic_settings};

/// Kafka's own commands that prepare a cluster for a job's first run. It displays as a shell script, which
/// reads the brokers from `$BROKERS` and the job's principal from `$PRINCIPAL`.
#[derive(Clone, Debug)]
pub struct Setup {
    job: String,
    topics: Vec<NeededTopic>,
    inputs: Vec<String>,
    outputs: Vec<String>,
    patterns: Vec<String>,
    /// Those of the routes.
    prefixes: Vec<String>,
    replicas: Option<u16>,
    /// What an administrator runs in the databases of its sources.
    sql: Vec<String>,
}

#[derive(Clone, Debug)]
struct NeededTopic {
    name: String,
    partitions: u32,
    settings: Vec<(&'static str, String)>,
    /// Whether it can do with the cluster's limit on a batch, where that refuses its own.
    takes_any_size: bool,
}

impl Setup {
    pub(crate) fn of(job: &str, plan: &Plan, shards: u32) -> Self {
        let mut topics = Vec::<NeededTopic>::new();
        for spec in plan.named_inputs().chain(plan.outputs()) {
            if topics.iter().all(|topic| *topic.name != *spec.name) {
                let (partitions, settings) = user_topic_settings(spec, true);
                let name = spec.name.to_string();
                topics.push(NeededTopic { name, partitions, settings, takes_any_size: false });
            }
        }
        let changelogs = plan
            .stores()
            .iter()
            .map(|store| OwnTopic::changelog(OwnTopic::changelog_name(job, &store.name), shards));
        let own = [manifest::topic(job), OwnTopic::sources(job)].into_iter().chain(changelogs);
        let own = own.chain(plan.has_dead_letters().then(|| OwnTopic::dead_letters(job)));
        let own = own.chain(plan.has_dead_letters().then(|| OwnTopic::resent(job)));
        let may_rebuild = (0..plan.stores().len()).any(|store| plan.derivation(store).is_ok());
        let own =
            own.chain((plan.has_dead_letters() || may_rebuild).then(|| OwnTopic::returned(job)));
        let own = own.chain(plan.has_late_records().then(|| OwnTopic::late_records(job)));
        let own = own.chain([OwnTopic::savepoints(job), OwnTopic::savepoint_data(job)]);
        let own = own.chain(cluster::topics(job, plan, shards));
        let own = own.chain(plan.named_inputs().map(|input| OwnTopic::loaded_files(&input.name)));
        let own = own.chain((!plan.patterns().is_empty()).then(|| routing::places_topic(job)));
        topics.extend(own.map(|topic| NeededTopic {
            settings: topic.settings(),
            name: topic.name,
            partitions: topic.partitions,
            takes_any_size: true,
        }));
        let names = |specs: &[semel_operators::engine::TopicSpec]| {
            specs.iter().map(|spec| spec.name.to_string()).collect()
        };
        Self {
            job: job.into(),
            topics,
            inputs: names(&super::named_inputs(plan)),
            patterns: plan
                .patterns()
                .keys()
                .map(|&it| plan.inputs()[it].name.to_string())
                .collect(),
            prefixes: plan.routes().iter().map(|route| route.prefix().to_string()).collect(),
            outputs: names(plan.outputs()),
            replicas: None,
            sql: Vec::new(),
        }
    }

    /// Adds the topics and rights that a source needs, and as comments the SQL that prepares its database.
    #[cfg(feature = "postgres")]
    pub fn source(mut self, source: &crate::source::Postgres) -> Result<Self, crate::Error> {
        for (spec, is_compacted) in source.topics() {
            let (name, (partitions, mut settings)) =
                (spec.name.to_string(), user_topic_settings(spec, true));
            settings.extend(is_compacted.then(|| ("cleanup.policy", "compact".into())));
            self.topics.retain(|topic| topic.name != name);
            self.outputs.push(name.clone());
            self.topics.push(NeededTopic { name, partitions, settings, takes_any_size: false });
        }
        self.sql.push(source.setup_sql(&self.job)?);
        Ok(self)
    }

    /// Gives each topic this many replicas rather than the cluster's default. With 3 or more, a write
    /// needs 2 of them.
    #[must_use]
    pub fn replication_factor(self, replicas: u16) -> Self {
        Self { replicas: Some(replicas), ..self }
    }

    /// The names of the topics.
    pub fn topics(&self) -> impl Iterator<Item = &str> {
        self.topics.iter().map(|topic| &*topic.name)
    }

    fn write_create(
        &self,
        f: &mut fmt::Formatter<'_>,
        topic: &NeededTopic,
        without: Option<&str>,
    ) -> fmt::Result {
        write!(f, "kafka-topics.sh {CONNECTION} --create --if-not-exists")?;
        write!(f, " --topic {} --partitions {}", quoted(&topic.name), topic.partitions)?;
        if let Some(replicas) = self.replicas {
            write!(f, " --replication-factor {replicas}")?;
        }
        if self.replicas >= Some(3) {
            f.write_str(" --config min.insync.replicas=2")?;
        }
        let mut settings = topic.settings.iter().filter(|(name, _)| Some(*name) != without);
        settings.try_for_each(|(name, value)| write!(f, " --config {name}={value}"))
    }
}

const CONNECTION: &str =
    r#"--bootstrap-server "$BROKERS" ${COMMAND_CONFIG:+--command-config "$COMMAND_CONFIG"}"#;

/// One word of a shell command, whatever it holds.
fn quoted(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

fn prefixed(prefix: &str) -> String {
    format!("{} --resource-pattern-type prefixed", quoted(prefix))
}

impl fmt::Display for Setup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for topic in &self.topics {
            self.write_create(f, topic, None)?;
            if topic.takes_any_size {
                f.write_str(" || ")?;
                self.write_create(f, topic, Some(MAX_BYTES_SETTING))?;
            }
            f.write_char('\n')?;
        }
        let mut allow = |operations: &[&str], resource: String| {
            write!(f, r#"kafka-acls.sh {CONNECTION} --add --allow-principal "$PRINCIPAL""#)?;
            operations.iter().try_for_each(|operation| write!(f, " --operation {operation}"))?;
            writeln!(f, " {resource}")
        };
        for input in &self.inputs {
            allow(&["Read", "DescribeConfigs"], format!("--topic {}", quoted(input)))?;
        }
        for pattern in &self.patterns {
            let topics = match fixed_start(pattern) {
                "" => quoted("*"),
                start => prefixed(start),
            };
            allow(&["Read", "DescribeConfigs"], format!("--topic {topics}"))?;
        }
        for prefix in &self.prefixes {
            let topics = format!("--topic {}", prefixed(prefix));
            allow(&["Create", "Read", "Write", "DescribeConfigs"], topics)?;
        }
        // A sink reads an output, and may be started at any time.
        for output in &self.outputs {
            allow(&["Read", "Write", "DescribeConfigs"], format!("--topic {}", quoted(output)))?;
        }
        for input in &self.inputs {
            let name = quoted(&OwnTopic::loaded_files(input).name);
            allow(&["Read", "Write", "DescribeConfigs"], format!("--topic {name}"))?;
            allow(&["Write"], format!("--transactional-id {name}"))?;
        }
        let prefix = prefixed(&format!("{}-", self.job));
        allow(&["Read", "Write", "Delete", "DescribeConfigs"], format!("--topic {prefix}"))?;
        allow(&["Write"], format!("--transactional-id {prefix}"))?;
        allow(&["Read"], format!("--group {}", quoted(&self.job)))?;
        // Most jobs read a topic that others own, so the administrator decides on this right.
        self.inputs.iter().map(|input| quoted(input)).try_for_each(|input| {
            writeln!(f, "# To let the program load files or send records into {input}, also run:")?;
            write!(f, r#"# kafka-acls.sh {CONNECTION} --add --allow-principal "$PRINCIPAL""#)?;
            writeln!(f, " --operation Write --topic {input}")
        })?;
        for sql in &self.sql {
            writeln!(f, "# In PostgreSQL:")?;
            sql.lines().try_for_each(|line| writeln!(f, "#   {line}"))?;
        }
        Ok(())
    }
}
