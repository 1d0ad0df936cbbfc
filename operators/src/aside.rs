//! What steps set aside: records that failed or came too late, and values that a dead letter holds.

use serde::{Deserialize, Serialize};

use crate::error::{Cause, attempt};
use crate::key::shard_of;
use crate::key_shape::show_key;
use crate::record::{InputId, Meta, StoredOrigin};
use crate::{Key, OnError, Payload, StepError, pack};

/// Leaves room in a dead letter for its headers.
const MAX_HELD_BYTES: usize = 32 << 20;

/// What a shard has set aside in one task.
#[derive(Default)]
pub struct Aside {
    /// The failures that the job survives.
    pub failures: Vec<Survived>,
    /// The records that came too late for a step.
    pub late: Vec<Late>,
    /// The timers, or their values, that the pass was told to [divert](crate::pass::Divert).
    pub diverted: Vec<Held>,
}

/// A step's failure.
#[derive(Debug)]
pub struct Failure {
    /// The step's index in its plan.
    pub step: usize,
    /// The input behind the value that it failed on, if it failed on a value.
    pub input: Option<InputId>,
    /// What went wrong.
    pub error: StepError,
}

/// A failure that is to become a dead letter.
#[derive(Debug)]
pub struct Survived {
    /// The failure.
    pub failure: Failure,
    /// What else its record may have done.
    pub reach: Reach,
}

/// What a record may have done by the time that a step fails on it. A dead letter must have done nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// Nothing: the value was all that there was of it.
    Contained,
    /// It may have had effects, but it fails whatever other records do.
    Stateless,
    /// It may have had effects, and the failure may stem from those of another record that failed.
    Stateful,
}

pub(crate) struct Failures<'a> {
    pub step: usize,
    pub on_error: OnError,
    pub reach: Reach,
    pub survived: &'a mut Vec<Survived>,
}

impl Failures<'_> {
    /// Whether undoing what this step did for a record is all that its failure needs.
    #[inline]
    pub fn undoes_records(&self) -> bool {
        self.on_error == OnError::DeadLetter && self.reach == Reach::Contained
    }

    /// Ends the round if the outcome is an error, whatever the step's policy.
    #[inline]
    pub fn require(&self, input: InputId, outcome: Result<(), StepError>) -> Result<(), Failure> {
        outcome.map_err(|error| Failure { step: self.step, input: Some(input), error })
    }

    /// Notes a dead letter, or returns the failure that ends the round.
    #[cold]
    pub fn report(&mut self, input: InputId, error: StepError) -> Result<(), Failure> {
        let reach = if input.parts().is_some() { self.reach } else { Reach::Stateful };
        self.report_with(Some(input), reach, error)
    }

    #[cold]
    pub fn report_with(
        &mut self,
        input: Option<InputId>,
        reach: Reach,
        error: StepError,
    ) -> Result<(), Failure> {
        let failure = |error| Failure { step: self.step, input, error };
        match (error.cause(), self.on_error) {
            (Cause::Record, OnError::DeadLetter) => {
                self.survived.push(Survived { failure: failure(error), reach });
                Ok(())
            }
            (Cause::Record, OnError::Retry) => {
                Err(failure(StepError::try_again(error.into_inner())))
            }
            _ => Err(failure(error)),
        }
    }

    /// A dead letter that no longer fits the job stays one, whatever the step's policy. If it stopped the
    /// job, nobody could dismiss it.
    #[cold]
    pub fn refuse_letter(&mut self, input: InputId, error: &StepError) {
        let error = format!("the value in this dead letter does not fit the step: {error}").into();
        let failure = Failure { step: self.step, input: Some(input), error };
        self.survived.push(Survived { failure, reach: Reach::Contained });
    }
}

/// A record that a step could not take, or not into all of its windows.
#[derive(Debug)]
pub struct Late {
    /// The step's index in its plan.
    pub step: usize,
    /// How far it was behind the watermark; `None` if the input had been finished.
    pub behind_ms: Option<u64>,
    /// The record.
    pub record: LateRecord,
}

