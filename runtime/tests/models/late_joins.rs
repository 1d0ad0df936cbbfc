//! Joins by event time, with the late streams unused.

use fastrand::Rng;
use semel::{JoinWindow, Keyed};

use crate::cases::*;
use crate::events::*;
use crate::late::*;
use crate::late_windows::{Outcome, group, regroup};
use crate::time_joins::Pair;
use crate::windows::Shape;

#[derive(Clone, Copy, Debug)]
struct Join {
    name: &'static str,
    /// For each side, whether it passes on a record without a match.
    is_outer: [bool; 2],
    /// For each side, how much later a partner may be.
    reach: [i64; 2],
}

impl Join {
    fn all(rng: &mut Rng) -> [Self; 3] {
        let reach = [rng.i64(0..12), rng.i64(0..12)];
        [("inner", [false, false]), ("left", [true, false]), ("outer", [true, true])]
            .map(|(name, is_outer)| Self { name, is_outer, reach })
    }

    fn apply(self, [l, r]: [Keyed<Key, u32>; 2]) -> Keyed<Key, Pair> {
        let window = JoinWindow::between(millis(self.reach[1]), millis(self.reach[0]));
        match self.is_outer {
            [false, _] => l.join(self.name, r, window).map_values(|(l, r)| (Some(l), Some(r))),
            [true, false] => l.left_join(self.name, r, window).map_values(|(l, r)| (Some(l), r)),
            [true, true] => l.outer_join(self.name, r, window),
        }
    }

    /// The last time at which a record could have a partner.
    fn last_time(self, side: usize, event: &Event) -> i64 {
        event.time + self.reach[side]
    }

    /// An outer side takes no more partners for a record after its last time, whether it has had one or not.
    fn has_given_up(self, side: usize, event: &Event, watermark: i64) -> bool {
        self.is_outer[side] && self.last_time(side, event) < watermark
    }

    fn model(self, sides: &[Source; 2], fates: &mut Fates) -> (Vec<[Option<Event>; 2]>, Vec<Kept>) {
        let (mut joined, mut kept, mut counted) = (Vec::new(), Vec::new(), Vec::new());
        for (side, source) in sides.iter().enumerate() {
            for event in &source.sent {
                if event.watermark <= self.last_time(side, event) {
                    counted.push((event.key, (side, *event)));
                } else {
                    fates.note(event, "kept");
                    kept.push(Kept::of(self.name, source, event));
                }
            }
        }
        for records in by_key(counted).into_values() {
            for &(side, event) in &records {
                let span = event.time - self.reach[1 - side]..=self.last_time(side, &event);
                let near = records.iter().filter(|(s, e)| *s != side && span.contains(&e.time));
                let near = near.map(|(_, partner)| *partner);
                let is_missed =
                    |partner: &Event| self.has_given_up(1 - side, partner, event.watermark);
                if near.clone().any(|partner| is_missed(&partner)) {
                    fates.note(&event, "missed a partner");
                    kept.push(Kept::of(self.name, &sides[side], &event));
                } else {
                    fates.note(&event, "counts");
                }
                // A record whose partners were all given up is kept as late, and not called unmatched.
                let in_time = near.filter(|it| !self.has_given_up(side, &event, it.watermark));
                if self.is_outer[side] && in_time.clone().count() == 0 {
                    joined.push([0, 1].map(|s| (s == side).then_some(event)));
                }
                if side == 0 {
                    let partners = in_time.filter(|partner| !is_missed(partner));
                    joined.extend(partners.map(|partner| [Some(event), Some(partner)]));
                }
            }
        }
        (joined, kept)
    }
}

fn two_streams(rng: &mut Rng) -> [Source; 2] {
    [("left", 3), ("right", 2)].map(|(name, count)| Source::stream(name, count, rng).often_late())
}

fn ids([l, r]: [Option<Event>; 2]) -> (Key, Pair) {
    (l.or(r).unwrap().key, (l.map(|l| l.id), r.map(|r| r.id)))
}

#[test]
fn inner_left_and_outer_joins_of_streams() {
    let mut fates = Fates::default();
    for_each_case(|case, rng| {
        let (job, joins, mut sides) = (case.job(rng), Join::all(rng), two_streams(rng));
        println!("{joins:?}");
        let streams = sides.each_ref().map(|side| side.read_ids(&job));
        let output = |join: Join| results(&format!("{}-joined", join.name));
        joins.iter().for_each(|&join| join.apply(streams.clone()).write(&output(join)));

        let mut run = case.start(&job);
        run.feed_all(&mut sides, case.rounds() / 2, rng);

        let mut kept = Vec::new();
        for join in joins {
            let (joined, too_late) = join.model(&sides, &mut fates);
            let model = joined.into_iter().map(ids).collect();
            assert_same_in_any_order(join.name, run.test.read(&output(join)).unwrap(), model);
            kept.extend(too_late);
        }
        assert_kept(&mut run, kept);
        assert_eq!(run.test.stored_entries().unwrap(), 0);
    });
    fates.assert_include(&["counts", "missed a partner", "kept"]);
}

