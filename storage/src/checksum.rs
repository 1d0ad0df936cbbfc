//! CRC-32C, which Kafka's batches and our own files use.

#[inline]
pub(crate) fn crc32c(bytes: &[u8]) -> u32 {
    crc_fast::crc32_iscsi(bytes)
}

/// The code differs with the length and the alignment.
#[test]
fn it_agrees_with_another_implementation() {
    let mut bytes = vec![0; 70_000];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    assert_eq!(crc32c(b"123456789"), 0xe306_9283);
    for len in (0..2100).chain([16_384, 65_537]) {
        let piece = &bytes[len % 67..][..len];
        assert_eq!(crc32c(piece), crc32c::crc32c(piece), "{len}");
    }
}
