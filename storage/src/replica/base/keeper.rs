//! An owner's work beside the chain: writing the next base, then deleting what is too old.

use std::time::Duration;

use super::BaseName;
use super::format::{Base, Pack};
use super::packing::Packer;
use crate::error::Result;
use crate::replica::{Link, Origin, Replica, ReplicaError};
use crate::store::Image;

/// When a base is due, how it is packed, and for how long it is needed.
#[derive(Clone, Copy, Debug)]
pub struct BaseLimits {
    /// A base is due once the commits since the last hold this much,
    pub bytes: u64,
    /// or are this many,
    pub commits: u64,
    /// or span this long.
    pub age: Duration,
    /// The size of a pack.
    pub pack_bytes: usize,
    /// Every commit of this long before the last can be restored.
    pub history: Duration,
}

impl Default for BaseLimits {
    fn default() -> Self {
        Self {
            bytes: 256 << 20,
            commits: 3000,
            age: Duration::from_secs(60 * 60),
            pack_bytes: 8 << 20,
            history: Duration::from_secs(24 * 60 * 60),
        }
    }
}

/// Writes bases for one owner.
pub struct Keeper {
    replica: Replica,
    limits: BaseLimits,
    /// The place from which the next base is reckoned. `None` if one is needed at once.
    since: Option<Link>,
    /// The newest base that it knows.
    last: Option<Last>,
    last_pack_number: u64,
}

struct Last {
    name: BaseName,
    packs: Vec<Pack>,
    is_own: bool,
}

impl Keeper {
    /// Starts from the newest base. This must come after the owner's claim: an earlier owner that
    /// still deletes objects spares only the bases that its successor can find then.
    pub fn new(replica: Replica, origin: &Origin, limits: BaseLimits) -> Result<Self> {
        let start = Link { time_ms: origin.time_ms, ..Link::start(origin.replica) };
        let (mut since, mut last) = (origin.began_empty.then_some(start), None);
        if let Some(name) = replica.bases()?.newest() {
            (since, last) = match replica.base(&name, origin.replica) {
                Ok(Base { outline, packs }) => {
                    (Some(outline.link), Some(Last { name, packs, is_own: false }))
                }
                Err(error @ (ReplicaError::Damaged { .. } | ReplicaError::Missing { .. })) => {
                    tracing::warn!(%error, "the replica gets a new copy of the whole directory");
                    (None, None)
                }
                Err(error) => return Err(error.into()),
            };
        }
        Ok(Self { replica, limits, since, last, last_pack_number: 0 })
    }

    /// Whether the replica cannot be restored until the next base is written.
    pub fn is_needed(&self) -> bool {
        self.since.is_none()
    }

    /// Whether a base should be made at this place.
    pub fn is_due(&self, at: &Link) -> bool {
        self.since.is_none_or(|since| {
            at.bytes.saturating_sub(since.bytes) >= self.limits.bytes
                || at.commits.saturating_sub(since.commits) >= self.limits.commits
                || u128::from(at.time_ms.abs_diff(since.time_ms)) >= self.limits.age.as_millis()
        })
    }

    /// Writes a base, and deletes what the history no longer needs.
    ///
    /// The image's last object must be stored, and must have been sent after the previous call
    /// had ended. That proves that the replica was still ours when its last base was there.
    pub fn write(&mut self, image: Image) -> Result<()> {
        let (replica, link) = (&self.replica, image.outline.link);
        replica.check_origin(link.replica)?;
        let mut packer =
            Packer::new(replica, &image, self.limits.pack_bytes, &mut self.last_pack_number);
        if let Some(Last { packs, is_own, .. }) = &self.last {
            packer.inherit(packs, *is_own)?;
        }
        let base = Base { packs: packer.finish()?, outline: image.into_outline() };
        let previous = self.last.as_ref().map(|last| last.name);
        let Link { next, commits, time_ms, .. } = link;
        let name = BaseName { next, commits, time_ms, parent: previous.map_or(0, |it| it.next) };
        replica.create_own(&name.to_string(), &base.seal())?;
        (self.since, self.last) =
            (Some(link), Some(Last { name, packs: base.packs, is_own: true }));

        let history_ms = i64::try_from(self.limits.history.as_millis()).unwrap_or(i64::MAX);
        let Some(previous) = previous else { return Ok(()) };
        Ok(replica.prune(link.replica, &previous, time_ms.saturating_sub(history_ms))?)
    }
}
