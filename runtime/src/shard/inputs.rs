//! What the open round has taken in: batches of records, results of calls, and dead letters that came back.

use std::ops::Range;
use std::sync::Arc;

use semel_client::{FetchedBatch, RecordRef, TopicPartition};
use semel_operators::engine::{Held, InputId, InputRecord, Inputs, Request, StoredOrigin};
use semel_operators::{Header, Origin};

use crate::job::cluster::repartition::Record;
use crate::job::letter::OwnedRecord;

/// Consecutive records of one of a round's batches.
#[derive(Clone)]
pub(crate) struct Span {
    batch: FetchedBatch,
    /// Its number among the round's sources.
    number: u32,
    /// Byte positions in the batch's records.
    bytes: Range<usize>,
    /// Each record's place in a merge of several partitions. Otherwise its place is its position.
    ranks: Option<Vec<u32>>,
}

/// One record of a [`Span`].
#[derive(Clone)]
pub(crate) struct Located {
    pub id: InputId,
    pub offset: i64,
    index: usize,
    bytes: Range<usize>,
}

impl Span {
    pub fn partition(&self) -> &TopicPartition {
        self.batch.partition()
    }

    /// That of its batch.
    pub fn first_offset(&self) -> i64 {
        self.batch.first_offset()
    }

    pub fn bytes(&self) -> &[u8] {
        &self.batch.bytes()[self.bytes.clone()]
    }

    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    #[inline]
    fn id(&self, index: usize, position: usize) -> InputId {
        InputId::new(self.number, self.ranks.as_ref().map_or(position as u32, |ranks| ranks[index]))
    }

    #[inline]
    pub fn records(
        &self,
    ) -> impl Iterator<Item = Result<InputRecord<'_>, impl std::fmt::Display + use<>>> {
        let (records, end) = (self.batch.records_from(self.bytes.start), self.bytes.end);
        let records = records.take_while(move |it| !it.as_ref().is_ok_and(|r| r.position >= end));
        records.enumerate().map(move |(index, record)| {
            record.map(|RecordRef { position, timestamp, key, value, .. }| InputRecord {
                id: self.id(index, position),
                timestamp_ms: timestamp,
                key,
                value,
            })
        })
    }

    /// Where each record lies.
    pub fn locate(&self) -> Result<Vec<Located>, semel_client::Error> {
        let (mut records, mut located) = (self.batch.records_from(self.bytes.start), Vec::new());
        while records.next_position() < self.bytes.end
            && let Some(RecordRef { position, offset, .. }) = records.next().transpose()?
        {
            let (index, bytes) = (located.len(), position..records.next_position());
            located.push(Located { id: self.id(index, position), offset, index, bytes });
        }
        Ok(located)
    }

    /// The part with just this record.
    pub fn only(&self, record: &Located) -> Self {
        let ranks = self.ranks.as_ref().map(|ranks| vec![ranks[record.index]]);
        Self { batch: self.batch.clone(), number: self.number, bytes: record.bytes.clone(), ranks }
    }

    /// Adds a record of the span that this is a part of, if it comes next, and says whether it did.
    pub fn extend(&mut self, record: &Located) -> bool {
        let is_next = self.bytes.end == record.bytes.start;
        if is_next {
            self.bytes.end = record.bytes.end;
            self.ranks.iter_mut().for_each(|ranks| ranks.extend(record.id.parts().map(|it| it.1)));
        }
        is_next
    }
}

/// A dead letter that is run again.
pub(crate) struct Returned {
    pub record: OwnedRecord,
    pub origin: Option<StoredOrigin>,
    /// Set if it goes on from within the pipeline. Otherwise it is read as its input's records are.
    pub held: Option<Held>,
    /// See [`Inputs::outdated_rows`].
    pub outdated_rows: Vec<(usize, Vec<u8>)>,
}

impl Returned {
    pub fn as_input(&self, id: InputId) -> InputRecord<'_> {
        let OwnedRecord { timestamp_ms, key, value, .. } = &self.record;
        InputRecord {
            id,
            timestamp_ms: *timestamp_ms,
            key: key.as_deref(),
            value: value.as_deref(),
        }
    }
}

/// Batches of input topics, and for each record in the order of their merge, its batch and its position.
struct Merged(Vec<FetchedBatch>, Vec<(u32, u32)>);

#[derive(Clone)]
enum Source {
    Input(FetchedBatch),
    Merged(Arc<Merged>),
    Shuffled(FetchedBatch),
    Call(Arc<Request>),
    Returned(Arc<Returned>),
}

