use super::Compression;

/// Why some bytes are not a usable record batch.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum BatchError {
    /// The bytes end before the batch does.
    #[error("the batch needs {needed} bytes but only {available} are there")]
    Truncated {
        /// The size of the header, or of the whole batch once that is known.
        needed: usize,
        /// The bytes at hand.
        available: usize,
    },
    /// The batch is in another format than version 2.
    #[error("the batch has format version {0}; only version 2 is supported")]
    Version(u8),
    /// The content does not match the checksum in the header.
    #[error("the batch's checksum is {stored:#010x} but its content gives {computed:#010x}")]
    Checksum {
        /// What the header says.
        stored: u32,
        /// What the content gives.
        computed: u32,
    },
    /// The header names a codec that does not exist.
    #[error("the batch names the unknown compression codec {0}")]
    UnknownCompression(u8),
    /// The codec could not read the records.
    #[error("the batch's records are not valid {0} data")]
    Decompression(Compression),
    /// The records are larger than the reader allows.
    #[error("the batch's records decompress to more than the limit of {limit} bytes")]
    TooLarge {
        /// The limit that the reader gave.
        limit: usize,
    },
    /// A field is impossible or contradicts another.
    #[error("the batch is malformed: {0}")]
    Malformed(&'static str),
}