#[test]
fn a_window_after_a_join() {
    let (mut join_fates, mut fates) = (Fates::default(), Fates::default());
    for_each_case(|case, rng| {
        let (job, out, mut sides) = (case.job(rng), results("out"), two_streams(rng));
        let (join, shape) = (Join::all(rng)[rng.usize(..3)], Shape::tumbling(rng));
        println!("{join:?}, {shape:?}");
        // It differs from pair to pair, and its low digits pick the group.
        let digest = |(l, r): Pair| l.unwrap_or(9999) + r.map_or(0, |r| r + 1) * 1_000_000;
        let joined = join.apply(sides.each_ref().map(|side| side.read_ids(&job)));
        shape.apply("window", regroup(joined.map_values(digest))).write(&out);

        let mut run = case.start(&job);
        run.feed_all(&mut sides, case.rounds() / 2, rng);

        let (joined, mut kept) = join.model(&sides, &mut join_fates);
        let as_event = |pair: [Option<Event>; 2]| {
            let (time, watermark) = match pair {
                [Some(l), Some(r)] => (l.time.max(r.time), l.watermark.max(r.watermark)),
                [Some(l), None] => (join.last_time(0, &l), i64::MIN),
                [None, r] => (join.last_time(1, &r.unwrap()), i64::MIN),
            };
            let (id, is_late) = (digest(ids(pair).1), time < watermark);
            Event { key: group(id), id, time, watermark, is_late, ..sides[0].sent[0] }
        };
        let model =
            Outcome::of(shape, &Vec::from_iter(joined.iter().copied().map(as_event)), &mut fates);
        assert_same_in_any_order("windows", run.test.read(&out).unwrap(), model.windows);
        let found = Kept::read(&mut run);
        for result in model.kept {
            // Of a pair, the record that was read last is kept.
            let pair = joined.iter().find(|&&pair| digest(ids(pair).1) == result.id).unwrap();
            let either =
                [0, 1].map(|side| Kept::place("window", &sides[side], &pair[side].unwrap()));
            let its_own = Vec::from_iter(found.iter().filter(|it| either.contains(&it.at())));
            assert!(!its_own.is_empty(), "neither of {either:?} is kept");
            kept.extend(its_own.into_iter().cloned());
        }
        // A record is kept once for a step, however many of its pairs were too late.
        kept.sort();
        kept.dedup();
        assert_same_in_any_order("kept as late", found, kept);
        assert_eq!(run.test.stored_entries().unwrap(), 0);
    });
    join_fates.assert_include(&["counts", "kept"]);
    fates.assert_include(&["counts", "kept"]);
}

/// The versions of a key that take effect, in order. A late one does so at its watermark.
fn history(mut versions: Vec<Event>, fates: &mut Fates) -> Vec<Event> {
    versions.sort_by_key(|version| (version.place(), version.time, version.offset));
    let mut history = Vec::<Event>::new();
    for version in versions {
        if history.last().is_some_and(|last| last.time > version.time) {
            fates.note(&version, "version is outdated");
        } else {
            fates.note(&version, "version counts");
            history.push(version);
        }
    }
    history
}

#[test]
fn a_join_as_of_event_time() {
    let mut fates = Fates::default();
    for_each_case(|case, rng| {
        let (job, out) = (case.job(rng), results::<Pair>("joined"));
        let sides = [Source::stream("records", 3, rng), Source::table("versions", 2, rng)];
        let mut sides = sides.map(Source::often_late);
        let [records, versions] = sides.each_ref().map(|side| side.read_timed(&job).0);
        records.join_as_of("as-of", versions).write(&out);

        let mut run = case.start(&job);
        run.feed_all(&mut sides, case.rounds() / 2, rng);

        let [records, versions] = &sides;
        let late_versions = versions.sent.iter().filter(|version| version.is_late);
        let mut kept = Vec::from_iter(late_versions.map(|it| Kept::of("as-of", versions, it)));
        let (mut histories, mut model) = (versions.by_key(), Vec::new());
        histories.values_mut().for_each(|all| *all = history(all.clone(), &mut fates));
        for record in &records.sent {
            let mut history = histories.get(&record.key).into_iter().flatten();
            let row = history.rfind(|it| (it.place(), it.time) <= (record.place(), record.time));
            if row.is_some_and(|row| row.time > record.time) {
                fates.note(record, "record is kept");
                kept.push(Kept::of("as-of", records, record));
            } else {
                fates.note(record, "record counts");
                model.push((record.key, (record.value(), row.and_then(Event::value))));
            }
        }
        assert_same_in_any_order("joined", run.test.read(&out).unwrap(), model);
        assert_kept(&mut run, kept);
        let live_rows = histories.values().filter_map(|history| history.last()?.value()).count();
        assert_eq!(run.test.stored_entries().unwrap(), 2 * live_rows, "each row and its time");
    });
    fates.assert_include(&[
        "record counts",
        "record is kept",
        "version counts",
        "version is outdated",
    ]);
}
