//! Finding out whether a store honours conditional writes, on which all fencing rests.

use bytes::Bytes;

use super::Replica;
use super::error::{ReplicaError, Result};

const RACERS: [u8; 4] = [0, 1, 2, 3];

impl Replica {
    /// Lets some writers race for one name, and one come late. Only one of them all may win.
    pub fn probe(&self, id: u128) -> Result<()> {
        let name = format!("probes/{id:032x}");
        let write = |writer: &u8| self.create(&name, &Bytes::from(vec![*writer]));
        let mut wins = self.side_by_side(RACERS.len(), &RACERS, write)?;
        wins.push(write(&u8::MAX)?);
        self.delete(&[name])?;
        match wins.into_iter().filter(|has_won| *has_won).count() {
            1 => Ok(()),
            _ => Err(ReplicaError::IgnoresConditions { url: self.url() }),
        }
    }
}
