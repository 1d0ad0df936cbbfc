//! Tables, their joins and their regrouping.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Debug;

use semel::testing::{Input, TestDriver};
use semel::{Clock, Job, State, Table, Text, Topic};

use crate::cases::*;
use crate::events::*;

pub type Rows<V> = BTreeMap<Key, V>;

pub fn rows(source: &Source) -> Rows<u32> {
    let latest: Rows<_> = source.sent.iter().map(|event| (event.key, event.value())).collect();
    latest.into_iter().filter_map(|(key, value)| Some((key, value?))).collect()
}

/// A table, and the copy that a reader of its topic would have.
pub struct Mirror<V> {
    pub table: Table<Key, V>,
    topic: Topic<Key, V>,
    copy: Rows<V>,
}

impl<V: State + Debug + PartialEq> Mirror<V> {
    pub fn of(table: Table<Key, V>, name: &str) -> Self {
        table.write(&results(name));
        Self { table, topic: results(name), copy: Rows::new() }
    }

    pub fn check(&mut self, run: &mut Run, model: impl IntoIterator<Item = (Key, V)>) {
        let (name, model) = (self.topic.name(), Vec::from_iter(model));
        for change in run.test.read_records(&self.topic).unwrap() {
            match change.value {
                Some(value) => _ = self.copy.insert(change.key, value),
                None => assert!(self.copy.remove(&change.key).is_some(), "{name} deletes no row"),
            }
        }
        assert_same(name, &Vec::from_iter(self.copy.clone()), &model);
        assert_same(name, &run.test.entries(&self.table).unwrap(), &model);
    }
}

pub fn group(id: u32) -> Key {
    id.checked_rem(7).filter(|&group| group > 0)
}

#[test]
fn joins_of_tables_and_regrouping() {
    for_each_case(|case, rng| {
        let job = case.job(rng);
        let mut sides = [Source::table("a", 3, rng), Source::table("b", 2, rng)];
        let [a, b] = sides.each_ref().map(|s| job.read_table(s.topic().name(), &s.topic()));
        let mut inner = Mirror::of(a.join("inner", &b), "inner");
        let mut left = Mirror::of(a.left_join("left", &b), "left");
        let mut outer = Mirror::of(a.outer_join("outer", &b), "outer");
        let grouped = || a.group_by(|_, &id| (group(id), id));
        let mut counts = Mirror::of(grouped().count("counts"), "counts");
        let mut sums = Mirror::of(grouped().sum("sums", |&id| id), "sums");
        let members = inner.table.group_by(|_, &(a, b)| (group(b), a)).fold(
            "members",
            BTreeSet::new(),
            |ids, id| assert!(ids.insert(id)),
            |ids, id| assert!(ids.remove(&id)),
        );
        // Its sides are different numbers of shuffles from the input.
        let mut deep = Mirror::of(b.left_join("deep", &counts.table), "deep");
        let mut members = Mirror::of(members, "members");

        let mut run = case.start(&job);
        for step in 0..case.rounds().max(3) {
            let fed = &[&[0][..], &[1], &[0, 1], &[0], &[1]][step % 5];
            let batches =
                Vec::from_iter(fed.iter().map(|&s| sides[s].generate(case.batch, step, rng)));
            run.step(&Vec::from_iter(fed.iter().zip(&batches).map(|(&s, b)| (&sides[s], &b[..]))));

            let [a, b] = sides.each_ref().map(rows);
            let keys: BTreeSet<_> = a.keys().chain(b.keys()).collect();
            let both = keys.iter().map(|&key| (*key, (a.get(key).copied(), b.get(key).copied())));
            let matched = both.clone().filter_map(|(key, (a, b))| Some((key, a.zip(b)?)));
            outer.check(&mut run, both.clone());
            left.check(&mut run, both.filter_map(|(key, (a, b))| Some((key, (a?, b)))));
            inner.check(&mut run, matched.clone());

            let groups = by_key(a.values().map(|&id| (group(id), id)));
            let count = |key: &Key| groups.get(key).map(|ids| ids.len() as u64);
            counts.check(&mut run, groups.keys().map(|key| (*key, count(key).unwrap())));
            sums.check(&mut run, groups.iter().map(|(key, ids)| (*key, ids.iter().sum())));
            deep.check(&mut run, b.iter().map(|(key, &id)| (*key, (id, count(key)))));
            let groups = by_key(matched.map(|(_, (a, b))| (group(b), a)));
            members
                .check(&mut run, groups.into_iter().map(|(k, ids)| (k, BTreeSet::from_iter(ids))));
        }

        for side in &sides {
            run.test
                .send_all(
                    &side.topic(),
                    rows(side).into_keys().map(|key| {
                        let last = side.sent.iter().rfind(|event| event.key == key).unwrap();
                        Event { is_tombstone: true, ..*last }.input()
                    }),
                )
                .unwrap();
        }
        assert_eq!(run.test.stored_entries().unwrap(), 0);
    });
}

