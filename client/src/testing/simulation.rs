use std::any::Any;

use crate::client::Client;
use crate::embedded::Embedded;
use crate::error::{Error, Result};

/// As [`Client::in_memory`], with the seed that decides its ids and what each power cut loses.
pub fn in_memory(seed: u64) -> Client {
    Client::new(Embedded::in_memory(seed, seed))
}

/// Cuts the power to an in-memory client's broker, and starts another on what its disk has kept.
///
/// Everything made from the old client fails from now on. The new one has no faults.
pub fn power_cut(client: &Client) -> Result<Client> {
    embedded(client)?.power_cut().map(Client::new)
}

/// How many syncs an in-memory client's disk has been asked for.
pub fn syncs(client: &Client) -> Result<u64> {
    embedded(client)?.syncs()
}

pub(super) fn embedded(client: &Client) -> Result<&Embedded> {
    let backend: &dyn Any = &*client.backend;
    backend.downcast_ref().ok_or_else(|| Error::misuse("this needs the built-in broker"))
}
