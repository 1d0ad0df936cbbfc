//! The smallest inputs for rules of event time that random input meets seldom, or shows badly.

use semel::testing::{Input, TestDriver};
use semel::{Clock, Context, EventTime, Job, JoinWindow, Keyed, Operator, StepError, Timer, Topic};

use crate::events::{Key, millis, results, tie_order};

/// Each value is its own event time.
fn topic(name: &str) -> Topic<Key, i64> {
    Topic::text(name).partitions(1)
}

fn timed(job: &Job, name: &str) -> Keyed<Key, i64> {
    job.read_keyed(&topic(name)).event_time(EventTime::of(|&ms| ms)).0
}

fn send(test: &mut TestDriver, name: &str, records: &[(u32, i64)]) {
    test.send_all(&topic(name), records.iter().map(|&(key, ms)| (Some(key), ms))).unwrap();
}

fn kept(test: &mut TestDriver) -> Vec<(String, i64, Option<u64>)> {
    let late = test.late_records().unwrap().into_iter();
    late.map(|late| (late.topic, late.offset, late.behind_ms)).collect()
}

/// Emits the time of a timer, which is set for 10 ms after the key's last record.
struct Alarm;

impl Operator for Alarm {
    type Key = Key;
    type Input = i64;
    type Output = (Key, i64);

    fn process(&self, _: i64, cx: &mut Context<'_, Key, (Key, i64)>) -> Result<(), StepError> {
        cx.set_timer(Clock::Event, "alarm", cx.timestamp_ms() + 10);
        Ok(())
    }

    fn on_timer(
        &self,
        timer: Timer<'_>,
        cx: &mut Context<'_, Key, (Key, i64)>,
    ) -> Result<(), StepError> {
        cx.emit((*cx.key(), timer.at_ms));
        Ok(())
    }
}

/// Emits a record's time, and again from a timer of that time.
struct Echo;

impl Operator for Echo {
    type Key = Key;
    type Input = i64;
    type Output = (Key, i64);

    fn process(&self, ms: i64, cx: &mut Context<'_, Key, (Key, i64)>) -> Result<(), StepError> {
        cx.emit((*cx.key(), ms));
        cx.set_timer(Clock::Event, "echo", ms);
        Ok(())
    }

    fn on_timer(
        &self,
        timer: Timer<'_>,
        cx: &mut Context<'_, Key, (Key, i64)>,
    ) -> Result<(), StepError> {
        Alarm.on_timer(timer, cx)
    }
}

fn alarms(name: &str, input: Keyed<Key, i64>) -> Keyed<Key, i64> {
    input.with_timers(name).process(Alarm).into_keyed()
}

/// Checks that the topic `out` is the same for any number of shards and any size of round.
#[track_caller]
fn assert_output(job: &Job, input: &[(u32, i64)], expected: &[(u32, i64)]) {
    assert_output_on(&[1, 3], job, input, expected);
}

#[track_caller]
fn assert_output_on(shards: &[u32], job: &Job, input: &[(u32, i64)], expected: &[(u32, i64)]) {
    let mut wrong = Vec::new();
    for (shards, batch) in shards.iter().flat_map(|&it| [(it, 1), (it, input.len())]) {
        let mut test = TestDriver::start_with(job, move |runtime| runtime.shards(shards)).unwrap();
        input.chunks(batch).for_each(|records| send(&mut test, "in", records));
        let found = test.read(&results::<i64>("out")).unwrap().into_iter();
        let found = Vec::from_iter(found.map(|(key, ms)| (key.unwrap(), ms)));
        let late = kept(&mut test);
        if found != expected || !late.is_empty() {
            wrong.push(format!("{shards} shards, rounds of {batch}: {found:?}, late {late:?}"));
        }
    }
    assert!(wrong.is_empty(), "expected {expected:?}\n{}", wrong.join("\n"));
}

/// Six keys, which are on several shards.
fn six(time: fn(i64) -> i64) -> Vec<(u32, i64)> {
    (0..6).map(|key| (key, time(key.into()))).collect()
}

/// The first takes the watermark past all timers, which then fire before the second.
const LATER: &[(u32, i64)] = &[(9, 100), (9, 100)];

#[test]
fn timers_before_a_record_leave_in_the_order_of_their_times() {
    let job = Job::new("job");
    alarms("alarms", timed(&job, "in")).write(&results("out"));
    assert_output(&job, &[&six(|key| key), LATER].concat(), &six(|key| key + 10));
}

#[test]
fn a_second_operator_gets_what_timers_emit_in_the_order_of_their_times() {
    let job = Job::new("job");
    let first = alarms("first", timed(&job, "in"));
    alarms("second", first.values().key_by(|_| Some(0))).write(&results("out"));
    assert_output(&job, &[&six(|key| key), LATER].concat(), &[(0, 25)]);
}

