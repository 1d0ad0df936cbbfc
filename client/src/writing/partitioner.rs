use murmur2::{KAFKA_SEED, murmur2};

/// The partition that Kafka's Java client picks for a key.
///
/// # Panics
/// If `partitions` is 0.
#[inline]
pub fn partition_for_key(key: &[u8], partitions: u32) -> u32 {
    (murmur2(key, KAFKA_SEED) & 0x7fff_ffff) % partitions
}

#[cfg(test)]
mod tests {
    use super::partition_for_key;

    #[test]
    fn the_hash_is_that_of_the_java_client() {
        let known =
            [("21", -973932308), ("abc", 479470107), ("foobar", -790332482), ("", 275646681)];
        for (key, hash) in known {
            let expected = i32::cast_unsigned(hash & i32::MAX);
            assert_eq!(partition_for_key(key.as_bytes(), u32::MAX), expected, "{key:?}");
        }
    }
}
