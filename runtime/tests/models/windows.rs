//! Windows, with the late stream in use.

use std::collections::BTreeMap;

use fastrand::Rng;
use semel::{Keyed, Window};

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
    pub fn tumbling(rng: &mut Rng) -> Self {
        Self::Tumbling { size: rng.i64(1..30) }
    }

    pub fn hopping(rng: &mut Rng) -> Self {
        let hop = rng.i64(1..12);
        Self::Hopping { size: rng.i64(hop..=hop * 3), hop }
    }

    pub fn sliding(rng: &mut Rng) -> Self {
        Self::Sliding { size: rng.i64(0..12) }
    }

    pub fn sessions(rng: &mut Rng) -> Self {
        Self::Sessions { gap: rng.i64(0..12) }
    }

    pub fn any(rng: &mut Rng) -> Self {
        [Self::tumbling, Self::hopping, Self::sliding, Self::sessions][rng.usize(..4)](rng)
    }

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

    pub fn last_time(self, window: Window) -> i64 {
        window.end_ms - i64::from(matches!(self, Self::Tumbling { .. } | Self::Hopping { .. }))
    }

    /// The last time of a record that could change the window.
    pub fn open_until(self, window: Window) -> i64 {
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
        let (finals, updates) = (results("finals"), results("updates"));
        let ids = source.read_on_time(&job).filter_map_values(|id| id);
        shape.apply("finals", ids.clone()).write(&finals);
        shape.apply("updates", ids.clone().every_update()).write(&updates);
        tell_arrivals(ids);

        let mut run = case.start(&job);
        let (watermarks, closed) = run.feed_in_steps(&mut source, &finals, rng);

        let (mut model, mut updated) = (vec![], by_key(run.test.read(&updates).unwrap()));
        for (key, events) in arrivals(&mut run, &source) {
            assert_same("updates", &updated.remove(&key).unwrap(), &shape.updates(&events));
            model.extend(shape.model(&events).into_iter().map(|(window, ids)| {
                (closing_step(&watermarks, shape.open_until(window)), (key, (window, ids)))
            }));
        }
        assert_eq!(updated, BTreeMap::new());
        assert_same_in_any_order("final values and their steps", closed, model);
        source.check_late_stream(&mut run.test);
        assert_eq!(run.test.stored_entries().unwrap(), 0);
    });
}

#[test]
fn tumbling() {
    check(Shape::tumbling);
}

#[test]
fn hopping() {
    check(Shape::hopping);
}

#[test]
fn sliding() {
    check(Shape::sliding);
}

#[test]
fn sessions() {
    check(Shape::sessions);
}
