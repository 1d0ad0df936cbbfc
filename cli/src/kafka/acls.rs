//! The broker's access control lists.

use clap::ValueEnum;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest};
use serde::Serialize;

use super::Cluster;
use super::api::text;
use super::cluster::Route;
use super::error::{Error, Result, check_told, unanswered};

const ANY: i8 = 1;
/// As a filter's pattern: every ACL that applies to the name.
const COVERING: i8 = 2;
const LITERAL: i8 = 3;
const PREFIXED: i8 = 4;
const DENY: i8 = 2;
const ALLOW: i8 = 3;

/// The numbers are Kafka's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Topic = 2,
    Group,
    Cluster,
    TransactionalId,
    DelegationToken,
    User,
}

/// The numbers are Kafka's.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Operation {
    All = 2,
    Read,
    Write,
    Create,
    Delete,
    Alter,
    Describe,
    ClusterAction,
    DescribeConfigs,
    AlterConfigs,
    IdempotentWrite,
    CreateTokens,
    DescribeTokens,
    TwoPhaseCommit,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Acl {
    pub resource: Kind,
    pub name: String,
    pub prefix: bool,
    pub principal: String,
    pub host: String,
    pub operation: Operation,
    pub deny: bool,
}

impl Acl {
    fn creation(&self) -> AclCreation {
        AclCreation::default()
            .with_resource_type(self.resource as i8)
            .with_resource_name(text(&self.name))
            .with_resource_pattern_type(if self.prefix { PREFIXED } else { LITERAL })
            .with_principal(text(&self.principal))
            .with_host(text(&self.host))
            .with_operation(self.operation as i8)
            .with_permission_type(if self.deny { DENY } else { ALLOW })
    }
}

/// All of them, or those that apply to one resource, in order.
pub async fn list(cluster: &Cluster, resource: Option<(Kind, &str)>) -> Result<Vec<Acl>> {
    let request = DescribeAclsRequest::default()
        .with_resource_type_filter(resource.map_or(ANY, |(kind, _)| kind as i8))
        .with_resource_name_filter(resource.map(|(_, name)| text(name)))
        .with_pattern_type_filter(COVERING)
        .with_principal_filter(None)
        .with_host_filter(None)
        .with_operation(ANY)
        .with_permission_type(ANY);
    let listed = cluster.ask(Route::Any, &request, |reply| {
        check_told(reply.error_code, &reply.error_message, "list the ACLs")?;
        Ok(reply.resources)
    });
    let mut acls = Vec::new();
    for resource in listed.await? {
        for acl in &resource.acls {
            acls.push(Acl {
                resource: numbered(resource.resource_type, |it: Kind| it as i8)?,
                name: resource.resource_name.to_string(),
                prefix: resource.pattern_type == PREFIXED,
                principal: acl.principal.to_string(),
                host: acl.host.to_string(),
                operation: numbered(acl.operation, |it: Operation| it as i8)?,
                deny: acl.permission_type == DENY,
            });
        }
    }
    acls.sort();
    Ok(acls)
}

pub async fn add(cluster: &Cluster, acls: &[Acl]) -> Result<()> {
    let request =
        CreateAclsRequest::default().with_creations(acls.iter().map(Acl::creation).collect());
    let added = cluster.ask(Route::Controller, &request, |reply| {
        if reply.results.len() != acls.len() {
            return Err(unanswered("an ACL"));
        }
        let mut results = reply.results.iter();
        results.try_for_each(|it| check_told(it.error_code, &it.error_message, "add the ACL"))
    });
    added.await
}

/// Removes exactly these, where they exist.
pub async fn remove(cluster: &Cluster, acls: &[Acl]) -> Result<()> {
    let filters = acls.iter().map(Acl::creation).map(|acl| {
        DeleteAclsFilter::default()
            .with_resource_type_filter(acl.resource_type)
            .with_resource_name_filter(Some(acl.resource_name))
            .with_pattern_type_filter(acl.resource_pattern_type)
            .with_principal_filter(Some(acl.principal))
            .with_host_filter(Some(acl.host))
            .with_operation(acl.operation)
            .with_permission_type(acl.permission_type)
    });
    let request = DeleteAclsRequest::default().with_filters(filters.collect());
    let removed = cluster.ask(Route::Controller, &request, |reply| {
        if reply.filter_results.len() != acls.len() {
            return Err(unanswered("an ACL"));
        }
        for result in reply.filter_results {
            check_told(result.error_code, &result.error_message, "remove the ACL")?;
            for acl in result.matching_acls {
                check_told(acl.error_code, &acl.error_message, "remove the ACL")?;
            }
        }
        Ok(())
    });
    removed.await
}

fn numbered<T: ValueEnum + Copy>(number: i8, number_of: fn(T) -> i8) -> Result<T> {
    T::value_variants().iter().copied().find(|it| number_of(*it) == number).ok_or_else(|| {
        Error::new(
            "the broker has a kind of ACL that this command does not know; use kafka-acls.sh",
        )
    })
}
