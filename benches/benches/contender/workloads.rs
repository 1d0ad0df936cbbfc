//! The workloads: their topics, inputs and jobs.

use std::str::FromStr;

use semel::{Bytes, Job, Topic};
use semel_benches::nexmark::{self, QUERIES, Query};
use semel_benches::workload;
use semel_examples::{payments, word_count};

use crate::expected::Transfer;

#[derive(Clone, Copy)]
pub enum Workload {
    PassThrough,
    WordCount,
    Payments,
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
            _ => query.map(Self::Nexmark).ok_or("it is no example and no Nexmark query"),
        }
    }
}

impl Workload {
    pub fn input(self) -> &'static str {
        match self {
            Self::PassThrough => "in",
            Self::WordCount => "lines",
            Self::Payments => "transfers",
            Self::Nexmark(_) => nexmark::EVENTS,
        }
    }

    pub fn outputs(self) -> Vec<&'static str> {
        match self {
            Self::PassThrough => vec!["out"],
            Self::WordCount => vec!["word-counts"],
            Self::Payments => vec!["ledger", "rejected"],
            Self::Nexmark(query) => vec![query.name],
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
            Self::Nexmark(_) => {
                nexmark::json_lines(nexmark::events(nexmark::config()).take(records))
            }
        }
    }

    /// Picks a record's partition. A book's transfers share one, so that only one ledger is right.
    pub fn place(self, number: usize, line: &str) -> u32 {
        match self {
            Self::Payments => Transfer::parse(line).book[1..].parse().unwrap(),
            _ => number as u32,
        }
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
            Self::Nexmark(query) => query.job(),
        }
    }
}
