//! What a client and the broker say to each other: plain data, close to Kafka's protocol.
//!
//! An `Err` reply refuses the whole request. Requests that name many partitions and can succeed
//! in part carry a `Result` for each, in the order of the request.

mod acl;
mod clock;
mod consumer_group;
mod error;
mod fetch;
mod group;
mod group_admin;
mod history;
mod offsets;
mod produce;
mod request;
mod settings;
mod storage;
mod topic;
mod topic_admin;
mod transaction;
mod transaction_admin;

pub use acl::{
    Acl, AclFilter, CLUSTER_RESOURCE, CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest,
    DescribeAclsRequest, Operation, Pattern, Permission, ResourceKind,
};
pub use clock::{Clock, ManualClock, SystemClock, TokioClock};
pub use consumer_group::{
    CheckEpochRequest, ConsumerDescription, ConsumerGroupDescription, ConsumerHeartbeatRequest,
    ConsumerHeartbeatResponse, DescribeConsumerGroupRequest, PartitionId, PatternQuery, Standing,
    TopicShare,
};
pub use error::{BrokerError, ErrorCode};
pub use fetch::{
    AbortedTransaction, FetchPartition, FetchRequest, FetchResponse, FetchedPartition,
    IsolationLevel, ListOffsetsRequest, ListOffsetsResponse, ListedOffset, OffsetSpec,
};
pub use group::{
    HeartbeatRequest, JoinGroupRequest, JoinGroupResponse, JoinedGroup, LeaveGroupRequest,
    LeaveGroupResponse, LeavingMember, MemberDescription, SyncGroupRequest, SyncGroupResponse,
};
pub use group_admin::{
    DeleteGroupRequest, DeleteOffsetsRequest, DeleteOffsetsResponse, DescribeGroupRequest,
    GroupDescription, GroupKind, GroupState, GroupSummary, ListGroupsRequest,
};
pub use history::History;
pub use offsets::{
    CommittedOffset, GroupMember, GroupOffsets, OffsetCommitRequest, OffsetFetchRequest,
    OffsetFetchResponse,
};
pub use produce::{PartitionBatch, ProduceRequest, ProduceResponse, Validation};
pub use request::{Call, Request, Response};
pub(crate) use settings::Rules;
pub use settings::{CleanupPolicy, Setting, SettingChange, SettingKind, TopicConfig};
pub use storage::{DescribeStorageRequest, HeldPartition, HoldRequest, PartitionStorage};
pub use topic::{
    CONSUMER_OFFSETS_TOPIC, CreateTopicRequest, DeleteTopicByIdRequest, DeleteTopicRequest,
    Incarnation, MetadataRequest, MetadataResponse, TRANSACTION_STATE_TOPIC, TopicMetadata,
    TopicPartition,
};
pub use topic_admin::{
    AlterTopicRequest, DeleteRecordsRequest, GrowTopicRequest, ValidateTopicRequest,
};
pub use transaction::{
    AddAndCommitOffsetsRequest, AddOffsetsRequest, AddPartitionsRequest, EndTransactionRequest,
    InitProducerIdRequest, ProducerIdentity, TransactRequest, TransactResponse,
    TransactionalOffsetCommitRequest,
};
pub use transaction_admin::{
    AbortTransactionRequest, DescribeProducersRequest, DescribeTransactionsRequest,
    DescribeTransactionsResponse, ProducerDescription, TransactionDescription,
};
