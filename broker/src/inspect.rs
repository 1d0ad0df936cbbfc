//! The checks that take time in proportion to a request's size, done before any lock is taken.

use std::hash::Hash;

use semel_storage::batch::{BatchError, BatchHeader, Compression, Contents, RecordBatch};
use xxhash_rust::xxh3::Xxh3Default;

use crate::api::{
    BrokerError, ErrorCode, PartitionBatch, TopicPartition, TransactRequest, Validation,
};

const MAX_REQUEST_BYTES: usize = 256 << 20;
const MAX_REQUEST_BATCHES: usize = 100_000;
const MAX_DECODED_BYTES: usize = 128 << 20;
const MAX_DECODED_BYTES_PER_REQUEST: usize = 512 << 20;
/// Starting a codec takes about as long as decompressing this much.
const MIN_DECODED_BYTES: usize = 16 << 10;

/// How much more the batches of one request may decompress to.
pub(crate) struct Allowance {
    bytes_left: usize,
    is_trial: bool,
    exceeded: bool,
}

impl Allowance {
    /// All that a request may have. A batch that needs more is refused.
    pub fn full() -> Self {
        Self { bytes_left: MAX_DECODED_BYTES_PER_REQUEST, is_trial: false, exceeded: false }
    }

    /// Less, to find out whether a request is cheap.
    #[cfg(feature = "listen")]
    pub fn trial(bytes: usize) -> Self {
        Self { bytes_left: bytes, is_trial: true, exceeded: false }
    }

    pub fn is_failed_trial(&self) -> bool {
        self.is_trial && self.exceeded
    }

    fn validate(&mut self, batch: &RecordBatch) -> Result<Contents, BatchError> {
        if batch.header().compression()? == Compression::None {
            return batch.validate(MAX_DECODED_BYTES);
        }
        let limit = self.bytes_left.min(MAX_DECODED_BYTES);
        let contents = match limit {
            0 => Err(BatchError::TooLarge { limit: MAX_DECODED_BYTES_PER_REQUEST }),
            _ => batch.validate(limit),
        };
        let spent = match &contents {
            Ok(contents) => contents.decoded_bytes.max(MIN_DECODED_BYTES),
            Err(BatchError::Checksum { .. }) => 0,
            // There is no telling how far it got.
            Err(_) => limit,
        };
        self.bytes_left = self.bytes_left.saturating_sub(spent);
        self.exceeded |= matches!(contents, Err(BatchError::TooLarge { .. }));
        contents
    }
}

/// What a topic asks of one writer's records.
#[derive(Clone, Copy, Default)]
pub(crate) struct Demands {
    pub keys: bool,
    /// For each record of a compressed batch.
    pub max_record_bytes: Option<usize>,
    pub earliest_ms: Option<i64>,
    pub latest_ms: Option<i64>,
}

impl Demands {
    fn are_none(&self) -> bool {
        !self.keys
            && self.max_record_bytes.is_none()
            && self.earliest_ms.or(self.latest_ms).is_none()
    }

    fn check_times(&self, contents: &Contents, to: &TopicPartition) -> Result<(), BrokerError> {
        let (time_ms, side) = if self.latest_ms.is_some_and(|ms| contents.max_timestamp > ms) {
            (contents.max_timestamp, "after")
        } else if self.earliest_ms.is_some_and(|ms| contents.min_timestamp < ms) {
            (contents.min_timestamp, "before")
        } else {
            return Ok(());
        };
        let message = format!(
            "cannot write to {to}: the timestamp {time_ms} is too long {side} the broker's time; \
             check the producer's clock, or raise the topic's message.timestamp.{side}.max.ms"
        );
        Err(BrokerError::new(ErrorCode::InvalidTimestamp, message))
    }
}

/// A batch and the verdict on its bytes.
pub(crate) struct Inspected {
    pub partition: TopicPartition,
    /// Present even if the batch is refused, as long as it can be read.
    pub header: Option<BatchHeader>,
    pub batch: Result<RecordBatch, BrokerError>,
}

pub(crate) fn check_request_size(batches: &[PartitionBatch]) -> Result<(), BrokerError> {
    let (count, bytes) = (batches.len(), batches.iter().map(|it| it.batch.len()).sum::<usize>());
    if count > MAX_REQUEST_BATCHES || bytes > MAX_REQUEST_BYTES {
        let message = format!(
            "the request holds {count} batches of {bytes} bytes in all, and the limits are \
             {MAX_REQUEST_BATCHES} and {MAX_REQUEST_BYTES}; split it"
        );
        return Err(BrokerError::new(ErrorCode::RecordListTooLarge, message));
    }
    Ok(())
}

