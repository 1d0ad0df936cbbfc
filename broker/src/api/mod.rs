//! What a client and the broker say to each other: plain data, close to Kafka's protocol.
//!
//! The handle that serves these requests:
//!
//! ```text
//! #[derive(Clone)] pub struct Broker;                       // semel_broker::Broker
//! impl Broker {
//!     pub fn open(dir: impl AsRef<Path>, config: BrokerConfig) -> Result<Broker, OpenError>;
//!     pub fn open_with(disk: Arc<dyn Disk>, clock: Arc<dyn Clock>, config: BrokerConfig)
//!         -> Result<Broker, OpenError>;
//!     /// Applies the request at once, in call order. The reply comes when it is durable.
//!     pub fn submit(&self, request: impl Into<Request>) -> Reply;
//!     /// The same, typed: `broker.call(MetadataRequest { .. }).await?` is a `MetadataResponse`.
//!     pub fn call<C: Call>(&self, request: C)
//!         -> impl Future<Output = Result<C::Response, BrokerError>> + Send + 'static;
//!     pub fn flush(&self);  // Driver::Manual: make the pending group durable
//!     pub fn tick(&self);   // Driver::Inline and Manual: fire the timeouts that are due
//!     pub fn close(&self) -> Result<(), BrokerError>;       // blocks; repeatable
//! }
//! // Reply: Future<Output = Result<Response, BrokerError>> + Send + Unpin + 'static
//! // BrokerConfig::default().driver(Driver::Thread | Inline | Manual).seed(7)
//! // Driver::Inline flushes inside `submit`, and fires timeouts there and in a waiting fetch.
//! // semel_storage::disk::{Disk, SimDisk}: SimDisk::new(seed) is a Clone in-memory disk.
//! // A test broker: Broker::open_with(Arc::new(SimDisk::new(1)), Arc::new(TokioClock::new()),
//! //                                  BrokerConfig::default().driver(Driver::Inline))
//! ```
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
