//! A broker with a replica in a simulated object store.

mod ahead;
mod commits;
mod damage;
mod fencing;
mod history;
mod lag;
mod matching;
mod seeds;
mod standby;
mod support;
