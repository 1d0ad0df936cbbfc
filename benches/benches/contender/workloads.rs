//! The workloads: their topics, inputs and jobs.

use std::str::FromStr;

use semel::client::ProducerRecord;
use semel::{Bytes, Job, Text, Topic};
use semel_benches::nexmark::{self, ON_TABLES, QUERIES, Query};
use semel_benches::workload;
use semel_examples::{payments, word_count};

use crate::lines::{Transfer, change};

#[derive(Clone, Copy)]
pub enum Workload {
    PassThrough,
    WordCount,
    Payments,
    ForeignKey,
    Nexmark(Query),
}

impl FromStr for Workload {
    type Err = &'static str;

    fn from_str(name: &str) -> Result<Self, Self::Err> {
        let query = QUERIES.into_iter().find(|query| query.name == name);
        match name {
            "pass-through" => Ok(Self::PassThrough),
            "word-count" => Ok(Self::WordCount),
            "payments" => Ok(Self::Payments),
            "foreign-key" => Ok(Self::ForeignKey),
            _ => query.map(Self::Nexmark).ok_or("it is no example and no Nexmark query"),
        }
    }
}

impl Workload {
    pub fn inputs(self) -> &'static [&'static str] {
        match self {
            Self::PassThrough => &["in"],
            Self::WordCount => &["lines"],
            Self::Payments => &["transfers"],
            Self::ForeignKey => &["orders", "customers"],
            Self::Nexmark(_) => &[nexmark::EVENTS],
        }
    }

    pub fn outputs(self) -> Vec<&'static str> {
        match self {
            Self::PassThrough => vec!["out"],
            Self::WordCount => vec!["word-counts"],
            Self::Payments => vec!["ledger", "rejected"],
            Self::ForeignKey => vec!["joined"],
            Self::Nexmark(query) => vec![query.name],
        }
    }

    /// The same query, written with the operators for tables.
    pub fn on_tables(self) -> Option<Self> {
        ON_TABLES.into_iter().find(|query| self.outputs() == [query.name]).map(Self::Nexmark)
    }

    /// Whether a record of its output replaces the one before it with the same key.
    pub fn is_changelog(self) -> bool {
        match self {
            Self::PassThrough | Self::Payments => false,
            Self::WordCount | Self::ForeignKey => true,
            Self::Nexmark(query) => query.is_changelog,
        }
    }

    pub fn has_event_time(self) -> bool {
        matches!(self, Self::Nexmark(_))
    }

    pub fn generate(self, records: usize, vocabulary: usize) -> String {
        match self {
            Self::PassThrough => workload::opaque(records),
            Self::WordCount => workload::words_among(vocabulary, records),
            Self::Payments => workload::transfers(records),
            Self::ForeignKey => workload::orders_and_customers(records),
            Self::Nexmark(_) => {
                nexmark::json_lines(nexmark::events(nexmark::config()).take(records))
            }
        }
    }

    /// A book's transfers share a partition, so that only one ledger is right.
    pub fn record(self, number: usize, line: &str, partitions: u32) -> ProducerRecord<'_> {
        let place = match self {
            Self::ForeignKey => {
                let [topic, key, value] = change(line);
                return ProducerRecord::new(topic).key(key).value(value);
            }
            Self::Payments => Transfer::parse(line).book[1..].parse().unwrap(),
            _ => number as u32,
        };
        ProducerRecord::new(self.inputs()[0]).partition(place % partitions).value(line)
    }

    pub fn job(self) -> Job {
        match self {
            Self::PassThrough => {
                let job = Job::new("pass-through");
                job.read(&Topic::<(), Bytes>::bytes("in")).write(&Topic::bytes("out"));
                job
            }
            Self::WordCount => word_count::job().0,
            Self::Payments => payments::job().0,
            Self::ForeignKey => {
                let job = Job::new("foreign-key");
                let table = |name| job.read_table(name, &Topic::<Text, Text>::text(name));
                let customer = |_: &Text, order: &Text| Some(order.split_once(',')?.0.into());
                let joined = table("orders").join_on("joined", &table("customers"), customer);
                let text = |row: Option<_>| row.map(|(order, name)| format!("{order},{name}"));
                joined.changes().map_values(text).write(&Topic::text("joined"));
                job
            }
            Self::Nexmark(query) => query.job(),
        }
    }
}
