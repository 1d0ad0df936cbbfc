//! Following a replica until its owner has gone quiet.
//!
//! Time here is the sum of its own sleeps. It decides only when to try: the claim decides who owns.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use semel_storage::replica::{Heartbeat, Link, Origin, Owner, ReplicaError};
use semel_storage::store::Refill;

use super::ReplicaConfig;
use super::follower::{Follower, Site};
use super::join::follow_with_data;
use crate::OpenError;
use crate::api::TopicPartition;
use crate::maintenance::Directory;

const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// Four of an owner's heartbeats.
const PATIENCE: Duration = Duration::from_secs(8);

/// The least time between two [recesses](Turn::Recess).
const RECESS_INTERVAL: Duration = Duration::from_secs(10);

/// Keeps a data directory up to date from a replica that another process owns.
pub struct Standby {
    directory: Directory,
    config: ReplicaConfig,
    owner: Owner,
    /// The place of the last recess.
    rested_at: Option<Link>,
    /// The directory is replaced once it has followed the chain's commits up to this size.
    renew_at_bytes: Option<u64>,
    has_probed: bool,
    /// For monitors. `None` until the directory has caught up.
    silence: Arc<Mutex<Option<Duration>>>,
}

/// Why a standby has stopped following. It has unlocked the directory.
#[derive(Debug)]
pub enum Turn {
    /// The owner is fenced, or there is none. Open a broker on the directory.
    TakeOver,
    /// The owner lives, and the directory has changed: a good moment to bring caches up to date.
    /// These are the ends of the partitions in which no transaction is open.
    Recess(BTreeMap<TopicPartition, i64>),
}

/// For how long nothing has shown that the owner lives.
#[derive(Default)]
struct Silence {
    last_sign: Option<(Link, Option<Heartbeat>, u64)>,
    time: Duration,
}

impl Directory {
    /// A standby that follows the replica into this directory.
    pub fn standby(self, config: ReplicaConfig) -> Standby {
        let owner = Owner { id: self.config.rng().u128(..), time_ms: self.clock.now_ms() };
        let (rested_at, renew_at_bytes, has_probed, silence) = Default::default();
        Standby { directory: self, config, owner, rested_at, renew_at_bytes, has_probed, silence }
    }
}

impl Standby {
    /// Tells, also during a call, for how long nothing has shown that the owner lives. It gives
    /// `None` until the directory has caught up with the replica.
    pub fn silence_check(&self) -> impl Fn() -> Option<Duration> + Send + Sync + use<> {
        let silence = self.silence.clone();
        move || *silence.lock()
    }

    /// Follows the replica until it is time to take over, or for a recess if it `rests`. This
    /// blocks, and once it has reached the store it outlasts any outage of that.
    pub fn follow(&mut self, rests: bool) -> Result<Turn, OpenError> {
        if !self.has_probed {
            self.config.replica.probe(self.owner.id)?;
            self.has_probed = true;
        }
        loop {
            match self.follow_once(rests) {
                Ok(Some(turn)) => return Ok(turn),
                Ok(None) => {}
                Err(OpenError::Replica(
                    error @ (ReplicaError::Request { .. } | ReplicaError::Unfinished { .. }),
                )) => {
                    tracing::warn!(%error, "the standby waits for the replica");
                    self.config.replica.sleep(PATIENCE)?;
                }
                Err(error) => return Err(error),
            }
        }
    }

    /// `None` if it has emptied the directory, to begin again from a newer base.
    fn follow_once(&mut self, rests: bool) -> Result<Option<Turn>, OpenError> {
        let Some(origin) = self.await_origin()? else {
            let url = self.config.replica.url();
            tracing::warn!(url, "there is no replica to follow, so this standby begins one");
            return Ok(Some(Turn::TakeOver));
        };
        let (replica, Directory { disk, config, clock }) = (&self.config.replica, &self.directory);
        let (rng, now_ms) = (config.rng(), clock.now_ms());
        let mut site = Site { disk: disk.clone(), config, rng, now_ms };
        let mut follower = match Refill::begin(disk.clone())? {
            Some(refill) => site.restore(refill, (replica, &origin))?,
            None => match follow_with_data(&mut site, replica, &origin)? {
                Some(follower) => follower,
                // Only an owner can send them, and they are lost once anyone else has taken over.
                None => return Ok(Some(Turn::TakeOver)),
            },
        };
        if self.rested_at.is_none() {
            tracing::info!("standing by");
        }
        let turn = match self.watch(&mut follower, rests) {
            // It has been stopped for longer than the history lasts.
            Err(OpenError::Replica(ReplicaError::Outrun { .. })) => None,
            turn => turn?,
        };
        match turn {
            Some(_) => follower.close_in_place()?,
            None => self.renew(follower, &origin)?,
        }
        Ok(turn)
    }

