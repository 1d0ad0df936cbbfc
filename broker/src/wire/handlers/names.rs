//! Names on their way between a request, the broker and a response.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use kafka_protocol::messages::TopicName;
use kafka_protocol::protocol::StrBytes;

use crate::api::{BrokerError, TopicPartition};
use crate::wire::protocol::topic_name;

/// A copy that does not keep the request's frame alive.
pub(super) fn kept(sent: &str) -> Arc<str> {
    sent.into()
}

pub(super) fn text(name: &str) -> StrBytes {
    name.to_owned().into()
}

/// Each partition that a request names, once, or a short request could draw a huge response.
pub(super) struct Distinct(BTreeMap<TopicName, BTreeSet<i32>>);

impl Distinct {
    pub fn new<P>(topics: impl IntoIterator<Item = (TopicName, P)>) -> Self
    where
        P: IntoIterator<Item = i32>,
    {
        let mut distinct = BTreeMap::<_, BTreeSet<_>>::new();
        for (name, numbers) in topics {
            distinct.entry(name).or_default().extend(numbers);
        }
        Self(distinct)
    }

    pub fn partitions(&self) -> impl Iterator<Item = TopicPartition> {
        self.0.iter().flat_map(|(name, numbers)| {
            let name = topic_name(name);
            numbers.iter().map(move |number| TopicPartition::new(name.clone(), *number))
        })
    }

    /// Groups by topic the outcomes of [`partitions`](Self::partitions), which are in its order.
    pub fn answer<O, P, T>(
        self,
        outcomes: impl IntoIterator<Item = O>,
        partition: impl Fn(i32, O) -> P,
        topic: impl Fn(TopicName, Vec<P>) -> T,
    ) -> Vec<T> {
        let mut outcomes = outcomes.into_iter();
        let topics = self.0.into_iter().map(|(name, numbers)| {
            let each = numbers.into_iter().zip(&mut outcomes);
            topic(name, each.map(|(number, outcome)| partition(number, outcome)).collect())
        });
        topics.collect()
    }
}

/// Each item once, in order, and whether it came more than once.
pub(super) fn once_each<K: Ord, T>(items: Vec<T>, key: impl Fn(&T) -> K) -> Vec<(T, bool)> {
    let (mut places, mut distinct) = (BTreeMap::new(), Vec::new());
    for item in items {
        match *places.entry(key(&item)).or_insert(distinct.len()) {
            place if place == distinct.len() => distinct.push((item, false)),
            place => distinct[place].1 = true,
        }
    }
    distinct
}

/// An outcome for each part of a request: its refusal, or else the next of the broker's `outcomes`.
pub(super) fn merge<A, T, E>(
    checked: impl IntoIterator<Item = Result<A, E>>,
    outcomes: impl IntoIterator<Item = Result<T, E>>,
) -> impl Iterator<Item = Result<T, E>> {
    let mut outcomes = outcomes.into_iter();
    checked.into_iter().map_while(move |it| it.map_or_else(|it| Some(Err(it)), |_| outcomes.next()))
}

/// An error code and its message.
pub(super) type Verdict = (i16, Option<StrBytes>);

pub(super) fn verdict<T>(outcome: &Result<T, BrokerError>) -> Verdict {
    match outcome {
        Ok(_) => (0, None),
        Err(error) => (error.code.number(), Some(error.message.clone().into())),
    }
}
