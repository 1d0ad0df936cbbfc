//! The same faults while retention and compaction are at work.
//!
//! The model holds all that was ever written. A log may show less, but only what a rule lets go.

use std::time::Duration;

use fastrand::Rng;
use semel_broker::api::IsolationLevel::{ReadCommitted, ReadUncommitted};
use semel_broker::api::*;
use semel_broker::{BrokerConfig, Driver};
use semel_storage::disk::SimDisk;

use super::{crash, for_each_seed, is_acknowledged, plan_fault, start_despite_faults};
use crate::cleaning::support::*;
use crate::support::*;

const PARTITIONS: usize = 2;
const IDS: [&str; 2] = [ID, "second"];
const RETENTION_MS: i64 = 1_500;
const TOMBSTONE_MS: i64 = 300;

#[test]
fn retention_and_compaction_lose_only_what_they_may() {
    let cuts_during_a_pass: u64 = for_each_seed(20, run).into_iter().sum();
    assert!(cuts_during_a_pass > 0);
}

#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Committed,
    Open(usize),
    /// Aborted, or a marker.
    Hidden,
}

#[derive(Clone)]
struct Slot {
    record: String,
    time_ms: i64,
    fate: Fate,
}

impl Slot {
    fn key(&self) -> &str {
        &self.record[..1]
    }
}

#[derive(Clone)]
struct Writer {
    identity: ProducerIdentity,
    sequences: [i32; PARTITIONS],
    steps: u32,
}

#[derive(Clone)]
struct Model {
    policy: CleanupPolicy,
    is_held: bool,
    logs: [Vec<Slot>; PARTITIONS],
    /// One for each of [`IDS`], then an idempotent one.
    writers: [Writer; 3],
    /// [`GROUP`]'s, and those that the first writer's transaction holds.
    offsets: [i64; PARTITIONS],
    pending_offsets: Option<[i64; PARTITIONS]>,
    deleted_before: [i64; PARTITIONS],
    /// The idempotent writer's last batch, and its offset.
    repeatable: Option<(ProduceRequest, i64)>,
}

/// Gives the number of crashes that left a compacted segment to be removed.
fn run(seed: u64) -> u64 {
    let (rng, clock) = (&mut Rng::with_seed(seed), ManualClock::default());
    let config = random_config(seed, rng);
    let mut rig = start_despite_faults(SimDisk::new(seed), &clock, &config, rng);
    let mut model = Model::new(&rig, rng);
    let (mut starts, mut cuts_during_a_pass) = ([0; PARTITIONS], 0);

    for _crash in 0..8 {
        plan_fault(&rig.disk, rng, 400);
        let possible = work_until_stopped(&rig, model, &mut starts, rng);
        let disk = crash(&rig.disk, rng);
        if rng.u8(..4) == 0 {
            spoil_caches(&disk);
        }
        let is_compacted =
            |path: &String| path.rsplit('.').nth(1).is_some_and(|it| it.contains('-'));
        let compacted = |disk: &SimDisk| {
            disk.files().iter().filter(|it| is_compacted(&it.0) && it.0.ends_with(".log")).count()
        };
        let before = compacted(&disk);
        rig = start_despite_faults(disk, &clock, &config, rng);
        cuts_during_a_pass += u64::from(compacted(&rig.disk) < before);

        let position = position(&rig).unwrap();
        model =
            possible.into_iter().rfind(|it| it.position() == position).expect("an allowed state");
        model.check(&rig, &mut starts).unwrap();
        if let Some((request, offset)) = model.repeatable.clone() {
            assert_eq!(rig.call(request).unwrap().base_offsets, [Ok(offset)]);
        }
    }
    model.settle(&mut rig, &mut starts);
    cuts_during_a_pass
}

fn random_config(seed: u64, rng: &mut Rng) -> BrokerConfig {
    (config().driver(Driver::Manual).seed(seed))
        .bulk_bytes(rng.usize(200..1_500))
        .journal_bytes(rng.u64(1_000..20_000))
        .cleaning_interval(Duration::from_millis(rng.u64(1..200)))
        .min_compaction_bytes(rng.u64(1..2_000))
        .compaction_memory([100, 300, 1 << 20][rng.usize(..3)])
}

/// Gives the states that recovery may arrive at: the last one acknowledged, and any after it.
fn work_until_stopped(
    rig: &Rig,
    mut model: Model,
    starts: &mut [i64],
    rng: &mut Rng,
) -> Vec<Model> {
    for _group in 0..rng.usize(..20) {
        let (mut possible, mut replies) = (vec![model.clone()], Vec::new());
        for _ in 0..rng.usize(1..5) {
            replies.extend(model.step(rig.clock.now_ms(), rng).map(|it| rig.broker.submit(it)));
            possible.push(model.clone());
            (0..rng.usize(..6)).for_each(|_| rig.broker.tick());
        }
        rig.clock.advance(Duration::from_millis(rng.u64(..100)));
        rig.broker.flush();
        if !replies.into_iter().all(is_acknowledged) {
            return possible;
        }
        if rng.u8(..5) == 0
            && let Err(error) = model.check(rig, starts)
        {
            assert!(error.message.contains("simulated"), "{error}");
        }
    }
    vec![model]
}

