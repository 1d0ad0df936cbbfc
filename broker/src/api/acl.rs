//! ACLs: which users of the listener may do what. The broker stores them, and the listener checks them.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::BrokerError;

/// The name of the only resource of the kind [`ResourceKind::Cluster`].
pub const CLUSTER_RESOURCE: &str = "kafka-cluster";

/// An enum whose variants have Kafka's numbers. They are stored by position, so add new ones last.
macro_rules! numbered {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $number:literal,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
        #[repr(i8)]
        pub enum $name {
            $(#[doc = concat!("Kafka's number ", $number, ".")] $variant = $number,)*
        }

        impl $name {
            /// The one that has this number in Kafka's protocol.
            pub fn from_number(number: i8) -> Option<Self> {
                match number {
                    $($number => Some(Self::$variant),)*
                    _ => None,
                }
            }
        }
    };
}

numbered! {
    /// What an ACL is about. No request here concerns the last two.
    ResourceKind {
        Topic = 2,
        Group = 3,
        Cluster = 4,
        TransactionalId = 5,
        DelegationToken = 6,
        User = 7,
    }
}

numbered! {
    /// Whether an ACL's name is a whole name or the start of names.
    Pattern {
        Literal = 3,
        Prefixed = 4,
    }
}

numbered! {
    /// What a request does to a resource.
    Operation {
        All = 2,
        Read = 3,
        Write = 4,
        Create = 5,
        Delete = 6,
        Alter = 7,
        Describe = 8,
        ClusterAction = 9,
        DescribeConfigs = 10,
        AlterConfigs = 11,
        IdempotentWrite = 12,
        CreateTokens = 13,
        DescribeTokens = 14,
        TwoPhaseCommit = 15,
    }
}

numbered! {
    /// An ACL that denies wins over any that allows.
    Permission {
        Deny = 2,
        Allow = 3,
    }
}

/// One entry of Kafka's access control lists.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Acl {
    /// The kind of resource.
    pub kind: ResourceKind,
    /// How `name` is meant.
    pub pattern: Pattern,
    /// The resource. The literal name `*` stands for all of its kind.
    pub name: Arc<str>,
    /// `User:` and a name, or `User:*` for everyone.
    pub principal: Arc<str>,
    /// Where the user connects from: an IP address, a range such as `10.0.0.0/8`, or `*`.
    pub host: Arc<str>,
    /// What is allowed or denied.
    pub operation: Operation,
    /// Which of the two.
    pub permission: Permission,
}

/// Selects ACLs. A field that is `None` lets any through.
#[derive(Clone, Debug, Default)]
pub struct AclFilter {
    /// The kind of resource.
    pub kind: Option<ResourceKind>,
    /// How the name is meant.
    pub pattern: Option<Pattern>,
    /// The ACL's name, as it is written.
    pub name: Option<Arc<str>>,
    /// The name of a resource that the ACL applies to, be it by a prefix or by `*`.
    pub covering: Option<Arc<str>>,
    /// The principal, as it is written.
    pub principal: Option<Arc<str>>,
    /// The host, as it is written.
    pub host: Option<Arc<str>>,
    /// The operation.
    pub operation: Option<Operation>,
    /// The permission.
    pub permission: Option<Permission>,
}

impl AclFilter {
    pub(crate) fn selects(&self, acl: &Acl) -> bool {
        fn passes<T: PartialEq>(wanted: &Option<T>, value: &T) -> bool {
            wanted.as_ref().is_none_or(|wanted| wanted == value)
        }
        let covers = |name: &str| match acl.pattern {
            Pattern::Literal => *acl.name == *name || *acl.name == *"*",
            Pattern::Prefixed => name.starts_with(&*acl.name),
        };
        passes(&self.kind, &acl.kind)
            && passes(&self.pattern, &acl.pattern)
            && passes(&self.operation, &acl.operation)
            && passes(&self.permission, &acl.permission)
            && passes(&self.name, &acl.name)
            && passes(&self.principal, &acl.principal)
            && passes(&self.host, &acl.host)
            && self.covering.as_deref().is_none_or(covers)
    }
}

/// Adds ACLs. One that exists already is no error.
#[derive(Clone, Debug)]
pub struct CreateAclsRequest {
    /// Each succeeds or fails on its own.
    pub acls: Vec<Acl>,
}

/// The answer to a [`CreateAclsRequest`], in its order.
pub type CreateAclsResponse = Vec<Result<(), BrokerError>>;

/// Removes ACLs, and answers with them, each under the first filter that selects it.
#[derive(Clone, Debug)]
pub struct DeleteAclsRequest {
    /// Up to 1,000.
    pub filters: Vec<AclFilter>,
}

/// Lists ACLs, by resource.
#[derive(Clone, Debug, Default)]
pub struct DescribeAclsRequest {
    /// Which of them.
    pub filter: AclFilter,
}
