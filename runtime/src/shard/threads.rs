//! Worker threads, each of which is lent out for as long as there are tasks for it.

use std::collections::BTreeSet;
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;

use crate::{Error, ErrorKind};

type Work = Box<dyn FnOnce() + Send>;

/// Each sleeps until it is given work, and ends when this is dropped.
#[derive(Debug)]
pub(crate) struct Threads {
    queues: Vec<mpsc::Sender<Work>>,
    idle: Mutex<BTreeSet<usize>>,
}

/// The use of one thread. It travels with the work, so a thread that is stuck is lent to nobody else.
pub(super) struct Loan {
    threads: Arc<Threads>,
    index: usize,
}

impl Threads {
    pub fn new(count: usize) -> Result<Self, Error> {
        let spawn = |index| {
            let (sender, receiver) = mpsc::channel::<Work>();
            let thread = std::thread::Builder::new().name(format!("semel-worker-{index}"));
            match thread.spawn(move || receiver.into_iter().for_each(|work| work())) {
                Ok(_) => Ok(sender),
                Err(error) => Err(Error::new(
                    ErrorKind::Invalid,
                    format!("cannot start {count} worker threads: {error}"),
                )),
            }
        };
        let queues = (0..count).map(spawn).collect::<Result<_, _>>()?;
        Ok(Self { queues, idle: Mutex::new((0..count).collect()) })
    }

    pub(super) fn count(&self) -> usize {
        self.queues.len()
    }

    /// One that is idle, if any is. It never waits.
    pub(super) fn borrow(self: &Arc<Self>) -> Option<Loan> {
        self.idle.lock().pop_first().map(|index| Loan { threads: self.clone(), index })
    }

    /// Has the first do this after what it is doing.
    pub(super) fn queue(&self, work: impl FnOnce() + Send + 'static) {
        let _ = self.queues[0].send(Box::new(work));
    }
}

impl Loan {
    pub fn start(self, work: impl FnOnce(Self) + Send + 'static) {
        let queue = self.threads.queues[self.index].clone();
        let _ = queue.send(Box::new(move || work(self)));
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        self.threads.idle.lock().insert(self.index);
    }
}
