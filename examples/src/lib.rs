//! Example jobs for Semel, written as a user would write them.
//!
//! The pipelines are here so that tests and benchmarks can run them; the programs are in `src/bin`.

#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub mod ledger;
pub mod orders;
pub mod payments;
pub mod sessions;
pub mod word_count;

/// Compiles the code in the README and the manual, and runs what can be run.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../README.md")]
    struct Readme;
    #[doc = include_str!("../../docs/clients.md")]
    struct Clients;
    #[cfg(all(feature = "postgres", feature = "sqlite"))]
    #[doc = include_str!("../../docs/connectors.md")]
    struct Connectors;
    #[doc = include_str!("../../docs/jobs.md")]
    struct Jobs;
    #[doc = include_str!("../../docs/kafka.md")]
    struct Kafka;
    #[doc = include_str!("../../docs/moving.md")]
    struct Moving;
    #[doc = include_str!("../../docs/operations.md")]
    struct Operations;
    #[doc = include_str!("../../docs/operators.md")]
    struct Operators;
    #[cfg(feature = "postgres")]
    #[doc = include_str!("../../docs/postgres.md")]
    struct Postgres;
    #[doc = include_str!("../../docs/queries.md")]
    struct Queries;
    #[doc = include_str!("../../docs/recovery.md")]
    struct Recovery;
    #[cfg(feature = "registry")]
    #[doc = include_str!("../../docs/registry.md")]
    struct Registry;
    #[doc = include_str!("../../docs/reliability.md")]
    struct Reliability;
    #[doc = include_str!("../../docs/savepoints.md")]
    struct Savepoints;
    #[doc = include_str!("../../docs/serving.md")]
    struct Serving;
    #[cfg(all(feature = "postgres", feature = "sqlite"))]
    #[doc = include_str!("../../docs/sinks.md")]
    struct Sinks;
    #[doc = include_str!("../../docs/tutorial.md")]
    struct Tutorial;
}
