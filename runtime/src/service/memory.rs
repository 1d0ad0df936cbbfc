//! One memory budget for the state of several jobs.
//!
//! Each job may always use an equal part, and beyond that whatever the others leave. When they need it back,
//! it is woken to evict.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Debug)]
struct Budget {
    total_bytes: usize,
    /// By job.
    used_bytes: Mutex<Vec<usize>>,
    is_pressed: Vec<Notify>,
}

/// One job's part of the budget.
#[derive(Clone, Debug)]
pub(crate) struct Share {
    budget: Arc<Budget>,
    job: usize,
}

/// What some of a job's shards use, for as long as they exist.
pub(crate) struct Claim {
    share: Share,
    bytes: usize,
}

impl Share {
    pub fn of(total_bytes: usize, jobs: usize) -> Vec<Self> {
        let is_pressed = (0..jobs).map(|_| Notify::new()).collect();
        let budget = Arc::new(Budget { total_bytes, used_bytes: vec![0; jobs].into(), is_pressed });
        (0..jobs).map(|job| Self { budget: budget.clone(), job }).collect()
    }

    /// What the job may use whatever the others do.
    pub fn own_bytes(&self) -> usize {
        self.budget.total_bytes / self.budget.is_pressed.len()
    }

    /// What it may use now.
    pub fn allowed_bytes(&self) -> usize {
        let used = self.budget.used_bytes.lock();
        let by_others = used.iter().sum::<usize>() - used[self.job];
        self.budget.total_bytes.saturating_sub(by_others).max(self.own_bytes())
    }

    /// Ends when the job may be using more than it is allowed. Cancel-safe.
    pub async fn pressed(&self) {
        self.budget.is_pressed[self.job].notified().await;
    }

    pub fn claim(&self) -> Claim {
        Claim { share: self.clone(), bytes: 0 }
    }
}

impl Claim {
    pub fn set(&mut self, bytes: usize) {
        let (Share { budget, job }, own_bytes) = (&self.share, self.share.own_bytes());
        let (mut used, before) =
            (budget.used_bytes.lock(), std::mem::replace(&mut self.bytes, bytes));
        used[*job] = used[*job] - before + bytes;
        // Only growth wakes the others, or two that cannot shrink would keep waking each other.
        if bytes > before && used.iter().sum::<usize>() > budget.total_bytes {
            let borrowers =
                (0..used.len()).filter(|other| other != job && used[*other] > own_bytes);
            borrowers.for_each(|other| budget.is_pressed[other].notify_one());
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.set(0);
    }
}

#[test]
fn a_job_may_use_what_others_leave_and_is_woken_to_give_it_back() {
    use futures::FutureExt;

    let shares = Share::of(900, 3);
    let (mut first, mut second) = (shares[0].claim(), shares[1].claim());
    first.set(800);
    second.set(100);
    assert_eq!(Vec::from_iter(shares.iter().map(Share::allowed_bytes)), [800, 300, 300]);
    assert!(shares[0].pressed().now_or_never().is_none());
    second.set(250);
    assert!(shares[0].pressed().now_or_never().is_some() && shares[0].allowed_bytes() == 650);
    drop(first);
    assert_eq!(shares[1].allowed_bytes(), 900);
}
