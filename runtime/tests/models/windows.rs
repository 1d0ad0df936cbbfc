//! Windows and deduplication.

use std::collections::BTreeMap;

use fastrand::Rng;
use semel::{Clock, Keyed, Window};

use crate::cases::*;
use crate::events::*;

/// A window, and the ids of its records.
pub type Filled = (Window, Vec<u32>);

#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Tumbling { size: i64 },
    Hopping { size: i64, hop: i64 },
    Sliding { size: i64 },
    Sessions { gap: i64 },
}

impl Shape {
    pub fn apply(self, name: &str, ids: Keyed<Key, u32>) -> Keyed<Key, Filled> {
        let add = |ids: &mut Vec<u32>, id: &u32| ids.push(*id);
        let merge = |ids: &mut Vec<u32>, later: Vec<u32>| ids.extend(later);
        let filled = match self {
            Self::Tumbling { size } => ids.tumbling(millis(size)).fold(name, vec![], add),
            Self::Hopping { size, hop } => {
                ids.hopping(millis(size), millis(hop)).fold(name, vec![], add)
            }
            Self::Sliding { size } => ids.sliding(millis(size)).fold(name, vec![], add, merge),
            Self::Sessions { gap } => ids.sessions(millis(gap)).fold(name, vec![], add, merge),
        };
        filled.map_values(|(window, mut ids)| {
            ids.sort();
            (window, ids)
        })
    }

    /// The windows that one key's events make.
    pub fn model(self, events: &[Event]) -> BTreeMap<Window, Vec<u32>> {
        let times = events.iter().map(|event| event.time);
        let is_any_in = |from, to| events.iter().any(|e| from <= e.time && e.time <= to);
        let mut bounds: Vec<(i64, i64)> = match self {
            Self::Tumbling { size } => return Self::Hopping { size, hop: size }.model(events),
            Self::Hopping { size, hop } => (times.flat_map(|time| time - size + 1..=time))
                .filter(|start| start % hop == 0)
                .map(|start| (start, start + size))
                .collect(),
            Self::Sliding { size } => {
                times.flat_map(|time| [(time - size, time), (time + 1, time + 1 + size)]).collect()
            }
            Self::Sessions { gap } => {
                let ends: Vec<_> = times.clone().filter(|t| !is_any_in(t + 1, t + gap)).collect();
                let end = |start| *ends.iter().filter(|&&end| end >= start).min().unwrap();
                times.filter(|t| !is_any_in(t - gap, t - 1)).map(|t| (t, end(t))).collect()
            }
        };
        bounds.sort();
        bounds.dedup();
        let fill = |(start_ms, end_ms)| {
            let window = Window { start_ms, end_ms };
            let last = self.last_time(window);
            let inside = events.iter().filter(|e| start_ms <= e.time && e.time <= last);
            let mut ids: Vec<_> = inside.map(|event| event.id).collect();
            ids.sort();
            (!ids.is_empty()).then_some((window, ids))
        };
        bounds.into_iter().filter_map(fill).collect()
    }

    fn last_time(self, window: Window) -> i64 {
        window.end_ms - i64::from(matches!(self, Self::Tumbling { .. } | Self::Hopping { .. }))
    }

    /// The last time of a record that could change the window.
    fn open_until(self, window: Window) -> i64 {
        self.last_time(window) + if let Self::Sessions { gap } = self { gap } else { 0 }
    }

    /// After each event, the windows that it has made or changed.
    fn updates(self, arrivals: &[Event]) -> Vec<Filled> {
        let (mut updates, mut before) = (Vec::new(), BTreeMap::new());
        for count in 1..=arrivals.len() {
            let after = self.model(&arrivals[..count]);
            let changed = after.iter().filter(|&(window, ids)| before.get(window) != Some(ids));
            updates.extend(changed.map(|(window, ids)| (*window, ids.clone())));
            before = after;
        }
        updates
    }
}

/// Partitions have no order between them, so the job tells in which order each key's records came.
fn tell_arrivals(ids: Keyed<Key, u32>) {
    let arrivals = ids.process_with(|id, cx| {
        cx.emit((*cx.key(), id));
        Ok(())
    });
    arrivals.into_keyed().write(&results::<u32>("arrivals"));
}

