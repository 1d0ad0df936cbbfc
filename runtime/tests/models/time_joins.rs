//! Joins by event time, with the late streams in use. Each result is compared together with the step that brought it.

use fastrand::Rng;
use semel::{JoinWindow, Topic};

use crate::cases::*;
use crate::events::*;

pub type Pair = (Option<u32>, Option<u32>);
type Found = Vec<(usize, (Key, Pair))>;

/// The records of two topics with one key that match, and those that match nothing.
pub fn outer_join(
    [left, right]: &[Source; 2],
    (before, after): (i64, i64),
) -> Vec<(Option<Event>, Option<Event>)> {
    let (lefts, rights, mut joined) = (left.on_time(), right.on_time(), Vec::new());
    let is_near = |l: &Event, r: &Event| l.time - before <= r.time && r.time <= l.time + after;
    for l in lefts.values().flatten() {
        let near = rights.get(&l.key).into_iter().flatten().filter(|r| is_near(l, r));
        joined.extend(near.clone().map(|r| (Some(*l), Some(*r))));
        joined.extend((near.count() == 0).then_some((Some(*l), None)));
    }
    for r in rights.values().flatten() {
        let is_alone = !lefts.get(&r.key).into_iter().flatten().any(|l| is_near(l, r));
        joined.extend(is_alone.then_some((None, Some(*r))));
    }
    joined
}

/// Feeds one side or both at random, and finishes. Returns the results, and the watermark after each step.
fn feed<const N: usize>(
    (case, run): (Case, &mut Run),
    sides: &mut [Source; 2],
    outputs: &[Topic<Key, Pair>; N],
    rng: &mut Rng,
) -> ([Found; N], Vec<i64>) {
    let (mut found, mut watermarks) = ([const { Vec::new() }; N], Vec::new());
    let mut rounds_left = [case.rounds().div_ceil(2).max(2); 2];
    while watermarks.last() != Some(&i64::MAX) {
        let step = watermarks.len();
        let mut fed: Vec<_> = (0..2).filter(|&side| rounds_left[side] > 0).collect();
        if fed.len() == 2 && (step == 0 || rng.u8(..4) > 0) {
            fed.remove(rng.usize(..2));
        }
        let batches: Vec<_> =
            fed.iter().map(|&s| sides[s].generate(case.batch, step, rng)).collect();
        fed.iter().for_each(|&side| rounds_left[side] -= 1);
        if fed.is_empty() {
            run.test.finish().unwrap();
            watermarks.push(i64::MAX);
        } else {
            run.step(&Vec::from_iter(fed.iter().zip(&batches).map(|(&s, b)| (&sides[s], &b[..]))));
            watermarks.push(sides[0].watermark().min(sides[1].watermark()));
        }
        for (found, output) in found.iter_mut().zip(outputs) {
            found.extend(run.test.read(output).unwrap().into_iter().map(|pair| (step, pair)));
        }
    }
    sides.iter().for_each(|side| side.check_late_stream(&mut run.test));
    (found, watermarks)
}

#[test]
fn inner_left_and_outer_joins_of_streams() {
    for_each_case(|case, rng| {
        let (job, before, after) = (case.job(rng), rng.i64(0..10), rng.i64(0..10));
        let mut sides = [Source::stream("left", 3, rng), Source::stream("right", 2, rng)];
        let [l, r] =
            sides.each_ref().map(|side| side.read_on_time(&job).filter_map_values(|id| id));
        let (window, outputs) = (
            JoinWindow::between(millis(before), millis(after)),
            ["inner", "left-joined", "outer"].map(results::<Pair>),
        );
        let inner = l.clone().join("inner", r.clone(), window);
        inner.map_values(|(l, r)| (Some(l), Some(r))).write(&outputs[0]);
        let left = l.clone().left_join("left", r.clone(), window);
        left.map_values(|(l, r)| (Some(l), r)).write(&outputs[1]);
        l.outer_join("outer", r, window).write(&outputs[2]);

        let mut run = case.start(&job);
        let ([inner, left, outer], watermarks) = feed((case, &mut run), &mut sides, &outputs, rng);

        let expected = |(l, r): (Option<Event>, Option<Event>)| {
            let step = match (l, r) {
                (Some(l), Some(r)) => l.step.max(r.step),
                (Some(l), None) => closing_step(&watermarks, l.time + after),
                (None, r) => closing_step(&watermarks, r.unwrap().time + before),
            };
            (step, (l.or(r).unwrap().key, (l.map(|l| l.id), r.map(|r| r.id))))
        };
        let mut model: Found =
            outer_join(&sides, (before, after)).into_iter().map(expected).collect();
        assert_same_in_any_order("outer", outer, model.clone());
        model.retain(|(_, (_, (l, _)))| l.is_some());
        assert_same_in_any_order("left", left, model.clone());
        model.retain(|(_, (_, (_, r)))| r.is_some());
        assert_same_in_any_order("inner", inner, model);
        assert_eq!(run.test.stored_entries().unwrap(), 0);
    });
}

#[test]
fn a_join_as_of_event_time() {
    for_each_case(|case, rng| {
        let (job, outputs) = (case.job(rng), [results::<Pair>("joined")]);
        let mut sides = [Source::stream("records", 3, rng), Source::table("versions", 2, rng)];
        let [records, versions] = sides.each_ref().map(|side| side.read_on_time(&job));
        records.join_as_of("as-of", versions).write(&outputs[0]);

        let mut run = case.start(&job);
        let ([found], watermarks) = feed((case, &mut run), &mut sides, &outputs, rng);

        let versions = sides[1].on_time();
        let value_at = |key: &Key, time: i64| {
            let earlier = versions.get(key)?.iter().filter(|version| version.time <= time);
            earlier.max_by_key(|version| (version.time, version.id))?.value()
        };
        let model = sides[0].on_time().into_values().flatten().map(|e| {
            (closing_step(&watermarks, e.time), (e.key, (e.value(), value_at(&e.key, e.time))))
        });
        assert_same_in_any_order("joined", found, model.collect());
        let live_rows = versions.keys().filter_map(|key| value_at(key, i64::MAX)).count();
        assert_eq!(run.test.stored_entries().unwrap(), 2 * live_rows, "each row and its time");
    });
}
