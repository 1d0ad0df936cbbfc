//! A consumer's membership of its group, in Kafka's classic protocol.

mod assignors;
mod encoding;
mod membership;
mod session;
mod state;
#[cfg(test)]
mod tests;

pub(super) use encoding::decode_assignment;
pub(super) use membership::EmbeddedMembership;