/// Where to find a late record.
#[derive(Debug)]
pub enum LateRecord {
    /// The round has it.
    AtHand(InputId),
    /// An earlier round read it, or a timer made the value.
    Elsewhere {
        /// Where it was read, if it was.
        origin: Option<StoredOrigin>,
        /// The value's event time.
        timestamp_ms: i64,
        /// Stands in for a record that cannot be read again.
        shown: Shown,
    },
}

impl Late {
    pub(crate) fn behind(timestamp_ms: i64, watermark_ms: i64) -> Option<u64> {
        (watermark_ms < i64::MAX).then(|| watermark_ms.abs_diff(timestamp_ms))
    }
}

/// A key and a value from inside a pipeline, for people to read.
#[derive(Debug)]
pub struct Shown {
    /// The key, as text.
    pub key: String,
    /// The value as JSON, unless JSON has no form for it.
    pub value: Option<Vec<u8>>,
}

impl Shown {
    pub(crate) fn new(key_shape: &str, key: &[u8], packed_value: &[u8]) -> Self {
        let value = pack::read::<serde_json::Value>(packed_value, &pack::keep_all).ok();
        Self { key: show_key(key_shape, key), value: value.map(|it| it.to_string().into()) }
    }
}

/// Where in a step a [held](Held) value goes on. It is stored, so variants may only be added at the end.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Point {
    /// It crosses the step's shuffle.
    Shuffle,
    /// It leaves the step, as a result of one of its timers.
    Output,
    /// A timer fires, whose time is the timestamp.
    Timer {
        /// Whether it was on the wall clock.
        is_wall: bool,
        /// Its name.
        name: String,
    },
    /// The step makes its call again.
    Call {
        /// The call's number, which its idempotency key depends on.
        number: u64,
    },
    /// The table passes on the key's row, as it is by then.
    Row,
    /// The same, for a call whose idempotency key depends on a digest too.
    CallWithDigest {
        /// The call's number.
        number: u64,
        /// Its [digest](crate::engine::Request::digest).
        digest: u64,
    },
    /// As [`Row`](Self::Row), for a table that passes on its old rows too.
    Change {
        /// The row before and after, as the changelog has them.
        rows: [Option<Vec<u8>>; 2],
    },
}

/// What a dead letter holds when what came before the failure has committed, and cannot be undone.
#[derive(Clone, Debug)]
pub struct Held {
    /// The index of the step that takes it back.
    pub step: usize,
    /// Where in that step.
    pub point: Point,
    /// The encoded key.
    pub key: Vec<u8>,
    /// The value, in the format of state.
    pub value: Vec<u8>,
    /// As in [`Meta`].
    pub timestamp_ms: i64,
    /// As in [`Meta`].
    pub watermark_ms: i64,
}

impl Held {
    /// The shard of its key.
    pub fn shard(&self, shards: u32) -> u32 {
        shard_of(&self.key, shards)
    }

    pub(crate) fn meta(&self, input: InputId) -> Meta {
        Meta { input, timestamp_ms: self.timestamp_ms, watermark_ms: self.watermark_ms }
    }

    pub(crate) fn key<K: Key>(&self) -> Result<K, StepError> {
        decode_key(&self.key)
    }

    pub(crate) fn pair<K: Key, V: Payload>(&self) -> Result<(K, V), StepError> {
        if self.value.is_empty() {
            return Err("it was too large to keep".into());
        }
        Ok((self.key()?, attempt(|| pack::read(&self.value, &pack::keep_all))?))
    }
}

pub(crate) fn decode_key<K: Key>(mut encoded: &[u8]) -> Result<K, StepError> {
    let key = attempt(|| Ok(K::decode(&mut encoded)))?;
    Ok(key.filter(|_| encoded.is_empty()).ok_or("its key is of another type")?)
}

/// A value in the format of state, if a dead letter can hold it.
pub(crate) fn packed<V: Serialize>(value: &V) -> Result<Vec<u8>, StepError> {
    let mut bytes = Vec::new();
    attempt(|| pack::write(value, &mut bytes))?;
    match bytes.len() {
        ..=MAX_HELD_BYTES => Ok(bytes),
        size => Err(format!("a value of {size} bytes is over the limit of 32 MiB").into()),
    }
}
