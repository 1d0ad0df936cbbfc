//! Takes failed and late records out of a round, and takes them back in.

pub(crate) mod originals;
pub(crate) mod returns;
pub(crate) mod set_aside;
pub(crate) mod sifting;
pub(crate) mod units;
