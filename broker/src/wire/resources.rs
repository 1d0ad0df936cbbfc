//! What all the connections of a server have in common.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::auth::Users;
use super::budget::Budget;
use super::patterns::Patterns;
use super::validators::Validators;
use super::{ListenConfig, ListenError};
use crate::Broker;

pub(crate) struct Resources {
    pub broker: Broker,
    pub config: ListenConfig,
    /// `None` if clients need not log in.
    pub users: Option<Arc<Users>>,
    pub budget: Arc<Budget>,
    pub patterns: Patterns,
    pub validators: Validators,
    /// Whether clients come over a port, and not only from this process.
    pub is_listening: AtomicBool,
    has_warned: AtomicBool,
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
            patterns: Patterns::new(),
            validators: Validators::new(),
            config,
            is_listening: false.into(),
            has_warned: false.into(),
        })
    }

    /// Says once that there are ACLs, if this listener lets clients get around them.
    pub fn warn_if_acls_are_weak(&self) {
        let warning = match &self.users {
            Some(users) if users.has_admins() => return,
            Some(_) => {
                "the users file names no administrator, so every user may do whatever has no ACL, \
                 which can include changing the ACLs; add a line admins=NAME"
            }
            None => {
                "the ACLs bind nobody on this listener, since clients do not log in; give it a \
                 users file with a line admins=NAME"
            }
        };
        if self.is_listening.load(Ordering::Relaxed)
            && !self.broker.engine().acls().is_empty()
            && !self.has_warned.swap(true, Ordering::Relaxed)
        {
            tracing::warn!("{warning}");
        }
    }
}
