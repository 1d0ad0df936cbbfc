//! What all the connections of a server have in common.

use std::sync::Arc;
use std::thread::available_parallelism;

use tokio::sync::Semaphore;

use super::auth::Users;
use super::budget::Budget;
use super::{ListenConfig, ListenError};
use crate::Broker;

/// Each may hold one decompressed batch.
const MAX_VALIDATORS: usize = 4;

pub(crate) struct Shared {
    pub broker: Broker,
    pub config: ListenConfig,
    /// `None` if clients need not log in.
    pub users: Option<Arc<Users>>,
    pub budget: Arc<Budget>,
    /// Turns at validating batches off the runtime's threads.
    pub validators: Arc<Semaphore>,
}

impl Shared {
    pub fn new(broker: Broker, mut config: ListenConfig) -> Result<Self, ListenError> {
        config.check()?;
        let text = config.users.take().map(|secret| secret.0);
        let users = Users::load(config.users_file.as_deref(), text.as_deref())?.map(Arc::new);
        let validators = available_parallelism().map_or(1, usize::from).min(MAX_VALIDATORS);
        Ok(Self {
            broker,
            users,
            budget: Arc::new(Budget::new(config.max_buffered_bytes, config.max_request_bytes)),
            validators: Arc::new(Semaphore::new(validators)),
            config,
        })
    }
}
