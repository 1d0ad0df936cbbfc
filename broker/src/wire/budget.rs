//! Accounts for the memory that requests and replies hold.
//!
//! Each connection has a small allowance, so small requests never wait. Beyond it, connections
//! queue for a shared budget. While they do, those that sit on a share of it are closed.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};

use super::error::Hangup;

/// What a connection may hold without drawing on the shared budget.
pub(super) const ALLOWANCE: usize = 64 << 10;

pub(crate) struct Budget {
    limit: usize,
    /// A reply's size is known only once it exists. Past this, large ones are dropped.
    ceiling: usize,
    used: Mutex<usize>,
    waiters: AtomicUsize,
    /// Held by the waiter whose turn it is.
    turn: tokio::sync::Mutex<()>,
    freed: Notify,
    /// Lets one lease at a time pass the limit, or half-read requests could wait on each other.
    overdraft: Arc<Semaphore>,
}

impl Budget {
    pub fn new(limit: usize, max_request_bytes: usize) -> Self {
        Self {
            limit,
            ceiling: limit.saturating_mul(2).saturating_add(max_request_bytes),
            used: Mutex::new(0),
            waiters: AtomicUsize::new(0),
            turn: tokio::sync::Mutex::new(()),
            freed: Notify::new(),
            overdraft: Arc::new(Semaphore::new(1)),
        }
    }
}

/// What one connection holds.
pub(crate) struct Account {
    budget: Arc<Budget>,
    /// Changed only under the budget's lock.
    held: AtomicUsize,
}

impl Account {
    pub fn new(budget: Arc<Budget>) -> Arc<Self> {
        Arc::new(Self { budget, held: AtomicUsize::new(0) })
    }

    pub fn lease(self: &Arc<Self>) -> Lease {
        Lease { account: self.clone(), bytes: 0, overdraft: None }
    }

    pub fn draws_on_budget(&self) -> bool {
        self.held.load(Relaxed) > ALLOWANCE
    }

    /// Whether this connection holds shared memory while there is too little of it.
    pub fn is_in_the_way(&self) -> bool {
        let Budget { waiters, used, limit, .. } = &*self.budget;
        self.draws_on_budget() && (waiters.load(Relaxed) > 0 || *used.lock() > *limit)
    }
}

/// Memory that is accounted for until this is dropped.
pub(crate) struct Lease {
    account: Arc<Account>,
    bytes: usize,
    overdraft: Option<OwnedSemaphorePermit>,
}

impl Lease {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Waits in line until the lease can be this large.
    pub async fn grow_to(&mut self, bytes: usize) {
        if !self.try_grow_to(bytes) {
            let budget = self.account.budget.clone();
            // Boxed, so that only the connections that wait pay for its size.
            Box::pin(self.wait_for(bytes, &budget)).await;
        }
    }

    /// Says whether the lease could be made this large at once.
    pub fn try_grow_to(&mut self, bytes: usize) -> bool {
        let Budget { waiters, limit, .. } = &*self.account.budget;
        let (is_first, limit) = (waiters.load(Relaxed) == 0, *limit);
        let unlimited = self.overdraft.is_some();
        self.resize_if(bytes, |_, after| unlimited || is_first && after <= limit)
    }

    /// Grows towards `bytes` without waiting, leaving most of what is free to others.
    pub fn stretch_to(&mut self, bytes: usize) {
        let budget = self.account.budget.clone();
        let spare = budget.limit.saturating_sub(*budget.used.lock()) / 4;
        if budget.waiters.load(Relaxed) == 0 && bytes > self.bytes {
            self.resize_if(bytes.min(self.bytes + spare), |_, after| after <= budget.limit);
        }
    }

    /// Accounts for memory that is in use already.
    pub fn settle(&mut self, bytes: usize) -> Result<(), Hangup> {
        let ceiling = self.account.budget.ceiling;
        match self.resize_if(bytes, |before, _| before <= ceiling) {
            true => Ok(()),
            false => Err(Hangup::refused("no memory is left for its reply")),
        }
    }

    async fn wait_for(&mut self, bytes: usize, budget: &Budget) {
        let _waiter = Waiter::new(&budget.waiters);
        let _turn = budget.turn.lock().await;
        while !self.resize_if(bytes, |_, after| after <= budget.limit) {
            tokio::select! {
                biased;
                Ok(overdraft) = budget.overdraft.clone().acquire_owned() => {
                    self.overdraft = Some(overdraft);
                    self.resize_if(bytes, |_, _| true);
                }
                () = budget.freed.notified() => {}
            }
        }
    }

    /// `allowed` sees the budget's use before and after, and is asked only if that would rise.
    fn resize_if(&mut self, bytes: usize, allowed: impl FnOnce(usize, usize) -> bool) -> bool {
        let Account { budget, held } = &*self.account;
        let mut used = budget.used.lock();
        let was_held = held.load(Relaxed);
        let now_held = was_held - self.bytes + bytes;
        let before = *used;
        let after =
            before - was_held.saturating_sub(ALLOWANCE) + now_held.saturating_sub(ALLOWANCE);
        if after > before && !allowed(before, after) {
            return false;
        }
        held.store(now_held, Relaxed);
        (*used, self.bytes) = (after, bytes);
        drop(used);
        if after < before {
            budget.freed.notify_one();
        }
        true
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.resize_if(0, |_, _| true);
    }
}

struct Waiter<'a>(&'a AtomicUsize);

impl<'a> Waiter<'a> {
    fn new(waiters: &'a AtomicUsize) -> Self {
        waiters.fetch_add(1, Relaxed);
        Self(waiters)
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Relaxed);
    }
}