/// The ends of the logs and the group's offsets, which tell the models apart.
fn position(rig: &Rig) -> Answer<Vec<(i64, i64)>> {
    let partitions = Some((0..PARTITIONS as i32).map(partition).collect());
    let request = OffsetFetchRequest { group: GROUP.into(), partitions, require_stable: false };
    let each = rig.call(request)?.offsets.into_iter().map(|(at, committed)| {
        Ok((rig.watermarks(at.partition).1, committed?.map_or(0, |it| it.offset)))
    });
    each.collect()
}

impl Model {
    fn new(rig: &Rig, rng: &mut Rng) -> Self {
        use CleanupPolicy::*;
        let policy = [Compact, Compact, CompactAndDelete, Delete][rng.usize(..4)];
        let settings = topic(&[
            ("retention.ms", &RETENTION_MS.to_string()),
            ("delete.retention.ms", &TOMBSTONE_MS.to_string()),
            ("segment.ms", &rng.u32(100..2_000).to_string()),
            ("min.cleanable.dirty.ratio", ["0", "0.3"][rng.usize(..2)]),
        ]);
        let settings = settings.cleanup_policy(policy).segment_bytes(1 << rng.u8(10..13));
        rig.create(TOPIC, PARTITIONS as i32, settings).unwrap();
        let is_held = rng.u8(..3) == 0;
        if is_held {
            rig.call(hold()).unwrap();
        }
        let identities = [rig.init(IDS[0]), rig.init(IDS[1]), rig.idempotent_producer()];
        let writers =
            identities.map(|identity| Writer { identity, sequences: [0; PARTITIONS], steps: 0 });
        let (logs, offsets, pending_offsets, deleted_before, repeatable) = Default::default();
        Self {
            policy,
            is_held,
            logs,
            writers,
            offsets,
            pending_offsets,
            deleted_before,
            repeatable,
        }
    }

    fn position(&self) -> Vec<(i64, i64)> {
        self.logs.iter().map(|log| log.len() as i64).zip(self.offsets).collect()
    }

    fn stable_offset(&self, number: usize) -> i64 {
        self.logs[number].iter().take_while(|it| !matches!(it.fate, Fate::Open(_))).count() as i64
    }

    /// Takes a random step, and gives the request that does the same. It must succeed.
    fn step(&mut self, now_ms: i64, rng: &mut Rng) -> Option<Request> {
        let (to, who) = (rng.usize(..PARTITIONS), rng.usize(..IDS.len()));
        match rng.u8(..20) {
            0..4 => {
                let offset = self.logs[to].len() as i64;
                let request = produce(to as i32, self.write(IDS.len(), to, now_ms, rng));
                Some(self.repeatable.insert((request, offset)).0.clone().into())
            }
            4..14 => Some(self.transact(who, now_ms, rng).into()),
            14..19 => self.abort(who).map(Request::from),
            _ if self.policy == CleanupPolicy::Compact => None,
            _ => {
                let before = rng.i64(0..=self.stable_offset(to)) / 2;
                self.deleted_before[to] = self.deleted_before[to].max(before);
                Some(
                    DeleteRecordsRequest { partition: partition(to as i32), before: Some(before) }
                        .into(),
                )
            }
        }
    }

    fn transact(&mut self, who: usize, now_ms: i64, rng: &mut Rng) -> TransactRequest {
        let Writer { identity, steps, .. } = self.writers[who];
        let (transactional_id, commit) = (IDS[who].into(), rng.bool());
        let mut request =
            TransactRequest { transactional_id, step: steps, commit, ..round(identity, &[]) };
        for _ in 0..rng.usize(1..4) {
            let to = rng.usize(..PARTITIONS);
            let batch = self.write(who, to, now_ms, rng);
            request.batches.push(PartitionBatch { partition: partition(to as i32), batch });
        }
        if who == 0 {
            let read = std::array::from_fn(|at| rng.i64(self.offsets[at]..=self.stable_offset(at)));
            let entries = (0..).zip(*self.pending_offsets.insert(read)).map(|(number, offset)| {
                (partition(number), CommittedOffset { offset, metadata: String::new() })
            });
            request.offsets = Some(GroupOffsets { offsets: entries.collect(), ..offsets(0) });
        }
        self.writers[who].steps += 1;
        if commit {
            self.end(who, Fate::Committed);
        }
        request
    }

    fn abort(&mut self, who: usize) -> Option<EndTransactionRequest> {
        let Writer { identity, steps, .. } = self.writers[who];
        let request = EndTransactionRequest {
            transactional_id: IDS[who].into(),
            ..end_and_raise(identity, false)
        };
        (steps > 0).then(|| self.end(who, Fate::Hidden)).map(|()| request)
    }

