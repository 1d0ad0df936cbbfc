use super::header::CONTROL;
use super::{BatchBuilder, BatchError, Compression, ProducerStamp, RecordBatch};

/// A control record is a few bytes, so this only stops a hostile compressed one.
const MAX_CONTROL_BYTES: usize = 64 << 10;

/// How a transaction ended, as written to each of its partitions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Marker {
    /// Its records are to be skipped.
    Abort = 0,
    /// Its records count.
    Commit = 1,
}

impl RecordBatch {
    /// The control batch that ends a producer's transaction in one partition.
    pub fn new_marker(
        marker: Marker,
        producer_id: i64,
        producer_epoch: i16,
        timestamp: i64,
    ) -> Self {
        // The key is a version and the type. The value is a version and the coordinator's epoch,
        // which stays 0 where the coordinator never moves.
        let (key, value) = ([0, 0, 0, marker as u8], [0; 6]);
        let mut builder =
            BatchBuilder::with_capacity(BatchBuilder::size_alone(Some(&key), Some(&value), &[]));
        builder.push(timestamp, Some(&key), Some(&value), &[]);
        let stamp =
            ProducerStamp { producer_id, producer_epoch, base_sequence: -1, transactional: true };
        builder.finish_with_flags(Compression::None, Some(stamp), CONTROL)
    }

    /// The marker in this batch; `None` for data and for other kinds of control record.
    pub fn marker(&self) -> Result<Option<Marker>, BatchError> {
        if !self.header().is_control() {
            return Ok(None);
        }
        let records = self.decode(MAX_CONTROL_BYTES)?;
        // Compaction may leave a control batch empty.
        let Some(record) = records.iter().next().transpose()? else { return Ok(None) };
        match record.key {
            Some([_, _, 0, 0, ..]) => Ok(Some(Marker::Abort)),
            Some([_, _, 0, 1, ..]) => Ok(Some(Marker::Commit)),
            Some([_, _, _, _, ..]) => Ok(None),
            _ => Err(BatchError::Malformed("a control record's key is too short")),
        }
    }
}
