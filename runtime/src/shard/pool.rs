//! The worker threads.

use std::collections::VecDeque;
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::service::threads::{Loan, Threads};
use crate::{Error, ErrorKind};

type Work = Box<dyn FnOnce() + Send>;

/// A thread that sleeps until it is given work, and ends when this is dropped. Its queue holds at most one
/// item, since [`Pool::run`] waits for what it sent.
#[derive(Debug)]
pub(crate) struct Worker(mpsc::Sender<Work>);

impl Worker {
    pub fn spawn(count: usize) -> Result<Vec<Self>, Error> {
        let spawn = |index| {
            let (sender, receiver) = mpsc::channel::<Work>();
            let thread = std::thread::Builder::new().name(format!("semel-worker-{index}"));
            match thread.spawn(move || receiver.into_iter().for_each(|work| work())) {
                Ok(_) => Ok(Self(sender)),
                Err(error) => Err(Error::new(
                    ErrorKind::Invalid,
                    format!("cannot start {count} worker threads: {error}"),
                )),
            }
        };
        (0..count).map(spawn).collect()
    }
}

/// The threads that one job works on.
pub(crate) struct Pool {
    own: Vec<Worker>,
    /// With these it has one of its own, for when other jobs have them all. So it never waits for those.
    shared: Option<Arc<Threads>>,
}

impl Pool {
    pub fn new(threads: usize, shared: Option<Arc<Threads>>) -> Result<Self, Error> {
        let own = if shared.is_some() { threads.min(1) } else { threads };
        Ok(Self { own: Worker::spawn(own)?, shared })
    }

    /// Runs `work` on each task, and returns the results in the order of the tasks.
    ///
    /// Tasks are dealt out in turn, so a shard mostly stays with the core that has it in its cache. A
    /// thread that runs out takes from the others, so one heavy shard does not hold up those behind it.
    pub async fn run<T: Send + 'static, R: Send + 'static>(
        &mut self,
        tasks: Vec<T>,
        work: impl Fn(T) -> R + Send + Sync + 'static,
    ) -> Result<Vec<R>, Error> {
        if self.own.is_empty() {
            tokio::task::yield_now().await;
            return Ok(tasks.into_iter().map(work).collect());
        }
        let count = tasks.len();
        let mut threads = self.shared.as_ref().map(|it| it.borrow(count)).unwrap_or_default();
        if threads.is_empty() {
            threads.extend(self.own.iter().take(count).map(|worker| (worker, None)));
        }
        let hands = Hands::deal(tasks, threads.len());
        let shared = Arc::new((Mutex::new(hands), work));
        let start = |(number, (thread, loan)): (usize, (&Worker, Option<Loan>))| {
            let (shared, (reply, done)) = (shared.clone(), oneshot::channel());
            // A dead thread drops `reply`, which is noticed below.
            let _ = thread.0.send(Box::new(move || {
                let tasks = std::iter::from_fn(|| shared.0.lock().take(number));
                let results: Vec<_> =
                    tasks.map(|(index, task)| (index, (shared.1)(task))).collect();
                drop((shared, loan));
                let _ = reply.send(results);
            }));
            done
        };
        let replies: Vec<_> = threads.into_iter().enumerate().map(start).collect();

        let mut results = Vec::with_capacity(count);
        for done in replies {
            let panicked = |_| Error::new(ErrorKind::Internal, "a worker thread panicked");
            results.extend(done.await.map_err(panicked)?);
        }
        results.sort_unstable_by_key(|(index, _)| *index);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }
}

/// For each thread its tasks, with their places in the order of all.
struct Hands<T>(Vec<VecDeque<(usize, T)>>);

impl<T> Hands<T> {
    fn deal(tasks: Vec<T>, threads: usize) -> Self {
        let mut hands: Vec<_> = (0..threads.min(tasks.len())).map(|_| VecDeque::new()).collect();
        for (index, task) in tasks.into_iter().enumerate() {
            hands[index % threads].push_back((index, task));
        }
        Self(hands)
    }

    fn take(&mut self, thread: usize) -> Option<(usize, T)> {
        let own = self.0[thread].pop_front();
        own.or_else(|| self.0.iter_mut().max_by_key(|hand| hand.len())?.pop_back())
    }
}

#[test]
fn a_thread_takes_its_own_tasks_and_then_the_last_of_the_longest_hand() {
    let mut hands = Hands::deal(Vec::from_iter("abcde".chars()), 2);
    let taken: String = std::iter::from_fn(|| hands.take(1)).map(|(_, task)| task).collect();
    assert_eq!(taken, "bdeca");
}
