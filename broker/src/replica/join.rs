//! What comes before a broker starts with a replica: matching the two, catching up, and claiming.

use std::sync::Arc;

use semel_storage::disk::Disk;
use semel_storage::replica::{Link, Origin, Owner, Replica, ReplicaError};
use semel_storage::store::{Recovery, Refill};

use super::ReplicaConfig;
use super::ahead::{Ahead, Standing};
use super::follower::{Follower, Site};
use crate::api::Clock;
use crate::state::State;
use crate::{BrokerConfig, OpenError};

/// Each claim that loses has made a busy owner stop within a few commits.
const MAX_CLAIMS: usize = 50;

/// This process owns the replica, and its directory holds all of it.
pub(crate) struct Joined {
    pub config: ReplicaConfig,
    pub origin: Origin,
    pub link: Link,
}

/// Leaves the directory cleanly stopped. It is locked from before the claim, so a second process
/// on the same directory cannot fence the first.
pub(crate) fn join(
    disk: &Arc<dyn Disk>,
    clock: &dyn Clock,
    (broker, config): (&BrokerConfig, &ReplicaConfig),
) -> Result<Joined, OpenError> {
    let (mut rng, now_ms, replica) = (broker.rng().fork(), clock.now_ms(), &config.replica);
    let owner = Owner { id: rng.u128(..), time_ms: now_ms };
    let mut site = Site { disk: disk.clone(), config: broker, rng, now_ms };
    let (mut standing, origin) = match Refill::begin(disk.clone())? {
        Some(refill) => start_empty(&mut site, refill, replica, &owner)?,
        None => start_with_data(&mut site, replica, &owner)?,
    };
    let joined = |link| Joined { config: config.clone(), origin, link };
    for _ in 0..MAX_CLAIMS {
        standing = match standing {
            Standing::Behind(mut follower) => {
                follower.catch_up(i64::MAX)?;
                if follower.walk.is_owned_by(&owner) {
                    return take_over(*follower, config.lag.is_some()).map(joined);
                }
                follower.walk.insist(&owner)?;
                Standing::Behind(follower)
            }
            Standing::Ahead(ahead) if ahead.walk.is_owned_by(&owner) => {
                return ahead.send(&owner, config.lag.is_some()).map(joined);
            }
            Standing::Ahead(ahead) => {
                ahead.walk.insist(&owner)?;
                ahead.compare()?
            }
            Standing::Parted => return Err(mismatch(&site, replica, PARTED)),
        };
    }
    Err(ReplicaError::TakenOver { url: replica.url() }.into())
}

fn take_over(mut follower: Follower, lags: bool) -> Result<Link, OpenError> {
    let link = follower.link().as_ahead(lags);
    if link.may_lag {
        tracing::warn!(
            "the last owner ran with a lag and did not stop cleanly; its last commits may be lost"
        );
        follower.state.mark_as_set_back();
    }
    follower.close(Some(link)).map(|()| link)
}

/// For a directory that is only read, and so cannot catch up: fails if it lacks a commit of the replica.
pub(crate) fn check_current(
    disk: &dyn Disk,
    link: Option<Link>,
    replica: &Replica,
) -> Result<(), OpenError> {
    let (dir, url) = (disk.root().into(), replica.url());
    let link = match (replica.origin()?, link) {
        (Some(origin), Some(link)) if link.replica == origin.replica => link,
        (Some(_), _) => return Err(ReplicaError::Mismatch { dir, url, reason: OTHER_DATA }.into()),
        (None, Some(link)) if link.is_binding() => {
            return Err(ReplicaError::Mismatch { dir, url, reason: OTHER_PLACE }.into());
        }
        (None, _) => return Ok(()),
    };
    let mut walk = replica.walk(link);
    while let Some(commit) = walk.next_commit()? {
        // With a lag, a directory has its own commits before its place moves.
        if !(link.is_ahead && commit.link.has_writer_of(&link)) {
            return Err(ReplicaError::Behind { dir, url }.into());
        }
    }
    Ok(())
}

/// For a standby. `None` if the directory may hold commits that the replica lacks.
pub(super) fn follow_with_data(
    site: &mut Site,
    replica: &Replica,
    origin: &Origin,
) -> Result<Option<Follower>, OpenError> {
    let (recovery, state) = site.recover()?;
    match compare(site, (recovery, state), replica, origin)? {
        Standing::Behind(follower) => Ok(Some(*follower)),
        Standing::Ahead(_) => Ok(None),
        Standing::Parted => Err(mismatch(site, replica, PARTED)),
    }
}

fn start_empty(
    site: &mut Site,
    refill: Refill,
    replica: &Replica,
    owner: &Owner,
) -> Result<(Standing, Origin), OpenError> {
    replica.probe(owner.id)?;
    let origin = match replica.origin()? {
        Some(origin) => origin,
        None => replica.begin(site.rng.u128(..), owner, true)?,
    };
    Ok((Standing::Behind(site.restore(refill, (replica, &origin))?.into()), origin))
}

fn start_with_data(
    site: &mut Site,
    replica: &Replica,
    owner: &Owner,
) -> Result<(Standing, Origin), OpenError> {
    let (recovery, mut state) = site.recover()?;
    replica.probe(owner.id)?;
    if let Some(origin) = replica.origin()? {
        return Ok((compare(site, (recovery, state), replica, &origin)?, origin));
    }
    match recovery.link() {
        Some(link) if link.is_binding() => return Err(mismatch(site, replica, OTHER_PLACE)),
        Some(link) if link.is_copy => state.mark_as_set_back(),
        _ => {}
    }
    // The directory learns the id first, or a crash would leave the two strangers.
    let start = Link::start(site.rng.u128(..));
    let follower = Follower::new(recovery, state, replica, start)?;
    match replica.begin(start.replica, owner, false)? {
        origin if origin.replica == start.replica => {
            Ok((Standing::Behind(follower.into()), origin))
        }
        _ => Err(mismatch(site, replica, OTHER_DATA)),
    }
}

fn compare(
    site: &Site,
    (recovery, state): (Recovery, State),
    replica: &Replica,
    origin: &Origin,
) -> Result<Standing, OpenError> {
    match recovery.link().filter(|link| link.replica == origin.replica) {
        None => Err(mismatch(site, replica, OTHER_DATA)),
        Some(link) if !replica.has_passed(&link)? => Err(mismatch(site, replica, AHEAD)),
        Some(link) if link.is_ahead => Ahead::new(recovery, state, replica, link).compare(),
        Some(link) => {
            let follower = Follower::new(recovery, state, replica, link.as_copy(false))?;
            Ok(Standing::Behind(follower.into()))
        }
    }
}

fn mismatch(site: &Site, replica: &Replica, reason: &'static str) -> OpenError {
    ReplicaError::Mismatch { dir: site.disk.root().into(), url: replica.url(), reason }.into()
}

const PARTED: &str = "the directory ran with a lag, and another process has taken over without its \
    last commits. Move it away to keep them, and start on an empty directory";

const OTHER_DATA: &str = "the replica holds other data, or the directory was restored to an \
    earlier time, copied or salvaged. To go on with the directory's data, give it a new, empty \
    prefix. To go on with the replica's, start on another directory that is empty";

const OTHER_PLACE: &str = "the directory has a replica, and there is none at this URL. Check the \
    URL. To begin a new replica, start from a copy that `semel backup` makes";

const AHEAD: &str = "the directory has commits that the replica has lost. Keep the directory, and \
    begin a new replica from a copy that `semel backup` makes";
