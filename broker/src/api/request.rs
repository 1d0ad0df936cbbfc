//! Every request, paired with its response.

use super::{
    AddOffsetsRequest, AddPartitionsRequest, CreateTopicRequest, DeleteTopicRequest,
    EndTransactionRequest, FetchRequest, FetchResponse, InitProducerIdRequest, ListOffsetsRequest,
    ListOffsetsResponse, MetadataRequest, MetadataResponse, OffsetCommitRequest,
    OffsetFetchRequest, OffsetFetchResponse, ProduceRequest, ProduceResponse, ProducerIdentity,
    TopicMetadata, TransactRequest, TransactResponse, TransactionalOffsetCommitRequest,
};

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
    Produce(ProduceRequest) -> ProduceResponse;
    Fetch(FetchRequest) -> FetchResponse;
    ListOffsets(ListOffsetsRequest) -> ListOffsetsResponse;
    InitProducerId(InitProducerIdRequest) -> ProducerIdentity;
    AddPartitions(AddPartitionsRequest) -> ();
    AddOffsets(AddOffsetsRequest) -> ();
    TransactionalOffsetCommit(TransactionalOffsetCommitRequest) -> ();
    EndTransaction(EndTransactionRequest) -> ProducerIdentity;
    Transact(TransactRequest) -> TransactResponse;
    OffsetCommit(OffsetCommitRequest) -> ();
    OffsetFetch(OffsetFetchRequest) -> OffsetFetchResponse;
}
