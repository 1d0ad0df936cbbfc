//! The last minutes, for rates and plots. A second in which nothing happens has no entry.

use std::collections::VecDeque;
use std::time::Duration;

pub(crate) const KEPT_SECONDS: i64 = 600;

#[derive(Clone, Copy, Default)]
pub(crate) struct Second {
    /// Since the Unix epoch.
    pub at: i64,
    pub records: u64,
    pub commits: u64,
    pub commit_time: Duration,
    pub slowest_commit: Duration,
    /// Known only if someone asked then.
    pub lag: Option<u64>,
}

impl Second {
    pub fn add_commits(&mut self, count: u64, together: Duration, slowest: Duration) {
        self.commits += count;
        self.commit_time += together;
        self.slowest_commit = self.slowest_commit.max(slowest);
    }
}

/// Oldest first.
#[derive(Clone, Default)]
pub(crate) struct Seconds(VecDeque<Second>);

impl Seconds {
    /// The entry for this time, which is no earlier than the last unless the clock was set back.
    pub fn at(&mut self, now_ms: i64) -> &mut Second {
        let at = now_ms.div_euclid(1000);
        if self.0.back().is_none_or(|last| last.at != at) {
            while self.0.pop_back_if(|last| last.at > at).is_some() {}
            while self.0.pop_front_if(|first| first.at <= at - KEPT_SECONDS).is_some() {}
        }
        if self.0.back().is_none_or(|last| last.at != at) {
            self.0.push_back(Second { at, ..Second::default() });
        }
        self.0.back_mut().expect("there is one by now")
    }

    /// Those of the last so many seconds, and of the present one.
    pub fn recent(&self, now_ms: i64, seconds: i64) -> impl Iterator<Item = &Second> {
        let now = now_ms.div_euclid(1000);
        self.0.iter().filter(move |second| (now - seconds..=now).contains(&second.at))
    }
}

#[test]
fn the_history_is_bounded_and_survives_a_clock_that_is_set_back() {
    let mut seconds = Seconds::default();
    (0..2000).for_each(|second| seconds.at(second * 1000).records += 1);
    assert_eq!(seconds.0.len() as i64, KEPT_SECONDS);
    seconds.at(1_500_500).records += 1;
    let last: Vec<_> = seconds.recent(1_999_000, 500).map(|it| (it.at, it.records)).collect();
    assert_eq!(last, [(1499, 1), (1500, 2)]);
}
