//! Reading batches. The reply is encoded here, so that they reach the socket without a copy.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use bytes::BufMut;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::FetchTopic;

use super::names::merge;
use crate::api::{self, BrokerError, FetchPartition, FetchedPartition, Operation, TopicPartition};
use crate::wire::auth::{Resource, Rights};
use crate::wire::budget::{ALLOWANCE, Lease};
use crate::wire::error::Hangup;
use crate::wire::protocol::{Answer, Context, Frame, FrameBuilder, codes, isolation, topic_name};

/// What a fetch may return however short memory is, besides its first batch.
const MIN_WINDOW: usize = ALLOWANCE / 2;
/// What it may return after waiting, during which no memory is set aside for it.
const MAX_WINDOW_AFTER_WAIT: usize = 1 << 20;
const FIRST_FLEXIBLE_VERSION: i16 = 12;

pub(crate) struct Fetched {
    error_code: i16,
    topics: Vec<FetchTopic>,
    /// One for each partition of `topics`.
    partitions: Vec<Result<FetchedPartition, i16>>,
    memory: Lease,
}

pub(crate) async fn fetch(context: Context, mut request: FetchRequest) -> Fetched {
    let mut memory = context.session.account.lease();
    // No session is ever handed out, so every fetch names all of its partitions.
    if request.session_epoch > 0 {
        let error_code = ResponseError::FetchSessionIdNotFound.code();
        return Fetched { error_code, topics: Vec::new(), partitions: Vec::new(), memory };
    }
    drop_repeats(&mut request.topics);
    let allowed = check_rights(&context.rights(), &request.topics);
    let wanted = translate(&request, &allowed);
    let count = wanted.partitions.len();
    let found = match read(&context, wanted, &mut memory).await {
        Ok(found) => {
            let each = found.partitions.into_iter();
            each.map(|it| it.map_err(|refusal| codes::leader(&refusal))).collect()
        }
        Err(refusal) => vec![Err(codes::leader(&refusal)); count],
    };
    // A right may have been taken away while the fetch waited.
    let still_allowed = check_rights(&context.rights(), &request.topics);
    let partitions = merge(allowed, found).zip(still_allowed).map(|(found, may)| may.and(found));
    Fetched { error_code: 0, topics: request.topics, partitions: partitions.collect(), memory }
}

/// For each partition.
fn check_rights(rights: &Rights, topics: &[FetchTopic]) -> Vec<Result<(), i16>> {
    let each = topics.iter().flat_map(|it| {
        let allowed = rights.check(Operation::Read, Resource::Topic(&it.topic));
        std::iter::repeat_n(allowed.map_err(|denial| denial.code.number()), it.partitions.len())
    });
    each.collect()
}

/// Or a short request could have one partition read from the disk many times over.
fn drop_repeats(topics: &mut [FetchTopic]) {
    let mut seen = HashMap::<_, HashSet<_>>::new();
    for FetchTopic { topic, partitions, .. } in topics {
        let seen = seen.entry(&*topic).or_default();
        partitions.retain(|wanted| seen.insert(wanted.partition));
    }
}

fn translate(request: &FetchRequest, allowed: &[Result<(), i16>]) -> api::FetchRequest {
    let natural = |number: i32| usize::try_from(number).unwrap_or(0);
    let mut partitions = Vec::new();
    for topic in &request.topics {
        let name = topic_name(&topic.topic);
        partitions.extend(topic.partitions.iter().map(|wanted| FetchPartition {
            partition: TopicPartition::new(name.clone(), wanted.partition),
            offset: wanted.fetch_offset,
            max_bytes: natural(wanted.partition_max_bytes),
        }));
    }
    let mut allowed = allowed.iter();
    partitions.retain(|_| allowed.next().is_some_and(Result::is_ok));
    let most = partitions.iter().fold(0usize, |sum, it| sum.saturating_add(it.max_bytes));
    api::FetchRequest {
        isolation: isolation(request.isolation_level),
        max_wait: Duration::from_millis(natural(request.max_wait_ms) as u64),
        min_bytes: if partitions.is_empty() { 0 } else { natural(request.min_bytes) },
        max_bytes: natural(request.max_bytes).min(most),
        partitions,
    }
}

