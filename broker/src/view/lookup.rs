//! Looking up offsets.

use super::{Readable, View, read_failed};
use crate::api::{
    BrokerError, IsolationLevel, ListOffsetsRequest, ListOffsetsResponse, ListedOffset, OffsetSpec,
};

pub(crate) struct Lookups {
    isolation: IsolationLevel,
    wanted: Vec<Result<(Readable, OffsetSpec), BrokerError>>,
}

impl Lookups {
    pub fn plan(view: &View, request: &ListOffsetsRequest) -> Result<Self, BrokerError> {
        let mut published = view.lock()?;
        let wanted = (request.partitions.iter())
            .map(|(partition, spec)| Ok((published.entry(partition)?.partition.clone(), *spec)));
        Ok(Self { isolation: request.isolation, wanted: wanted.collect() })
    }

    pub fn needs_disk(&self) -> bool {
        self.wanted.iter().any(|wanted| matches!(wanted, Ok((_, OffsetSpec::Timestamp(_)))))
    }

    pub fn run(self) -> ListOffsetsResponse {
        let look_up = |(partition, spec): (Readable, OffsetSpec)| {
            let end = partition.end(self.isolation);
            let (offset, timestamp) = match spec {
                OffsetSpec::Earliest => (partition.watermarks.start, None),
                OffsetSpec::Latest => (end, None),
                OffsetSpec::Timestamp(time) => {
                    match partition.log.find_time(time, end).map_err(read_failed)? {
                        Some((offset, timestamp)) => (offset, Some(timestamp)),
                        None => return Ok(None),
                    }
                }
            };
            Ok(Some(ListedOffset { offset, timestamp }))
        };
        let offsets = self.wanted.into_iter().map(|wanted| wanted.and_then(look_up));
        ListOffsetsResponse { offsets: offsets.collect() }
    }
}
