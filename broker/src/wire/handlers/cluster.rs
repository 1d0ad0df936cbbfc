//! Finding the broker, which is the whole cluster.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::find_coordinator_response::Coordinator;
use kafka_protocol::messages::{
    BrokerId, DescribeClusterRequest, DescribeClusterResponse, FindCoordinatorRequest,
    FindCoordinatorResponse,
};
use kafka_protocol::protocol::StrBytes;

use crate::api::{Incarnation, MetadataRequest};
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

pub(crate) async fn describe_cluster(
    context: Context,
    request: DescribeClusterRequest,
) -> DescribeClusterResponse {
    let response = DescribeClusterResponse::default();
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
    let (host, port) = host_and_port(&context);
    let found = match request.key_type {
        GROUP_KEY | TRANSACTION_KEY => Coordinator::default()
            .with_node_id(NODE_ID)
            .with_host(host)
            .with_port(port)
            .with_error_message(None),
        _ => Coordinator::default()
            .with_node_id(BrokerId(-1))
            .with_port(-1)
            .with_error_code(ResponseError::InvalidRequest.code())
            .with_error_message(Some("only groups and transactions have coordinators".into())),
    };
    if context.version >= 4 {
        let each = request.coordinator_keys.into_iter().map(|key| found.clone().with_key(key));
        return FindCoordinatorResponse::default().with_coordinators(each.collect());
    }
    FindCoordinatorResponse::default()
        .with_error_code(found.error_code)
        .with_error_message(found.error_message)
        .with_node_id(found.node_id)
        .with_host(found.host)
        .with_port(found.port)
}
