use std::fmt::Debug;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use semel_storage::batch::Compression;

use crate::error::{Error, Result};

/// A broker remembers this many batches of each producer, which bounds what may be in flight.
const IDEMPOTENT_WINDOW: usize = 5;

const MILLISECOND: Duration = Duration::from_millis(1);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

/// What a producer waits for before it calls a record delivered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Acks {
    /// Nothing: a failure goes unnoticed. Kafka's `acks=0`.
    None,
    /// The partition's leader. On the built-in broker this is the same as `All`.
    Leader,
    /// Every in-sync replica; on the built-in broker, the disk.
    All,
}

/// A producer's settings. Those left open are chosen to fit the rest; by default the producer is
/// idempotent.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ProducerConfig {
    transactional_id: Option<Arc<str>>,
    transaction_timeout: Option<Duration>,
    long_transaction_timeout: Option<Duration>,
    idempotent: Option<bool>,
    acks: Option<Acks>,
    retries: Option<u32>,
    max_in_flight: Option<usize>,
    compression: Compression,
    linger: Option<Duration>,
    batch_bytes: Option<usize>,
    buffer_bytes: Option<usize>,
    request_timeout: Option<Duration>,
    delivery_timeout: Option<Duration>,
    is_of_job: bool,
}

/// A [`ProducerConfig`] with nothing left open and nothing in conflict.
#[derive(Clone, Debug)]
pub(crate) struct ProducerSettings {
    pub transactional_id: Option<Arc<str>>,
    pub transaction_timeout: Duration,
    pub idempotent: bool,
    pub acks: Acks,
    pub retries: u32,
    pub max_in_flight: usize,
    pub compression: Compression,
    pub linger: Duration,
    pub batch_bytes: usize,
    pub buffer_bytes: usize,
    pub request_timeout: Duration,
    pub delivery_timeout: Duration,
    pub is_of_job: bool,
}

impl ProducerSettings {
    /// How many batches of one partition may await their answers.
    pub fn window(&self) -> usize {
        if self.idempotent { IDEMPOTENT_WINDOW } else { usize::MAX }
    }
}

impl ProducerConfig {
    /// Everything left open.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes the producer transactional. Keep the id the same across restarts: that is how the
    /// previous owner is fenced.
    pub fn transactional_id(self, id: impl AsRef<str>) -> Self {
        Self { transactional_id: Some(id.as_ref().into()), ..self }
    }

    /// How long a transaction may stay open before the broker aborts it and fences the producer:
    /// 60 s by default, 15 minutes at most.
    pub fn transaction_timeout(self, timeout: Duration) -> Self {
        Self { transaction_timeout: Some(timeout), ..self }
    }

    /// A transaction timeout that only the broker checks. One in this process takes `Duration::MAX`.
    #[doc(hidden)]
    pub fn long_transaction_timeout(self, timeout: Duration) -> Self {
        Self { long_transaction_timeout: Some(timeout), ..self }
    }

    /// Whether the broker drops repeats and keeps order. It needs `Acks::All`, retries and at
    /// most 5 requests in flight, and is on unless one of those is set otherwise.
    pub fn idempotent(self, idempotent: bool) -> Self {
        Self { idempotent: Some(idempotent), ..self }
    }

    /// What to wait for. The default is `Acks::All`.
    pub fn acks(self, acks: Acks) -> Self {
        Self { acks: Some(acks), ..self }
    }

    /// How often to send a batch again. By default only the delivery timeout limits that.
    pub fn retries(self, retries: u32) -> Self {
        Self { retries: Some(retries), ..self }
    }

    /// How many requests may await their replies: by default 5, or without idempotence 1, since
    /// more could then reorder records.
    pub fn max_in_flight(self, requests: usize) -> Self {
        Self { max_in_flight: Some(requests), ..self }
    }

    /// How to compress batches. The default is not to.
    pub fn compression(self, compression: Compression) -> Self {
        Self { compression, ..self }
    }

    /// How long a batch waits for more records: by default not at all, or in a transaction 5 ms,
    /// so that a small one travels with its commit.
    pub fn linger(self, linger: Duration) -> Self {
        Self { linger: Some(linger), ..self }
    }

    /// The size at which a batch is full: 256 KiB by default. A larger record travels alone.
    pub fn batch_bytes(self, bytes: usize) -> Self {
        Self { batch_bytes: Some(bytes), ..self }
    }

    /// How much may await delivery before `send` waits: 32 MiB by default, 1 GiB at most.
    pub fn buffer_bytes(self, bytes: usize) -> Self {
        Self { buffer_bytes: Some(bytes), ..self }
    }

    /// How long to wait for one reply. The default is 30 s.
    pub fn request_timeout(self, timeout: Duration) -> Self {
        Self { request_timeout: Some(timeout), ..self }
    }

    /// How long a record, commit or abort may take, retries included. The default is 2 minutes.
    pub fn delivery_timeout(self, timeout: Duration) -> Self {
        Self { delivery_timeout: Some(timeout), ..self }
    }

    /// Tells the broker in this process that the records are a job's results, which may have any
    /// timestamp. A job's transactions need not say so.
    #[doc(hidden)]
    pub fn of_job(self) -> Self {
        Self { is_of_job: true, ..self }
    }

