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
    #[doc = include_str!("../../docs/changing.md")]
    struct Changing;
    #[doc = include_str!("../../docs/clients.md")]
    struct Clients;
    #[doc = include_str!("../../docs/jobs.md")]
    struct Jobs;
    #[doc = include_str!("../../docs/kafka.md")]
    struct Kafka;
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
    #[doc = include_str!("../../docs/reprocessing.md")]
    struct Reprocessing;
    #[doc = include_str!("../../docs/running.md")]
    struct Running;
    #[doc = include_str!("../../docs/serving.md")]
    struct Serving;
    #[cfg(all(feature = "postgres", feature = "sqlite"))]
    #[doc = include_str!("../../docs/sinks.md")]
    struct Sinks;
    #[doc = include_str!("../../docs/sources.md")]
    struct Sources;
    #[doc = include_str!("../../docs/testing.md")]
    struct Testing;
    #[doc = include_str!("../../docs/time.md")]
    struct Time;
    #[doc = include_str!("../../docs/tutorial.md")]
    struct Tutorial;
}
