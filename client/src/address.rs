//! Where another process finds a broker.

use std::path::{Path, PathBuf};
#[cfg(feature = "listen")]
use std::sync::Weak;

#[cfg(feature = "listen")]
use semel_broker::wire::{Entrance, Listener};

/// Where another process finds a broker. It holds no secret.
#[derive(Clone, Debug)]
pub enum Address {
    /// It serves Kafka's protocol.
    Network {
        /// `HOST:PORT,...`.
        brokers: String,
        /// If it needs TLS, the settings that name files for that.
        tls: Option<Vec<(&'static str, String)>>,
        /// If it needs a login, SASL's name for the mechanism.
        mechanism: Option<String>,
    },
    /// It can be reached only once this process has unlocked its directory.
    Directory {
        /// The data directory.
        path: PathBuf,
        /// Its replica's URL.
        replica: Option<String>,
    },
}

/// What the built-in broker's clients know of its address.
#[derive(Default)]
pub(crate) struct Whereabouts {
    directory: Option<Address>,
    #[cfg(feature = "listen")]
    entrances: parking_lot::Mutex<Vec<Weak<Entrance>>>,
}

impl Whereabouts {
    pub fn of(dir: &Path, replica: Option<String>) -> Self {
        let path = std::path::absolute(dir).unwrap_or_else(|_| dir.into());
        Self {
            directory: Some(Address::Directory { path, replica }),
            #[cfg(feature = "listen")]
            entrances: Default::default(),
        }
    }

    #[cfg(feature = "listen")]
    pub fn listens(&self, listener: &Listener) {
        let mut entrances = self.entrances.lock();
        entrances.retain(|entrance| entrance.strong_count() > 0);
        entrances.push(listener.entrance());
    }

    pub fn address(&self) -> Option<Address> {
        #[cfg(feature = "listen")]
        if let Some(entrance) = self.entrances.lock().iter().find_map(Weak::upgrade) {
            return Some(Address::Network {
                brokers: entrance.address.clone(),
                tls: entrance.has_tls.then(Vec::new),
                mechanism: entrance.has_users.then(|| "SCRAM-SHA-512".into()),
            });
        }
        self.directory.clone()
    }
}
