use std::sync::Arc;

use super::{Failure, Run, Step};
use crate::store::{StoreId, Swept};
use crate::time::Alarms;
use crate::timers::{Access, Due, Timers};
use crate::{Clock, State};

/// A shard looks at this many entries, and then leaves the job to its input for a while.
const ENTRIES_PER_TURN: usize = 8192;
const PAUSE_MS: i64 = 50;

/// Whether to keep a value at a time.
pub(crate) type Keep<V> = Arc<dyn Fn(&V, i64) -> bool + Send + Sync>;

/// Looks over a store now and then, and deletes what is no longer wanted.
///
/// From its store's first change on it has one timer, whose identity says how far the sweep has come.
pub(crate) struct Sweep<V> {
    pub store: StoreId,
    pub timers: Timers,
    pub period_ms: i64,
    pub keep: Keep<V>,
    /// It goes on by then, even if its timer is from a longer period or was left out of an import.
    pub latest_ms: i64,
}

impl<V: State> Sweep<V> {
    fn go_on_later(&mut self, run: &mut Run<'_>, swept: Swept) {
        let (wait_ms, identity) = match swept {
            Swept::Nothing => (self.period_ms, vec![]),
            Swept::PartOfMemory => (PAUSE_MS, vec![0]),
            Swept::CopyBefore(key) => (PAUSE_MS, [&[1], &key[..]].concat()),
        };
        let (at_ms, mut access) =
            (run.times.now_ms + wait_ms, Access { stores: run.stores, record: None });
        self.timers.add(&mut access, Clock::Wall, at_ms, &identity, 0);
    }
}

impl<V: State> Step for Sweep<V> {
    fn run(&mut self, _: &mut Run<'_>) -> Result<(), Failure> {
        Ok(())
    }

    fn close(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        let has_timer = self.timers.alarms().wall_ms < i64::MAX;
        if !has_timer && run.stores.slice::<V>(self.store).changes().next().is_some() {
            self.go_on_later(run, Swept::Nothing);
        }
        Ok(())
    }

    fn alarms(&self) -> Alarms {
        Alarms { wall_ms: self.latest_ms, ..Alarms::NONE }.earliest(self.timers.alarms())
    }

    fn resume(&mut self, run: &mut Run<'_>) {
        self.timers.refresh(run.stores);
        self.latest_ms = match self.timers.alarms().wall_ms {
            i64::MAX if run.stores.slice::<V>(self.store).has_at_most(0) => i64::MAX,
            i64::MAX => run.times.now_ms,
            _ => run.times.now_ms + self.period_ms.max(PAUSE_MS),
        };
    }

    fn fire(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        let Some((Clock::Wall, until_ms, _)) = run.times.fires(run.failures.step) else {
            return Ok(());
        };
        let is_overdue = self.latest_ms < until_ms;
        let until_ms = if is_overdue { i64::MAX } else { until_ms };
        let due = self.timers.pop_before(run.stores, Clock::Wall, until_ms);
        let from = match due.as_ref().map(Due::identity) {
            None if !is_overdue => return Ok(()),
            None | Some([]) => Swept::Nothing,
            Some([0, ..]) => Swept::PartOfMemory,
            Some([_, key @ ..]) => Swept::CopyBefore(key.into()),
        };
        self.latest_ms = i64::MAX;
        // Not the present time: input that came before this one has been read, and later input may not be.
        let (time_ms, values) = (run.times.wall_ms, run.stores.slice::<V>(self.store));
        values.savepoint(None);
        let swept = values.sweep(from, ENTRIES_PER_TURN, |value| (self.keep)(value, time_ms));
        self.go_on_later(run, swept.unwrap_or(Swept::Nothing));
        self.timers.refresh(run.stores);
        Ok(())
    }
}
