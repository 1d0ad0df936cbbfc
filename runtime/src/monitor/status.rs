//! The answer to "is it running, is it behind, and what holds it up?"

use std::fmt;

use super::command::Command;
use crate::monitor::meter::Phase;
use crate::support::words::inert;

/// How a job stands.
///
/// It displays as a verdict, such as `Running and caught up`, and then a line for each thing that an
/// operator should know and what to do about it. Those words are for people, and may change.
#[derive(Clone, Debug)]
pub struct Status {
    pub(super) phase: Phase,
    /// Whether it waits to take over from another process.
    pub(super) stands_by: bool,
    pub(super) summary: String,
    pub(super) lag: Option<u64>,
    /// The blocking ones first.
    pub(super) findings: Vec<Finding>,
}

impl Status {
    /// Whether it has restored its state, and has not begun to stop.
    pub fn is_ready(&self) -> bool {
        self.phase == Phase::Running
    }

    /// Whether some of its work stands still until someone acts, or something outside it changes.
    pub fn is_stuck(&self) -> bool {
        self.findings.iter().any(|finding| finding.is_blocking)
    }

    /// How many offsets of committed input this instance has yet to process, if the broker has said.
    pub fn lag(&self) -> Option<u64> {
        self.lag
    }

    /// How it stands, in a word or two.
    pub(super) fn word(&self) -> &'static str {
        match self.phase {
            Phase::Failed => self.phase.name(),
            _ if self.is_stuck() => "stuck",
            _ if self.findings.iter().any(|finding| finding.kind == Kind::Behind) => "behind",
            _ if self.stands_by => "standing by",
            phase => phase.name(),
        }
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&inert(&self.summary))?;
        for Finding { cause, remedy, command, .. } in &self.findings {
            write!(f, "\n{} {}", inert(cause), inert(remedy))?;
            if let Some(Command { line, condition }) = command {
                condition.iter().try_for_each(|condition| write!(f, " {condition}"))?;
                write!(f, " Run: {line}")?;
            }
        }
        Ok(())
    }
}

/// Something that holds a job up, or may.
#[derive(Clone, Debug)]
pub(super) struct Finding {
    pub kind: Kind,
    /// Whether some work stands still until it ends.
    pub is_blocking: bool,
    /// The topic, step or sink that it concerns.
    pub subject: Option<String>,
    pub cause: String,
    pub remedy: String,
    /// What carries the remedy out.
    pub command: Option<Command>,
}

impl Finding {
    pub fn blocking(
        kind: Kind,
        subject: Option<&str>,
        cause: String,
        remedy: impl Into<String>,
    ) -> Self {
        let (subject, remedy) = (subject.map(String::from), remedy.into());
        Self { kind, is_blocking: true, subject, cause, remedy, command: None }
    }

    pub fn blocking_if(self, is_blocking: bool) -> Self {
        Self { is_blocking, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    /// An error has stopped the job, or the broker's writes.
    Failed,
    /// The broker does not answer, or a commit or a sync takes very long.
    Broker,
    DiskFull,
    /// Commits wait for the replica, or it is not kept as it should be.
    Replica,
    /// A writer waits to register its schema.
    Registry,
    OpenTransaction,
    IdlePartition,
    /// A database source fails, waits, or makes its database keep much.
    Source,
    Sink,
    /// Rounds abort, and none commits.
    Aborts,
    /// A step's code has not returned, or its calls fail.
    Step,
    /// Input waits and no round commits, for no other known reason.
    Stalled,
    /// The job works, and has a backlog.
    Behind,
    DeadLetters,
    LateRecords,
    /// A broker has more partitions or groups than are looked at.
    Unwatched,
}

impl Kind {
    pub const BLOCKING: [Self; 12] = [
        Self::Failed,
        Self::Broker,
        Self::DiskFull,
        Self::Replica,
        Self::Registry,
        Self::OpenTransaction,
        Self::IdlePartition,
        Self::Source,
        Self::Sink,
        Self::Aborts,
        Self::Step,
        Self::Stalled,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::Failed => "failed",
            Self::Broker => "broker",
            Self::DiskFull => "disk_full",
            Self::Replica => "replica",
            Self::Registry => "registry",
            Self::OpenTransaction => "open_transaction",
            Self::IdlePartition => "idle_partition",
            Self::Source => "source",
            Self::Sink => "sink",
            Self::Aborts => "aborts",
            Self::Step => "step",
            Self::Stalled => "stalled",
            Self::Behind => "behind",
            Self::DeadLetters => "dead_letters",
            Self::LateRecords => "late_records",
            Self::Unwatched => "unwatched",
        }
    }
}
