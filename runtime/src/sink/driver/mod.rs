//! Feeds one sink, or all sinks of one database, and decides when to write what.
//!
//! The stored positions are the only truth. After anything but a plain success they are read again, which
//! is what settles a commit whose reply was lost.

mod goals;
mod letters;
mod member;
mod pace;
mod transaction;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::select_all;
use semel_client::Backoff;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::fault::Fault;
use super::link::Link;
use super::outlet::Outlet;
use super::setback::Setback;
use super::store::{Store, job_prefix};
use crate::Error;
use crate::job::Deployment;
use crate::job::cuts::Cut;
use crate::job::topics::JobTopic;
use crate::monitor::meter::Health;
use goals::Goals;
use member::Member;
use transaction::Work;

const CALL_TIMEOUT: Duration = Duration::from_secs(60);
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(5));
/// How long records may wait for another writer, beyond the sink's interval, before this one takes over.
const TAKE_OVER_AFTER: Duration = Duration::from_secs(3);
const STAND_BY_CHECK: Duration = Duration::from_millis(250);
/// How often an idle database is asked for its positions, which a failover can take back.
const IDLE_CHECK: Duration = Duration::from_secs(2);
/// How long the first sinks of a database wait for others that have a position there.
const JOIN_WAIT: Duration = Duration::from_secs(2);

pub(super) struct Joiner {
    pub link: Arc<Link>,
    pub topic: JobTopic,
    pub outlet: Outlet,
}

struct Driver {
    job: Arc<Deployment>,
    store: Box<dyn Store>,
    /// Never empty.
    members: Vec<Member>,
    joiners: mpsc::UnboundedReceiver<Joiner>,
    joined_at: Instant,
    /// Only a database commits at cuts.
    goals: Option<Arc<Goals>>,
    health: Health,
    /// Another writer won the last conflict, and keeps the work for as long as it gets on with it.
    stands_by: bool,
    backoff: Backoff,
    /// When the store last showed that it has the members' positions.
    confirmed_at: Instant,
    /// Whose batch comes first, where there are no cuts.
    turn: usize,
    /// A record has been refused lately, so each batch gets a savepoint.
    is_careful: bool,
}

/// Runs until the sinks cannot go on.
pub(super) async fn run(
    job: Arc<Deployment>,
    Joiner { link, topic, outlet }: Joiner,
    joiners: mpsc::UnboundedReceiver<Joiner>,
) -> Result<Infallible, Error> {
    let goals = match outlet.store.place() {
        Some(_) => Some(Arc::new(Goals::new(job.clone()).await?)),
        None => None,
    };
    goals.iter().for_each(|goals| goals.add(&link.name, &topic));
    let mut driver = Driver {
        health: link.health.clone(),
        members: vec![Member::new(&job, link, outlet.decode).await?],
        job,
        store: outlet.store,
        joiners,
        joined_at: Instant::now(),
        goals: goals.clone(),
        stands_by: false,
        backoff: BACKOFF,
        confirmed_at: Instant::now(),
        turn: 0,
        is_careful: false,
    };
    let sampling = async {
        match &goals {
            Some(goals) => goals.keep_sampling().await,
            None => std::future::pending().await,
        }
    };
    tokio::select! {
        biased;
        error = driver.run() => Err(error),
        never = sampling => Ok(never),
    }
}

impl Driver {
    async fn run(&mut self) -> Error {
        loop {
            let Err(setback) = self.follow().await;
            match setback {
                Setback::Resume => tokio::task::yield_now().await,
                Setback::TryAgain(cause) => {
                    self.health.failed(&cause);
                    let pause = self.backoff.next_pause();
                    tracing::warn!(cause, ?pause, "the sink will try again");
                    sleep(pause).await;
                }
                Setback::Stop(kind, cause) => {
                    let names = self.names().join("`, `");
                    return Error::new(kind, format!("sink `{names}` stopped: {cause}"));
                }
                Setback::Stopped(error) => return error,
            }
        }
    }

    /// Reads the stored positions and goes on from them, until they have to be read again.
    async fn follow(&mut self) -> Result<Infallible, Setback> {
        self.resume().await?;
        while self.joiners.is_empty() {
            // Both come before the look, so that nothing after it is missed or excused.
            let changed = self.job.cuts.changed();
            self.members.iter_mut().for_each(Member::note_wanted);
            match self.find_work().await? {
                None => self.idle(changed).await?,
                Some(_) if self.stands_by && self.other_writer_moves_on().await? => break,
                Some(work) => {
                    self.write(work).await?;
                    self.let_records_gather().await;
                }
            }
        }
        Err(Setback::Resume)
    }

    async fn resume(&mut self) -> Result<(), Setback> {
        while let Ok(joiner) = self.joiners.try_recv() {
            self.admit(joiner).await?;
        }
        let mut positions = self.read_positions().await?;
        let mut partings = Vec::new();
        for member in &mut self.members {
            let stored = positions.remove(&*member.link.name);
            let resumed = member.resume(stored, &self.job.settings.sink_moves).await;
            partings.extend(resumed.map_err(|setback| setback.of(&member.link.name))?);
        }
        let prefix = job_prefix(&self.names()).len();
        // With a further dot it is of another job, whose id begins like this one's.
        if positions.keys().any(|name| name.get(prefix..).is_some_and(|it| !it.contains('.'))) {
            self.wait_for_joiner().await?;
        }
        // Its position is what makes the others wait for a sink at the next start.
        let is_unknown =
            self.members.len() > 1 && self.members.iter().any(|it| it.stored.is_none());
        if is_unknown || !partings.is_empty() {
            self.write(Work::reached(&self.members, None)).await?;
        }
        for parting in partings {
            tracing::warn!(lost = parting.lost(), "the sink was moved back");
        }
        for member in &mut self.members {
            tracing::debug!(position = member.stored.as_deref(), "the sink resumes");
            member.publish();
        }
        Ok(())
    }

