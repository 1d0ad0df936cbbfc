//! Takes a backup during a run, and later takes the run back to it.

use std::cell::OnceCell;
use std::time::Duration;

use semel_client::testing::machine::Backup;
use tokio::time::timeout;

use super::world::{Place, World};

const QUIET: Duration = Duration::from_secs(2);

/// A backup, and what was known when it began.
pub(super) struct Saved {
    backup: Backup,
    place: Place,
    turn: usize,
    fed: usize,
    history: usize,
}

impl Saved {
    /// Takes a backup at some moment, and ends at the later one when the disk is to be lost.
    pub async fn keep(world: &World<'_>, saved: &OnceCell<Self>) {
        world.until(|| world.job_topics.get()).await;
        world.await_turn(world.pick(0..world.conditions.turns)).await;
        writes(world, 16).await;
        let taken = Self::take(world).await;
        saved.get_or_init(|| taken);
        writes(world, 24).await;
    }

    pub async fn take(world: &World<'_>) -> Self {
        loop {
            if let Some(backup) = world.machine.back_up(world.one_in(2)) {
                let (place, turn, fed) = (world.place.get(), world.turn.get(), world.fed.get());
                return Self { backup, place, turn, fed, history: world.history.borrow().len() };
            }
            writes(world, 3).await;
        }
    }

    /// Forgets all that came after the backup. So the checker asks for just what was acknowledged before it,
    /// and the input and the operations that were lost come again.
    pub fn restore(self, world: &World<'_>) {
        world.replace_processes();
        world.machine.disturb_requests(0.0);
        world.machine.restore(&self.backup, world.one_in(2));
        world.history.borrow_mut().truncate(self.history);
        world.place.set(self.place);
        world.turn.set(self.turn);
        world.fed.set(self.fed);
        world.released.set(self.fed);
        world.goal.set(None);
        world.is_calm.set(false);
    }
}

async fn writes(world: &World<'_>, most: usize) {
    for _ in 0..world.pick(1..most) {
        _ = timeout(QUIET, world.machine.activity()).await;
    }
    world.pause().await;
}
