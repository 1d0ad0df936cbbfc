//! The consumer's side of its membership, and what it shares with the thread that keeps it up.

mod session;

use std::collections::{BTreeSet, VecDeque};
use std::sync::{Arc, Weak, mpsc};
use std::task::{Context, Poll, Waker};
use std::thread;
use std::time::Instant;

use async_trait::async_trait;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use self::session::{Keeper, Signal};
use super::cluster::{ASKING, Cluster, no_thread};
use super::fault::Code;
use super::groups::committed;
use super::native::{Generation, Handle};
use super::settings::Settings;
use crate::backend::{Change, Membership};
use crate::error::{Error, ErrorKind, Result};
use crate::offsets::Offsets;
use crate::reading::{MemberSettings, Proof};

/// A [`Proof`] of this backend's. Without a generation the broker would check nothing, so whoever
/// finds `None` must refuse.
pub(super) type Standing = Option<Generation>;

struct MemberState {
    /// While it is set, nobody else has been given any partition that the consumer holds.
    standing: Standing,
    client: Weak<Handle>,
    /// Bounded: a member that stops taking them leaves the group.
    changes: VecDeque<Change>,
    failure: Option<Error>,
    is_revoking: bool,
    /// When the consumer last looked for changes.
    polled_at: Option<Instant>,
    /// The thread waits for the consumer to have taken every change.
    is_awaited: bool,
    waker: Option<Waker>,
}

pub(super) struct KafkaMembership {
    cluster: Arc<Cluster>,
    group: Arc<str>,
    state: Arc<Mutex<MemberState>>,
    signals: mpsc::Sender<Signal>,
}

impl KafkaMembership {
    pub fn start(
        cluster: Arc<Cluster>,
        member: &MemberSettings,
        topics: BTreeSet<Arc<str>>,
    ) -> Result<Self> {
        let state = Arc::new(Mutex::new(MemberState {
            standing: None,
            client: Weak::new(),
            changes: VecDeque::new(),
            failure: None,
            is_revoking: false,
            polled_at: None,
            is_awaited: true,
            waker: None,
        }));
        let (settings, max_poll_interval) = Settings::for_member(&cluster.config, member);
        let (signals, inbox) = mpsc::channel();
        let keeper = Keeper {
            cluster: cluster.clone(),
            group: member.group.clone(),
            settings,
            max_poll_interval,
            topics,
            state: state.clone(),
            signals: signals.clone(),
            inbox,
        };
        let thread = thread::Builder::new().name("semel-member".into());
        thread.spawn(move || keeper.run()).map_err(|_| no_thread())?;
        Ok(Self { cluster, group: member.group.clone(), state, signals })
    }
}

pub(super) fn dropped(group: &str) -> Error {
    let cause = format!("group {group:?} has dropped this member, or has yet to admit it");
    Error::new(ErrorKind::Rebalanced, cause)
}

#[async_trait]
impl Membership for KafkaMembership {
    fn poll_change(&self, context: &mut Context<'_>) -> Poll<Result<Change>> {
        let mut state = self.state.lock();
        state.polled_at = Some(Instant::now());
        let change = state.changes.pop_front();
        if state.is_awaited && state.changes.is_empty() {
            state.is_awaited = false;
            let _ = self.signals.send(Signal::Look);
        }
        if let Some(outcome) = change.map(Ok).or_else(|| state.failure.clone().map(Err)) {
            return Poll::Ready(outcome);
        }
        state.waker.get_or_insert_with(|| context.waker().clone()).clone_from(context.waker());
        Poll::Pending
    }

    fn proof(&self) -> Proof {
        Arc::new(self.state.lock().standing.clone())
    }

    async fn commit(&self, offsets: Offsets) -> Result<()> {
        let member_id =
            |state: &MemberState| state.standing.as_ref().map(|it| it.member_id.clone());
        let (first, offsets) = (&member_id(&self.state.lock()), &offsets);
        if offsets.is_empty() {
            return Ok(());
        }
        let attempt = |time| async move {
            let client = {
                let state = self.state.lock();
                state.client.upgrade().filter(|_| first.is_some() && member_id(&state) == *first)
            };
            let client = client.ok_or_else(|| dropped(&self.group))?;
            let answer = async { committed(client.commit_offsets(offsets, time)?.get().await?) };
            answer.await.map(drop).map_err(|fault| {
                let error = fault.error().context(format_args!("group {:?}", self.group));
                // The consumer may well keep its partitions into the generation that is forming.
                match fault.code {
                    Code::RebalanceInProgress => error.recast(ErrorKind::Unavailable),
                    Code::IllegalGeneration if !self.state.lock().is_revoking => {
                        error.recast(ErrorKind::Unavailable)
                    }
                    _ => error,
                }
            })
        };
        self.cluster.retry(ASKING, attempt).await
    }

    async fn leave(&self, for_good: bool) -> Result<()> {
        let (done, left) = oneshot::channel();
        let _ = self.signals.send(Signal::Leave { for_good, done });
        // A thread that has ended is a member no more.
        left.await.unwrap_or(Ok(()))
    }
}

impl Drop for KafkaMembership {
    fn drop(&mut self) {
        let _ = self.signals.send(Signal::Leave { for_good: false, done: oneshot::channel().0 });
    }
}
