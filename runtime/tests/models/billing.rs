//! Calendar windows, corrections, versioned tables and rules, with crashes and with state on disk.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;
use jiff::Timestamp;
use semel::testing::{Input, TestDriver};
use semel::{EventTime, Job, Period, Revision, Text, Topic, Window};
use tempfile::TempDir;

use crate::cases::*;
use crate::events::{millis, results};

const HOUR_MS: i64 = 3_600_000;
/// A few days before Berlin's clocks went back in 2023. Havana's did a week later, across midnight.
const START_MS: i64 = 1_698_300_000_000;
const ZONES: [&str; 4] = ["Europe/Berlin", "America/Havana", "Asia/Kathmandu", "UTC"];

/// With three shards, little of the state fits in memory.
fn start(case: Case, job: &Job) -> (TestDriver, TempDir) {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().to_owned();
    let mut test = TestDriver::start_with(job, move |runtime| match case.shards {
        1 => runtime.shards(1),
        shards => runtime.shards(shards).state_memory(64 << 10).state_dir(&path),
    })
    .unwrap();
    if case.crashes {
        test.crash_at_random(case.seed);
    }
    (test, dir)
}

fn zone(customer: &u32) -> &str {
    ZONES[*customer as usize % ZONES.len()]
}

/// Found by stepping to where the date changes. All these zones change it at a quarter of an hour.
fn day_of(customer: u32, time_ms: i64) -> Window {
    const STEP_MS: i64 = HOUR_MS / 4;
    let zone = jiff::tz::TimeZone::get(zone(&customer)).unwrap();
    let date = |ms| zone.to_datetime(Timestamp::from_millisecond(ms).unwrap()).date();
    let (first_ms, today) = (time_ms - time_ms % STEP_MS, date(time_ms));
    let edge =
        |step: i64| (1..).map(|n| first_ms + n * step).find(|&ms| date(ms) != today).unwrap();
    Window { start_ms: edge(-STEP_MS) + STEP_MS, end_ms: edge(STEP_MS) }
}

/// The amounts that came on time, and those that came as corrections.
type Amounts = BTreeMap<(u32, Window), (Vec<u64>, Vec<u64>)>;

#[test]
fn calendar_days_and_their_corrections() {
    const WITHIN_MS: i64 = 20 * HOUR_MS;
    let (mut lengths, mut has_only_corrections) = (BTreeMap::new(), false);
    for_each_case(|case, rng| {
        let (job, usage) = (case.job(rng), Topic::<u32, (i64, u64)>::json("usage").partitions(3));
        let (days, bills) = (Topic::json("days"), Topic::json("bills"));
        let timed = job.read_keyed(&usage).timed(|event| event.0, Duration::ZERO);
        let windows = || timed.clone().calendar(Period::Day, zone);
        windows().sum("days", |event| event.1).write(&days);
        windows().correctable(millis(WITHIN_MS)).sum("bills", |event| event.1).write(&bills);
        let open = job.open_windows::<u32, u64>("bills");

        let (mut test, _dir) = start(case, &job);
        let (count, mut watermarks) = ((case.batch * case.rounds()) as i64, [i64::MIN; 3]);
        let (mut model, mut late) = (Amounts::new(), [0; 2]);
        for numbers in Vec::from_iter(0..count).chunks(case.batch) {
            let mut inputs = Vec::new();
            for number in numbers {
                let behind_ms = if rng.u8(..3) == 0 { rng.i64(0..50 * HOUR_MS) } else { 0 };
                let time_ms = START_MS + number * 14 * 24 * HOUR_MS / count - behind_ms;
                let (customer, amount) = (rng.u32(..2 + count as u32 / 30), rng.u64(1..1000));
                let (partition, day) = (rng.usize(..3), day_of(customer, time_ms));
                let watermark = watermarks[partition];
                watermarks[partition] = watermark.max(time_ms);
                inputs.push(Input::new(customer, (time_ms, amount)).partition(partition as u32));
                late[0] += usize::from(watermark >= day.end_ms);
                if watermark >= day.end_ms + WITHIN_MS {
                    late[1] += 1;
                    continue;
                }
                let (on_time, corrections) = model.entry((customer, day)).or_default();
                if watermark < day.end_ms { on_time } else { corrections }.push(amount);
            }
            test.send_all(&usage, inputs).unwrap();
        }
        let watermark = watermarks.into_iter().min().unwrap();
        let so_far = model.iter().filter_map(|((customer, day), (on_time, corrections))| {
            let counted =
                on_time.iter().chain(corrections.iter().filter(|_| watermark >= day.end_ms));
            let sum = counted.copied().reduce(|a, b| a + b)?;
            (watermark < day.end_ms + WITHIN_MS).then_some(((*customer, day.start_ms), sum))
        });
        assert_same("open", &test.entries(&open).unwrap(), &Vec::from_iter(so_far));
        test.finish().unwrap();

        let first = |amounts: &[u64]| amounts.iter().copied().reduce(|a, b| a + b);
        let closed = model.iter().filter_map(|(&(key, day), it)| Some((key, (day, first(&it.0)?))));
        assert_same_in_any_order("days", test.read(&days).unwrap(), closed.collect());
        let mut found = BTreeMap::<_, Vec<u64>>::new();
        for (customer, (day, Revision { number, value })) in test.read(&bills).unwrap() {
            let values = found.entry((customer, day)).or_default();
            assert_eq!(number as usize, values.len());
            values.push(value);
        }
        for (window, (on_time, corrections)) in model {
            *lengths.entry((window.1.end_ms - window.1.start_ms) / HOUR_MS).or_insert(0) += 1;
            has_only_corrections |= on_time.is_empty();
            let mut values = found.remove(&window).unwrap();
            if on_time.is_empty() {
                values.insert(0, 0);
            }
            assert_eq!(values[0], first(&on_time).unwrap_or(0));
            let steps = values.windows(2).map(|pair| pair[1] - pair[0]);
            assert_same_in_any_order("corrections", steps.collect(), corrections);
        }
        assert_eq!(found, BTreeMap::new());
        let kept = test.late_records().unwrap();
        let count = |step| kept.iter().filter(|it| it.step == step).count();
        assert_eq!(([count("days"), count("bills")], test.stored_entries().unwrap()), (late, 0));
    });
    assert!(lengths.contains_key(&25) && has_only_corrections, "{lengths:?}");
}