/// Takes what is there, as far as memory allows, and waits only if that is too little.
async fn read(
    context: &Context,
    mut wanted: api::FetchRequest,
    memory: &mut Lease,
) -> Result<api::FetchResponse, BrokerError> {
    memory.stretch_to(wanted.max_bytes);
    wanted.max_bytes = wanted.max_bytes.min(memory.bytes().max(MIN_WINDOW));
    let at_once = api::FetchRequest { max_wait: Duration::ZERO, ..wanted.clone() };
    let mut found = context.broker().call(at_once.clone()).await?;
    let is_short = size(&found) < wanted.min_bytes && found.partitions.iter().all(Result::is_ok);
    if is_short && !wanted.max_wait.is_zero() {
        drop(found);
        *memory = context.session.account.lease();
        wanted.max_bytes = wanted.max_bytes.min(MAX_WINDOW_AFTER_WAIT);
        wanted.max_wait = wanted.max_wait.min(context.config().idle_timeout);
        found = context.broker().call(wanted).await?;
    }
    let max_bytes = size(&found);
    if memory.try_grow_to(max_bytes) {
        return Ok(found);
    }
    // A first batch comes whatever its size. It is let go, and read again once there is room.
    drop(found);
    *memory = context.session.account.lease();
    memory.grow_to(max_bytes).await;
    context.broker().call(api::FetchRequest { max_bytes, ..at_once }).await
}

fn size(found: &api::FetchResponse) -> usize {
    found.partitions.iter().flatten().map(|partition| partition.batches.len()).sum()
}

impl Answer for Fetched {
    fn into_frame(self, frame: FrameBuilder, version: i16) -> Result<Frame, Hangup> {
        let mut encoder = Encoder { frame, version };
        // No throttling.
        encoder.frame.tail.put_i32(0);
        if version >= 7 {
            encoder.frame.tail.put_i16(self.error_code);
            // No session.
            encoder.frame.tail.put_i32(0);
        }
        let mut found = self.partitions.into_iter();
        encoder.length(self.topics.len());
        for topic in self.topics {
            encoder.string(&topic.topic);
            encoder.length(topic.partitions.len());
            for (wanted, found) in topic.partitions.iter().zip(&mut found) {
                encoder.partition(wanted.partition, found);
            }
            encoder.end_struct();
        }
        encoder.end_struct();
        let mut frame = encoder.frame.finish()?;
        frame.memory = Some(self.memory);
        Ok(frame)
    }
}

struct Encoder {
    frame: FrameBuilder,
    version: i16,
}

impl Encoder {
    fn partition(&mut self, index: i32, found: Result<FetchedPartition, i16>) {
        let error_code = found.as_ref().err().copied().unwrap_or(0);
        let found = found.unwrap_or_else(|_| FetchedPartition {
            log_start_offset: -1,
            high_watermark: -1,
            last_stable_offset: -1,
            ..FetchedPartition::default()
        });
        self.frame.tail.put_i32(index);
        self.frame.tail.put_i16(error_code);
        self.frame.tail.put_i64(found.high_watermark);
        self.frame.tail.put_i64(found.last_stable_offset);
        if self.version >= 5 {
            self.frame.tail.put_i64(found.log_start_offset);
        }
        self.length(found.aborted.len());
        for aborted in found.aborted {
            self.frame.tail.put_i64(aborted.producer_id);
            self.frame.tail.put_i64(aborted.first_offset);
            self.end_struct();
        }
        if self.version >= 11 {
            // No other replica to prefer.
            self.frame.tail.put_i32(-1);
        }
        self.length(found.batches.len());
        self.frame.share(found.batches);
        self.end_struct();
    }

    /// The text came in a request of the same version, so its length fits.
    fn string(&mut self, text: &str) {
        match self.version >= FIRST_FLEXIBLE_VERSION {
            true => self.length(text.len()),
            false => self.frame.tail.put_i16(text.len() as i16),
        }
        self.frame.tail.put_slice(text.as_bytes());
    }

    fn length(&mut self, length: usize) {
        if self.version < FIRST_FLEXIBLE_VERSION {
            return self.frame.tail.put_i32(length as i32);
        }
        let mut rest = length + 1;
        while rest >= 0x80 {
            self.frame.tail.put_u8(rest as u8 | 0x80);
            rest >>= 7;
        }
        self.frame.tail.put_u8(rest as u8);
    }

    fn end_struct(&mut self) {
        if self.version >= FIRST_FLEXIBLE_VERSION {
            // No tagged fields.
            self.frame.tail.put_u8(0);
        }
    }
}