fn arrivals(run: &mut Run, source: &Source) -> BTreeMap<Key, Vec<Event>> {
    let ids = run.test.read_values(&results::<u32>("arrivals")).unwrap();
    let on_time = source.sent.iter().filter(|event| !event.is_late).map(|event| event.id);
    assert_same_in_any_order("on time", ids.clone(), on_time.collect());
    by_key(ids.into_iter().map(|id| source.sent[id as usize]).map(|event| (event.key, event)))
}

fn check(pick: fn(&mut Rng) -> Shape) {
    for_each_case(|case, rng| {
        let (shape, job) = (pick(rng), case.job(rng));
        println!("{shape:?}");
        let mut source = Source::stream("in", rng.usize(1..=3), rng);
        let (finals, updates, late) = (results("finals"), results("updates"), results("late"));
        let (on_time, too_old) = source.read_timed(&job);
        let ids = on_time.filter_map_values(|id| id);
        too_old.write(&late);
        shape.apply("finals", ids.clone()).write(&finals);
        shape.apply("updates", ids.clone().every_update()).write(&updates);
        tell_arrivals(ids);

        let (mut run, mut watermarks, mut closed) = (case.start(&job), vec![], vec![]);
        for step in 0..=case.rounds() {
            if step < case.rounds() {
                let batch = source.generate(case.batch, step, rng);
                run.step(&[(&source, &batch)]);
                watermarks.push(source.watermark());
            } else {
                run.test.finish().unwrap();
                watermarks.push(i64::MAX);
            }
            closed.extend(run.test.read(&finals).unwrap().into_iter().map(|found| (step, found)));
        }

        let (mut model, mut updated) = (vec![], by_key(run.test.read(&updates).unwrap()));
        for (key, events) in arrivals(&mut run, &source) {
            assert_same("updates", &updated.remove(&key).unwrap(), &shape.updates(&events));
            model.extend(shape.model(&events).into_iter().map(|(window, ids)| {
                (closing_step(&watermarks, shape.open_until(window)), (key, (window, ids)))
            }));
        }
        assert_eq!(updated, BTreeMap::new());
        assert_same_in_any_order("final values and their steps", closed, model);
        let model = source.sent.iter().filter(|e| e.is_late).map(|e| (e.key, e.value()));
        assert_same_in_any_order("late", run.test.read(&late).unwrap(), model.collect());
        assert_eq!(run.test.stored_entries().unwrap(), 0);
    });
}

#[test]
fn tumbling() {
    check(|rng| Shape::Tumbling { size: rng.i64(1..30) });
}

#[test]
fn hopping() {
    check(|rng| {
        let hop = rng.i64(1..12);
        Shape::Hopping { size: rng.i64(hop..=hop * 3), hop }
    });
}

#[test]
fn sliding() {
    check(|rng| Shape::Sliding { size: rng.i64(0..12) });
}

#[test]
fn sessions() {
    check(|rng| Shape::Sessions { gap: rng.i64(0..12) });
}

#[test]
fn deduplication_by_event_time() {
    for_each_case(|case, rng| {
        let (horizon, job, passed) = (rng.i64(0..15), case.job(rng), results("passed"));
        let mut source = Source::stream("in", rng.usize(1..=3), rng);
        let ids = source.read_timed(&job).0.filter_map_values(|id| id);
        ids.clone().deduplicate("seen", Clock::Event, millis(horizon)).write(&passed);
        tell_arrivals(ids);

        let mut run = case.start(&job);
        for step in 0..case.rounds() {
            let batch = source.generate(case.batch, step, rng);
            run.step(&[(&source, &batch)]);
        }
        run.test.finish().unwrap();

        let mut model = Vec::new();
        for (key, events) in arrivals(&mut run, &source) {
            let mut times = Vec::<i64>::new();
            for event in events {
                if times.iter().all(|time| (time - event.time).abs() > horizon) {
                    times.push(event.time);
                    model.push((key, event.id));
                }
            }
        }
        assert_same_in_any_order("passed", run.test.read(&passed).unwrap(), model);
        assert_eq!(run.test.stored_entries().unwrap(), 0);
    });
}

#[test]
fn deduplication_by_the_wall_clock() {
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
