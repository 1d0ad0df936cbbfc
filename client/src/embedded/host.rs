//! Stands in until the broker has a handle: every request is refused.

use std::path::PathBuf;
use std::sync::Arc;

use semel_broker::api::{BrokerError, Clock, ErrorCode, Request, SystemClock};

use super::{Reply, Transport};
use crate::error::{Error, Result};

const MISSING: &str = "the built-in broker is not connected to the clients yet";

pub(super) struct Host {
    pub clock: Arc<dyn Clock>,
}

impl Host {
    pub async fn open(_: PathBuf) -> Result<Self> {
        Err(Error::misuse(MISSING))
    }

    pub fn in_memory(_: u64) -> Self {
        Self { clock: Arc::new(SystemClock) }
    }

    pub fn power_cut(&self) -> Result<Self> {
        Err(Error::misuse(MISSING))
    }

    pub fn syncs(&self) -> Result<u64> {
        Err(Error::misuse(MISSING))
    }

    pub async fn close(&self) -> Result<()> {
        Err(Error::misuse(MISSING))
    }
}

impl Transport for Host {
    fn submit(&self, _: Request) -> Reply {
        Box::pin(async { Err(BrokerError::new(ErrorCode::BrokerNotAvailable, MISSING)) })
    }
}