#[test]
fn a_correction_comes_at_once_and_does_not_delay_the_first_result() {
    let (job, input) = (Job::new("job"), Topic::<u32, i64>::text("in").partitions(1));
    let out = Topic::json("out");
    let hops =
        job.read_keyed(&input).timed(|&ms| ms, Duration::ZERO).hopping(millis(20), millis(10));
    let counts = hops.correctable(millis(10)).count("counts");
    counts.map_values(|(window, it)| (window.start_ms, it.number, it.value)).write(&out);
    let mut test = TestDriver::start(&job).unwrap();
    let mut send = |times: &[i64]| {
        test.send_all(&input, times.iter().map(|&ms| (0, ms))).unwrap();
        test.read_values(&out).unwrap()
    };
    assert_eq!(send(&[5, 10]), [(-10, 0, 1)]);
    assert_eq!(send(&[6]), [(-10, 1, 2)]);
    assert_eq!(send(&[20, 7]), [(0, 0, 3), (0, 1, 4)]);
    assert_eq!(test.late_records().unwrap().len(), 1);
}

#[test]
fn versions_come_in_any_order_and_each_record_meets_the_one_in_force() {
    for_each_case(|case, rng| {
        let (job, out) = (case.job(rng), results("out"));
        let (prices, sales) =
            (Topic::<u32, (i64, u32)>::json("prices"), Topic::<(), (u32, i64)>::json("sales"));
        let versions = job.read_versions("prices", &prices, |price| price.0);
        let timed = job.read(&sales).timed(|sale| sale.1, Duration::ZERO);
        let found = timed.look_up_as_of(&versions, |sale| sale.0).key_by(|_| None);
        let checked = found.process_keyed_with(move |((product, at_ms), price), cx| {
            assert_eq!(versions.at(cx, &product, at_ms), price);
            cx.emit((product, at_ms, price.map(|it| it.1)));
            Ok(())
        });
        checked.write(&out);

        let ((mut test, _dir), mut model) = (start(case, &job), BTreeMap::new());
        let products = 3 + case.batch as u32 / 10;
        for _ in 0..case.rounds().min(6) {
            let version = |rng: &mut Rng| {
                let (product, ends) = (rng.u32(..products), rng.u8(..5) == 0);
                let from_ms =
                    if rng.u8(..9) == 0 && !ends { 9_000_000_000_000 } else { rng.i64(0..60) };
                ((product, from_ms), (!ends).then(|| rng.u32(..)))
            };
            let new = Vec::from_iter((0..case.batch).map(|_| version(rng)));
            let sold =
                Vec::from_iter((0..case.batch).map(|_| (rng.u32(..products), rng.i64(0..70))));
            test.crash().unwrap();
            test.send_all(&sales, sold.iter().map(|&sale| ((), sale))).unwrap();
            let input = |&((product, from_ms), cents): &(_, Option<u32>)| match cents {
                Some(cents) => Input::new(product, (from_ms, cents)),
                None => Input::tombstone(product).timestamp_ms(from_ms),
            };
            test.send_all(&prices, new.iter().map(input)).unwrap();
            test.restart().unwrap();
            model.extend(new);
            let priced = sold.into_iter().map(|(product, at_ms)| {
                let version = model.range((product, 0)..=(product, at_ms)).next_back();
                (product, at_ms, version.and_then(|it| *it.1))
            });
            assert_same_in_any_order("priced", test.read_values(&out).unwrap(), priced.collect());
        }
    });
}

