//! What the driver does next, as a function of a snapshot. No I/O.
//!
//! One round is open while the one before it commits. A round closes as soon as that commit is out of the
//! way and no work waits, or when it reaches a limit.

#[derive(Clone, Copy, Debug)]
pub(super) struct Snapshot {
    pub commit: Commit,
    pub round: Round,
    pub intent: Intent,
    /// No work is taken up for a while after a setback.
    pub is_backing_off: bool,
    /// No round that still has room commits for a while after the last.
    pub is_too_soon: bool,
    /// Whether work waits that is done in segments of its own, which are sealed, as only one round can be.
    pub has_segments: bool,
    /// The other work that waits. It is `None` until the driver has looked.
    pub work: Option<Work>,
}

/// That of the round before the open one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Commit {
    Confirmed,
    UnderWay,
    Ended,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Round {
    Empty,
    Open,
    /// It is inside a source's transaction, and goes on while there is work.
    Unfinished,
    /// It has had its time, and goes on only while it cannot commit.
    Overdue,
    Full,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Intent {
    Run,
    /// Shards or partitions are to come or go, which they do between rounds.
    Move,
    Stop,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Work {
    Nothing,
    /// Timers are due, or calls have ended. No record is handled while an earlier timer is due.
    Events,
    Input,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Action {
    /// Takes the outcome of the commit.
    Confirm,
    Stop,
    Move,
    /// Finds the work that waits, having moved the clocks on if it may work.
    Look {
        may_work: bool,
    },
    RunSegments,
    RunEvents,
    /// Runs a pass of input, and with `may_commit` commits the round if that was all the work.
    Read {
        may_commit: bool,
    },
    Commit,
    /// Says that all is committed and nothing can be done, and waits for work.
    Rest,
    Wait {
        for_work: bool,
    },
}

impl Snapshot {
    /// Whether memory holds nothing that is not committed.
    fn is_settled(&self) -> bool {
        (self.commit, self.round) == (Commit::Confirmed, Round::Empty)
    }

    pub fn next(&self) -> Action {
        let must_end = match self.round {
            Round::Full => true,
            Round::Unfinished => false,
            _ => self.intent != Intent::Run,
        };
        let is_committing = self.commit != Commit::Confirmed;
        let may_commit =
            !is_committing && (must_end || self.intent != Intent::Run || !self.is_too_soon);
        let wants_work = !(must_end || self.is_backing_off || (self.has_segments && is_committing));
        let may_work = wants_work && !(may_commit && self.round == Round::Overdue);
        match (self.intent, self.work) {
            _ if self.commit == Commit::Ended => Action::Confirm,
            (Intent::Stop, _) if self.is_settled() => Action::Stop,
            (Intent::Move, _) if self.is_settled() => Action::Move,
            (_, None) => Action::Look { may_work },
            _ if may_work && self.has_segments => Action::RunSegments,
            (_, Some(Work::Events)) if may_work => Action::RunEvents,
            (_, Some(Work::Input)) if may_work => Action::Read { may_commit },
            _ if may_commit && self.round != Round::Empty => Action::Commit,
            _ if may_work && self.is_settled() => Action::Rest,
            _ => Action::Wait { for_work: wants_work },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Commit::{Confirmed, Ended, UnderWay};
    use super::Intent::{Move, Run, Stop};
    use super::Round::{Empty, Full, Open, Overdue, Unfinished};
    use super::Work::{Events, Input, Nothing};
    use super::*;

    fn snapshot(
        commit: Commit,
        round: Round,
        intent: Intent,
        work: Option<Work>,
        flags: &str,
    ) -> Snapshot {
        let [is_backing_off, is_too_soon, has_segments] =
            ["backing off", "too soon", "segments"].map(|flag| flags.contains(flag));
        Snapshot { commit, round, intent, is_backing_off, is_too_soon, has_segments, work }
    }

    #[test]
    fn each_snapshot_has_its_action() {
        let table = [
            (Ended, Full, Stop, None, "", Action::Confirm),
            (Confirmed, Empty, Stop, Some(Input), "", Action::Stop),
            (Confirmed, Empty, Move, None, "backing off", Action::Move),
            (Confirmed, Empty, Run, None, "", Action::Look { may_work: true }),
            (Confirmed, Overdue, Run, None, "", Action::Look { may_work: false }),
            (Confirmed, Empty, Run, Some(Nothing), "", Action::Rest),
            (Confirmed, Empty, Run, Some(Input), "", Action::Read { may_commit: true }),
            (Confirmed, Empty, Run, Some(Input), "too soon", Action::Read { may_commit: false }),
            (Confirmed, Empty, Run, Some(Input), "backing off", Action::Wait { for_work: false }),
            (Confirmed, Empty, Run, Some(Events), "segments", Action::RunSegments),
            (Confirmed, Open, Run, Some(Events), "", Action::RunEvents),
            (Confirmed, Open, Run, Some(Nothing), "", Action::Commit),
            (Confirmed, Open, Run, Some(Nothing), "too soon", Action::Wait { for_work: true }),
            (Confirmed, Open, Move, Some(Input), "too soon", Action::Commit),
            (Confirmed, Open, Stop, Some(Events), "backing off", Action::Commit),
            (Confirmed, Overdue, Run, Some(Input), "", Action::Commit),
            (Confirmed, Overdue, Run, Some(Input), "too soon", Action::Read { may_commit: false }),
            (Confirmed, Unfinished, Stop, Some(Input), "", Action::Read { may_commit: true }),
            (Confirmed, Unfinished, Stop, Some(Nothing), "too soon", Action::Commit),
            (Confirmed, Full, Run, Some(Input), "too soon", Action::Commit),
            (UnderWay, Empty, Run, Some(Nothing), "", Action::Wait { for_work: true }),
            (UnderWay, Empty, Run, Some(Input), "segments", Action::Wait { for_work: false }),
            (UnderWay, Empty, Stop, Some(Input), "", Action::Wait { for_work: false }),
            (UnderWay, Overdue, Run, Some(Input), "", Action::Read { may_commit: false }),
            (UnderWay, Full, Run, Some(Events), "", Action::Wait { for_work: false }),
        ];
        for (commit, round, intent, work, flags, action) in table {
            let snapshot = snapshot(commit, round, intent, work, flags);
            assert_eq!(snapshot.next(), action, "{snapshot:?}");
        }
    }
}
