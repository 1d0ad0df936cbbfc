use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use semel::testing::{DeadLetter, TestDriver};
use semel::{Job, OnError, Runtime, Text, Topic};

pub const MS: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);
pub const MINUTE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(3600);

/// How values cross a shuffle.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shuffles {
    InMemory,
    /// As on Kafka.
    ThroughTopics,
}

impl Shuffles {
    pub const BOTH: [Self; 2] = [Self::InMemory, Self::ThroughTopics];

    pub fn configure(self, runtime: Runtime) -> Runtime {
        if self == Self::InMemory { runtime.shards(4) } else { runtime.shards(4).through_topics() }
    }

    pub fn start(self, job: &Job) -> TestDriver {
        // Shown only if the test fails.
        println!("{self:?}");
        TestDriver::start_with(job, move |runtime| self.configure(runtime)).unwrap()
    }
}

/// Makes a step fail until it is fixed.
#[derive(Clone, Default)]
pub struct Bug(Arc<AtomicBool>);

impl Bug {
    pub fn fix(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    pub fn check(&self, strikes: bool) -> Result<(), &'static str> {
        if strikes && !self.0.load(Ordering::Relaxed) { Err("a bug") } else { Ok(()) }
    }
}

pub fn tolerant_job() -> Job {
    Job::new("job").on_error(OnError::DeadLetter)
}

pub fn numbers(name: &str) -> Topic<Text, i64> {
    Topic::text(name).partitions(1)
}

pub fn of_key(key: &str, values: impl IntoIterator<Item = i64>) -> Vec<(Text, i64)> {
    values.into_iter().map(|value| (key.into(), value)).collect()
}

pub fn text(bytes: &Option<Vec<u8>>) -> String {
    String::from_utf8_lossy(bytes.as_deref().unwrap_or_default()).into()
}

/// The values of the new dead letters.
pub fn failed(test: &mut TestDriver) -> Vec<String> {
    test.dead_letters().unwrap().iter().map(|letter: &DeadLetter| text(&letter.value)).collect()
}
