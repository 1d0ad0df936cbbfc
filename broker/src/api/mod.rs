//! What a client and the broker say to each other: plain data, close to Kafka's protocol.
//!
//! An `Err` reply refuses the whole request. Requests that name many partitions and can succeed
//! in part carry a `Result` for each, in the order of the request.

mod clock;
mod error;
mod fetch;
mod offsets;
mod produce;
mod request;
mod topic;
mod transaction;

pub use clock::{Clock, ManualClock, SystemClock, TokioClock};
pub use error::{BrokerError, ErrorCode};
pub use fetch::{
    AbortedTransaction, FetchPartition, FetchRequest, FetchResponse, FetchedPartition,
    IsolationLevel, ListOffsetsRequest, ListOffsetsResponse, ListedOffset, OffsetSpec,
};
pub use offsets::{
    CommittedOffset, GroupMember, GroupOffsets, OffsetCommitRequest, OffsetFetchRequest,
    OffsetFetchResponse,
};
pub use produce::{PartitionBatch, ProduceRequest, ProduceResponse, Validation};
pub use request::{Call, Request, Response};
pub use topic::{
    CONSUMER_OFFSETS_TOPIC, CleanupPolicy, CreateTopicRequest, DeleteTopicRequest, Incarnation,
    MetadataRequest, MetadataResponse, TRANSACTION_STATE_TOPIC, TopicConfig, TopicMetadata,
    TopicPartition,
};
pub use transaction::{
    AddOffsetsRequest, AddPartitionsRequest, EndTransactionRequest, InitProducerIdRequest,
    ProducerIdentity, TransactRequest, TransactResponse, TransactionalOffsetCommitRequest,
};
