//! A job's input positions, kept as its group's offsets.
//!
//! Each offset's metadata names the incarnation of its topic, so that an offset into a deleted topic is
//! never applied to a new one of the same name.

use semel_client::{Consumer, Offsets, TopicPartition};

use crate::job::Deployment;
use crate::shard::Setback;
use crate::{Error, ErrorKind};

const STAMP_PREFIX: &str = "semel1:";

fn stamp(job: &Deployment, partition: &TopicPartition) -> String {
    let topic = &job.inputs[job.input_index(partition).expect("only inputs have positions")];
    format!("{STAMP_PREFIX}{:032x}", topic.incarnation)
}

pub(super) fn stamped(job: &Deployment, positions: &Offsets) -> Offsets {
    let mut offsets = Offsets::new();
    for (partition, offset) in positions.iter() {
        offsets.insert_with_metadata(partition.clone(), offset, stamp(job, partition));
    }
    offsets
}

/// Assigns all input to the consumer, and returns where the job left off in each partition.
pub(super) async fn committed(
    job: &Deployment,
    consumer: &mut Consumer,
) -> Result<Offsets, Setback> {
    let partitions = job.input_partitions();
    let committed = consumer.committed(&partitions).await?;
    for partition in &partitions {
        // An offset that somebody set by hand has no stamp, and is taken as meant.
        let stored = committed.metadata(partition).filter(|text| text.starts_with(STAMP_PREFIX));
        if stored.is_some_and(|stored| stored != stamp(job, partition)) {
            let message = format!(
                "topic {} was deleted and created again since job `{}` read it: start afresh under \
                 another job id",
                partition.topic(),
                job.id
            );
            return Err(Error::new(ErrorKind::Incompatible, message).into());
        }
    }
    let mut positions = consumer.start_offsets(&partitions).await?;
    for (partition, offset) in committed.iter() {
        positions.insert(partition.clone(), offset);
    }
    consumer.assign(partitions).await?;
    Ok(positions)
}
