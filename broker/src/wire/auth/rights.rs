//! What the user of a connection may do.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::api::{
    Acl, BrokerError, CLUSTER_RESOURCE, ErrorCode, Operation, Pattern, Permission, ResourceKind,
};
use crate::state::{Acls, Hosts};

/// A user who is no administrator.
pub(crate) struct Subject {
    principal: String,
    /// Whether a resource that has no ACL at all is open to it.
    is_allowed_by_default: bool,
    /// Only a connection's first denial is logged, since clients try again and again.
    was_denied: AtomicBool,
}

impl Subject {
    pub fn new(name: &str, is_allowed_by_default: bool) -> Self {
        Self { principal: format!("User:{name}"), is_allowed_by_default, was_denied: false.into() }
    }
}

#[derive(Clone, Copy)]
pub(crate) enum Resource<'a> {
    Cluster,
    Topic(&'a str),
    Group(&'a str),
    TransactionalId(&'a str),
}

impl Resource<'_> {
    fn kind_and_name(&self) -> (ResourceKind, &str) {
        match self {
            Self::Cluster => (ResourceKind::Cluster, CLUSTER_RESOURCE),
            Self::Topic(name) => (ResourceKind::Topic, name),
            Self::Group(name) => (ResourceKind::Group, name),
            Self::TransactionalId(name) => (ResourceKind::TransactionalId, name),
        }
    }
}

/// One user's rights at one moment.
pub(crate) enum Rights {
    All,
    Limited(Limited),
}

pub(crate) struct Limited {
    pub subject: Arc<Subject>,
    pub peer: IpAddr,
    pub acls: Acls,
}

impl Rights {
    /// For leaving out of a reply what the user may not see.
    pub fn allow(&self, operation: Operation, resource: Resource<'_>) -> bool {
        let Self::Limited(user) = self else { return true };
        user.verdict(operation, resource).unwrap_or(user.subject.is_allowed_by_default)
    }

    /// Whether a right on the cluster stands in for that on each topic or group. It must be granted
    /// by name, or a cluster without ACLs would void those of its topics.
    pub fn allow_everywhere(&self, operation: Operation) -> bool {
        let Self::Limited(user) = self else { return true };
        user.verdict(operation, Resource::Cluster) == Some(true)
    }

    /// For refusing a request, or a part of one.
    pub fn check(&self, operation: Operation, resource: Resource<'_>) -> Result<(), BrokerError> {
        match self {
            Self::Limited(user) if !self.allow(operation, resource) => {
                Err(user.denial(operation, resource))
            }
            _ => Ok(()),
        }
    }

    /// As [`check`](Self::check), for creating or deleting a topic.
    pub fn check_topic(&self, operation: Operation, name: &str) -> Result<(), BrokerError> {
        match self.allow_everywhere(operation) {
            true => Ok(()),
            false => self.check(operation, Resource::Topic(name)),
        }
    }

    /// A producer id without a transactional id is for anyone who may write to some topic.
    pub fn check_idempotent_write(&self) -> Result<(), BrokerError> {
        let Self::Limited(user) = self else { return Ok(()) };
        // No ACL is likely to name a topic that ends so, and it stands for the others of its prefix.
        let example = |acl: &Acl| match acl.pattern {
            Pattern::Literal if *acl.name != *"*" => acl.name.to_string(),
            Pattern::Literal => "\0".into(),
            Pattern::Prefixed => format!("{}\0", acl.name),
        };
        let own = user.acls.iter().filter(|it| {
            it.kind == ResourceKind::Topic && concerns(it, Operation::Write) && user.is_meant(it)
        });
        let mut examples = std::iter::once("\0".into()).chain(own.map(example));
        match examples.any(|name| self.allow(Operation::Write, Resource::Topic(&name))) {
            true => Ok(()),
            false => self.check(Operation::IdempotentWrite, Resource::Cluster),
        }
    }

    /// A bit for each operation that is allowed, at that operation's number.
    pub fn as_bits(&self, resource: Resource<'_>) -> i32 {
        use Operation::*;
        let own: &[_] = match resource {
            Resource::Cluster => &[Create, Alter, ClusterAction, IdempotentWrite],
            Resource::Topic(_) => &[Read, Write, Create, Delete, Alter],
            Resource::Group(_) => &[Read, Delete],
            Resource::TransactionalId(_) => return 0,
        };
        let all = own.iter().chain(&[Describe, DescribeConfigs, AlterConfigs]);
        all.filter(|it| self.allow(**it, resource)).map(|it| 1 << *it as i8).sum()
    }
}

impl Limited {
    /// `None` if the resource has no ACL, for any user.
    fn verdict(&self, operation: Operation, resource: Resource<'_>) -> Option<bool> {
        let ((kind, name), mut verdict) = (resource.kind_and_name(), None);
        for acl in self.acls.covering(kind, name) {
            let is_allowed = verdict.get_or_insert(false);
            if concerns(acl, operation) && self.is_meant(acl) {
                match acl.permission {
                    Permission::Deny => return Some(false),
                    Permission::Allow => *is_allowed = true,
                }
            }
        }
        verdict
    }

    fn is_meant(&self, acl: &Acl) -> bool {
        (*acl.principal == *self.subject.principal || *acl.principal == *"User:*")
            && Hosts::parse(&acl.host).is_some_and(|hosts| hosts.contain(self.peer))
    }

    fn denial(&self, operation: Operation, resource: Resource<'_>) -> BrokerError {
        let (code, what) = match resource {
            Resource::Cluster => (ErrorCode::ClusterAuthorizationFailed, "the cluster"),
            Resource::Topic(_) => (ErrorCode::TopicAuthorizationFailed, "the topic"),
            Resource::Group(_) => (ErrorCode::GroupAuthorizationFailed, "the group"),
            Resource::TransactionalId(_) => {
                (ErrorCode::TransactionalIdAuthorizationFailed, "the transactional id")
            }
        };
        let ((_, name), principal) = (resource.kind_and_name(), &self.subject.principal);
        let name = &name[..name.floor_char_boundary(256)];
        let message = format!("{principal:.100} lacks the right {operation:?} on {what} {name:?}");
        if !self.subject.was_denied.swap(true, Ordering::Relaxed) {
            tracing::warn!(peer = %self.peer, cause = %message, "denied a request");
        }
        BrokerError::new(code, message)
    }
}

/// To allow an operation also allows the look that goes before it. To deny one denies only that.
fn concerns(acl: &Acl, operation: Operation) -> bool {
    use Operation::*;
    let is_implied = matches!(
        (acl.operation, operation),
        (Read | Write | Delete | Alter, Describe) | (AlterConfigs, DescribeConfigs)
    );
    acl.operation == operation
        || acl.operation == All
        || is_implied && acl.permission == Permission::Allow
}
