//! Any frame is decoded or refused, in little memory.
#![no_main]

use std::alloc::System;

use bytes::Bytes;
use cap::Cap;
use semel_broker::wire::parse_request;

#[global_allocator]
static ALLOCATOR: Cap<System> = Cap::new(System, 32 << 20);

libfuzzer_sys::fuzz_target!(|frame: &[u8]| {
    let _ = parse_request(Bytes::copy_from_slice(frame));
});
