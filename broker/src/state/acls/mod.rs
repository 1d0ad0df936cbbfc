//! Creating and deleting ACLs.

mod host;
mod set;
pub(super) mod stored;

use std::collections::BTreeSet;

pub(crate) use self::host::Hosts;
pub(crate) use self::set::Acls;
use super::State;
use super::catalog::Note;
use crate::api::{
    Acl, AclFilter, BrokerError, CLUSTER_RESOURCE, CreateAclsResponse, ErrorCode, Pattern,
    ResourceKind,
};

/// Every checkpoint writes them all.
const MAX_ACLS: usize = 10_000;
/// Each is compared with every ACL.
const MAX_FILTERS: usize = 1_000;
const MAX_NAME_BYTES: usize = 1 << 10;

impl State {
    pub(super) fn create_acls(&mut self, acls: Vec<Acl>) -> CreateAclsResponse {
        let (present, mut added) = (&self.logs.catalog.acls, BTreeSet::new());
        let free = MAX_ACLS.saturating_sub(present.iter().count());
        let create = |acl: Acl| {
            check(&acl).map_err(|fault| BrokerError::new(ErrorCode::InvalidRequest, fault))?;
            if !present.contains(&acl) && !added.contains(&acl) {
                if added.len() == free {
                    let message = format!(
                        "there may be at most {MAX_ACLS} ACLs; remove some, or cover several names \
                         with a prefix"
                    );
                    return Err(BrokerError::new(ErrorCode::PolicyViolation, message));
                }
                added.insert(acl);
            }
            Ok(())
        };
        let outcomes = acls.into_iter().map(create).collect();
        if !added.is_empty() {
            self.logs.note(Note::AclsAdded(Vec::from_iter(added)));
        }
        outcomes
    }

    pub(super) fn delete_acls(
        &mut self,
        filters: &[AclFilter],
    ) -> Result<Vec<Vec<Acl>>, BrokerError> {
        if filters.len() > MAX_FILTERS {
            let message = format!("give at most {MAX_FILTERS} filters at once");
            return Err(BrokerError::new(ErrorCode::PolicyViolation, message));
        }
        let mut selected = vec![Vec::new(); filters.len()];
        for acl in self.logs.catalog.acls.iter() {
            if let Some(first) = filters.iter().position(|filter| filter.selects(acl)) {
                selected[first].push(acl.clone());
            }
        }
        let removed = selected.concat();
        if !removed.is_empty() {
            self.logs.note(Note::AclsRemoved(removed));
        }
        Ok(selected)
    }

    pub(super) fn describe_acls(&self, filter: &AclFilter) -> Vec<Acl> {
        self.logs.catalog.acls.iter().filter(|acl| filter.selects(acl)).cloned().collect()
    }
}

/// An ACL that could never match is refused, since one that denies would seem to protect something.
fn check(acl: &Acl) -> Result<(), String> {
    let is_name = |name: &str| (1..=MAX_NAME_BYTES).contains(&name.len());
    if !is_name(&acl.name) {
        Err(format!("an ACL's resource needs a name of 1 to {MAX_NAME_BYTES} bytes"))
    } else if acl.kind == ResourceKind::Cluster && *acl.name != *CLUSTER_RESOURCE {
        Err(format!("the cluster's name in an ACL is {CLUSTER_RESOURCE}"))
    } else if acl.pattern == Pattern::Prefixed && *acl.name == *"*" {
        Err("* stands for every name only in a literal ACL, and not as a prefix".into())
    } else if !acl.principal.strip_prefix("User:").is_some_and(is_name) {
        Err(format!("{:.100} is no principal; use User:NAME or User:*", acl.principal))
    } else if Hosts::parse(&acl.host).is_none() {
        Err(format!("{:.100} is no host; use an IP address, ADDRESS/BITS or *", acl.host))
    } else {
        Ok(())
    }
}
