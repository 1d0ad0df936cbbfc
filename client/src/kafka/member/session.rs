//! The thread that follows a group's decisions. Its client fetches nothing.

use std::collections::BTreeSet;
use std::sync::{Arc, mpsc};
use std::task::{Context, Wake, Waker};
use std::time::{Duration, Instant};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::MemberState;
use crate::backend::Change;
use crate::error::{Error, ErrorKind, Result};
use crate::kafka::cluster::{Cluster, no_thread};
use crate::kafka::fault::{Code, Fault, Severity};
use crate::kafka::native::{Handle, Notice};
use crate::kafka::settings::Settings;
use crate::topic::TopicPartition;

/// The longest that leaving takes. After that, the group waits for the session to end.
const LEAVE_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) enum Signal {
    /// From the client of the session with this number.
    Notice(u64, Notice),
    /// The consumer has done something that was waited for.
    Look,
    Leave {
        for_good: bool,
        done: oneshot::Sender<Result<()>>,
    },
}

pub(super) struct Keeper {
    pub cluster: Arc<Cluster>,
    pub group: Arc<str>,
    pub settings: Settings,
    pub max_poll_interval: Duration,
    pub topics: BTreeSet<Arc<str>>,
    pub state: Arc<Mutex<MemberState>>,
    pub signals: mpsc::Sender<Signal>,
    pub inbox: mpsc::Receiver<Signal>,
}

/// One client's time in the group.
struct Session<'a> {
    keeper: &'a Keeper,
    number: u64,
    client: Arc<Handle>,
    /// What the consumer has been given, and has not been asked to give up.
    owned: BTreeSet<TopicPartition>,
    /// librdkafka does not join again until this is over.
    hold: Option<Hold>,
    /// Since when it has had no generation.
    outside_since: Option<Instant>,
}

enum Hold {
    /// Until the consumer lets go of what was revoked at this time.
    Release(oneshot::Receiver<()>, Instant),
    /// Until the consumer has heard of its loss.
    Loss,
}

enum End {
    Leave {
        for_good: bool,
        done: oneshot::Sender<Result<()>>,
    },
    /// The consumer loses everything, and joins as a new member when it next reads.
    StartOver,
    Failure(Error),
}

struct Looker(mpsc::Sender<Signal>);

impl Wake for Looker {
    fn wake(self: Arc<Self>) {
        let _ = self.0.send(Signal::Look);
    }
}

impl Keeper {
    pub fn run(self) {
        for number in 0.. {
            while self.state.lock().is_awaited {
                if let Ok(Signal::Leave { .. }) | Err(_) = self.inbox.recv() {
                    return;
                }
            }
            let mut session = match self.join(number) {
                Ok(session) => session,
                Err(error) => return self.fail(error),
            };
            let end = session.run();
            self.state.lock().is_awaited = true;
            session.lose();
            match end {
                End::Leave { for_good, done } => return drop(done.send(session.close(for_good).0)),
                End::Failure(error) => {
                    self.fail(error);
                    return drop(session.close(false));
                }
                End::StartOver => {
                    if let (_, true) = session.close(true) {
                        return;
                    }
                }
            }
        }
    }

    fn join(&self, number: u64) -> Result<Session<'_>> {
        let signals = self.signals.clone();
        let listen = move |notice| drop(signals.send(Signal::Notice(number, notice)));
        let opened = self.cluster.opener.open(self.settings.clone(), listen).blocking_recv();
        let client = opened.map_err(|_| no_thread())?.map_err(|fault| fault.error())?;
        client.subscribe(&self.topics).map_err(|fault| fault.error())?;
        self.state.lock().client = Arc::downgrade(&client);
        let (owned, outside_since) = (BTreeSet::new(), Some(Instant::now()));
        Ok(Session { keeper: self, number, client, owned, hold: None, outside_since })
    }

    fn tell(&self, change: impl FnOnce(&mut MemberState)) {
        let mut state = self.state.lock();
        change(&mut state);
        let waker = state.waker.take();
        drop(state);
        waker.into_iter().for_each(Waker::wake);
    }

    fn fail(&self, error: Error) {
        let error = error.context(format_args!("group {:?}", self.group));
        self.tell(|state| state.failure = Some(error));
    }
}