    pub(crate) fn resolve(self) -> Result<ProducerSettings> {
        self.check_ranges()?;
        let idempotent = self.resolve_idempotence()?;
        let acks = self.acks.unwrap_or(Acks::All);
        if let (Acks::None, Some(retries @ 1..)) = (acks, self.retries) {
            let why = "without a reply there is nothing to retry";
            return Err(conflict("acks=None", &format!("retries={retries}"), why));
        }
        if self.transaction_timeout.is_some() && self.transactional_id.is_none() {
            return Err(Error::config("transaction_timeout needs a transactional_id; set one"));
        }

        let buffer_bytes = self.buffer_bytes.unwrap_or(self.batch_bytes.unwrap_or(0).max(32 << 20));
        let batch_bytes = self.batch_bytes.unwrap_or(buffer_bytes.min(256 << 10));
        if batch_bytes > buffer_bytes {
            let batch = format!("batch_bytes={batch_bytes}");
            let buffer = format!("buffer_bytes={buffer_bytes}");
            return Err(conflict(&batch, &buffer, "a batch must fit in the buffer"));
        }

        let (linger, request_timeout, delivery_timeout) = self.resolve_times()?;
        Ok(ProducerSettings {
            transactional_id: self.transactional_id,
            transaction_timeout: (self.long_transaction_timeout.or(self.transaction_timeout))
                .unwrap_or(Duration::from_secs(60)),
            idempotent,
            acks,
            retries: self.retries.unwrap_or(if acks == Acks::None { 0 } else { u32::MAX }),
            max_in_flight: self.max_in_flight.unwrap_or(if idempotent { 5 } else { 1 }),
            compression: self.compression,
            linger,
            batch_bytes,
            buffer_bytes,
            request_timeout,
            delivery_timeout,
            is_of_job: self.is_of_job,
        })
    }

    fn check_ranges(&self) -> Result<()> {
        if self.transactional_id.as_deref() == Some("") {
            return Err(Error::config("transactional_id is empty; give it a name"));
        }
        let longest_transaction = Duration::from_secs(15 * 60);
        within("transaction_timeout", self.transaction_timeout, MILLISECOND..=longest_transaction)?;
        within("max_in_flight", self.max_in_flight, 1..=1_000)?;
        within("linger", self.linger, Duration::ZERO..=DAY)?;
        within("batch_bytes", self.batch_bytes, 1..=64 << 20)?;
        within("buffer_bytes", self.buffer_bytes, 1..=1 << 30)?;
        within("request_timeout", self.request_timeout, MILLISECOND..=DAY)?;
        within("delivery_timeout", self.delivery_timeout, MILLISECOND..=DAY)
    }

    fn resolve_idempotence(&self) -> Result<bool> {
        let demand = match (&self.transactional_id, self.idempotent) {
            (Some(_), _) => Some("transactional_id"),
            (None, Some(true)) => Some("idempotent=true"),
            (None, _) => None,
        };
        let obstacle = match (self.idempotent, self.acks, self.retries, self.max_in_flight) {
            (Some(false), ..) => "idempotent=false".into(),
            (_, Some(acks), ..) if acks != Acks::All => format!("acks={acks:?}"),
            (_, _, Some(0), _) => "retries=0".into(),
            (.., Some(most)) if most > IDEMPOTENT_WINDOW => format!("max_in_flight={most}"),
            _ => return Ok(true),
        };
        let why = "transactions need idempotence, and that needs acks=All, retries and at most 5 \
                   requests in flight";
        demand.map_or(Ok(false), |demand| Err(conflict(demand, &obstacle, why)))
    }

    /// The linger, the request timeout and the delivery timeout, which must cover the other two.
    fn resolve_times(&self) -> Result<(Duration, Duration, Duration)> {
        let usual_request = Duration::from_secs(30);
        let usual_linger = MILLISECOND * if self.transactional_id.is_some() { 5 } else { 0 };
        let Some(delivery) = self.delivery_timeout else {
            let linger = self.linger.unwrap_or(usual_linger);
            let request = self.request_timeout.unwrap_or(usual_request);
            return Ok((linger, request, linger + request.max(Duration::from_secs(120))));
        };
        let spare = delivery.saturating_sub(self.request_timeout.unwrap_or_default());
        let linger = self.linger.unwrap_or(usual_linger.min(spare / 2));
        let spare = delivery.saturating_sub(linger);
        let request = self.request_timeout.unwrap_or((spare / 4).clamp(MILLISECOND, usual_request));
        if linger + request > delivery {
            return Err(conflict(
                &format!("delivery_timeout={delivery:?}"),
                &format!("linger={linger:?} plus request_timeout={request:?}"),
                "a delivery needs time to linger and to make one request",
            ));
        }
        Ok((linger, request, delivery))
    }
}

fn conflict(one: &str, other: &str, why: &str) -> Error {
    Error::config(format!("{one} conflicts with {other}: {why}; change one or leave it open"))
}

fn within<T: PartialOrd + Debug>(
    name: &str,
    value: Option<T>,
    range: RangeInclusive<T>,
) -> Result<()> {
    match value {
        Some(value) if !range.contains(&value) => Err(Error::config(format!(
            "{name}={value:?} is out of range; choose from {:?} to {:?}",
            range.start(),
            range.end()
        ))),
        _ => Ok(()),
    }
}
