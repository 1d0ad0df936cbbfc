//! The requests that this client sends, and the versions in which its way of filling them is right.

use std::ops::RangeInclusive;

use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Request, StrBytes};

pub trait Api: Request {
    const NAME: &'static str;
    const SPOKEN: RangeInclusive<i16>;
}

macro_rules! spoken {
    ($($request:ident $versions:expr,)*) => {$(
        impl Api for $request {
            const NAME: &'static str = stringify!($request);
            const SPOKEN: RangeInclusive<i16> = $versions;
        }
    )*};
}

spoken! {
    AddPartitionsToTxnRequest 0..=3,
    ApiVersionsRequest 0..=0,
    ConsumerGroupDescribeRequest 0..=0,
    CreateAclsRequest 1..=3,
    CreatePartitionsRequest 0..=3,
    CreateTopicsRequest 4..=7,
    DeleteAclsRequest 1..=3,
    DeleteGroupsRequest 0..=2,
    DeleteTopicsRequest 1..=5,
    DescribeAclsRequest 1..=3,
    DescribeConfigsRequest 1..=4,
    DescribeGroupsRequest 0..=5,
    DescribeProducersRequest 0..=0,
    DescribeTransactionsRequest 0..=0,
    EndTxnRequest 0..=3,
    FetchRequest 4..=12,
    FindCoordinatorRequest 1..=3,
    IncrementalAlterConfigsRequest 0..=1,
    InitProducerIdRequest 0..=4,
    ListGroupsRequest 0..=4,
    ListOffsetsRequest 2..=7,
    ListTransactionsRequest 0..=0,
    MetadataRequest 4..=12,
    OffsetCommitRequest 2..=8,
    OffsetFetchRequest 2..=7,
    ProduceRequest 3..=9,
    SaslAuthenticateRequest 0..=2,
    SaslHandshakeRequest 1..=1,
}

/// Text as one of the protocol's kinds of string.
pub fn text<T: From<StrBytes>>(text: &str) -> T {
    StrBytes::from_string(text.into()).into()
}