impl Session<'_> {
    fn run(&mut self) -> End {
        let Keeper { state, max_poll_interval, inbox, cluster, .. } = self.keeper;
        let waker = Waker::from(Arc::new(Looker(self.keeper.signals.clone())));
        loop {
            let step = match inbox
                .recv_timeout((*max_poll_interval / 4).min(Duration::from_secs(1)))
            {
                Ok(Signal::Leave { for_good, done }) => Err(End::Leave { for_good, done }),
                Ok(Signal::Notice(number, notice)) if number == self.number => self.hear(notice),
                _ => cluster.check_open().map_err(End::Failure),
            };
            if let Err(end) = step.and_then(|()| self.try_to_go_on(&waker)) {
                return end;
            }
            // A consumer that is waiting for records shows that it is alive when it is woken.
            self.keeper.tell(|_| {});
            let is_overdue = |since: Instant| since.elapsed() > *max_poll_interval;
            // To leave in the middle of a join would make the group wait for this member's session.
            let is_admitted = self.outside_since.is_none();
            if is_admitted && state.lock().polled_at.is_some_and(is_overdue)
                || matches!(self.hold, Some(Hold::Release(_, since)) if is_overdue(since))
            {
                tracing::warn!(
                    group = &*self.keeper.group,
                    "leaving: max_poll_interval has passed"
                );
                return End::StartOver;
            }
        }
    }

    fn hear(&mut self, notice: Notice) -> std::result::Result<(), End> {
        match notice {
            Notice::Assign(partitions) => {
                self.renew_standing().inspect_err(|_| drop(self.client.accept_assignment()))?;
                self.owned.extend(partitions.iter().cloned());
                self.keeper.tell(|it| it.changes.push_back(Change::Assigned(partitions)));
                self.client.accept_assignment().map_err(failure)
            }
            Notice::Revoke(_) if self.client.is_assignment_lost() => {
                self.lose();
                self.hold = Some(Hold::Loss);
                Ok(())
            }
            Notice::Revoke(mut partitions) => {
                let (release, released) = oneshot::channel();
                self.hold = Some(Hold::Release(released, Instant::now()));
                self.renew_standing()?;
                partitions.retain(|partition| self.owned.remove(partition));
                if !partitions.is_empty() {
                    self.keeper.tell(|state| {
                        state.is_revoking = true;
                        state.changes.push_back(Change::Revoked(partitions, release));
                    });
                }
                Ok(())
            }
            Notice::Failure(fault) => self.judge(fault).map_err(End::Failure),
            Notice::Delivered(_) => Ok(()),
        }
    }

    /// Takes the generation of the rebalance that librdkafka is waiting in.
    fn renew_standing(&mut self) -> std::result::Result<(), End> {
        let (new, mut state) = (self.client.generation(), self.keeper.state.lock());
        let is_same_member = state
            .standing
            .as_ref()
            .zip(new.as_ref())
            .is_some_and(|(a, b)| a.member_id == b.member_id);
        // A static member that was dropped while it joined is let in again under a new id, and
        // librdkafka goes on claiming partitions that others have had meanwhile.
        if new.is_none() || !self.owned.is_empty() && !is_same_member {
            return Err(End::StartOver);
        }
        (state.standing, self.outside_since) = (new, None);
        Ok(())
    }

    fn lose(&mut self) {
        let had_any = !self.owned.is_empty() || matches!(self.hold, Some(Hold::Release(..)));
        self.owned.clear();
        self.outside_since.get_or_insert_with(Instant::now);
        self.keeper.tell(|state| {
            (state.standing, state.is_revoking) = (None, false);
            if had_any {
                (state.changes, state.is_awaited) = ([Change::Lost].into(), true);
            }
        });
    }

    fn try_to_go_on(&mut self, waker: &Waker) -> std::result::Result<(), End> {
        let is_over = match &mut self.hold {
            Some(Hold::Release(released, _)) => {
                released.poll_unpin(&mut Context::from_waker(waker)).is_ready()
            }
            Some(Hold::Loss) => !self.keeper.state.lock().is_awaited,
            None => false,
        };
        if !is_over {
            return Ok(());
        }
        self.hold = None;
        self.keeper.state.lock().is_revoking = false;
        self.client.accept_revocation().map_err(failure)
    }

    /// Fails unless the fault may pass. A topic that is missing may yet be created.
    fn judge(&self, fault: Fault) -> Result<()> {
        let Keeper { cluster, group, .. } = self.keeper;
        let is_late = self.outside_since.is_some_and(|it| it.elapsed() > cluster.config.timeout);
        match (fault.code, fault.kind()) {
            (Code::FencedInstanceId, _) => {
                Err(Error::new(ErrorKind::Fenced, "a newer consumer has taken this instance id"))
            }
            _ if fault.severity == Severity::Fatal => Err(fault.error()),
            (Code::AllBrokersDown | Code::Authentication, _) if is_late => {
                Err(cluster.explain(fault.error()))
            }
            (Code::Authentication, _) => Ok(()),
            (_, ErrorKind::Denied | ErrorKind::Config | ErrorKind::TooLarge) => Err(fault.error()),
            (_, ErrorKind::UnknownTopic) => {
                tracing::warn!(group = &**group, "{}", fault.text);
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Also says whether the consumer has asked to leave meanwhile.
    fn close(self, for_good: bool) -> (Result<()>, bool) {
        let (client, mut is_dismissed) = (&self.client, false);
        let deadline = Instant::now() + LEAVE_TIMEOUT.min(self.keeper.cluster.config.timeout);
        // Failures are of no more use: the deadline tells whether the group has heard.
        let mut serve_until = |is_done: &dyn Fn() -> bool| {
            while !is_done() && client.fatal_fault().is_none() {
                if Instant::now() >= deadline {
                    return false;
                }
                match self.keeper.inbox.recv_timeout(Duration::from_millis(2)) {
                    Ok(Signal::Notice(number, _)) if number != self.number => {}
                    Ok(Signal::Notice(_, Notice::Assign(_))) => drop(client.accept_assignment()),
                    Ok(Signal::Notice(_, Notice::Revoke(_))) => drop(client.accept_revocation()),
                    Ok(Signal::Leave { .. }) => is_dismissed = true,
                    _ => {}
                }
            }
            true
        };
        // A static member leaves only if it unsubscribes before it closes.
        let is_leaving = for_good && client.unsubscribe().is_ok();
        if !is_leaving {
            drop(client.start_closing());
        }
        if self.hold.is_some() {
            drop(client.accept_revocation());
        }
        if is_leaving {
            serve_until(&|| client.generation().is_none());
            drop(client.start_closing());
        }
        let result = serve_until(&|| client.is_closed()).then_some(()).ok_or_else(|| {
            let cause = "the group did not answer, and will wait for the member's session to end";
            self.keeper.cluster.explain(Error::new(ErrorKind::TimedOut, cause))
        });
        (result, is_dismissed)
    }
}

fn failure(fault: Fault) -> End {
    End::Failure(fault.error())
}
