//! Joins on a foreign key, ranked groups, and changes with their old rows.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use fastrand::Rng;
use semel::testing::{Input, TestDriver};
use semel::{Change, ErrorKind, Job, Runtime, Table, Topic};

use crate::cases::*;
use crate::events::*;
use crate::tables::{Mirror, Rows, group, rows};

/// Some rows name none, and some a row that does not exist or the null key.
fn named(id: u32) -> Option<Key> {
    match id % 9 {
        0 => None,
        1 => Some(None),
        2 => Some(Some(u32::MAX)),
        _ => Some(Some(id / 40 + id % 3)),
    }
}

fn left_joined(left: &Rows<u32>, right: &Rows<u32>) -> Vec<(Key, (u32, Option<u32>))> {
    let partner = |id| right.get(&named(id)?).copied();
    left.iter().map(|(&key, &id)| (key, (id, partner(id)))).collect()
}

/// Feeds the sides alone and together, and checks after each step.
fn feed_and_check(
    (case, rng): (Case, &mut Rng),
    job: &Job,
    sides: &mut [Source; 2],
    mut check: impl FnMut(&mut Run, [Rows<u32>; 2]),
) {
    let mut run = case.start(job);
    for step in 0..case.rounds().max(3) {
        let fed = &[&[0][..], &[1], &[0, 1], &[0], &[1]][step % 5];
        let batches = Vec::from_iter(fed.iter().map(|&s| sides[s].generate(case.batch, step, rng)));
        run.step(&Vec::from_iter(fed.iter().zip(&batches).map(|(&s, b)| (&sides[s], &b[..]))));
        check(&mut run, sides.each_ref().map(rows));
    }
    for side in sides {
        let last = |key| side.sent.iter().rfind(|event| event.key == key).unwrap();
        let deletions =
            rows(side).into_keys().map(|key| Event { is_tombstone: true, ..*last(key) });
        run.test.send_all(&side.topic(), deletions.map(|it| it.input())).unwrap();
    }
    assert_eq!(run.test.stored_entries().unwrap(), 0);
}

#[test]
fn joins_on_a_foreign_key() {
    for_each_case(|case, rng| {
        let job = case.job(rng);
        let mut sides = [Source::table("a", 3, rng), Source::table("b", 2, rng)];
        let [a, b] = sides.each_ref().map(|s| job.read_table(s.topic().name(), &s.topic()));
        let mut inner = Mirror::of(a.join_on("inner", &b, |_, &id| named(id)), "inner");
        let mut left = Mirror::of(a.left_join_on("left", &b, |_, &id| named(id)), "left");
        let mut own = Mirror::of(a.left_join_on("own", &a, |_, &id| named(id)), "own");
        // Its right side is further from the input than its left.
        let deep = b.left_join_on("deep", &inner.table, |_, &id| named(id));
        let mut deep = Mirror::of(deep, "deep");

        feed_and_check((case, rng), &job, &mut sides, |run, [a, b]| {
            let all = left_joined(&a, &b);
            let matched = all.iter().filter_map(|&(key, (id, row))| Some((key, (id, row?))));
            let matched = BTreeMap::from_iter(matched);
            let partner = |id| matched.get(&named(id)?).copied();
            deep.check(run, b.iter().map(|(&key, &id)| (key, (id, partner(id)))));
            own.check(run, left_joined(&a, &a));
            inner.check(run, matched);
            left.check(run, all);
        });
    });
}

