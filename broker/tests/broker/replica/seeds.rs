//! Random work against a store that loses, delays and repeats requests, while disks are lost whole
//! and old owners wake, checked against a model.
//!
//! `SEMEL_SEEDS=20000` runs more seeds than usual.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use fastrand::Rng;
use semel_broker::api::*;
use semel_broker::replica::ReplicaError;
use semel_broker::{OpenError, Reply};
use semel_storage::disk::SimDisk;
use semel_storage::replica::BucketFaults;

use super::support::*;
use crate::cleaning::support::{compacted, keyed, sift};
use crate::power_cuts::for_each_seed;
use crate::power_cuts::model::{Model, PARTITIONS, Seen};

const TABLE: &str = "table";
const KEYS: usize = 5;

#[test]
fn nothing_acknowledged_is_lost_and_no_old_owner_acknowledges_more() {
    let tallies = for_each_seed(40, run);
    let total = |count: fn(&Tally) -> usize| tallies.iter().map(count).sum::<usize>();
    assert!(
        total(|it| it.fenced) > 0 && total(|it| it.unanswered) > 0 && total(|it| it.pruned) > 0
    );
}

#[test]
fn with_a_lag_only_a_lost_disk_loses_anything_and_never_more_than_the_lag() {
    let tallies = for_each_seed(40, run_with_lag);
    assert!(tallies.iter().map(|it| it.lost).sum::<usize>() > 0);
}

/// What a seed has come across.
#[derive(Default)]
struct Tally {
    fenced: usize,
    unanswered: usize,
    pruned: usize,
    /// Steps that were acknowledged under a lag, and lost.
    lost: usize,
}

/// The model, and how many rows were written to a compacted topic.
#[derive(Clone)]
struct Expected {
    model: Model,
    rows: usize,
}

struct Owner {
    rig: Rig,
    /// The state after each step since it started.
    states: Vec<Expected>,
    /// Each with the index of the state that it proves.
    unanswered: VecDeque<(usize, Reply)>,
    acknowledged: usize,
    /// The last of its states that its successor can have found.
    inherited: Option<usize>,
    is_refused: bool,
}

fn run(seed: u64) -> Tally {
    let rng = &mut Rng::with_seed(seed);
    let mut site = Site::with(seed, |replica| {
        (replica.small_bases(rng.u64(2..20), 1 << rng.u8(8..14)))
            .history(Duration::from_millis(rng.u64(..400)))
            .write_interval(Duration::from_millis(rng.u64(..25)))
    });
    site.broker =
        (site.broker.bulk_bytes(rng.usize(200..1_500))).journal_bytes(rng.u64(1_000..20_000));
    let mut owner = begin(&site, rng);
    let (mut sleepers, mut old_disks) = (Vec::<Owner>::new(), Vec::new());
    let mut tally = Tally::default();
    for _ in 0..6 {
        site.bucket.set_faults(faults(rng));
        if rng.u8(..3) == 0 {
            owner.rig.disk.cut_power_after(rng.u64(..150));
        }
        for _ in 0..rng.usize(..25) {
            site.clock.advance(Duration::from_millis(10));
            owner.work(rng);
            if !sleepers.is_empty() && rng.u8(..6) == 0 {
                let at = rng.usize(..sleepers.len());
                sleepers[at].work(rng);
                tally.fenced += usize::from(sleepers[at].is_refused);
            }
        }
        if rng.u8(..5) == 0 {
            let _ = owner.rig.broker.close();
            owner.hear();
        }
        tally.unanswered += owner.unanswered.len();
        let disk = match rng.u8(..4) {
            0 => owner.rig.disk.reboot(),
            1 if !old_disks.is_empty() => old_disks.swap_remove(rng.usize(..old_disks.len())),
            _ => SimDisk::new(rng.u64(..)),
        };
        let rig = start(&site, disk, rng);
        let next = Owner::new(owner.hand_over(&rig), rig);
        sleepers.push(std::mem::replace(&mut owner, next));
        if sleepers.len() > 2 {
            old_disks.push(sleepers.remove(0).rig.disk.reboot());
        }
    }
    site.bucket.set_faults(BucketFaults::default());
    site.replica.check().unwrap();
    let disk = site.restored_disk(None).unwrap();
    spoil_caches(&disk);
    owner.hand_over(&site.start_on(&disk).unwrap());
    tally.pruned = usize::from(site.names("chain").len() < 40 && !site.names("bases").is_empty());
    tally
}