    async fn admit(&mut self, Joiner { link, topic, outlet }: Joiner) -> Result<(), Setback> {
        self.goals.iter().for_each(|goals| goals.add(&link.name, &topic));
        let member = Member::new(&self.job, link, outlet.decode).await;
        self.members.push(member.map_err(Setback::Stopped)?);
        self.store.absorb(outlet.store);
        self.joined_at = Instant::now();
        Ok(())
    }

    /// A program starts its sinks one by one. If the first went ahead, its table would not fit the others.
    async fn wait_for_joiner(&mut self) -> Result<(), Setback> {
        let mut wanted = self.members[0].link.wanted.subscribe();
        let joiner = tokio::select! {
            biased;
            Some(joiner) = self.joiners.recv() => joiner,
            _ = wanted.wait_for(|ends| !ends.is_empty()) => return Ok(()),
            () = sleep_until(self.joined_at + JOIN_WAIT) => return Ok(()),
        };
        self.admit(joiner).await.and(Err(Setback::Resume))
    }

    fn names(&self) -> Vec<Arc<str>> {
        self.members.iter().map(|member| member.link.name.clone()).collect()
    }

    async fn read_positions(&mut self) -> Result<BTreeMap<String, String>, Setback> {
        let names = self.names();
        let positions = call(&self.health, self.store.positions(&names)).await?;
        self.confirmed_at = Instant::now();
        Ok(positions)
    }

    async fn positions_have_moved(&mut self) -> Result<bool, Setback> {
        let positions = self.read_positions().await?;
        Ok(self.members.iter().any(|it| positions.get(&*it.link.name) != it.stored.as_ref()))
    }

    async fn find_work(&mut self) -> Result<Option<Work>, Setback> {
        for member in &mut self.members {
            member.reader.check_topic(member.wanted.len()).await?;
        }
        if let Some(goals) = &self.goals {
            let readers = Vec::from_iter(self.members.iter().map(|it| it.reader.offsets()));
            match goals.next(&readers).await? {
                Cut::At(cut) => return Ok(Work::up_to(&self.members, &cut)),
                Cut::NotYet => return Ok(None),
                Cut::Never => {}
            }
        }
        for _ in 0..self.members.len() {
            self.turn = (self.turn + 1) % self.members.len();
            let member = &mut self.members[self.turn];
            if member.reader.can_move() {
                let piece = member.reader.take(None, member.pace.records())?;
                return Ok(Some(Work::reached(&self.members, Some((self.turn, piece)))));
            }
        }
        Ok(None)
    }

    /// Waits until there may be work.
    async fn idle(&mut self, changed: impl Future<Output = ()>) -> Result<(), Setback> {
        let is_database = self.goals.is_some();
        if self.goals.as_ref().is_some_and(|goals| goals.is_stalled()) {
            self.members.iter().for_each(Member::excuse);
        }
        let is_awaited = self.members.iter().any(Member::is_awaited);
        let check_at = self.confirmed_at + if is_awaited { STAND_BY_CHECK } else { IDLE_CHECK };
        let news = select_all(self.members.iter_mut().map(|member| member.news().boxed()));
        let joiner = tokio::select! {
            biased;
            () = sleep_until(check_at), if is_database => None,
            Some(joiner) = self.joiners.recv() => Some(joiner),
            () = changed, if is_database => return Ok(()),
            outcome = news.map(|(outcome, ..)| outcome) => return outcome,
        };
        if let Some(joiner) = joiner {
            return self.admit(joiner).await.and(Err(Setback::Resume));
        }
        if self.positions_have_moved().await? {
            return Err(Setback::Resume);
        }
        self.worked();
        Ok(())
    }

    /// Whether another writer stores something in good time. If not, this one takes over.
    async fn other_writer_moves_on(&mut self) -> Result<bool, Setback> {
        let (since, patience) =
            (Instant::now(), TAKE_OVER_AFTER.saturating_add(self.store.interval()));
        while since.elapsed() < patience {
            sleep(STAND_BY_CHECK).await;
            if self.positions_have_moved().await? {
                self.backoff.reset();
                return Ok(true);
            }
        }
        tracing::info!("the sink takes over");
        self.stands_by = false;
        Ok(false)
    }

    fn worked(&mut self) {
        if self.health.worked() {
            tracing::info!("the sink works again");
        }
        self.backoff.reset();
        self.confirmed_at = Instant::now();
    }

    async fn let_records_gather(&mut self) {
        let (interval, member) = (self.store.interval(), &mut self.members[0]);
        if interval.is_zero() || member.reader.has_backlog() {
            // A sink that never waits would keep the job from its thread.
            return tokio::task::yield_now().await;
        }
        let _ = timeout(interval, member.awaited()).await;
    }
}

async fn call<T>(
    health: &Health,
    call: impl Future<Output = Result<T, Fault>>,
) -> Result<T, Fault> {
    let _calling = health.calling();
    let outcome = timeout(CALL_TIMEOUT, call).await;
    outcome.unwrap_or_else(|_| Err(Fault::Slow(format!("no answer within {CALL_TIMEOUT:?}"))))
}
