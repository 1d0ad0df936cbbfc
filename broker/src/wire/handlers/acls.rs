//! Creating, listing and deleting ACLs.

use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::delete_acls_response::{
    DeleteAclsFilterResult, DeleteAclsMatchingAcl,
};
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{
    CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse,
    DescribeAclsRequest, DescribeAclsResponse,
};

use super::names::{kept, merge, text, verdict};
use crate::api::{
    self, Acl, AclFilter, BrokerError, ErrorCode, Operation, Pattern, Permission, ResourceKind,
};
use crate::wire::auth::Resource::Cluster;
use crate::wire::protocol::Context;

/// In a filter, for any field that is a number.
const ANY: i8 = 1;
/// In a filter, as the pattern: every ACL that applies to the name.
const COVERING: i8 = 2;

pub(crate) async fn create(context: Context, request: CreateAclsRequest) -> CreateAclsResponse {
    let sent = Vec::from_iter(request.creations.iter().map(acl));
    let acls = sent.iter().flatten().cloned().collect();
    let creation =
        context.call_if_allowed(&[(Operation::Alter, Cluster)], api::CreateAclsRequest { acls });
    let outcomes = match creation.await {
        Ok(outcomes) => merge(sent, outcomes).collect(),
        Err(refusal) => vec![Err(refusal); sent.len()],
    };
    context.session.resources.warn_if_acls_are_weak();
    let results = outcomes.iter().map(verdict).map(|(code, message)| {
        AclCreationResult::default().with_error_code(code).with_error_message(message)
    });
    CreateAclsResponse::default().with_results(results.collect())
}

pub(crate) async fn describe(
    context: Context,
    request: DescribeAclsRequest,
) -> DescribeAclsResponse {
    let wanted = DeleteAclsFilter::default()
        .with_resource_type_filter(request.resource_type_filter)
        .with_resource_name_filter(request.resource_name_filter)
        .with_pattern_type_filter(request.pattern_type_filter)
        .with_principal_filter(request.principal_filter)
        .with_host_filter(request.host_filter)
        .with_operation(request.operation)
        .with_permission_type(request.permission_type);
    let found = async {
        let request = api::DescribeAclsRequest { filter: filter(&wanted)? };
        context.call_if_allowed(&[(Operation::Describe, Cluster)], request).await
    };
    let found = found.await;
    let (code, message) = verdict(&found);
    let found = found.unwrap_or_default();
    let is_alike = |a: &Acl, b: &Acl| (a.kind, a.pattern, &a.name) == (b.kind, b.pattern, &b.name);
    let resources = found.chunk_by(is_alike).map(|acls| {
        let each = acls.iter().map(|acl| {
            AclDescription::default()
                .with_principal(text(&acl.principal))
                .with_host(text(&acl.host))
                .with_operation(acl.operation as i8)
                .with_permission_type(acl.permission as i8)
        });
        DescribeAclsResource::default()
            .with_resource_type(acls[0].kind as i8)
            .with_resource_name(text(&acls[0].name))
            .with_pattern_type(acls[0].pattern as i8)
            .with_acls(each.collect())
    });
    DescribeAclsResponse::default()
        .with_error_code(code)
        .with_error_message(message)
        .with_resources(resources.collect())
}

pub(crate) async fn delete(context: Context, request: DeleteAclsRequest) -> DeleteAclsResponse {
    let sent = Vec::from_iter(request.filters.iter().map(filter));
    let filters = sent.iter().flatten().cloned().collect();
    let deletion =
        context.call_if_allowed(&[(Operation::Alter, Cluster)], api::DeleteAclsRequest { filters });
    let outcomes = match deletion.await {
        Ok(removed) => merge(sent, removed.into_iter().map(Ok)).collect(),
        Err(refusal) => vec![Err(refusal); sent.len()],
    };
    let results = outcomes.into_iter().map(|removed| {
        let (code, message) = verdict(&removed);
        let each = removed.into_iter().flatten().map(|acl| {
            DeleteAclsMatchingAcl::default()
                .with_error_message(None)
                .with_resource_type(acl.kind as i8)
                .with_resource_name(text(&acl.name))
                .with_pattern_type(acl.pattern as i8)
                .with_principal(text(&acl.principal))
                .with_host(text(&acl.host))
                .with_operation(acl.operation as i8)
                .with_permission_type(acl.permission as i8)
        });
        DeleteAclsFilterResult::default()
            .with_error_code(code)
            .with_error_message(message)
            .with_matching_acls(each.collect())
    });
    DeleteAclsResponse::default().with_filter_results(results.collect())
}

fn acl(sent: &AclCreation) -> Result<Acl, BrokerError> {
    Ok(Acl {
        kind: known("resource type", sent.resource_type, ResourceKind::from_number)?,
        pattern: known("pattern type", sent.resource_pattern_type, Pattern::from_number)?,
        name: kept(&sent.resource_name),
        principal: kept(&sent.principal),
        host: kept(&sent.host),
        operation: known("operation", sent.operation, Operation::from_number)?,
        permission: known("permission", sent.permission_type, Permission::from_number)?,
    })
}

fn filter(sent: &DeleteAclsFilter) -> Result<AclFilter, BrokerError> {
    let name = sent.resource_name_filter.as_deref().map(kept);
    let (pattern, name, covering) = match sent.pattern_type_filter {
        COVERING => (None, None, name),
        number => (known_or_any("pattern type", number, Pattern::from_number)?, name, None),
    };
    Ok(AclFilter {
        kind: known_or_any("resource type", sent.resource_type_filter, ResourceKind::from_number)?,
        pattern,
        name,
        covering,
        principal: sent.principal_filter.as_deref().map(kept),
        host: sent.host_filter.as_deref().map(kept),
        operation: known_or_any("operation", sent.operation, Operation::from_number)?,
        permission: known_or_any("permission", sent.permission_type, Permission::from_number)?,
    })
}

fn known<T>(field: &str, number: i8, find: fn(i8) -> Option<T>) -> Result<T, BrokerError> {
    let message = || format!("an ACL cannot have the {field} {number}");
    find(number).ok_or_else(|| BrokerError::new(ErrorCode::InvalidRequest, message()))
}

fn known_or_any<T>(
    field: &str,
    number: i8,
    find: fn(i8) -> Option<T>,
) -> Result<Option<T>, BrokerError> {
    (number != ANY).then(|| known(field, number, find)).transpose()
}
