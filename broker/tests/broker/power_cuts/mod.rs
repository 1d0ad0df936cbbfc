//! Random work under power cuts, kills and failing disks, checked against a model.
//!
//! `SEMEL_SEEDS=10000` runs more seeds than usual.

mod cleaning;
pub mod model;

use std::pin::pin;

use fastrand::Rng;
use semel_broker::api::*;
use semel_broker::{BrokerConfig, Driver, OpenError, Reply};
use semel_storage::disk::SimDisk;

use self::model::{Model, PARTITIONS, Seen};
use crate::support::*;

#[test]
fn nothing_acknowledged_or_seen_is_lost_and_no_transaction_is_torn() {
    for_each_seed(80, run);
}

pub fn for_each_seed<T>(usual: u64, run: fn(u64) -> T) -> Vec<T> {
    let seeds = std::env::var("SEMEL_SEEDS").map_or(usual, |seeds| seeds.parse().unwrap());
    let outcomes = (0..seeds).map(|seed| (seed, std::panic::catch_unwind(|| run(seed))));
    outcomes
        .map(|(seed, outcome)| outcome.unwrap_or_else(|_| panic!("seed {seed} fails")))
        .collect()
}

fn run(seed: u64) {
    let (rng, clock) = (&mut Rng::with_seed(seed), ManualClock::default());
    let config = (config().driver(Driver::Manual).seed(seed))
        .bulk_bytes(rng.usize(200..1_500))
        .journal_bytes(rng.u64(1_000..20_000));
    let mut rig = start_despite_faults(SimDisk::new(seed), &clock, &config, rng);
    rig.create(TOPIC, PARTITIONS as i32, TopicConfig::default().segment_bytes(1 << rng.u8(10..17)))
        .unwrap();
    let mut model = Model::new(&rig);

    for _crash in 0..8 {
        plan_fault(&rig.disk, rng, 120);
        let possible = work_until_stopped(&rig, model, rng);
        rig = start_despite_faults(crash(&rig.disk, rng), &clock, &config, rng);
        let seen = Seen::on(&rig).unwrap();
        model = possible
            .into_iter()
            .find(|model| model.seen() == seen)
            .expect("a state that was allowed");
    }
    rig.restart(Restart::WithoutCaches);
    assert_eq!(Seen::on(&rig).unwrap(), model.seen());
}

/// Gives the states that recovery may arrive at: the last one acknowledged, and any after it.
fn work_until_stopped(rig: &Rig, mut model: Model, rng: &mut Rng) -> Vec<Model> {
    for _group in 0..rng.usize(..12) {
        let mut possible = vec![model.clone()];
        let mut replies = Vec::new();
        for _ in 0..rng.usize(1..5) {
            replies.extend(model.step(rng).into_iter().map(|request| rig.broker.submit(request)));
            possible.push(model.clone());
        }
        rig.broker.flush();
        if !replies.into_iter().all(is_acknowledged) {
            return possible;
        }
    }
    if rng.bool() {
        // The fault may strike here too.
        let _ = rig.broker.close();
    }
    vec![model]
}

fn is_acknowledged(reply: Reply) -> bool {
    match poll(pin!(reply)).expect("a flush answers everything") {
        Err(error) if error.code.number() == ErrorCode::StorageError.number() => false,
        Ok(Response::Produce(answer)) => answer.base_offsets[0].as_ref().map(|_| true).unwrap(),
        answer => answer.map(|_| true).unwrap(),
    }
}

fn plan_fault(disk: &SimDisk, rng: &mut Rng, operations: u64) {
    match rng.u8(..4) {
        0 => disk.fail_sync_after(rng.u64(..operations / 3)),
        1 => disk.fail_write_after(rng.u64(..operations / 2)),
        _ => disk.cut_power_after(rng.u64(..operations)),
    }
}

fn crash(disk: &SimDisk, rng: &mut Rng) -> SimDisk {
    if rng.u8(..3) == 0 { disk.kill_process() } else { disk.reboot() }
}

/// Crashes any number of times during recovery, and just after it.
fn start_despite_faults(
    mut disk: SimDisk,
    clock: &ManualClock,
    config: &BrokerConfig,
    rng: &mut Rng,
) -> Rig {
    while rng.bool() {
        plan_fault(&disk, rng, 40);
        let opened = open_at(&disk, clock, config);
        if let Err(error) = &opened {
            assert!(matches!(error, OpenError::Io { .. } | OpenError::Full { .. }), "{error}");
        }
        disk = crash(&disk, rng);
    }
    open_at(&disk, clock, config).unwrap()
}
