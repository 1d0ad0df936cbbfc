//! How an owner that has nothing to commit shows that it lives. It decides only when a standby tries
//! to take over, and never who owns the replica.

use serde::{Deserialize, Serialize};

use super::access::seal;
use super::error::Result;
use super::{Link, Replica};
use crate::encoding;

const NAME: &str = "heartbeat";
const MAGIC: &[u8; 8] = b"SEMELHBT";

/// An owner's last sign of life. Each differs from the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Heartbeat {
    pub(super) writer: u128,
    pub(super) number: u64,
    /// It has stopped cleanly, so nobody need wait for it.
    pub has_stopped: bool,
}

impl Replica {
    pub(super) fn beat(&self, heartbeat: &Heartbeat) -> Result<()> {
        self.try_put(NAME, seal(MAGIC, |out| encoding::encode_into(heartbeat, out)))
    }

    /// The heartbeat of whoever owns the replica at this place. One that cannot be read is none.
    pub fn heartbeat(&self, at: &Link) -> Result<Option<Heartbeat>> {
        let body = self.get(NAME)?.and_then(|bytes| self.unseal(NAME, MAGIC, &bytes).ok());
        let heartbeat = body.and_then(|body| encoding::decode::<Heartbeat>(&body).ok());
        Ok(heartbeat.filter(|it| it.writer == at.writer))
    }
}