    /// A replica that does not exist has an owner that is quiet. A directory with data does not wait
    /// for it, or a standby without any could begin the replica first.
    fn await_origin(&self) -> Result<Option<Origin>, OpenError> {
        let has_data = Refill::begin(self.directory.disk.clone())?.is_none();
        let mut waited = if has_data { PATIENCE } else { Duration::ZERO };
        loop {
            match self.config.replica.origin()? {
                None if waited < PATIENCE => self.config.replica.sleep(POLL_INTERVAL)?,
                origin => return Ok(origin),
            }
            waited += POLL_INTERVAL;
        }
    }

    /// `None` if the directory has grown enough to be replaced.
    fn watch(&mut self, follower: &mut Follower, rests: bool) -> Result<Option<Turn>, OpenError> {
        let (replica, mut silence) = (self.config.replica.clone(), Silence::default());
        let mut since_recess =
            if self.rested_at.is_some() { Duration::ZERO } else { RECESS_INTERVAL };
        follower.catch_up(i64::MAX)?;
        loop {
            follower.poll()?;
            let (link, heartbeat) = (follower.link(), replica.heartbeat(&follower.link())?);
            // While this process cannot reach the store, the owner may not be able to either.
            let has_news = silence.hear((link, heartbeat, replica.traffic().failures));
            *self.silence.lock() = Some(silence.time);
            if silence.time >= PATIENCE || heartbeat.is_some_and(|it| it.has_stopped) {
                if follower.claim_if_quiet(&self.owner)? {
                    tracing::info!("the replica's owner has gone; taking over");
                    return Ok(Some(Turn::TakeOver));
                }
            } else if has_news && self.is_overgrown(follower) {
                return Ok(None);
            } else if has_news
                && rests
                && since_recess >= RECESS_INTERVAL
                && self.rested_at != Some(link)
            {
                self.rested_at = Some(link);
                return Ok(Some(Turn::Recess(follower.state.settled_ends())));
            }
            replica.sleep(POLL_INTERVAL)?;
            silence.time += POLL_INTERVAL;
            since_recess += POLL_INTERVAL;
        }
    }

    /// A follower does not compact. So once the commits that it has taken in are as large as the
    /// directory was, it takes the owner's compacted segments instead.
    fn is_overgrown(&mut self, follower: &Follower) -> bool {
        let (followed, least) = (follower.link().bytes, self.config.standby_growth_bytes);
        let growth = || least.max(self.directory.disk.used_bytes().unwrap_or(0));
        let limit = *self.renew_at_bytes.get_or_insert_with(|| followed.saturating_add(growth()));
        followed >= limit
    }

    /// Empties the directory, unless it is the only sound copy.
    fn renew(&mut self, follower: Follower, origin: &Origin) -> Result<(), OpenError> {
        self.renew_at_bytes = None;
        // A follower that is dropped leaves its directory as a crash would.
        let Some(base) = self.config.replica.base_for(origin, i64::MAX)? else { return Ok(()) };
        self.config.check()?;
        *self.silence.lock() = None;
        tracing::info!(%base, "the standby starts again from the replica's newest base");
        follower.discard()
    }
}

impl Silence {
    /// Says whether this differs from what it heard before.
    fn hear(&mut self, sign: (Link, Option<Heartbeat>, u64)) -> bool {
        let before = self.last_sign.replace(sign);
        if before != Some(sign) {
            self.time = Duration::ZERO;
        }
        before.is_some_and(|before| before != sign)
    }
}