#[derive(Clone, Copy, PartialEq)]
enum Join {
    Table,
    TableLoadedFirst,
    Lookup,
}

fn check_stream_and_table(join: Join) {
    for_each_case(|case, rng| {
        let (job, left, inner) = (case.job(rng), results("left"), results("inner"));
        let mut sides = [Source::stream("stream", 3, rng), Source::table("table", 2, rng)];
        let stream = job.read_keyed(&sides[0].topic());
        if join == Join::Lookup {
            let lookup = job.read_lookup("table", &sides[1].topic());
            let look_up = |stream: semel::Keyed<Key, u32>| {
                let found = stream.into_stream().look_up(&lookup, |(key, _)| *key);
                found.map(|((key, id), row)| (key, (id, row))).into_keyed()
            };
            look_up(stream.clone()).write(&left);
            let shuffled = stream.process_with(|id, cx| {
                cx.emit((*cx.key(), id));
                Ok(())
            });
            look_up(shuffled.into_keyed())
                .filter_map_values(|(id, row)| Some((id, row?)))
                .write(&inner);
        } else {
            let table = job.read_table("table", &sides[1].topic());
            let table = if join == Join::Table { table } else { table.load_first() };
            stream.clone().left_join_table(&table).write(&left);
            stream.join_table(&table).write(&inner);
        }

        let mut run = case.start(&job);
        for step in 0..case.rounds().max(3) {
            // The stream is written first, yet a table that is loaded first must be read before it.
            let both = if join == Join::Table { &[1][..] } else { &[0, 1] };
            let fed = [&[1][..], &[0], both, &[0]][step % 4];
            let batches =
                Vec::from_iter(fed.iter().map(|&s| sides[s].generate(case.batch, step, rng)));
            run.step(&Vec::from_iter(fed.iter().zip(&batches).map(|(&s, b)| (&sides[s], &b[..]))));

            let (table, sent) = (rows(&sides[1]), sides[0].sent.iter().filter(|e| e.step == step));
            let model = sent.map(|e| (e.key, (e.id, table.get(&e.key).copied())));
            let matched = model.clone().filter_map(|(key, (id, row))| Some((key, (id, row?))));
            assert_same_in_any_order("left", run.test.read(&left).unwrap(), model.collect());
            assert_same_in_any_order("inner", run.test.read(&inner).unwrap(), matched.collect());
        }
    });
}

#[test]
fn a_stream_and_a_table() {
    check_stream_and_table(Join::Table);
}

#[test]
fn a_stream_and_a_table_that_is_loaded_first() {
    check_stream_and_table(Join::TableLoadedFirst);
}

#[test]
fn a_stream_and_a_lookup_table() {
    check_stream_and_table(Join::Lookup);
}

