//! The Kafka listener, spoken to in raw requests: mostly without a socket, on virtual time.

mod bad_input;
mod consumer_groups;
mod data;
mod groups;
mod messages;
mod operator;
mod rights;
mod security;
mod slow_clients;
mod sockets;
mod support;
mod topics;
mod transactions;

/// A server that believes a length, or decompresses without limit, ends the tests on any machine.
#[global_allocator]
static ALLOCATOR: cap::Cap<std::alloc::System> = cap::Cap::new(std::alloc::System, 1 << 30);
