//! All that is known at one moment. The status, the metrics and the console are made from it.

use std::sync::Arc;
use std::time::Duration;

use semel_client::{Address, BrokerReadings, TopicPartition};

use super::counter::Count;
use super::disk::DiskUse;
use super::lag::Extent;
use super::probe::{JobFacts, Probed};
use crate::job::topics::stored_watermark;
use crate::monitor::meter::{Phase, Seconds, SinkMeter};

/// How far back a rate looks.
const RATE_SECONDS: i64 = 10;

pub(super) struct Facts {
    pub now_ms: i64,
    pub uptime: Duration,
    pub phase: Phase,
    pub standby: Option<super::replica::Following>,
    pub failure: Option<String>,
    /// Why a codec is not ready to write.
    pub unprepared: Option<Arc<String>>,
    /// None for a broker alone.
    pub job_id: Option<String>,
    pub job: Option<JobFacts>,
    pub readings: Option<BrokerReadings>,
    pub address: Option<Address>,
    pub disk: DiskUse,
    /// What the broker said, or why it did not, if it was asked.
    pub probed: Option<Result<Arc<Probed>, String>>,
    /// What earlier looks found.
    pub trend: Seconds,
}

/// The job's place in one partition.
pub(super) struct Input<'a> {
    pub partition: &'a TopicPartition,
    pub offset: i64,
    pub extent: Option<Extent>,
    /// `i64::MAX` once the input is finished.
    pub watermark_ms: Option<i64>,
}

impl Input<'_> {
    pub fn lag(&self) -> Option<u64> {
        self.extent.map(|extent| extent.lag(self.offset))
    }

    pub fn watermark_delay_ms(&self, now_ms: i64) -> Option<i64> {
        self.watermark_ms.filter(|&ms| ms < i64::MAX).map(|ms| now_ms.saturating_sub(ms))
    }
}

impl Facts {
    pub fn probed(&self) -> Option<&Probed> {
        self.probed.as_ref()?.as_deref().ok()
    }

    pub fn inputs(&self) -> impl Iterator<Item = Input<'_>> {
        self.job.iter().flat_map(move |job| {
            let positions = &job.measured.positions;
            positions.iter().map(move |(partition, offset)| Input {
                partition,
                offset,
                extent: self.probed().and_then(|it| it.extents.get(partition).copied()),
                watermark_ms: stored_watermark(positions, partition).filter(|&ms| ms > i64::MIN),
            })
        })
    }

    pub fn lag(&self) -> Option<u64> {
        self.job
            .as_ref()
            .filter(|_| self.phase == Phase::Running || self.inputs().next().is_some())?;
        self.probed()?;
        self.inputs().map(|input| input.lag()).sum()
    }

    /// Unknown until the sink has read its position.
    pub fn sink_lag(&self, sink: &SinkMeter) -> Option<Count> {
        self.probed()?.sink_lags.get(&sink.name).copied()
    }

    /// The history of the job, or of the broker if it is alone.
    pub fn seconds(&self) -> &Seconds {
        self.job.as_ref().map_or(&self.trend, |job| &job.measured.seconds)
    }

    /// Records a second, of late.
    pub fn rate(&self) -> f64 {
        let records: u64 =
            self.seconds().recent(self.now_ms, RATE_SECONDS).map(|it| it.records).sum();
        let window = RATE_SECONDS as f64 + self.now_ms.rem_euclid(1000) as f64 / 1000.0;
        records as f64 / window.min(self.uptime.as_secs_f64()).max(1.0)
    }
}
