//! A flipped bit, anywhere, gives the right answer or an error that names its file.

use semel_broker::api::IsolationLevel::{ReadCommitted, ReadUncommitted};
use semel_broker::api::*;
use semel_storage::disk::SimDisk;

use crate::support::*;

/// Everything that a client can learn, or the first error's message.
fn observe(disk: &SimDisk) -> Result<String, String> {
    let rig = open(disk, &config()).map_err(|error| error.to_string())?;
    let look = || -> Answer<String> {
        let mut seen =
            format!("{:?}", (rig.call(MetadataRequest::default())?, rig.group_offset(true)));
        for number in [0, 1] {
            let by_time = rig.list(number, OffsetSpec::Timestamp(1), ReadCommitted)?;
            let middle = rig.fetch(number, 2, ReadUncommitted)?.batches.slice(..61);
            // A fetch may stop short of damage, so whole logs are compared and not single fetches.
            let (all, committed) =
                (rig.read(number, ReadUncommitted)?, rig.read(number, ReadCommitted)?);
            let mut raw = Vec::new();
            for offset in 0..rig.watermarks(number).1 {
                let request =
                    FetchRequest { max_bytes: 1, ..fetch(number, offset, ReadUncommitted) };
                raw.extend(rig.call(request)?.partitions.remove(0)?.batches);
            }
            seen += &format!("{:?}", (by_time, middle, all, committed, crc32c::crc32c(&raw)));
        }
        Ok(seen + &format!("{:?}", (rig.init(ID), rig.idempotent_producer())))
    };
    look().map_err(|error| error.message)
}

#[test]
fn a_flipped_bit_in_any_byte_of_any_file_is_harmless_or_reported() {
    let mut rig = Rig::with(config().bulk_bytes(150), TopicConfig::default());
    for _before_and_after_a_checkpoint in 0..2 {
        rig.restart(Restart::Clean);
        let request = round(rig.init(ID), &[(0, "small"), (1, &"bulk".repeat(25))]);
        let next =
            rig.call(TransactRequest { offsets: Some(offsets(3)), ..request }).unwrap().producer;
        rig.call(TransactRequest { commit: false, ..round(next, &[(0, "aborted")]) }).unwrap();
        rig.call(end_and_raise(next, false)).unwrap();
    }
    let files = rig.disk.files();
    let expected = observe(&disk_with(&files)).unwrap();

    let (mut rng, mut reported) = (fastrand::Rng::with_seed(1), 0);
    for (path, bytes) in &files {
        let used = bytes.iter().rposition(|byte| *byte != 0).map_or(0, |last| last + 16);
        for at in 0..used.min(bytes.len()) {
            let (disk, mut flipped) = (disk_with(&files), bytes.clone());
            flipped[at] ^= 1 << rng.u8(..8);
            disk.put(path, &flipped);
            match observe(&disk) {
                Ok(seen) => assert!(seen == expected, "a wrong answer for {path}, byte {at}"),
                Err(message) => {
                    assert!(!is_cache(path), "{path} is a cache: {message}");
                    assert!(
                        message.contains(&format!("{path} is damaged at byte")),
                        "{path}: {message}"
                    );
                    reported += 1;
                }
            }
        }
    }
    assert!(reported > 1_000);
}