/// What an [`InputId`] stands for.
pub(crate) enum Input<'a> {
    /// A record of an input topic.
    Record(&'a TopicPartition, RecordRef<'a>),
    /// A record of a repartition topic, which names its origin.
    Shuffled(RecordRef<'a>),
    /// A call for a record that an earlier round read.
    Call(&'a Request),
    Returned(&'a Returned),
}

#[derive(Clone, Default)]
pub(crate) struct RoundInputs(Vec<Source>);

impl RoundInputs {
    pub fn add(&mut self, batch: FetchedBatch, bytes: Range<usize>, is_shuffled: bool) -> Span {
        let source = if is_shuffled { Source::Shuffled } else { Source::Input };
        Span { number: self.push(source(batch.clone())), batch, bytes, ranks: None }
    }

    /// Adds parts of batches whose records have one order: for each, the index of its part and its position.
    pub fn add_merged(
        &mut self,
        parts: Vec<(FetchedBatch, Range<usize>)>,
        order: Vec<(u32, u32)>,
    ) -> Vec<Span> {
        let mut ranks = vec![Vec::new(); parts.len()];
        order.iter().zip(0..).for_each(|(&(part, _), rank)| ranks[part as usize].push(rank));
        let batches = parts.iter().map(|(batch, _)| batch.clone()).collect();
        let number = self.push(Source::Merged(Arc::new(Merged(batches, order))));
        let span = |((batch, bytes), ranks)| Span { batch, number, bytes, ranks: Some(ranks) };
        parts.into_iter().zip(ranks).map(span).collect()
    }

    /// An id for a call's result. It keeps results in their order.
    pub fn add_call(&mut self, request: Arc<Request>) -> InputId {
        InputId::new(self.push(Source::Call(request)), 0)
    }

    pub fn add_returned(&mut self, letter: Arc<Returned>) -> InputId {
        InputId::new(self.push(Source::Returned(letter)), 0)
    }

    /// `None` if a timer made the value.
    pub fn get(&self, id: InputId) -> Option<Input<'_>> {
        fn record(batch: &FetchedBatch, position: u32) -> Option<RecordRef<'_>> {
            batch.records_from(position as usize).next()?.ok()
        }
        let (source, place) = self.source(id)?;
        Some(match source {
            Source::Input(batch) => Input::Record(batch.partition(), record(batch, place)?),
            Source::Merged(merged) => {
                let &(part, position) = merged.1.get(place as usize)?;
                let batch = &merged.0[part as usize];
                Input::Record(batch.partition(), record(batch, position)?)
            }
            Source::Shuffled(batch) => Input::Shuffled(record(batch, place)?),
            Source::Call(request) => Input::Call(request),
            Source::Returned(letter) => Input::Returned(letter),
        })
    }

    fn push(&mut self, source: Source) -> u32 {
        self.0.push(source);
        self.0.len() as u32
    }

    fn source(&self, id: InputId) -> Option<(&Source, u32)> {
        let (number, place) = id.parts()?;
        Some((self.0.get(number as usize - 1)?, place))
    }
}

impl Inputs for RoundInputs {
    fn origin(&self, id: InputId) -> Option<Origin<'_>> {
        match self.get(id)? {
            Input::Record(at, record) => {
                Some(Origin::new(at.topic(), at.partition(), record.offset))
            }
            Input::Shuffled(record) => match Record::decode(record.value?)? {
                Record::Pair(pair) => pair.origin,
                Record::Letter(letter) => letter.origin,
                Record::Marks(_) => None,
            },
            Input::Call(Request { origin, .. }) | Input::Returned(Returned { origin, .. }) => {
                origin.as_ref().map(Origin::from)
            }
        }
    }

    fn headers(&self, id: InputId) -> Vec<Header<'_>> {
        match self.get(id) {
            // The broker validates the headers of batches that come from outside the process.
            Some(Input::Record(_, record) | Input::Shuffled(record)) => {
                record.headers().map_while(Result::ok).collect()
            }
            Some(Input::Returned(letter)) => letter.record.headers(),
            Some(Input::Call(_)) | None => Vec::new(),
        }
    }

    fn has_original(&self, id: InputId) -> bool {
        match self.source(id) {
            Some((Source::Returned(letter), _)) => letter.held.is_none(),
            source => matches!(source, Some((Source::Input(_) | Source::Merged(_), _))),
        }
    }

    fn outdated_rows(&self, id: InputId) -> &[(usize, Vec<u8>)] {
        match self.source(id) {
            Some((Source::Returned(letter), _)) => &letter.outdated_rows,
            _ => &[],
        }
    }
}
