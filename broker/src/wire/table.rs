//! The APIs that are served. This table drives both dispatch and the answer to ApiVersions.

use std::sync::LazyLock;

use bytes::{Buf, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{
    ApiVersion, FinalizedFeatureKey, SupportedFeatureKey,
};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest, ApiVersionsResponse};

use super::error::Hangup;
use super::handlers::*;
use super::protocol::{Answer, Api, Context, Frame, FrameBuilder};

/// Tells clients that a write joins its transaction, and that each transaction has its own epoch
/// (KIP-890). Those that do not know of it keep to the older versions.
const TRANSACTION_FEATURE: (&str, i16) = ("transaction.version", 2);

static APIS: LazyLock<Vec<Api>> = LazyLock::new(|| {
    let mut apis = vec![
        Api::serial(0..=4, api_versions).before_login(),
        Api::serial(0..=1, sasl::handshake).before_login(),
        Api::serial(0..=2, sasl::authenticate).before_login(),
        Api::serial(0..=13, metadata::metadata),
        Api::serial(0..=2, cluster::describe_cluster),
        Api::serial(0..=6, cluster::find_coordinator),
        // Older librdkafka compresses only for a broker that claims version 0.
        Api::pipelined(3..=12, produce::produce).advertised_from(0),
        Api::serial(4..=12, fetch::fetch),
        // Version 11 has the fields of 10.
        Api::serial(1..=11, list_offsets::list_offsets),
        Api::serial(2..=9, offsets::commit),
        Api::serial(1..=9, offset_fetch::fetch),
        Api::serial(0..=5, transactions::init_producer_id),
        Api::serial(0..=3, transactions::add_partitions),
        Api::serial(0..=4, transactions::add_offsets),
        Api::serial(0..=5, offsets::commit_in_transaction),
        Api::serial(0..=5, transactions::end),
        Api::serial(2..=7, topics::create),
        Api::serial(1..=6, delete_topics::delete),
        Api::serial(0..=9, membership::join_group),
        Api::serial(0..=5, membership::sync_group),
        Api::serial(0..=4, membership::heartbeat),
        Api::serial(0..=5, membership::leave_group),
        Api::serial(0..=1, consumer_groups::heartbeat),
        Api::serial(0..=1, consumer_groups::describe),
        Api::serial(0..=5, groups::list_groups),
        Api::serial(0..=6, groups::describe_groups),
        Api::serial(0..=2, groups::delete_groups),
        Api::serial(0..=0, groups::offset_delete),
        Api::serial(1..=4, settings::describe_configs),
        Api::serial(0..=2, settings::alter_configs),
        Api::serial(0..=1, settings::incremental_alter_configs),
        Api::serial(0..=3, partitions::create_partitions),
        Api::serial(0..=2, partitions::delete_records),
        Api::serial(0..=1, transaction_admin::list_transactions),
        Api::serial(0..=0, transaction_admin::describe_transactions),
        Api::serial(0..=0, transaction_admin::describe_producers),
        Api::serial(1..=1, transaction_admin::write_txn_markers),
        Api::serial(1..=3, acls::create),
        Api::serial(1..=3, acls::describe),
        Api::serial(1..=3, acls::delete),
        Api::serial(1..=4, log_dirs::describe),
        Api::serial(0..=0, replicas::list_reassignments),
        Api::serial(0..=1, replicas::alter_reassignments),
        Api::serial(0..=2, replicas::elect_leaders),
        Api::serial(0..=1, cluster::describe_quotas),
    ];
    apis.sort_by_key(|api| api.key as i16);
    apis
});

pub(super) enum Route {
    Served(&'static Api, i16),
    Answered(Frame),
}

/// Finds the API and version that a frame asks for.
pub(super) fn route(mut frame: &[u8]) -> Result<Route, Hangup> {
    let (Ok(key), Ok(version), Ok(correlation_id)) =
        (frame.try_get_i16(), frame.try_get_i16(), frame.try_get_i32())
    else {
        return Err(Hangup::refused("its request is shorter than a header"));
    };
    let Some(api) = APIS.iter().find(|api| api.key as i16 == key) else {
        return Err(Hangup::refused(format!("it asked for API {key}, which is not served")));
    };
    if api.versions.contains(&version) {
        return Ok(Route::Served(api, version));
    }
    if api.key != ApiKey::ApiVersions {
        let Api { key, versions, .. } = api;
        let reason = format!("it asked for version {version} of {key:?}; {versions:?} are served");
        return Err(Hangup::refused(reason));
    }
    // A client from the future learns which version to ask with, in the form that all can read.
    let refusal = ApiVersionsResponse::default()
        .with_error_code(ResponseError::UnsupportedVersion.code())
        .with_api_keys(vec![advertise(api)]);
    refusal.into_frame(FrameBuilder::reply(correlation_id, 0), 0).map(Route::Answered)
}

/// Decodes a frame, less its size, as a connection would, and gives the memory that the decoded
/// request is charged. For property tests and fuzzing.
pub fn parse_request(frame: Bytes) -> Result<usize, String> {
    let parse = || match route(&frame)? {
        Route::Served(api, version) => {
            let checked = api.check(frame.clone(), version)?;
            let decoded_bytes = checked.decoded_bytes();
            api.parse(checked).map(|()| decoded_bytes)
        }
        Route::Answered(_) => Ok(0),
    };
    parse().map_err(|hangup| hangup.to_string())
}

async fn api_versions(_: Context, _: ApiVersionsRequest) -> ApiVersionsResponse {
    let (name, level) = TRANSACTION_FEATURE;
    let supported = SupportedFeatureKey::default().with_name(name.into());
    let finalized = FinalizedFeatureKey::default().with_name(name.into());
    ApiVersionsResponse::default()
        .with_api_keys(APIS.iter().map(advertise).collect())
        .with_supported_features(vec![supported.with_min_version(level).with_max_version(level)])
        .with_finalized_features(vec![
            finalized.with_min_version_level(level).with_max_version_level(level),
        ])
        .with_finalized_features_epoch(0)
}

fn advertise(api: &Api) -> ApiVersion {
    ApiVersion::default()
        .with_api_key(api.key as i16)
        .with_min_version(api.advertised_from)
        .with_max_version(*api.versions.end())
}
