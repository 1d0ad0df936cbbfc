//! Finding the broker, which is the whole cluster.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{
    BrokerId, DescribeClientQuotasRequest, DescribeClientQuotasResponse, DescribeClusterRequest,
    DescribeClusterResponse, FindCoordinatorRequest, FindCoordinatorResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::names::verdict;
use crate::api::{BrokerError, ErrorCode, Incarnation, MetadataRequest, Operation};
use crate::wire::auth::{Resource, Rights};
use crate::wire::protocol::{Context, NODE_ID};

const BROKER_ENDPOINTS: i8 = 1;
const GROUP_KEY: i8 = 0;
const TRANSACTION_KEY: i8 = 1;

pub(super) fn cluster_id(cluster: Incarnation) -> StrBytes {
    URL_SAFE_NO_PAD.encode(cluster.0.to_be_bytes()).into()
}

pub(super) fn host_and_port(context: &Context) -> (StrBytes, i32) {
    let advertised = &context.session.advertised;
    (advertised.host.clone().into(), advertised.port.into())
}

/// What the client may do to the cluster, as bits, if it may know.
pub(super) fn cluster_operations(rights: &Rights) -> i32 {
    match rights.allow(Operation::Describe, Resource::Cluster) {
        true => rights.as_bits(Resource::Cluster),
        false => 0,
    }
}

/// No client has a quota.
pub(crate) async fn describe_quotas(
    context: Context,
    _: DescribeClientQuotasRequest,
) -> DescribeClientQuotasResponse {
    let allowed = context.rights().check(Operation::DescribeConfigs, Resource::Cluster);
    let (code, message) = verdict(&allowed);
    DescribeClientQuotasResponse::default().with_error_code(code).with_error_message(message)
}

pub(crate) async fn describe_cluster(
    context: Context,
    request: DescribeClusterRequest,
) -> DescribeClusterResponse {
    let mut response = DescribeClusterResponse::default();
    if request.include_cluster_authorized_operations {
        response.cluster_authorized_operations = cluster_operations(&context.rights());
    }
    if request.endpoint_type != BROKER_ENDPOINTS {
        return response
            .with_error_code(ResponseError::MismatchedEndpointType.code())
            .with_error_message(Some("this is a broker, and there are no controllers".into()));
    }
    match context.broker().call(MetadataRequest { topics: Some(Vec::new()) }).await {
        Ok(found) => {
            let (host, port) = host_and_port(&context);
            let broker = DescribeClusterBroker::default().with_broker_id(NODE_ID);
            response
                .with_cluster_id(cluster_id(found.cluster))
                .with_controller_id(NODE_ID)
                .with_brokers(vec![broker.with_host(host).with_port(port)])
        }
        Err(error) => response
            .with_error_code(error.code.number())
            .with_error_message(Some(error.message.into())),
    }
}

pub(crate) async fn find_coordinator(
    context: Context,
    request: FindCoordinatorRequest,
) -> FindCoordinatorResponse {
    let ((host, port), rights) = (host_and_port(&context), context.rights());
    let find = |key: StrBytes| {
        let (code, message) = verdict(&match request.key_type {
            GROUP_KEY => rights.check(Operation::Describe, Resource::Group(&key)),
            TRANSACTION_KEY => rights.check(Operation::Describe, Resource::TransactionalId(&key)),
            _ => {
                let message = "only groups and transactions have coordinators";
                Err(BrokerError::new(ErrorCode::InvalidRequest, message))
            }
        });
        let found = Coordinator::default().with_key(key).with_error_message(message);
        match code {
            0 => found.with_node_id(NODE_ID).with_host(host.clone()).with_port(port),
            _ => found.with_node_id(BrokerId(-1)).with_port(-1).with_error_code(code),
        }
    };
    if context.version >= 4 {
        let each = request.coordinator_keys.into_iter().map(find);
        return FindCoordinatorResponse::default().with_coordinators(each.collect());
    }
    let found = find(request.key);
    FindCoordinatorResponse::default()
        .with_error_code(found.error_code)
        .with_error_message(found.error_message)
        .with_node_id(found.node_id)
        .with_host(found.host)
        .with_port(found.port)
}
