//! Which calls a transactional producer accepts. No I/O.

use crate::backend::Written;
use crate::error::{Action, Error, ErrorKind, Result};
use crate::writing::{Outcome, Promise};

#[derive(Clone)]
pub(super) enum Phase {
    Uninitialized,
    Initializing,
    Ready,
    Open,
    Committing,
    Aborting,
    /// Its last transaction has ended, but a request of that may still arrive. librdkafka keeps its epoch
    /// from one transaction to the next, so the broker would take that for part of the next (KAFKA-17754).
    Spent,
    Dead(Error),
}

pub(super) struct Progress {
    pub phase: Phase,
    /// The result of the init, commit or abort that is under way, or else of the last.
    verdict: Promise<Written>,
    /// Counts commits, so that a late claim cannot be taken for a newer one's.
    commits: u64,
    /// The last commit's caller has not heard its outcome, and may have given up on it.
    pub is_unclaimed: bool,
}

impl Progress {
    pub fn new() -> Self {
        Self {
            phase: Phase::Uninitialized,
            verdict: Promise::new(),
            commits: 0,
            is_unclaimed: false,
        }
    }

    pub fn start(&mut self, phase: Phase) {
        if let Phase::Committing = phase {
            (self.commits, self.is_unclaimed) = (self.commits + 1, true);
        }
        (self.phase, self.verdict) = (phase, Promise::new());
    }

    pub fn finish(&mut self, phase: Phase, result: Result<Written>) {
        // A call that was given up on may still return.
        if !matches!(self.phase, Phase::Dead(_)) {
            self.phase = phase;
            self.verdict.resolve(result);
        }
    }

    /// Pass the number to [`claim`](Self::claim) with a commit's outcome.
    pub fn verdict(&self) -> (Outcome<Written>, u64) {
        (self.verdict.outcome(), self.commits)
    }

    pub fn claim(&mut self, commit: u64) {
        self.is_unclaimed &= commit != self.commits;
    }

    pub fn check_ready(&self) -> Result<()> {
        match self.phase {
            Phase::Ready if !self.is_unclaimed => Ok(()),
            _ => Err(self.refuse("begin a transaction")),
        }
    }

    pub fn check_open(&self, wanted: &str) -> Result<()> {
        match self.phase {
            Phase::Open if !self.is_unclaimed => Ok(()),
            _ => Err(self.refuse(wanted)),
        }
    }

    pub fn refuse(&self, wanted: &str) -> Error {
        let why = match &self.phase {
            Phase::Dead(error) => return error.clone(),
            _ if self.is_unclaimed => {
                "a commit was started and not awaited; call commit_transaction for its outcome"
            }
            Phase::Spent => {
                let cause = format!(
                    "cannot {wanted}: a request of this producer's last transaction got no answer, and \
                     if it arrives late it becomes part of the next"
                );
                return Error::new(ErrorKind::TimedOut, cause).with_action(Action::OutcomeUnknown);
            }
            Phase::Uninitialized | Phase::Initializing => "await init_transactions first",
            Phase::Ready => "no transaction is open; call begin_transaction first",
            Phase::Open | Phase::Committing => "a transaction is open; commit or abort it",
            Phase::Aborting => "an abort is under way; await abort_transaction",
        };
        Error::misuse(format!("cannot {wanted}: {why}"))
    }
}
