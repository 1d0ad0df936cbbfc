//! Well-formed requests of any API and version, without knowing their layouts: the decoder is given
//! a buffer that makes up each field as it is asked for, and remembers what it made up.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes, TryGetError};
use fastrand::Rng;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::buf::ByteBuf;
use kafka_protocol::protocol::{Decodable, Encodable, Message, Request};

/// A frame without its size.
pub fn request(key: ApiKey, version: i16, rng: &mut Rng) -> Vec<u8> {
    let header = RequestHeader::default()
        .with_request_api_key(key as i16)
        .with_request_api_version(version)
        .with_client_id(rng.bool().then(|| "client".into()));
    loop {
        let mut inventor = Inventor { rng: rng.fork(), made: Vec::new() };
        header.encode(&mut inventor.made, key.request_header_version(version)).unwrap();
        // It fails if a field that cannot be null was made so.
        if decode(key, &mut inventor, version) {
            return inventor.made;
        }
    }
}

/// Whether the decoder reads this frame with no guard. It believes every length.
pub fn is_request(key: ApiKey, version: i16, mut frame: Bytes) -> bool {
    RequestHeader::decode(&mut frame, key.request_header_version(version)).is_ok()
        && decode(key, &mut frame, version)
}

struct Inventor {
    rng: Rng,
    made: Vec<u8>,
}

impl Inventor {
    /// Mostly 1, which gives arrays an element and names the topic that exists.
    fn small(&mut self) -> i8 {
        [-1, 0, 0, 1, 1, 1, 1, 2][self.rng.usize(..8)]
    }
}

impl Buf for Inventor {
    fn remaining(&self) -> usize {
        64
    }

    fn chunk(&self) -> &[u8] {
        &[0; 64]
    }

    fn advance(&mut self, count: usize) {
        self.made.put_bytes(0, count);
    }

    fn try_get_u8(&mut self) -> Result<u8, TryGetError> {
        let number = [0, 0, 1, 2, 2, 3][self.rng.usize(..6)];
        self.made.put_u8(number);
        Ok(number)
    }

    fn try_get_i8(&mut self) -> Result<i8, TryGetError> {
        let number = self.small();
        self.made.put_i8(number);
        Ok(number)
    }

    fn try_get_i16(&mut self) -> Result<i16, TryGetError> {
        let number = self.small().into();
        self.made.put_i16(number);
        Ok(number)
    }

    fn try_get_i32(&mut self) -> Result<i32, TryGetError> {
        let number = self.small().into();
        self.made.put_i32(number);
        Ok(number)
    }

    fn try_get_i64(&mut self) -> Result<i64, TryGetError> {
        let number = [i64::MIN, -3, -2, -1, 0, 0, 1, i64::MAX][self.rng.usize(..8)];
        self.made.put_i64(number);
        Ok(number)
    }
}

impl ByteBuf for Inventor {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        vec![b't'; range.len()].into()
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.made.put_bytes(b't', size);
        self.peek_bytes(0..size)
    }
}

/// A version that the decoder does not know is served only if it has the fields of the last.
fn layout<R: Message>(version: i16) -> i16 {
    version.min(R::VERSIONS.max)
}

macro_rules! served {
    ($($request:ident),* $(,)?) => {
        fn decode(key: ApiKey, buffer: &mut impl ByteBuf, version: i16) -> bool {
            match key as i16 {
                $($request::KEY => $request::decode(buffer, layout::<$request>(version)).is_ok(),)*
                _ => panic!("add {key:?} to the list of served requests"),
            }
        }

        /// Whether these bytes are exactly one reply to such a request.
        pub fn is_reply(key: ApiKey, version: i16, mut reply: Bytes) -> bool {
            ResponseHeader::decode(&mut reply, key.response_header_version(version)).is_ok()
                && match key as i16 {
                    $($request::KEY => {
                        <$request as Request>::Response::decode(&mut reply, layout::<$request>(version)).is_ok()
                    })*
                    _ => false,
                }
                && reply.is_empty()
        }
    };
}

served! {
    AddOffsetsToTxnRequest, AddPartitionsToTxnRequest, AlterConfigsRequest, ApiVersionsRequest,
    CreatePartitionsRequest, CreateTopicsRequest, DeleteGroupsRequest, DeleteRecordsRequest,
    DeleteTopicsRequest, DescribeClusterRequest, DescribeConfigsRequest, DescribeGroupsRequest,
    DescribeProducersRequest, DescribeTransactionsRequest, EndTxnRequest, FetchRequest,
    FindCoordinatorRequest, HeartbeatRequest, IncrementalAlterConfigsRequest,
    InitProducerIdRequest, JoinGroupRequest, LeaveGroupRequest, ListGroupsRequest,
    ListOffsetsRequest, ListTransactionsRequest, MetadataRequest, OffsetCommitRequest,
    OffsetDeleteRequest, OffsetFetchRequest, ProduceRequest, SaslAuthenticateRequest,
    SaslHandshakeRequest, SyncGroupRequest, TxnOffsetCommitRequest, WriteTxnMarkersRequest,
    AlterPartitionReassignmentsRequest, CreateAclsRequest, DeleteAclsRequest, DescribeAclsRequest,
    DescribeClientQuotasRequest, DescribeLogDirsRequest, ElectLeadersRequest,
    ListPartitionReassignmentsRequest, ConsumerGroupHeartbeatRequest, ConsumerGroupDescribeRequest,
}
