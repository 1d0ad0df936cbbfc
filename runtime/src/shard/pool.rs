//! Runs tasks on the worker threads.
//!
//! A thread that ends a task takes the next, and wakes other threads for any more that have become ready. So the
//! driver hears nothing until all are done, and no thread is held without a task.

use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::threads::{Loan, Threads};
use crate::{Error, ErrorKind};

/// Tasks, some of which may have to wait for others. It is locked while it is asked, so it only keeps books.
pub(crate) trait Tasks: Send + 'static {
    type Task: Send + 'static;
    type Done;

    /// One that is ready. If none is and none is running, all are done.
    fn take(&mut self) -> Option<Self::Task>;
    fn run(task: Self::Task) -> Self::Done;
    fn finish(&mut self, done: Self::Done);
}

/// The threads that one job works on.
pub(crate) struct Pool {
    own: Arc<Threads>,
    /// With these it has one of its own, for when other jobs have them all. So it never waits for those.
    shared: Option<Arc<Threads>>,
}

impl Pool {
    pub fn new(threads: usize, shared: Option<Arc<Threads>>) -> Result<Self, Error> {
        let own = if shared.is_some() { threads.min(1) } else { threads };
        Ok(Self { own: Arc::new(Threads::new(own)?), shared })
    }

    /// Runs `work` on each task, and returns the results in the order of the tasks.
    pub async fn run<T: Send + 'static, R: Send + 'static>(
        &mut self,
        tasks: Vec<T>,
        work: impl Fn(T) -> R + Send + Sync + 'static,
    ) -> Result<Vec<R>, Error> {
        let waiting = tasks.into_iter().enumerate().collect();
        let tasks = Independent { waiting, work: Arc::new(work), results: BTreeMap::new() };
        Ok(self.complete(tasks).await?.results.into_values().collect())
    }

    /// Runs all the tasks.
    pub async fn complete<T: Tasks>(&mut self, mut tasks: T) -> Result<T, Error> {
        if self.own.count() == 0 {
            tokio::task::yield_now().await;
            while let Some(task) = tasks.take() {
                tasks.finish(T::run(task));
            }
            return Ok(tasks);
        }
        let Some(first) = tasks.take() else { return Ok(tasks) };
        let (threads, (reply, done)) =
            (self.shared.as_ref().unwrap_or(&self.own).clone(), oneshot::channel());
        let loan = threads.borrow();
        let mut books = Books { tasks, working: 1, reply };
        let others = books.recruit(&threads);
        let crew = Arc::new(Crew { books: Mutex::new(Some(books)), threads });
        match (loan, crew.clone()) {
            (Some(loan), crew) => loan.start(move |loan| crew.work(first, Some(loan))),
            (None, crew) => self.own.queue(move || crew.work(first, None)),
        }
        crew.start(others);
        done.await.map_err(|_| Error::new(ErrorKind::Internal, "a worker thread panicked"))
    }
}

/// The threads that work on one set of tasks.
struct Crew<T> {
    /// Taken by the last thread to leave, or by one that panics.
    books: Mutex<Option<Books<T>>>,
    threads: Arc<Threads>,
}

struct Books<T> {
    tasks: T,
    working: usize,
    reply: oneshot::Sender<T>,
}

impl<T: Tasks> Books<T> {
    /// Pairs tasks that are ready with threads that are idle.
    fn recruit(&mut self, threads: &Arc<Threads>) -> Vec<(Loan, T::Task)> {
        let pairs = std::iter::from_fn(|| Some((threads.borrow()?, self.tasks.take()?)));
        let recruits = Vec::from_iter(pairs.take(threads.count().saturating_sub(self.working)));
        self.working += recruits.len();
        recruits
    }
}

impl<T: Tasks> Crew<T> {
    fn start(self: &Arc<Self>, recruits: Vec<(Loan, T::Task)>) {
        for (loan, task) in recruits {
            let crew = self.clone();
            loan.start(move |loan| crew.work(task, Some(loan)));
        }
    }

    fn work(self: Arc<Self>, first: T::Task, mut loan: Option<Loan>) {
        let work = AssertUnwindSafe(|| {
            let mut next = Some(first);
            while let Some(task) = next {
                next = self.after(T::run(task), &mut loan);
            }
        });
        // The thread must live on, since another job may borrow it next.
        if catch_unwind(work).is_err() {
            drop(loan);
            self.books.lock().take();
        }
    }

    /// The next task of a thread that has ended one.
    fn after(self: &Arc<Self>, done: T::Done, loan: &mut Option<Loan>) -> Option<T::Task> {
        let mut locked = self.books.lock();
        let books = locked.as_mut()?;
        books.tasks.finish(done);
        let Some(next) = books.tasks.take() else {
            // Before anybody can look for an idle thread again.
            loan.take();
            books.working -= 1;
            let Books { tasks, reply, .. } = locked.take_if(|books| books.working == 0)?;
            let _ = reply.send(tasks);
            return None;
        };
        let recruits = books.recruit(&self.threads);
        drop(locked);
        self.start(recruits);
        Some(next)
    }
}

type Work<T, R> = Arc<dyn Fn(T) -> R + Send + Sync>;

struct Independent<T, R> {
    waiting: VecDeque<(usize, T)>,
    work: Work<T, R>,
    results: BTreeMap<usize, R>,
}

impl<T: Send + 'static, R: Send + 'static> Tasks for Independent<T, R> {
    type Task = ((usize, T), Work<T, R>);
    type Done = (usize, R);

    fn take(&mut self) -> Option<Self::Task> {
        Some((self.waiting.pop_front()?, self.work.clone()))
    }

    fn run(((index, task), work): Self::Task) -> Self::Done {
        (index, work(task))
    }

    fn finish(&mut self, (index, result): Self::Done) {
        self.results.insert(index, result);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    /// One task, and after it three that can only end together.
    struct Fan(usize, usize, Arc<Barrier>);

    impl Tasks for Fan {
        type Task = Option<Arc<Barrier>>;
        type Done = ();

        fn take(&mut self) -> Option<Self::Task> {
            let Self(started, ended, barrier) = self;
            let is_ready = *started == 0 || (*ended > 0 && *started < 4);
            *started += usize::from(is_ready);
            is_ready.then(|| (*started > 1).then(|| barrier.clone()))
        }

        fn run(task: Self::Task) {
            task.inspect(|barrier| _ = barrier.wait());
        }

        fn finish(&mut self, (): ()) {
            self.1 += 1;
        }
    }

    #[tokio::test]
    async fn tasks_that_become_ready_get_every_thread_also_after_a_panic() {
        let mut pool = Pool::new(3, None).unwrap();
        let panicked = pool.run(vec![()], |()| panic!("on purpose")).await;
        assert_eq!(panicked.map(drop::<Vec<()>>).unwrap_err().kind(), ErrorKind::Internal);
        for _ in 0..200 {
            assert_eq!(pool.complete(Fan(0, 0, Arc::new(Barrier::new(3)))).await.unwrap().1, 4);
        }
    }
}
