//! Backing a machine up while it works, and replacing its disk with a backup.

use std::sync::Arc;

use semel_broker::maintenance::Directory;
use semel_storage::disk::SimDisk;

use super::{Condition, Machine, Stop};

/// A copy of a [`Machine`]'s data directory, on a disk of its own.
pub struct Backup(SimDisk);

impl Machine {
    /// Copies the data directory, while the broker goes on writing and cleaning. With `is_troubled`, the
    /// copy's disk may fail. Gives `None` if a fault has cut it short.
    pub fn back_up(&self, is_troubled: bool) -> Option<Backup> {
        self.notice_strike();
        let from = self.state().disk.clone();
        let copy = self.copy(&from, is_troubled);
        let mut state = self.state();
        if state.condition == Condition::Down {
            // What the copy has read is not to count against the next start.
            state.disk = state.disk.kill_process();
        }
        state.trace.tell(if copy.is_some() { "backup" } else { "interrupted backup" }, "");
        copy.map(Backup)
    }

    /// Loses the disk, and restores a backup on a new one. The machine is down afterwards.
    pub fn restore(&self, backup: &Backup, is_troubled: bool) {
        self.stop(Stop::PowerCut);
        let restored = self.copy(&backup.0, is_troubled).or_else(|| {
            self.state().trace.tell("interrupted restore", "");
            self.copy(&backup.0, false)
        });
        let state = &mut *self.state();
        state.trace = state.trace.clone().with_disk(&state.disk);
        state.trace.tell("restore from the backup", "");
        if let Some(disk) = restored {
            (state.disk, state.lost_caches) = (disk, true);
        }
    }

    /// The copy as a power cut right after it leaves it.
    fn copy(&self, from: &SimDisk, is_troubled: bool) -> Option<SimDisk> {
        let mut rng = self.state().rng.fork();
        let life = self.state().life;
        let (to, config) = (SimDisk::new(rng.u64(..)), self.0.settings.broker_config(rng.u64(..)));
        let directory = |disk: &SimDisk| {
            Directory::on(Arc::new(disk.clone()), config.clone()).with_clock(self.clock())
        };
        match is_troubled.then(|| rng.u8(..4)) {
            Some(0) => to.fail_write_after(rng.u64(..20)),
            Some(1) => to.fail_sync_after(rng.u64(..20)),
            Some(_) => to.cut_power_after(rng.u64(..80)),
            None => {}
        }
        // Until the copy's own faults begin to count, the broker takes a step before each of its operations.
        let (machine, steps) = (self.clone(), parking_lot::Mutex::new(0..rng.u32(..40)));
        to.count_from(move |_| {
            machine.with_broker(|broker| {
                broker.tick();
                broker.flush();
            });
            steps.lock().next().is_none()
        });
        let copied = self.guard(|| directory(from).copy_to(&directory(&to)))?;
        let (strike, to) = (to.take_strike(), to.reboot());
        // The copying process ends with the broker's.
        if self.state().life != life {
            return None;
        }
        match copied {
            Ok(_) => Some(to),
            // Whatever passes for a backup may be restored one day.
            Err(_) if strike.is_some() => {
                let is_sound = directory(&to).check().is_ok_and(|it| it.findings.is_empty());
                is_sound.then(|| to.kill_process())
            }
            Err(error) => {
                self.break_down(format!("a backup cannot be made or restored: {error}"));
                None
            }
        }
    }
}