pub(crate) fn inspect(
    sent: PartitionBatch,
    validation: Validation,
    demands: Demands,
    allowance: &mut Allowance,
) -> Inspected {
    let PartitionBatch { partition, batch } = sent;
    let batch = RecordBatch::parse(batch);
    let header = batch.as_ref().ok().map(|batch| *batch.header());
    let batch = batch.and_then(|batch| check(batch, validation, demands, allowance));
    let batch = batch.map_err(|error| {
        let code = match error {
            BatchError::TooLarge { .. } => ErrorCode::MessageTooLarge,
            // Clients send it again after this code, which only helps damage done on the way.
            BatchError::Checksum { .. } => ErrorCode::CorruptMessage,
            _ => ErrorCode::InvalidRecord,
        };
        BrokerError::new(code, format!("cannot write to {partition}: {error}"))
    });
    let batch = batch.and_then(|(batch, contents)| {
        contents.map_or(Ok(()), |it| demands.check_times(&it, &partition)).map(|()| batch)
    });
    Inspected { partition, header, batch }
}

fn check(
    batch: RecordBatch,
    validation: Validation,
    demands: Demands,
    allowance: &mut Allowance,
) -> Result<(RecordBatch, Option<Contents>), BatchError> {
    let contents = match validation {
        Validation::Checksum | Validation::OfJob if demands.are_none() => {
            batch.verify_checksum().map(|()| None)?
        }
        _ => Some(allowance.validate(&batch)?),
    };
    let require = |holds: bool, fault| holds.then_some(()).ok_or(BatchError::Malformed(fault));
    let header = batch.header();
    header.compression()?;
    require(!header.is_control(), "only the broker writes markers")?;
    require(header.last_offset_delta == header.record_count - 1, "its record count is false")?;
    match header.has_producer() {
        true => require(
            header.producer_epoch >= 0 && header.base_sequence >= 0,
            "it has a producer id but no epoch or sequence",
        )?,
        false => require(!header.is_transactional(), "it is transactional but has no producer id")?,
    }
    let Some(contents) = contents else { return Ok((batch, None)) };
    require(
        contents.all_keyed || !demands.keys,
        "a record has no key, and the topic is compacted",
    )?;
    if let Some(limit) = demands.max_record_bytes.filter(|limit| contents.decoded_bytes > *limit)
        && header.compression()? != Compression::None
    {
        require(
            batch.decode(MAX_DECODED_BYTES)?.largest_record_bytes() <= limit,
            "a record is larger than the topic's max.decompressed.message.bytes",
        )?;
    }
    // Searches by time believe the header, and some clients leave this out.
    Ok((batch.with_max_timestamp(contents.max_timestamp), Some(contents)))
}

/// A [`TransactRequest`] whose batches are sound and its producer's own.
pub(crate) struct InspectedTransact {
    /// Without its batches.
    pub request: TransactRequest,
    pub batches: Vec<(TopicPartition, RecordBatch)>,
    /// Tells a repeat from another request with the same epoch and step.
    pub fingerprint: u64,
}

pub(crate) fn inspect_transact(
    mut request: TransactRequest,
    demands_of: impl Fn(&TopicPartition) -> Demands,
) -> Result<InspectedTransact, BrokerError> {
    check_request_size(&request.batches)?;
    let mut hasher = Xxh3Default::new();
    (request.producer, request.step, request.commit, request.batches.len() as u64)
        .hash(&mut hasher);
    let mut batches = Vec::with_capacity(request.batches.len());
    for sent in std::mem::take(&mut request.batches) {
        let demands = demands_of(&sent.partition);
        let Inspected { partition, batch, .. } =
            inspect(sent, Validation::Checksum, demands, &mut Allowance::full());
        let batch = batch?;
        let header = batch.header();
        if !header.is_transactional()
            || (header.producer_id, header.producer_epoch)
                != (request.producer.id, request.producer.epoch)
        {
            let message = format!(
                "the batch for {partition} must be transactional and carry the request's \
                 producer id and epoch"
            );
            return Err(BrokerError::new(ErrorCode::InvalidRecord, message));
        }
        (&partition, header.checksum, header.total_size as u64).hash(&mut hasher);
        batches.push((partition, batch));
    }
    if let Some(offsets) = &request.offsets {
        (&offsets.group, &offsets.member).hash(&mut hasher);
        for (partition, committed) in &offsets.offsets {
            (partition, committed.offset, &committed.metadata).hash(&mut hasher);
        }
    }
    Ok(InspectedTransact { request, batches, fingerprint: hasher.digest() })
}