#[test]
fn a_version_for_next_month_neither_stops_a_join_as_of_nor_hides_others() {
    let (job, out) = (Job::new("job"), Topic::<u32, (i64, Option<(i64, u32)>)>::json("out"));
    let prices = Topic::<u32, (i64, u32)>::json("prices").partitions(1);
    let sales = Topic::<u32, i64>::text("sales").partitions(1);
    let time = EventTime::of(|price: &Option<(i64, u32)>| price.unwrap().0);
    let versions = job.read_changes(&prices).event_time(time).0;
    job.read_keyed(&sales)
        .timed(|&ms| ms, Duration::ZERO)
        .join_as_of("priced", versions)
        .write(&out);

    let mut test = TestDriver::start(&job).unwrap();
    let now_ms = test.now_ms();
    let ahead = [(1, (now_ms + 720 * HOUR_MS, 9)), (3, (now_ms + HOUR_MS / 2, 8))];
    test.send_all(&prices, ahead.into_iter().chain([(2, (now_ms + 1, 5))])).unwrap();
    test.send_all(&sales, [(1, now_ms + 2), (2, now_ms + 2)]).unwrap();
    test.finish().unwrap();
    let model = vec![(1, (now_ms + 2, None)), (2, (now_ms + 2, Some((now_ms + 1, 5))))];
    assert_same_in_any_order("priced", test.read(&out).unwrap(), model);
    assert_eq!(test.late_records().unwrap().len(), 0);
}

#[test]
fn an_operator_applies_every_rule_to_its_own_state_from_the_first_start() {
    for_each_case(|case, rng| {
        let (job, alerts) = (case.job(rng), Topic::<u32, Text>::text("alerts"));
        let (limits, spent) =
            (Topic::<Text, u32>::text("limits"), Topic::<u32, u32>::text("spent"));
        let (rules, totals) =
            (job.read_lookup("rules", &limits), job.value_state::<u32, u32>("totals"));
        let raised = job.read_keyed(&spent).process_keyed_with(move |amount, cx| {
            let before = totals.get(cx).copied().unwrap_or(0);
            totals.set(cx, before + amount);
            let (mut walk, mut unseen) = (rules.walk(..), rules.iter(cx).count());
            while let Some((name, limit)) = walk.next(cx) {
                assert_eq!(rules.get(cx, &name), Some(&limit));
                unseen -= 1;
                if (before..before + amount).contains(&limit) {
                    cx.emit(name);
                }
            }
            assert_eq!(unseen, 0);
            Ok(())
        });
        raised.write(&alerts);

        let (mut test, _dir) = start(case, &job);
        let all = [("low", 5), ("middle", 50), ("high", 120)]
            .map(|(name, limit)| (Text::from(name), limit));
        let count = case.batch * case.rounds();
        let payments =
            Vec::from_iter((0..count).map(|_| (rng.u32(..count as u32 / 3), rng.u32(..80))));
        test.crash().unwrap();
        test.send_all(&spent, payments.clone()).unwrap();
        test.send_all(&limits, all.clone()).unwrap();
        test.restart().unwrap();
        let mut sums = BTreeMap::new();
        payments.iter().for_each(|&(card, amount)| *sums.entry(card).or_insert(0) += amount);
        let passed = |(card, sum)| {
            all.iter().filter(move |it| it.1 < sum).map(move |it| (card, it.0.clone()))
        };
        assert_same_in_any_order(
            "alerts",
            test.read(&alerts).unwrap(),
            sums.into_iter().flat_map(passed).collect(),
        );
    });
}

#[test]
fn corrections_that_waited_for_a_slow_partition_leave_in_the_order_of_their_numbers() {
    let (job, input) = (Job::new("job"), Topic::<u32, i64>::text("in").partitions(3));
    let out = Topic::json("out");
    let windows = job.read_keyed(&input).timed(|&ms| ms, Duration::ZERO).tumbling(millis(10));
    windows.correctable(millis(1000)).count("counts").map_values(|it| it.1.number).write(&out);
    let mut test = TestDriver::start(&job).unwrap();
    for (partition, key, ms) in [(0, 1, 500), (0, 0, 5), (1, 1, 200), (1, 0, 6), (2, 1, 10)] {
        test.send_all(&input, [Input::new(key, ms).partition(partition)]).unwrap();
    }
    assert_eq!(test.read(&out).unwrap(), [(0, 0), (0, 1)]);
}
