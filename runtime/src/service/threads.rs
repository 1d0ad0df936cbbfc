//! The worker threads that a service's jobs borrow, a wave at a time.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::Error;
use crate::shard::pool::Worker;

#[derive(Debug)]
pub(crate) struct Threads {
    workers: Vec<Worker>,
    idle: Arc<Mutex<BTreeSet<usize>>>,
}

/// The use of one thread. It travels with the work, so a thread that is stuck is lent to nobody else.
pub(crate) struct Loan {
    index: usize,
    idle: Arc<Mutex<BTreeSet<usize>>>,
}

impl Threads {
    pub fn new(count: usize) -> Result<Self, Error> {
        Ok(Self {
            workers: Worker::spawn(count)?,
            idle: Arc::new(Mutex::new((0..count).collect())),
        })
    }

    /// Up to `wanted` of those that are idle, perhaps none. It never waits.
    pub fn borrow(&self, wanted: usize) -> Vec<(&Worker, Option<Loan>)> {
        let mut idle = self.idle.lock();
        let loan = |index| Some(Loan { index, idle: self.idle.clone() });
        let taken = std::iter::from_fn(|| idle.pop_first()).take(wanted);
        taken.map(|index| (&self.workers[index], loan(index))).collect()
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        // A panic ends the thread, and must not spread to the job that would borrow it next.
        if !std::thread::panicking() {
            self.idle.lock().insert(self.index);
        }
    }
}