fn run_with_lag(seed: u64) -> Tally {
    let rng = &mut Rng::with_seed(seed);
    let lag_steps = rng.u64(1..8);
    let mut site = Site::with(seed, |replica| {
        (replica.small_bases(rng.u64(2..20), 1 << rng.u8(8..14)))
            .history(Duration::from_millis(rng.u64(..400)))
            .write_interval(Duration::from_millis(rng.u64(..60)))
            .lag(Duration::from_millis(10 * lag_steps))
    });
    site.broker =
        (site.broker.bulk_bytes(rng.usize(200..1_500))).journal_bytes(rng.u64(1_000..20_000));
    let mut owner = begin(&site, rng);
    for is_last in [false, false, false, false, true] {
        site.bucket.set_faults(faults(rng));
        if rng.u8(..3) == 0 {
            owner.rig.disk.cut_power_after(rng.u64(..150));
        }
        // What was acknowledged after each step of the clock.
        let mut progress = vec![0];
        for _ in 0..rng.usize(..25) {
            site.clock.advance(Duration::from_millis(10));
            owner.work(rng);
            progress.push(owner.acknowledged);
        }
        if is_last {
            // A repeated request writes nothing, so it is answered however far behind the replica is.
            let last = owner.states[owner.acknowledged].seen();
            let latest = progress.iter().position(|it| owner.states[*it].seen() == last).unwrap();
            let acknowledged = owner.acknowledged;
            owner.acknowledged = progress[latest.saturating_sub(lag_steps as usize)];
            site.bucket.set_faults(BucketFaults::default());
            let successor = site.start();
            // Its branch has ended the open transactions, so only the records can be compared.
            let records = (Seen::on(&successor).unwrap().records(), table(&successor));
            let has_them = |state: &Expected| (state.seen().0.records(), state.seen().1) == records;
            let found = owner.states.iter().rposition(has_them).expect("a state that has been");
            assert!(found >= owner.acknowledged, "more than the lag is lost");
            let lost = acknowledged.saturating_sub(found);
            return Tally { lost, ..Tally::default() };
        }
        if rng.u8(..5) == 0 {
            let _ = owner.rig.broker.close();
            owner.hear();
        }
        let rig = start(&site, owner.rig.disk.reboot(), rng);
        owner = Owner::new(owner.hand_over(&rig), rig);
    }
    unreachable!()
}

/// Half of the replicas begin with a directory that has data.
fn begin(site: &Site, rng: &mut Rng) -> Owner {
    let disk = SimDisk::new(rng.u64(..));
    let calm = site.replica.clone().write_interval(Duration::ZERO);
    let rig = match rng.bool() {
        true => site.start_with(&disk, calm).unwrap(),
        false => open_at(&disk, &site.clock, &site.broker).unwrap(),
    };
    let config = TopicConfig::default().segment_bytes(1 << rng.u8(10..17));
    rig.create(TOPIC, PARTITIONS as i32, config).unwrap();
    rig.create(TABLE, 1, compacted(&[("segment.bytes", "1024")])).unwrap();
    let model = Model::new(&rig);
    Owner::new(Expected { model, rows: 0 }, site.start_on(&disk.reboot()).unwrap())
}

fn faults(rng: &mut Rng) -> BucketFaults {
    let mut percent = || if rng.bool() { rng.u8(..20) } else { 0 };
    let (lost_requests, lost_replies, delayed) = (percent(), percent(), percent());
    BucketFaults { lost_requests, lost_replies, delayed, repeated: percent(), ..Default::default() }
}

/// Starts again after each fault that may stop a start.
fn start(site: &Site, mut disk: SimDisk, rng: &mut Rng) -> Rig {
    for _ in 0..100 {
        if rng.u8(..4) == 0 {
            disk.cut_power_after(rng.u64(..100));
        }
        let started = site.start_on(&disk);
        disk.clear_faults();
        disk = match started {
            Ok(rig) if rig.disk.take_strike().is_none() => return rig,
            Ok(_) | Err(OpenError::Io { .. }) => disk.reboot(),
            // The claim of an attempt that was given up may still arrive.
            Err(OpenError::Replica(
                ReplicaError::Request { .. } | ReplicaError::TakenOver { .. },
            )) => disk.reboot(),
            Err(OpenError::Replica(ReplicaError::Outrun { .. })) => SimDisk::new(rng.u64(..)),
            Err(error) => panic!("{error}"),
        };
    }
    panic!("it never starts")
}

