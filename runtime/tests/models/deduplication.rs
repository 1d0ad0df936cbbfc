//! Deduplication, on both clocks.

use std::collections::BTreeMap;

use semel::Clock;

use crate::cases::*;
use crate::events::*;
use crate::late::*;

/// The events of a key that are passed on, and those that are kept as late.
fn model(
    mut events: Vec<Event>,
    partitions: usize,
    horizon: i64,
    fates: &mut Fates,
) -> [Vec<Event>; 2] {
    if partitions > 1 {
        events.sort_by_key(|event| (event.place(), event.time, event.partition, event.offset));
    }
    let (mut passed, mut kept) = (Vec::<Event>::new(), Vec::new());
    for event in events {
        let mut near = passed.iter().filter(|first| (first.time - event.time).abs() <= horizon);
        // A record is remembered for as long as one that counts could be its duplicate.
        let is_known = near.any(|first| event.watermark <= first.time + 2 * horizon);
        match (is_known, event.watermark <= event.time + horizon) {
            (true, true) => fates.note(&event, "duplicate"),
            (true, false) => fates.note(&event, "duplicate beyond the horizon"),
            (false, true) => {
                fates.note(&event, "passed");
                passed.push(event);
            }
            (false, false) => {
                fates.note(&event, "kept");
                kept.push(event);
            }
        }
    }
    [passed, kept]
}

fn check_with_late_stream(partitions: usize) {
    for_each_case(|case, rng| {
        let (horizon, job, passed) = (rng.i64(0..15), case.job(rng), results("passed"));
        let mut source = Source::stream("in", partitions, rng);
        let ids = source.read_on_time(&job).filter_map_values(|id| id);
        ids.deduplicate("seen", Clock::Event, millis(horizon)).write(&passed);

        let mut run = case.start(&job);
        let (watermarks, found) = run.feed_in_steps(&mut source, &passed, rng);

        let model = source.on_time().into_values().flat_map(|events| {
            let [passed, _] = model(events, partitions, horizon, &mut Fates::default());
            passed
        });
        let model = model.map(|e| {
            (
                if partitions == 1 { e.step } else { closing_step(&watermarks, e.time) },
                (e.key, e.id),
            )
        });
        assert_same_in_any_order("passed, and their steps", found, model.collect());
        source.check_late_stream(&mut run.test);
        assert_eq!(run.test.stored_entries().unwrap(), 0);
    });
}

#[test]
fn one_partition_goes_on_at_once() {
    check_with_late_stream(1);
}

#[test]
fn several_partitions_wait_for_the_watermark() {
    check_with_late_stream(3);
}

fn check_with_late_records(partitions: usize) {
    let mut fates = Fates::default();
    for_each_case(|case, rng| {
        let (horizon, job, out) = (rng.i64(0..15), case.job(rng), results("passed"));
        println!("horizon {horizon}");
        let mut source = Source::stream("in", partitions, rng).often_late();
        source.read_ids(&job).deduplicate("seen", Clock::Event, millis(horizon)).write(&out);

        let mut run = case.start(&job);
        run.feed(&mut source, rng);

        let (mut found, mut kept) = (by_key(run.test.read(&out).unwrap()), Vec::new());
        for (key, events) in source.by_key() {
            let [passed, too_late] = model(events, partitions, horizon, &mut fates);
            let passed = Vec::from_iter(passed.iter().map(|event| event.id));
            assert_same("passed", &found.remove(&key).unwrap_or_default(), &passed);
            kept.extend(too_late.iter().map(|event| Kept::of("seen", &source, event)));
        }
        assert_eq!(found, BTreeMap::new());
        assert_kept(&mut run, kept);
        assert_eq!(run.test.stored_entries().unwrap(), 0);
    });
    fates.assert_include(&["passed", "duplicate", "duplicate beyond the horizon", "kept"]);
}

#[test]
fn late_records_of_one_partition() {
    check_with_late_records(1);
}

#[test]
fn late_records_of_several_partitions() {
    check_with_late_records(3);
}

#[test]
fn by_the_wall_clock() {
    // Steps are an hour apart, so a key is remembered for the two after its own.
    let (hour, horizon) = (millis(3_600_000), millis(9_000_000));
    for_each_case(|case, rng| {
        let (job, passed) = (case.job(rng), results("passed"));
        let mut source = Source::stream("in", 1, rng);
        job.read_keyed(&source.topic()).deduplicate("seen", Clock::Wall, horizon).write(&passed);

        // An interval between rounds does not hold back the first one after an hour.
        let (mut test, mut passed_in) = (case.start(&job).test, BTreeMap::new());
        for step in 0..case.rounds() {
            let mut model = source.generate(case.batch, step, rng);
            test.send_all(&source.topic(), model.iter().map(Event::input)).unwrap();
            passed_in.retain(|_, passed| *passed + 2 >= step);
            model.retain(|e| *passed_in.entry(e.key).or_insert(step) == step);
            model.sort_by_key(|event| event.key);
            model.dedup_by_key(|event| event.key);
            let model = model.iter().map(|event| (event.key, event.id)).collect();
            assert_same_in_any_order("passed", test.read(&passed).unwrap(), model);
            test.advance(hour).unwrap();
        }
        test.advance(horizon).unwrap();
        assert_eq!(test.stored_entries().unwrap(), 0);
    });
}