#[test]
fn a_record_sees_a_table_of_its_own_stream_as_it_was_before_the_record() {
    for_each_case(|case, rng| {
        let (job, joined) = (case.job(rng), results("joined"));
        let mut source = Source::table("changes", 3, rng);
        let changes = job.read_changes(&source.topic());
        let (latest, counts) =
            (changes.clone().into_table("latest"), changes.clone().count("counts"));
        changes.left_join_table(&latest).left_join_table(&counts).write(&joined);

        let mut run = case.start(&job);
        for step in 0..case.rounds() {
            let batch = source.generate(case.batch, step, rng);
            run.step(&[(&source, &batch)]);
        }
        let mut found = by_key(run.test.read(&joined).unwrap());
        for (key, values) in by_key(source.sent.iter().map(|event| (event.key, event.value()))) {
            let model = values.iter().enumerate().map(|(count, &value)| {
                let previous = values[..count].last().copied().flatten();
                ((value, previous), (count > 0).then_some(count as u64))
            });
            assert_same("joined", &found.remove(&key).unwrap(), &Vec::from_iter(model));
        }
        assert_eq!(found, BTreeMap::new());
    });
}

#[test]
fn a_table_made_of_tables_is_complete_before_the_stream_if_it_is_loaded_first() {
    let (cities, visits) = (Topic::<u32, Text>::text("cities"), Topic::<Text, u32>::text("visits"));
    let (job, joined) = (Job::new("job"), Topic::json("joined"));
    let residents = job.read_table("cities", &cities).group_by(|_, city| (city.clone(), ()));
    let residents = residents.count("residents").load_first();
    job.read_keyed(&visits).left_join_table(&residents).write(&joined);
    // In a job with timers, a round does not close with the last of its input.
    let _ = job.read_keyed(&visits).deduplicate("seen", Clock::Wall, millis(1000));

    let mut test = TestDriver::start(&job).unwrap();
    test.crash().unwrap();
    test.send_all(&visits, (0..100).map(|visit| ("Oslo".into(), visit))).unwrap();
    test.send_all(&cities, (0..100).map(|user| (user, "Oslo".into()))).unwrap();
    test.restart().unwrap();
    let model = Vec::from_iter((0..100).map(|visit| (visit, Some(100))));
    assert_same("joined", &test.read_values(&joined).unwrap(), &model);
}

#[test]
fn a_table_writes_a_tombstone_for_a_row_that_it_had() {
    let (input, job) = (Topic::<Text, Text>::text("in").partitions(1), Job::new("job"));
    let (latest, each) = (Topic::text("latest"), Topic::text("each"));
    let changes = job.read_changes(&input);
    changes.clone().into_table("latest").write(&latest);
    changes.every_update().into_table("each").write(&each);

    let mut test = TestDriver::start(&job).unwrap();
    let mut send = |values: &[Option<&str>]| {
        let change = |value: &Option<&str>| {
            value.map_or(Input::tombstone("k".into()), |value| Input::new("k".into(), value.into()))
        };
        test.send_all(&input, values.iter().map(change)).unwrap();
        [&latest, &each].map(|topic| {
            Vec::from_iter(test.read_records(topic).unwrap().into_iter().map(|it| it.value))
        })
    };
    let empty = || Some(Text::from(""));
    assert_eq!(send(&[Some("")]), [[empty()], [empty()]]);
    assert_eq!(send(&[None]), [[None], [None]]);
    assert_eq!(send(&[Some(""), None]), [vec![], vec![empty(), None]]);
}

#[test]
fn a_joined_row_that_holds_nothing_is_still_there_after_a_restart() {
    let job = Job::new("job");
    let [rows, marks] = ["rows", "marks"].map(Topic::<u32, u32>::text);
    let units = job.read_changes(&marks).map_values(|row| row.map(drop)).into_table("units");
    let joined = job.read_table("rows", &rows).left_join("joined", &units);
    let mut test = TestDriver::start(&job).unwrap();
    test.send_all(&rows, [(1, 10), (2, 20)]).unwrap();
    test.send(&marks, 1, 0).unwrap();
    test.restart().unwrap();
    assert_eq!(test.entries(&joined).unwrap(), [(1, (10, Some(()))), (2, (20, None))]);
}
