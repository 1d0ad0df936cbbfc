/// How much of its changelog partition a slice reflects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// The incarnation of the changelog topic.
    pub incarnation: u128,
    /// The offset after the last change applied.
    pub offset: i64,
    /// A time, in milliseconds since the Unix epoch, at which the changelog had no later change.
    pub as_of_ms: i64,
}

impl Position {
    /// The size of its stored form.
    pub const BYTES: usize = 32;

    /// Its fields in order, big-endian.
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        bytes[..16].copy_from_slice(&self.incarnation.to_be_bytes());
        bytes[16..24].copy_from_slice(&self.offset.to_be_bytes());
        bytes[24..].copy_from_slice(&self.as_of_ms.to_be_bytes());
        bytes
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    pub fn from_bytes(bytes: &[u8; Self::BYTES]) -> Self {
        Self {
            incarnation: u128::from_be_bytes(std::array::from_fn(|at| bytes[at])),
            offset: i64::from_be_bytes(std::array::from_fn(|at| bytes[16 + at])),
            as_of_ms: i64::from_be_bytes(std::array::from_fn(|at| bytes[24 + at])),
        }
    }
}