#[test]
fn a_timer_of_a_second_operator_comes_before_what_a_later_timer_of_the_first_emits() {
    let job = Job::new("job");
    let first = alarms("first", timed(&job, "in"));
    first.with_timers("second").process(Echo).into_keyed().write(&results("out"));
    let expected = Vec::from_iter(six(|key| key + 10).into_iter().flat_map(|it| [it, it]));
    assert_output(&job, &[&six(|key| key), LATER].concat(), &expected);
}

#[test]
fn windows_after_an_operator_leave_in_the_order_of_their_times() {
    let job = Job::new("job");
    let windows = alarms("alarms", timed(&job, "in")).tumbling(millis(1)).count("windows");
    windows.map_values(|(window, _)| window.start_ms).write(&results("out"));
    assert_output(&job, &[&six(|key| key), LATER].concat(), &six(|key| key + 10));
}

#[test]
fn windows_of_one_time_leave_in_one_order_whatever_the_rounds() {
    let job = Job::new("job");
    let windows = timed(&job, "in").tumbling(millis(10)).count("windows").into_stream();
    let told = windows.key_by(|_| ()).with_timers("timers").process_with(|(key, _), cx| {
        cx.emit((key, cx.timestamp_ms()));
        Ok(())
    });
    told.into_keyed().write(&results("out"));
    let mut expected = six(|_| 9);
    for shards in [1, 3] {
        expected.sort_by_key(|&(key, _)| tie_order(Some(key), shards));
        assert_output_on(&[shards], &job, &[&six(|_| 0), LATER].concat(), &expected);
    }
}

#[test]
fn windows_that_also_feed_an_operator_leave_in_the_order_of_their_times() {
    let job = Job::new("job");
    let windows = timed(&job, "in").tumbling(millis(1)).count("windows");
    let starts = windows.map_values(|(window, _)| window.start_ms);
    alarms("alarms", starts.clone()).write(&results("alarms"));
    starts.write(&results("out"));
    assert_output(&job, &[&six(|key| key), LATER].concat(), &six(|key| key));
}

#[test]
fn a_pair_that_is_too_late_for_a_window_keeps_the_record_that_completed_it() {
    let job = Job::new("job");
    let pairs =
        timed(&job, "left").join("join", timed(&job, "right"), JoinWindow::within(millis(20)));
    pairs.tumbling(millis(10)).count("window").write(&results("out"));

    // Only the left record at 5 is late.
    let (left, right) = (("left", &[(9, 15), (0, 5)][..]), ("right", &[(0, 6)][..]));
    let found = [[right, left], [left, right]].map(|sides| {
        let mut test = TestDriver::start(&job).unwrap();
        sides.iter().for_each(|(name, records)| send(&mut test, name, records));
        test.finish().unwrap();
        kept(&mut test)
    });
    assert_eq!(found, [[("left".into(), 1, Some(9))], [("right".into(), 0, Some(9))]]);
}

#[test]
fn a_left_join_takes_no_partner_after_a_records_last_time_even_if_it_had_one() {
    let (job, inner, left) = (Job::new("job"), results("inner"), results("outer"));
    let (l, r, window) =
        (timed(&job, "left"), timed(&job, "right"), JoinWindow::within(millis(10)));
    l.clone().join("inner", r.clone(), window).write(&inner);
    l.left_join("outer", r, window).write(&left);

    let mut test = TestDriver::start(&job).unwrap();
    send(&mut test, "left", &[(0, 0)]);
    send(&mut test, "right", &[(0, 1), (9, 12), (0, 5)]);
    test.finish().unwrap();
    assert_eq!(test.read_values(&inner).unwrap(), [(0, 1), (0, 5)]);
    assert_eq!(test.read_values(&left).unwrap(), [(0, Some(1))]);
    assert_eq!(kept(&mut test), [("right".into(), 2, Some(7))]);
}

#[test]
fn a_join_as_of_takes_records_that_are_at_most_a_day_late_and_versions_however_late() {
    const DAY_MS: i64 = 24 * 3600 * 1000;
    let (job, out) = (Job::new("job"), results("out"));
    let (versions, _) = job.read_changes(&topic("versions")).event_time(EventTime::of_record());
    timed(&job, "records").join_as_of("as-of", versions).write(&out);

    let (mut test, now) = (TestDriver::start(&job).unwrap(), DAY_MS + 10);
    let versions = [(0, 1), (9, now), (1, 10), (2, 9)];
    let versions = versions.map(|(key, ms)| Input::new(Some(key), ms).timestamp_ms(ms));
    test.send_all(&topic("versions"), versions).unwrap();
    send(&mut test, "records", &[(1, now), (2, now), (0, 10), (0, 9)]);
    test.finish().unwrap();

    let (mut found, mut late) = (test.read(&out).unwrap(), kept(&mut test));
    found.sort();
    late.sort();
    assert_eq!(
        found,
        [(Some(0), (10, Some(1))), (Some(1), (now, Some(10))), (Some(2), (now, Some(9)))]
    );
    let expected = [("records", 3, 1), ("versions", 2, 0), ("versions", 3, 1)];
    assert_eq!(
        late,
        expected.map(|(topic, offset, ms)| (topic.into(), offset, Some(DAY_MS as u64 + ms)))
    );
}
