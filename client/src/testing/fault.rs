use std::time::Duration;

use fastrand::Rng;
use semel_broker::api::Request;

use crate::error::ErrorKind;

/// A kind of request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Target {
    /// Any request.
    Any,
    /// Records or transactional offsets that travel without a commit.
    Write,
    /// A transaction's commit, with whatever it carries.
    Commit,
    /// A transaction's abort.
    Abort,
    /// Getting a producer id, or taking over a transactional id.
    Init,
    /// A fetch.
    Fetch,
    /// A consumer's own commit.
    OffsetCommit,
    /// Joining a group, asking for a share of it, or leaving it.
    Group,
    /// A member's heartbeat.
    Heartbeat,
    /// A look at topics, offsets, groups or transactions.
    Lookup,
    /// Any other change that an admin client makes.
    Admin,
}

impl Target {
    pub(super) fn of(request: &Request) -> Self {
        match request {
            Request::Transact(request) if request.commit => Self::Commit,
            Request::EndTransaction(request) if request.commit => Self::Commit,
            Request::EndTransaction(_) => Self::Abort,
            Request::Produce(_) | Request::Transact(_) => Self::Write,
            Request::InitProducerId(_) => Self::Init,
            Request::Fetch(_) => Self::Fetch,
            Request::OffsetCommit(_) => Self::OffsetCommit,
            Request::JoinGroup(_) | Request::SyncGroup(_) | Request::LeaveGroup(_) => Self::Group,
            Request::Heartbeat(_) => Self::Heartbeat,
            Request::CreateTopic(_)
            | Request::DeleteTopic(_)
            | Request::GrowTopic(_)
            | Request::AlterTopic(_)
            | Request::DeleteRecords(_)
            | Request::DeleteGroup(_)
            | Request::Hold(_)
            | Request::DeleteOffsets(_)
            | Request::AbortTransaction(_) => Self::Admin,
            _ => Self::Lookup,
        }
    }
}

/// What happens to one request. A loss looks to the client like a broken connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Fault {
    /// Nothing: this lets a script pass over a request.
    None,
    /// The broker never gets it.
    LoseRequest,
    /// The broker acts on it, but the client never hears.
    LoseReply,
    /// It is held up, so that later requests overtake it.
    DelayRequest(Duration),
    /// Its reply is held up.
    DelayReply(Duration),
    /// It is served as usual, and reaches the broker a second time after this long.
    Repeat(Duration),
    /// The client takes it for lost, but it reaches the broker after this long.
    ArriveLate(Duration),
    /// The broker never gets it, and the client gets an error of this kind.
    /// [`ErrorKind::Aborted`] makes a transaction abort and replay.
    Refuse(ErrorKind),
}

impl Fault {
    pub(super) fn random(rng: &mut Rng, target: Target) -> Self {
        let longest = [5, 50, 500][rng.usize(..3)];
        let time = Duration::from_millis(rng.u64(..longest));
        // No protocol can tell a stray copy of these from a new request: it would fence the
        // producer or static member, move the offsets back, or delete the topic again.
        let strays =
            !matches!(target, Target::Init | Target::Group | Target::OffsetCommit | Target::Admin);
        match rng.u8(..if strays { 7 } else { 5 }) {
            0 => Self::LoseRequest,
            1 => Self::LoseReply,
            2 => Self::DelayRequest(time),
            3 => Self::DelayReply(time),
            4 => Self::Refuse(ErrorKind::Unavailable),
            5 => Self::Repeat(time),
            _ => Self::ArriveLate(time),
        }
    }
}