#[test]
fn ranked_groups_and_old_rows() {
    for_each_case(|case, rng| {
        let (job, changes) = (case.job(rng), results::<Change<u32>>("changes"));
        let mut sides = [Source::table("a", 3, rng), Source::table("b", 2, rng)];
        let [a, _] = sides.each_ref().map(|s| job.read_table(s.topic().name(), &s.topic()));
        let grouped = || a.group_by(|_, &id| (group(id), id));
        let mut least = Mirror::of(grouped().min("least", |&id| -i64::from(id % 50)), "least");
        let mut most = Mirror::of(grouped().max("most", |&id| f64::from(id % 50) - 9.5), "most");
        let mut top = Mirror::of(grouped().top_n("top", 3, |&id| id % 4), "top");
        let mut all = Mirror::of(grouped().collect("all"), "all");
        a.changes_with_old().write(&changes);

        let mut copy = Rows::new();
        feed_and_check((case, rng), &job, &mut sides, |run, [a, _]| {
            let groups = by_key(a.values().map(|&id| (group(id), id)));
            let largest = || {
                groups.iter().map(|(&key, ids)| (key, ids.iter().map(|id| id % 50).max().unwrap()))
            };
            least.check(run, largest().map(|(key, it)| (key, -i64::from(it))));
            most.check(run, largest().map(|(key, it)| (key, f64::from(it) - 9.5)));
            all.check(run, groups.clone());
            let first = groups.into_iter().map(|(key, mut ids)| {
                // A stable sort, so ties stay in the order of their rows' keys.
                ids.sort_by_key(|id| Reverse(id % 4));
                ids.truncate(3);
                (key, ids)
            });
            top.check(run, first);
            for (key, Change { old, new }) in run.test.read(&changes).unwrap() {
                assert!(old.or(new).is_some());
                assert_eq!(copy.remove(&key), old);
                copy.extend(new.map(|new| (key, new)));
            }
            assert_eq!(copy, a);
        });
    });
}

fn numbers(name: &str) -> Topic<u32, u32> {
    Topic::text(name).partitions(1)
}

/// Each line names a product, and the total is that of their prices.
fn shop(job: &Job) -> (Table<u32, (u32, u32)>, Table<(), u64>) {
    let (lines, prices) = (numbers("lines"), numbers("prices"));
    let (lines, prices) = (job.read_table("lines", &lines), job.read_table("prices", &prices));
    let priced = lines.join_on("priced", &prices, |_, &product| Some(product));
    let total = priced.group_by(|_, &(_, price)| ((), price)).sum("total", |&it| u64::from(it));
    (priced, total)
}

#[test]
fn a_change_that_many_rows_name_takes_several_rounds_and_survives_crashes() {
    for (seed, is_through_topics) in [(1, false), (2, false), (3, true), (4, true)] {
        let (job, rng) = (Job::new("job"), &mut Rng::with_seed(seed));
        let (priced, total) = shop(&job);
        let configure = move |runtime: Runtime| {
            let runtime = runtime.shards(3).max_round_bytes(8 << 10);
            if is_through_topics { runtime.through_topics() } else { runtime }
        };
        let mut test = TestDriver::start_with(&job, configure).unwrap();
        let mut lines = Vec::from_iter((0..400).map(|line| (line, line % 2)));
        test.send_all(&numbers("lines"), lines.clone()).unwrap();
        let before = test.stats().unwrap().rounds_committed;
        test.send_all(&numbers("prices"), [(0, 1), (1, 2)]).unwrap();
        assert!(test.stats().unwrap().rounds_committed - before > 5);

        test.crash_at_random(seed);
        for price in [10, 20, 30] {
            test.crash().unwrap();
            test.send_all(&numbers("prices"), [(0, price), (1, price + 1)]).unwrap();
            lines.iter_mut().for_each(|line| line.1 ^= u32::from(rng.u8(..8) == 0));
            test.send_all(&numbers("lines"), lines.iter().copied()).unwrap();
            test.restart().unwrap();
            let model = lines.iter().map(|&(line, product)| (line, (product, price + product)));
            assert_same("priced", &test.entries(&priced).unwrap(), &Vec::from_iter(model.clone()));
            let sum = model.map(|(_, (_, price))| u64::from(price)).sum();
            assert_eq!(test.get(&total, &()).unwrap(), Some(sum));
        }
    }
}

#[test]
fn an_answer_for_a_key_that_a_row_has_left_is_dropped() {
    let (job, changes) = (Job::new("job"), Topic::<u32, (u32, u32)>::json("changes"));
    shop(&job).0.write(&changes);
    let configure = |runtime: Runtime| runtime.shards(4).max_round_bytes(1).through_topics();
    let mut test = TestDriver::start_with(&job, configure).unwrap();
    test.send_all(&numbers("prices"), (0..8).map(|product| (product, product * 10))).unwrap();
    test.send_all(&numbers("lines"), (0..64).map(|turn| (turn % 2, turn / 2 % 8))).unwrap();
    let written = test.read(&changes).unwrap();
    assert!(written.iter().all(|&(_, (product, price))| price == product * 10), "{written:?}");
    assert_eq!(BTreeMap::from_iter(written), [(0, (7, 70)), (1, (7, 70))].into());
}

