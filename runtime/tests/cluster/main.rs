//! Several instances of one job, as on Kafka, but on a broker in memory and on a paused clock.

mod chaos;
mod exchange;
mod handover;
mod membership;
mod monitor;
mod regrouping;
mod standby;
mod support;
mod time;
