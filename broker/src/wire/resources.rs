//! What all the connections of a server have in common.

use std::sync::Arc;

use super::auth::Users;
use super::budget::Budget;
use super::validators::Validators;
use super::{ListenConfig, ListenError};
use crate::Broker;

pub(crate) struct Resources {
    pub broker: Broker,
    pub config: ListenConfig,
    /// `None` if clients need not log in.
    pub users: Option<Arc<Users>>,
    pub budget: Arc<Budget>,
    pub validators: Validators,
}

impl Resources {
    pub fn new(broker: Broker, mut config: ListenConfig) -> Result<Self, ListenError> {
        config.check()?;
        let text = config.users.take().map(|secret| secret.0);
        let users = Users::load(config.users_file.as_deref(), text.as_deref())?.map(Arc::new);
        Ok(Self {
            broker,
            users,
            budget: Arc::new(Budget::new(config.max_buffered_bytes, config.max_request_bytes)),
            validators: Validators::new(),
            config,
        })
    }
}
