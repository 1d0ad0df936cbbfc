//! Every request, paired with its response.

use super::*;

/// A request that knows the type of its response.
pub trait Call: Into<Request> {
    /// What the broker answers.
    type Response: Send + 'static;

    /// Unwraps the response, or gives `None` if it answers another kind of request.
    fn response(response: Response) -> Option<Self::Response>;
}

macro_rules! calls {
    ($($name:ident($request:ident) -> $response:ty;)*) => {
        /// Anything that a client can ask.
        #[derive(Clone, Debug)]
        #[non_exhaustive]
        pub enum Request {
            $(#[doc = concat!("See [`", stringify!($request), "`].")] $name($request),)*
        }

        /// The answer to the [`Request`] of the same name.
        #[derive(Clone, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum Response {
            $(#[doc = concat!("Answers [`", stringify!($request), "`].")] $name($response),)*
        }

        $(
            impl From<$request> for Request {
                fn from(request: $request) -> Self {
                    Self::$name(request)
                }
            }

            impl Call for $request {
                type Response = $response;

                fn response(response: Response) -> Option<$response> {
                    match response {
                        Response::$name(response) => Some(response),
                        _ => None,
                    }
                }
            }
        )*
    };
}

calls! {
    Metadata(MetadataRequest) -> MetadataResponse;
    CreateTopic(CreateTopicRequest) -> TopicMetadata;
    DeleteTopic(DeleteTopicRequest) -> ();
    DeleteTopicById(DeleteTopicByIdRequest) -> ();
    Produce(ProduceRequest) -> ProduceResponse;
    Fetch(FetchRequest) -> FetchResponse;
    ListOffsets(ListOffsetsRequest) -> ListOffsetsResponse;
    InitProducerId(InitProducerIdRequest) -> ProducerIdentity;
    AddPartitions(AddPartitionsRequest) -> ();
    AddOffsets(AddOffsetsRequest) -> ();
    TransactionalOffsetCommit(TransactionalOffsetCommitRequest) -> ();
    AddAndCommitOffsets(AddAndCommitOffsetsRequest) -> ();
    EndTransaction(EndTransactionRequest) -> ProducerIdentity;
    Transact(TransactRequest) -> TransactResponse;
    OffsetCommit(OffsetCommitRequest) -> ();
    OffsetFetch(OffsetFetchRequest) -> OffsetFetchResponse;
    JoinGroup(JoinGroupRequest) -> JoinGroupResponse;
    SyncGroup(SyncGroupRequest) -> SyncGroupResponse;
    Heartbeat(HeartbeatRequest) -> ();
    LeaveGroup(LeaveGroupRequest) -> LeaveGroupResponse;
    ConsumerHeartbeat(ConsumerHeartbeatRequest) -> ConsumerHeartbeatResponse;
    CheckEpoch(CheckEpochRequest) -> ();
    DescribeConsumerGroup(DescribeConsumerGroupRequest) -> ConsumerGroupDescription;
    ListGroups(ListGroupsRequest) -> Vec<GroupSummary>;
    DescribeGroup(DescribeGroupRequest) -> GroupDescription;
    DeleteGroup(DeleteGroupRequest) -> ();
    DeleteOffsets(DeleteOffsetsRequest) -> DeleteOffsetsResponse;
    ValidateTopic(ValidateTopicRequest) -> ();
    GrowTopic(GrowTopicRequest) -> ();
    AlterTopic(AlterTopicRequest) -> ();
    DeleteRecords(DeleteRecordsRequest) -> i64;
    DescribeTransactions(DescribeTransactionsRequest) -> DescribeTransactionsResponse;
    DescribeProducers(DescribeProducersRequest) -> Vec<ProducerDescription>;
    AbortTransaction(AbortTransactionRequest) -> ();
    Hold(HoldRequest) -> Vec<HeldPartition>;
    DescribeStorage(DescribeStorageRequest) -> Vec<PartitionStorage>;
    CreateAcls(CreateAclsRequest) -> CreateAclsResponse;
    DeleteAcls(DeleteAclsRequest) -> Vec<Vec<Acl>>;
    DescribeAcls(DescribeAclsRequest) -> Vec<Acl>;
}
