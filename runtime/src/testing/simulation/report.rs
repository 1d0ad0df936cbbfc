//! How a simulation ends.

use std::any::Any;
use std::collections::BTreeMap;
use std::fmt;

use semel_client::testing::machine::Trace;

/// How many of a run's faults a failure lists.
const MAX_STORY_LINES: usize = 40;

/// What the runs of a [`Simulation`](super::Simulation) went through without harm.
#[derive(Clone, Debug, Default)]
pub struct Report {
    runs: u64,
    faults: BTreeMap<&'static str, u64>,
    digest: u64,
}

impl Report {
    /// How many seeds were run.
    pub fn runs(&self) -> u64 {
        self.runs
    }

    /// How often each kind of fault happened. The names are for people, and may change.
    pub fn faults(&self) -> impl Iterator<Item = (&str, u64)> {
        self.faults.iter().map(|(&kind, &count)| (kind, count))
    }

    /// A hash of all that happened in the runs, and of their disks.
    #[doc(hidden)]
    pub fn digest(&self) -> u64 {
        self.digest
    }

    pub(super) fn add(&mut self, trace: &Trace) {
        self.runs += 1;
        self.digest = self.digest.rotate_left(1) ^ trace.digest();
        trace
            .faults
            .iter()
            .for_each(|(kind, count)| *self.faults.entry(kind).or_default() += count);
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} runs", self.runs)?;
        self.faults().try_for_each(|(kind, count)| write!(f, "\n{count:8}  {kind}"))
    }
}

/// Why a [`Simulation`](super::Simulation) failed. It prints what went wrong, the faults that led there, and
/// how to replay them.
#[derive(Clone)]
pub struct Failure {
    seed: Option<u64>,
    problem: String,
    story: Vec<String>,
}

impl Failure {
    pub(super) fn of_seed(seed: u64, problem: String, trace: Trace) -> Self {
        Self { seed: Some(seed), problem, story: trace.story }
    }

    pub(super) fn without_faults(problem: String) -> Self {
        Self { seed: None, problem, story: Vec::new() }
    }

    /// The seed that fails, or `None` if it takes no faults to fail.
    pub fn seed(&self) -> Option<u64> {
        self.seed
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some(seed) = self.seed else { return write!(f, "before any fault: {}", self.problem) };
        write!(f, "seed {seed}: {}\nfaults, apart from those of single requests:", self.problem)?;
        self.story.iter().take(MAX_STORY_LINES).try_for_each(|line| write!(f, "\n{line}"))?;
        if self.story.len() > MAX_STORY_LINES {
            write!(f, "\n  … and {} more", self.story.len() - MAX_STORY_LINES)?;
        }
        write!(f, "\nto replay it, run this test with SEMEL_SEED={seed}")
    }
}

/// The same as `Display`, since this is what a test that returns the failure prints.
impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Failure {}

pub(super) fn panic_text(panic: &(dyn Any + Send)) -> &str {
    let text = panic.downcast_ref::<String>().map(String::as_str);
    text.or(panic.downcast_ref::<&str>().copied()).unwrap_or("no message")
}
