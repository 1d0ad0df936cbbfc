//! A place in a group without a consumer, for a job that shares out its shards.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::task::AbortHandle;

use crate::backend::{Backend, Change, Membership};
use crate::error::{Action, Error, ErrorKind, Result};
use crate::reading::{ConsumerConfig, GroupMetadata};

/// How often a member shows that it is alive, however long its owner is busy.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// What a group decides about a [`Member`]'s partitions of its one topic.
#[derive(Debug)]
pub enum MemberChange {
    /// These are its own now, beside any that it had.
    Assigned(Vec<u32>),
    /// These stay its own until the sender is dropped.
    Revoked(Vec<u32>, oneshot::Sender<()>),
    /// All may be another member's already.
    Lost,
}

/// Clones refer to the same member.
#[derive(Clone)]
pub struct Member(Arc<Keeper>);

struct Keeper {
    mailbox: Arc<Mailbox>,
    task: AbortHandle,
}

struct Mailbox {
    group: Arc<str>,
    membership: Box<dyn Membership>,
    inbox: Mutex<Inbox>,
    changed: Notify,
}

struct Inbox {
    changes: VecDeque<MemberChange>,
    failure: Option<Error>,
    /// That of the task which listens to the group.
    waker: Waker,
}

impl Member {
    pub(crate) async fn join(
        backend: &dyn Backend,
        config: ConsumerConfig,
        topic: &str,
    ) -> Result<Self> {
        config.check()?;
        let settings =
            config.member_settings().ok_or_else(|| Error::misuse("set a group to join"))?;
        let (group, reader) = (settings.group.clone(), backend.reader(&config).await?);
        let membership = reader.join(settings, [topic.into()].into()).await?;
        let inbox = Inbox { changes: VecDeque::new(), failure: None, waker: Waker::noop().clone() };
        let mailbox =
            Arc::new(Mailbox { group, membership, inbox: inbox.into(), changed: Notify::new() });
        let task = tokio::spawn(mailbox.clone().listen()).abort_handle();
        Ok(Self(Arc::new(Keeper { mailbox, task })))
    }
}

impl Mailbox {
    async fn listen(self: Arc<Self>) {
        loop {
            let collect = poll_fn(|context| {
                let mut inbox = self.inbox.lock();
                inbox.waker.clone_from(context.waker());
                self.collect(&mut inbox);
                Poll::<()>::Pending
            });
            let _ = tokio::time::timeout(POLL_INTERVAL, collect).await;
        }
    }

    fn collect(&self, Inbox { changes, failure, waker }: &mut Inbox) {
        let numbers = |partitions: Vec<crate::TopicPartition>| {
            partitions.iter().map(crate::TopicPartition::partition).collect()
        };
        while failure.is_none()
            && let Poll::Ready(change) =
                self.membership.poll_change(&mut Context::from_waker(waker))
        {
            match change {
                Ok(Change::Assigned(all)) => {
                    changes.push_back(MemberChange::Assigned(numbers(all)))
                }
                Ok(Change::Revoked(all, release)) => {
                    changes.push_back(MemberChange::Revoked(numbers(all), release));
                }
                // What was decided before is void, and the group must not wait for its release.
                Ok(Change::Lost) => *changes = [MemberChange::Lost].into(),
                Err(error) => *failure = Some(error),
            }
            self.changed.notify_one();
        }
    }
}

impl Member {
    /// The group's next decision, if it has made one. An error is final.
    pub fn take_change(&self) -> Result<Option<MemberChange>> {
        let mut inbox = self.0.mailbox.inbox.lock();
        inbox.failure.clone().map_or_else(|| Ok(inbox.changes.pop_front()), Err)
    }

    /// Waits until [`take_change`](Self::take_change) may have something. Cancel-safe.
    pub async fn changed(&self) {
        self.0.mailbox.changed.notified().await;
    }

    /// What fences a transaction unless the member still has all that [`take_change`](Self::take_change)
    /// has said it has.
    pub fn proof(&self) -> Result<GroupMetadata> {
        let mailbox = &self.0.mailbox;
        // A member that was dropped and has joined again is in good standing, with other partitions. Its
        // loss is told before its new generation shows, so the proof is taken first.
        let proof = mailbox.membership.proof();
        let mut inbox = mailbox.inbox.lock();
        mailbox.collect(&mut inbox);
        if inbox.changes.iter().any(|change| matches!(change, MemberChange::Lost)) {
            let cause = format!("group {:?} has dropped this member", mailbox.group);
            return Err(Error::new(ErrorKind::Rebalanced, cause).with_action(Action::Abort));
        }
        Ok(GroupMetadata::of_member(&mailbox.group, proof, Arc::default()))
    }

    /// Leaves the group, even as a static member.
    pub async fn leave(&self) -> Result<()> {
        self.0.task.abort();
        self.0.mailbox.inbox.lock().changes.clear();
        self.0.mailbox.membership.leave(true).await
    }
}

impl Drop for Keeper {
    fn drop(&mut self) {
        self.task.abort();
    }
}