impl Owner {
    fn new(state: Expected, rig: Rig) -> Self {
        let (states, unanswered) = (vec![state], VecDeque::new());
        Self { rig, states, unanswered, acknowledged: 0, inherited: None, is_refused: false }
    }

    fn work(&mut self, rng: &mut Rng) {
        for _ in 0..rng.usize(..4) {
            let mut state = self.states.last().unwrap().clone();
            let requests =
                if rng.u8(..3) == 0 { vec![state.add_row()] } else { state.model.step(rng) };
            let count = requests.len();
            for (at, request) in requests.into_iter().enumerate() {
                // Only a step's last request proves the state after it.
                let proves = self.states.len() - usize::from(at + 1 < count);
                self.unanswered.push_back((proves, self.rig.broker.submit(request)));
            }
            self.states.push(state);
        }
        self.look_ahead();
        if rng.u8(..5) == 0 {
            self.rig.broker.clean();
        }
        self.rig.broker.flush();
        self.hear();
    }

    /// Whoever may run ahead sees every step so far.
    fn look_ahead(&self) {
        let mut question = self.rig.broker.submit_ahead(MetadataRequest { topics: None });
        if self.rig.broker.lets_run_ahead() && matches!(answer(&mut question), Some(Ok(_))) {
            let ahead = self.rig.ahead();
            // A read fails once the disk has lost its power.
            let Ok(seen) = Seen::on(&ahead) else { return };
            assert!(seen == self.states.last().unwrap().model.seen(), "a reader ahead is behind");
        }
    }

    fn hear(&mut self) {
        while let Some((state, reply)) = self.unanswered.front_mut() {
            match answer(reply) {
                None => break,
                Some(Err(error)) if [8, 56].contains(&error.code.number()) => {
                    self.is_refused = true
                }
                Some(answer) => {
                    if let Response::Produce(mut produced) = answer.unwrap() {
                        produced.base_offsets.remove(0).unwrap();
                    }
                    assert!(!self.is_refused, "a write is acknowledged behind one that failed");
                    self.acknowledged = self.acknowledged.max(*state);
                }
            }
            self.unanswered.pop_front();
        }
        if let Some(inherited) = self.inherited.filter(|it| *it < self.acknowledged) {
            // A repeated request changes nothing, and is answered from memory.
            let [kept, claimed] = [inherited, self.acknowledged].map(|at| self.states[at].seen());
            assert!(kept == claimed, "an old owner acknowledges what its successor lacks");
        }
    }

    /// Gives the state that the successor has, which must hold all that was acknowledged.
    fn hand_over(&mut self, successor: &Rig) -> Expected {
        let seen = (Seen::on(successor).unwrap(), table(successor));
        let found = self.states.iter().rposition(|state| state.seen() == seen);
        let found = found.expect("the successor has a state that never was");
        assert!(found >= self.acknowledged, "something acknowledged is lost");
        self.inherited = Some(found);
        self.states[found].clone()
    }
}

impl Expected {
    fn add_row(&mut self) -> Request {
        let mut request = produce(0, keyed(1, None, &[&row(self.rows)]));
        request.batches[0].partition = TopicPartition::new(TABLE, 0);
        self.rows += 1;
        request.into()
    }

    fn seen(&self) -> (Seen, Vec<String>) {
        (self.model.seen(), (self.rows.saturating_sub(KEYS)..self.rows).map(row).collect())
    }
}

fn row(number: usize) -> String {
    format!("k{}={number:0200}", number % KEYS)
}

/// The last record of each key, oldest first.
fn table(rig: &Rig) -> Vec<String> {
    let (mut from, mut records) = (0, Vec::new());
    loop {
        let mut request = fetch(0, from, IsolationLevel::ReadCommitted);
        request.partitions[0].partition = TopicPartition::new(TABLE, 0);
        let fetched = rig.call(request).unwrap().partitions.remove(0).unwrap();
        if fetched.batches.is_empty() {
            break;
        }
        from = sift(fetched, from, &mut records);
    }
    let by_key: BTreeMap<_, _> = records.into_iter().map(|it| (it.1[..2].to_owned(), it)).collect();
    let mut latest: Vec<_> = by_key.into_values().collect();
    latest.sort();
    latest.into_iter().map(|(_, record)| record).collect()
}
