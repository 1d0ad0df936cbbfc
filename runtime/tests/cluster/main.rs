//! Several instances of one job, as on Kafka, but on a broker in memory and on a paused clock.

mod chaos;
mod membership;
mod monitor;
mod regrouping;
mod support;
mod time;
