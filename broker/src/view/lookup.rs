//! Looking up offsets.

use super::{Readable, Sight, View, read_failed};
use crate::api::{
    BrokerError, IsolationLevel, ListOffsetsRequest, ListOffsetsResponse, ListedOffset, OffsetSpec,
};

pub(crate) struct Lookups {
    isolation: IsolationLevel,
    wanted: Vec<Result<(Readable, OffsetSpec), BrokerError>>,
}

impl Lookups {
    /// A look-up that [needs the disk](Self::needs_disk) finds nothing in a tail.
    pub fn plan(
        view: &View,
        request: &ListOffsetsRequest,
        sight: Sight,
    ) -> Result<Self, BrokerError> {
        let mut published = view.lock()?;
        let wanted = request.partitions.iter().map(|(partition, spec)| {
            published.entry(partition, sight).map(|(entry, tail)| (entry.readable(tail), *spec))
        });
        Ok(Self { isolation: request.isolation, wanted: wanted.collect() })
    }

    pub fn needs_disk(&self) -> bool {
        self.wanted.iter().any(|wanted| {
            matches!(wanted, Ok((_, OffsetSpec::Timestamp(_) | OffsetSpec::MaxTimestamp)))
        })
    }

    pub fn run(self) -> ListOffsetsResponse {
        let look_up = |(partition, spec): (Readable, OffsetSpec)| {
            let end = partition.end(self.isolation);
            let untimed = |offset| Ok(Some(ListedOffset { offset, timestamp: None }));
            let found = match spec {
                OffsetSpec::Earliest => return untimed(partition.watermarks.start),
                OffsetSpec::Latest => return untimed(end),
                OffsetSpec::Timestamp(time) => partition.log.find_time(time, end),
                OffsetSpec::MaxTimestamp => partition.log.find_max_time(end),
            };
            let timed = |(offset, time)| ListedOffset { offset, timestamp: Some(time) };
            Ok(found.map_err(read_failed)?.map(timed))
        };
        let offsets = self.wanted.into_iter().map(|wanted| wanted.and_then(look_up));
        ListOffsetsResponse { offsets: offsets.collect() }
    }
}
