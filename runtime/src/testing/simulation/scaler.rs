//! Has instances join and leave a cluster, and lets input through before, during and after each change.

use std::time::Duration;

use tokio::time::{sleep, timeout};

use super::roles::{Part, Role};
use super::world::World;

const LOOK_INTERVAL: Duration = Duration::from_millis(100);

/// Gives the cluster each of its sizes in turn, and each size its share of the input.
pub(super) async fn resize(world: &World<'_>, roles: &[Role]) {
    let (sizes, records) = (world.conditions.cluster_sizes, world.scenario.script.records.len());
    if sizes.len() < 2 {
        return;
    }
    world.held_from.set(0);
    for (turn, &size) in sizes.iter().enumerate() {
        let share_end = records * (turn + 1) / sizes.len();
        world.set(&world.turn, turn);
        scale_to(world, roles, size);
        // Now and then the next change overtakes this one.
        if turn == 0 || !world.one_in(6) {
            tokio::select! {
                biased;
                () = settled(world, roles, size) => {}
                () = trickle(world, share_end.saturating_sub(1)), if turn > 0 => {}
            }
            world.count(match (turn, size) {
                (0, _) => "cluster that changes size",
                (_, 1) => "instance that is left alone",
                _ => "cluster that has grown",
            });
        }
        world.set(&world.held_from, share_end);
        world.until(|| (world.fed.get() >= share_end).then_some(())).await;
        // The next change finds those records anywhere on their way, or done.
        for _ in 0..world.pick(0..8) {
            if timeout(LOOK_INTERVAL, world.machine.activity()).await.is_err() {
                break;
            }
        }
    }
}

fn scale_to(world: &World<'_>, roles: &[Role], size: usize) {
    let (mut present, mut absent): (Vec<_>, Vec<_>) =
        roles.iter().filter(|role| role.part == Part::Job).partition(|role| role.is_wanted.get());
    while present.len() > size {
        world.set(&present.swap_remove(world.pick(0..present.len())).is_wanted, false);
    }
    for role in absent.drain(..size - present.len()) {
        world.tell("further instance", "");
        world.set(&role.is_wanted, true);
    }
}

/// Waits until the instances that are wanted have shared out all shards.
async fn settled(world: &World<'_>, roles: &[Role], size: usize) {
    let shards = world.conditions.shards as usize;
    loop {
        sleep(LOOK_INTERVAL).await;
        let jobs = roles.iter().filter(|role| role.is_running_job());
        let shares: Option<Vec<_>> = jobs.map(|role| role.instance.borrow().shards()).collect();
        if shares.is_some_and(|shares| {
            shares.iter().sum::<usize>() == shards
                && shares.iter().all(|&share| share <= shards.div_ceil(size))
        }) {
            return;
        }
    }
}

/// Lets single records through just as shards move. It never ends.
async fn trickle(world: &World<'_>, end: usize) {
    loop {
        if world.one_in(3) && world.held_from.get() < end {
            world.set(&world.held_from, world.held_from.get() + 1);
        }
        world.machine.rebalancing().await;
    }
}
