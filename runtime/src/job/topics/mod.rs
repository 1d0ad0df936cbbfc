//! Finds, creates and reads a job's topics.

mod clients;
mod encode;
mod loss;
mod records;
mod times;
mod topic;

pub(crate) use clients::{committed_from_start, transactional_producer};
pub(crate) use encode::{encode, to_record};
pub(crate) use loss::loss;
pub(crate) use records::{
    FETCH_WAIT, acknowledged_ends, decode_value, decode_versioned, encode_versioned, now_ms,
    read_batch_at, read_batches, read_last, read_to_end, stored_watermark, true_ends, unreadable,
    watermark_metadata,
};
pub(crate) use times::TimeLimits;
pub use topic::returned_topic;
pub(crate) use topic::{
    JobTopic, Keep, MAX_BYTES_SETTING, MAX_SHUFFLED_BYTES, OwnTopic, Writes, check_nothing_lost,
    ensure_own, has_lost_records, tombstones_kept_ms, user_topic_settings,
};
