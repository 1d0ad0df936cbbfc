//! Any batch is refused, or can be read to its end, in little memory.
#![no_main]

use std::alloc::System;

use bytes::BufMut;
use cap::Cap;
use semel_storage::batch::RecordBatch;

const MAX_DECODED_BYTES: usize = 1 << 20;

#[global_allocator]
static ALLOCATOR: Cap<System> = Cap::new(System, 64 << 20);

// The input is what the checksum covers. The fuzzer would never guess the fields before it.
libfuzzer_sys::fuzz_target!(|checked: &[u8]| {
    let mut bytes = vec![0; 8];
    bytes.put_u32(checked.len() as u32 + 9);
    bytes.put_i32(-1);
    bytes.put_u8(2);
    bytes.put_u32(crc32c::crc32c(checked));
    bytes.put_slice(checked);

    let Ok(batch) = RecordBatch::parse(bytes.into()) else { return };
    let _ = batch.marker();
    let Ok(contents) = batch.validate(MAX_DECODED_BYTES) else { return };
    let records = batch.decode(MAX_DECODED_BYTES).unwrap();
    let offsets = records.iter().map(|record| record.unwrap().offset);
    assert!(offsets.eq(0..batch.header().next_offset()));
    assert!(records.iter().flatten().flat_map(|record| record.headers()).all(|it| it.is_ok()));
    assert_eq!(records.end(), contents.decoded_bytes);
});
