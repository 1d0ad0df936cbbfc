//! The broker's refusals as the numbers that clients act on.
//!
//! Clients retry only the codes that Kafka itself gives for an API, so a broker that is busy or
//! stopping has to say so in each API's own terms.

use kafka_protocol::ResponseError;

use crate::api::{BrokerError, ErrorCode};

/// For requests to a partition's leader.
pub(crate) fn leader(error: &BrokerError) -> i16 {
    match error.code {
        ErrorCode::BrokerNotAvailable => ResponseError::NotLeaderOrFollower.code(),
        // Nothing was written, and the batch should be sent again.
        ErrorCode::ThrottlingQuotaExceeded => ResponseError::NotEnoughReplicas.code(),
        ErrorCode::ProducerFenced => ResponseError::InvalidProducerEpoch.code(),
        code => code.number(),
    }
}

/// For requests to a group's or a transaction's coordinator.
pub(crate) fn coordinator(error: &BrokerError) -> i16 {
    match error.code {
        ErrorCode::BrokerNotAvailable
        | ErrorCode::StorageError
        | ErrorCode::DiskFull
        | ErrorCode::DiskFilled => ResponseError::CoordinatorNotAvailable.code(),
        ErrorCode::ThrottlingQuotaExceeded => ResponseError::CoordinatorLoadInProgress.code(),
        code => code.number(),
    }
}

/// For the APIs and versions whose clients know a fenced producer only by its epoch.
pub(crate) fn without_producer_fenced(code: i16) -> i16 {
    match code == ResponseError::ProducerFenced.code() {
        true => ResponseError::InvalidProducerEpoch.code(),
        false => code,
    }
}
