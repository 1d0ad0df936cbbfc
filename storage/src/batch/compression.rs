use std::fmt;

/// How the records of a batch are compressed. Each batch names its own codec.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Compression {
    /// Not at all.
    #[default]
    None = 0,
    /// gzip: small and slow.
    Gzip = 1,
    /// Snappy: quick.
    Snappy = 2,
    /// LZ4: quick.
    Lz4 = 3,
    /// Zstandard: small and fairly quick.
    Zstd = 4,
}

impl fmt::Display for Compression {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::None => "none",
            Self::Gzip => "gzip",
            Self::Snappy => "snappy",
            Self::Lz4 => "lz4",
            Self::Zstd => "zstd",
        })
    }
}