    fn write(&mut self, who: usize, to: usize, time_ms: i64, rng: &mut Rng) -> bytes::Bytes {
        let random = |_| match (rng.char('a'..='h'), rng.u8(..4)) {
            (key, 0) => key.to_string(),
            (key, _) => {
                format!("{key}={}", format!("{:08x}", rng.u32(..)).repeat(rng.usize(1..30)))
            }
        };
        let records: Vec<_> = (0..1 + self.logs[to].len() % 3).map(random).collect();
        let (Writer { identity, sequences, .. }, is_transactional) =
            (&mut self.writers[who], who < IDS.len());
        let stamp = by(*identity, sequences[to], is_transactional);
        sequences[to] += records.len() as i32;
        let batch = keyed(time_ms, stamp, &records.iter().map(String::as_str).collect::<Vec<_>>());
        let fate = if is_transactional { Fate::Open(who) } else { Fate::Committed };
        self.logs[to].extend(records.into_iter().map(|record| Slot { record, time_ms, fate }));
        batch
    }

    fn end(&mut self, who: usize, fate: Fate) {
        for log in &mut self.logs {
            let open = log.iter_mut().filter(|slot| slot.fate == Fate::Open(who));
            if open.map(|slot| slot.fate = fate).count() > 0 {
                log.push(Slot { record: "marker".into(), time_ms: 0, fate: Fate::Hidden });
            }
        }
        if let Some(offsets) =
            self.pending_offsets.take_if(|_| who == 0).filter(|_| fate == Fate::Committed)
        {
            self.offsets = offsets;
        }
        let writer = &mut self.writers[who];
        writer.identity.epoch += 1;
        (writer.sequences, writer.steps) = ([0; PARTITIONS], 0);
    }

    /// `starts` are those that have been seen, and are brought up to date.
    fn check(&self, rig: &Rig, starts: &mut [i64]) -> Answer<()> {
        for (number, log) in self.logs.iter().enumerate() {
            let (stable, now_ms) = (self.stable_offset(number), rig.clock.now_ms());
            assert_eq!(rig.watermarks(number as i32), (stable, log.len() as i64));
            let start =
                rig.list(number as i32, OffsetSpec::Earliest, ReadCommitted)?.unwrap().offset;
            assert!((starts[number]..=stable).contains(&start));
            starts[number] = start;

            let shown = rig.records(number as i32, start, ReadCommitted)?;
            assert!(shown.is_sorted_by(|a, b| a.0 < b.0));
            for (offset, record) in &shown {
                let slot = &log[*offset as usize];
                assert!(*offset < stable && slot.fate == Fate::Committed && slot.record == *record);
            }
            let unstable = rig.records(number as i32, stable, ReadUncommitted)?;
            assert_eq!(
                unstable.len(),
                log[stable as usize..].iter().filter(|it| it.record != "marker").count()
            );

            let committed = || (0..stable).zip(log).filter(|(_, it)| it.fate == Fate::Committed);
            for (offset, slot) in
                committed().skip_while(|(at, _)| *at < self.deleted_before[number])
            {
                if shown.binary_search_by_key(&offset, |it| it.0).is_ok() {
                    continue;
                }
                assert!(!self.is_held || offset < self.offsets[number], "{offset} was held");
                let age_ms = now_ms - slot.time_ms;
                let is_expired = self.policy != CleanupPolicy::Compact
                    && offset < start
                    && age_ms > RETENTION_MS;
                let is_replaced = committed().any(|(at, it)| at > offset && it.key() == slot.key());
                let is_spent = slot.record == slot.key() && age_ms >= TOMBSTONE_MS;
                assert!(
                    is_expired || self.policy.compacts() && (is_replaced || is_spent),
                    "{offset} is lost"
                );
                let is_older =
                    |(at, record): &Record| *at < offset && record.starts_with(slot.key());
                assert!(
                    is_replaced || !shown.iter().any(is_older),
                    "what {offset} replaced is back"
                );
            }
        }
        Ok(())
    }

    /// Left alone, the broker ends with live records only, and with no file that it does not use.
    fn settle(&mut self, rig: &mut Rig, starts: &mut [i64]) {
        for who in 0..IDS.len() {
            self.abort(who).into_iter().for_each(|request| _ = rig.call(request).unwrap());
        }
        rig.call(HoldRequest { topics: Vec::new(), ..hold() }).unwrap();
        self.is_held = false;
        let changes = vec![("min.cleanable.dirty.ratio".into(), SettingChange::Set("0".into()))];
        rig.call(AlterTopicRequest {
            name: TOPIC.into(),
            reset: false,
            changes,
            validate_only: false,
        })
        .unwrap();
        (0..3).for_each(|_| rig.wait(MINUTE));
        let segments = |rig: &Rig| rig.on_disk(TOPIC).0;
        let before = segments(rig);
        rig.restart(Restart::WithoutCaches);
        assert_eq!(segments(rig), before);
        self.check(rig, starts).unwrap();
        for (number, start) in (0..).zip(starts) {
            let left = rig.records(number, *start, ReadUncommitted).unwrap();
            let keys: std::collections::BTreeSet<_> =
                left.iter().filter_map(|it| it.1.split_once('=')).map(|it| it.0).collect();
            assert_eq!(
                left.len(),
                if self.policy == CleanupPolicy::Compact { keys.len() } else { 0 }
            );
        }
    }
}
