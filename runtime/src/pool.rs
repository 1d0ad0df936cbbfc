//! The worker threads.

use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::{Error, ErrorKind};

type Work = Box<dyn FnOnce() + Send>;

/// Threads that sleep until they are given tasks, and end when the pool is dropped.
pub(crate) struct Pool {
    /// Each queue holds at most one item, since `run` waits for what it sent.
    threads: Vec<mpsc::Sender<Work>>,
}

impl Pool {
    pub fn new(threads: usize) -> Result<Self, Error> {
        let spawn = |index| {
            let (sender, receiver) = mpsc::channel::<Work>();
            let thread = std::thread::Builder::new().name(format!("semel-worker-{index}"));
            match thread.spawn(move || receiver.into_iter().for_each(|work| work())) {
                Ok(_) => Ok(sender),
                Err(error) => Err(Error::new(
                    ErrorKind::Invalid,
                    format!("cannot start {threads} worker threads: {error}"),
                )),
            }
        };
        Ok(Self { threads: (0..threads).map(spawn).collect::<Result<_, _>>()? })
    }

    /// Runs `work` on each task, and returns the results in the order of the tasks. Whichever thread
    /// is free takes the next task, so one heavy shard does not hold up those behind it.
    pub async fn run<T: Send + 'static, R: Send + 'static>(
        &mut self,
        tasks: Vec<T>,
        work: impl Fn(T) -> R + Send + Sync + 'static,
    ) -> Result<Vec<R>, Error> {
        if self.threads.is_empty() {
            tokio::task::yield_now().await;
            return Ok(tasks.into_iter().map(work).collect());
        }
        let count = tasks.len();
        let shared = Arc::new((Mutex::new(tasks.into_iter().enumerate()), work));
        let start = |thread: &mpsc::Sender<Work>| {
            let (shared, (reply, done)) = (shared.clone(), oneshot::channel());
            // A dead thread drops `reply`, which is noticed below.
            let _ = thread.send(Box::new(move || {
                let tasks = std::iter::from_fn(|| shared.0.lock().next());
                let results: Vec<_> =
                    tasks.map(|(index, task)| (index, (shared.1)(task))).collect();
                drop(shared);
                let _ = reply.send(results);
            }));
            done
        };
        let replies: Vec<_> = self.threads.iter().take(count).map(start).collect();

        let mut results = Vec::with_capacity(count);
        for done in replies {
            let panicked = |_| Error::new(ErrorKind::Internal, "a worker thread panicked");
            results.extend(done.await.map_err(panicked)?);
        }
        results.sort_unstable_by_key(|(index, _)| *index);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }
}
