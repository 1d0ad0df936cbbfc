//! Text of up to 23 bytes in three words, which are copied, compared and hashed whole.
#![expect(
    unsafe_code,
    reason = "with `Combine`, which compares it whole, it saves a quarter of word count's CPU time"
)]

use std::num::NonZeroU64;

pub(super) const MAX_BYTES: usize = 23;

/// Its bytes in memory are UTF-8, then zeros, and last the text's length plus one. Only `new` makes one.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(C)]
pub(super) struct Short(u64, u64, NonZeroU64);

/// Up to 8 bytes, followed by zeros. Loads that overlap spare a call to `memcpy`, and the stall of reading
/// back what that has just written.
#[inline(always)]
fn word(bytes: &[u8]) -> u64 {
    let len = bytes.len();
    match (bytes.first_chunk(), bytes.last_chunk()) {
        (Some(&first), Some(&last)) => {
            let [first, last] = [first, last].map(|half| u64::from(u32::from_le_bytes(half)));
            first | last << (8 * (len - 4))
        }
        _ if len == 0 => 0,
        _ => {
            let byte = |at: usize| u64::from(bytes[at]) << (8 * at);
            byte(0) | byte(len / 2) | byte(len - 1)
        }
    }
}

impl Short {
    pub const EMPTY: Self = Self(0, 0, NonZeroU64::new((1u64 << 56).to_le()).unwrap());

    #[inline(always)]
    pub fn new(text: &str) -> Option<Self> {
        let (bytes, len) = (text.as_bytes(), text.len());
        let whole = |at: usize| word(&bytes[at..at + 8]);
        let rest_after = |at: usize| whole(len - 8) >> (8 * (at + 8 - len));
        let [first, second, third] = match len {
            ..=8 => [word(bytes), 0, 0],
            9..=16 => [whole(0), rest_after(8), 0],
            17..=MAX_BYTES => [whole(0), whole(8), rest_after(16)],
            _ => return None,
        };
        let third = NonZeroU64::new((third | (len as u64 + 1) << 56).to_le())?;
        Some(Self(first.to_le(), second.to_le(), third))
    }

    #[inline(always)]
    pub fn len(&self) -> usize {
        (u64::from_le(self.2.get()) >> 56) as usize - 1
    }

    /// Its bytes, unless one of the text's is 0 or 1.
    #[inline(always)]
    pub fn unless_low(&self) -> Option<[u8; 24]> {
        const ONES: u64 = u64::MAX / 255;
        let words = [self.0, self.1, self.2.get()];
        // The top bit of each byte that is 2 or more.
        let high = |word: u64| (((word & (ONES * 0x7f)) + ONES * 0x7e) | word) & (ONES * 0x80);
        let marks = [words[0], words[1], u64::from_le(words[2]) << 8].map(|it| high(it) >> 7);
        let count = (marks[0] + marks[1] + marks[2]).wrapping_mul(ONES) >> 56;
        let mut bytes = [0; 24];
        bytes.copy_from_slice(words.map(u64::to_ne_bytes).as_flattened());
        (count as usize == self.len()).then_some(bytes)
    }

    #[inline(always)]
    pub fn as_str(&self) -> &str {
        // SAFETY: it has 24 bytes and no padding, and its first `len` are UTF-8.
        unsafe {
            let bytes = std::slice::from_raw_parts(std::ptr::from_ref(self).cast(), self.len());
            str::from_utf8_unchecked(bytes)
        }
    }

    #[inline(always)]
    pub fn as_mut_str(&mut self) -> &mut str {
        let len = self.len();
        // SAFETY: as above. The last byte lies outside the text, and a `str` stays UTF-8.
        unsafe {
            let bytes = std::slice::from_raw_parts_mut(std::ptr::from_mut(self).cast(), len);
            str::from_utf8_unchecked_mut(bytes)
        }
    }
}