#[test]
fn a_row_that_comes_and_goes_within_a_round_is_never_joined() {
    let job = Job::new("job");
    let (priced, _) = shop(&job);
    let mut test = TestDriver::start(&job).unwrap();
    test.crash().unwrap();
    test.send_all(&numbers("prices"), [Input::new(1, 5), Input::tombstone(1)]).unwrap();
    test.send(&numbers("lines"), 7, 1).unwrap();
    test.restart().unwrap();
    assert_eq!(test.entries(&priced).unwrap(), []);
}

#[test]
fn new_and_rebuilt_views_are_filled_and_pass_on_their_old_rows() {
    let changes = Topic::<(), Change<Vec<u32>>>::json("changes");
    let version = |number: u32| {
        let job = Job::new("job");
        let lines = job.read_table("lines", &numbers("lines"));
        let prices = job.read_table("prices", &numbers("prices"));
        let top = (number > 0).then(|| {
            let priced = lines.join_on("priced", &prices, move |_, product| Some(product * number));
            let top = priced.group_by(|_, &(_, price)| ((), price)).top_n("top", 2, |&it| it);
            top.changes_with_old().write(&changes);
            job.rebuild_store("priced", &format!("version {number}"));
            top
        });
        (job, top)
    };
    let mut test = TestDriver::start(&version(0).0).unwrap();
    test.send_all(&numbers("prices"), (0..10).map(|product| (product, product * 10))).unwrap();
    test.send_all(&numbers("lines"), [(1, 1), (2, 2), (3, 3)]).unwrap();
    test.restart_as(&version(1).0).unwrap();
    let (job, top) = version(2);
    test.crash().unwrap();
    test.send(&numbers("prices"), 2, 99).unwrap();
    test.restart_as(&job).unwrap();
    assert_eq!(test.get(&top.unwrap(), &()).unwrap(), Some(vec![99, 60]));
    let lists = [None, Some(vec![30, 20]), Some(vec![60, 40]), Some(vec![99, 60])];
    let model = lists.windows(2).map(|it| Change { old: it[0].clone(), new: it[1].clone() });
    let mut found = test.read_values(&changes).unwrap();
    // The rebuilt rows of `priced` come by once more, and change nothing.
    found.retain(|change| change.old != change.new);
    assert_eq!(found, Vec::from_iter(model));
}

#[test]
fn a_change_below_the_top_is_not_passed_on() {
    let (job, tops) = (Job::new("job"), Topic::<(), Vec<u32>>::json("tops"));
    let plays = job.read_table("plays", &numbers("plays"));
    plays.group_by(|_, &plays| ((), plays)).top_n("top", 2, |&plays| plays).write(&tops);
    let mut test = TestDriver::start(&job).unwrap();
    test.send_all(&numbers("plays"), (0..100).map(|song| (song, song * 10))).unwrap();
    assert_eq!(test.read_values(&tops).unwrap().pop(), Some(vec![990, 980]));
    test.send_all(&numbers("plays"), [Input::new(5, 979), Input::tombstone(97)]).unwrap();
    assert_eq!(test.read_values(&tops).unwrap(), [[0; 0]; 0]);
    test.send_all(&numbers("plays"), [Input::tombstone(99)]).unwrap();
    assert_eq!(test.read_values(&tops).unwrap(), [[980, 979]]);
}

#[test]
fn a_stream_meets_such_a_join_only_if_that_is_loaded_first() {
    let (orders, joined) = (numbers("orders"), Topic::json("joined"));
    let job = Job::new("job");
    job.read_keyed(&orders).left_join_table(&shop(&job).0).write(&joined);
    let error = TestDriver::start(&job).unwrap_err();
    assert!(
        error.kind() == ErrorKind::Invalid && error.to_string().contains("load_first"),
        "{error}"
    );

    let job = Job::new("job");
    job.read_keyed(&orders).left_join_table(&shop(&job).0.load_first()).write(&joined);
    let mut test = TestDriver::start_with(&job, |it| it.max_round_bytes(8 << 10)).unwrap();
    test.send_all(&numbers("lines"), (0..300).map(|line| (line, 0))).unwrap();
    test.crash().unwrap();
    test.send_all(&orders, (0..300).map(|line| (line, 1))).unwrap();
    test.send(&numbers("prices"), 0, 5).unwrap();
    test.restart().unwrap();
    assert_eq!(test.read_values(&joined).unwrap(), [(1, Some((0, 5))); 300]);
}
