//! Seeded properties of the request and batch parsers. A failure prints its seed.

mod batches;
mod generate;
mod requests;

/// A parser that believes a length ends the tests, even where memory is overcommitted.
#[global_allocator]
static ALLOCATOR: cap::Cap<std::alloc::System> = cap::Cap::new(std::alloc::System, 64 << 20);

/// Overwrites, inserts or cuts, preferring the bytes that make lengths absurd.
fn damage(bytes: &mut Vec<u8>, from: usize, rng: &mut fastrand::Rng) {
    const ABSURD: [&[u8]; 5] = [
        &[0x7f, 0xff, 0xff, 0xff],
        &[0x01, 0, 0, 0],
        &[0x80, 0, 0, 0],
        &[0xff, 0xff, 0xff, 0xff, 0x07],
        &[0xfe, 0xff, 0xff, 0x07],
    ];
    let at = rng.usize(from..=bytes.len());
    let random = [rng.u8(..)];
    let patch = if rng.bool() { ABSURD[rng.usize(..ABSURD.len())] } else { &random };
    match rng.u8(..8) {
        0 => bytes.truncate(at),
        1..4 => drop(bytes.splice(at..bytes.len().min(at + 1), patch.iter().copied())),
        _ => drop(bytes.splice(at..bytes.len().min(at + patch.len()), patch.iter().copied())),
    }
}
