//! What an operator of one's own can use: several inputs and outputs, headers, ranges and retries.

use std::collections::BTreeMap;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use semel::testing::{Input, TestDriver};
use semel::{Either, Job, OnError, Text, Topic};

fn numbers(name: &str) -> Topic<u32, i32> {
    Topic::text(name).partitions(1)
}

#[test]
fn a_dead_letter_takes_back_what_went_to_side_outputs() {
    let job = Job::new("job").on_error(OnError::DeadLetter);
    let (words, doubles) = (job.side_output::<String>(), job.side_output::<i32>());
    let main = job.read_keyed(&numbers("in")).process_with(move |number, cx| {
        cx.emit(number);
        cx.emit_to(words, format!("<{number}>"));
        assert_ne!(number, 0);
        cx.emit_to(doubles, number * 2);
        if number < 0 { Err("negative".into()) } else { Ok(()) }
    });
    let topics = (Topic::text("main"), Topic::text("words"), Topic::text("doubles"));
    main.side(words).write(&topics.1);
    main.side(doubles).write(&topics.2);
    main.write(&topics.0);

    let mut test = TestDriver::start(&job).unwrap();
    test.send_all(&numbers("in"), [1, -2, 3, 0, 5].map(|number| (7, number))).unwrap();
    assert_eq!(test.read_values(&topics.0).unwrap(), [1, 3, 5]);
    assert_eq!(test.read_values(&topics.1).unwrap(), ["<1>", "<3>", "<5>"]);
    assert_eq!(test.read_values(&topics.2).unwrap(), [2, 6, 10]);
    assert_eq!(Vec::from_iter(test.dead_letters().unwrap().iter().map(|it| it.offset)), [1, 3]);
}

#[test]
fn a_side_output_that_nothing_takes_stops_the_job() {
    let job = Job::new("job").on_error(OnError::DeadLetter);
    let side = job.side_output();
    let main = job.read_keyed(&numbers("in")).process_with(move |number, cx| {
        cx.emit_to(side, number);
        Ok(())
    });
    main.write(&Topic::<(), i32>::text("out"));
    let error = TestDriver::start(&job).unwrap().send(&numbers("in"), 1, 1).unwrap_err();
    assert!(error.to_string().contains("`side` was not called"), "{error}");
}

#[test]
fn a_null_key_that_the_type_cannot_hold_is_a_dead_letter() {
    let job = Job::new("job").on_error(OnError::DeadLetter);
    let table = job.read_table("table", &numbers("in"));
    let mut test = TestDriver::start(&job).unwrap();
    test.send_all(&Topic::<Option<u32>, i32>::text("in"), [(None, 1), (Some(2), 2)]).unwrap();
    assert_eq!(test.entries(&table).unwrap(), [(2, 2)]);
    assert_eq!(Vec::from_iter(test.dead_letters().unwrap().into_iter().map(|it| it.key)), [None]);
}

#[test]
fn either_keeps_the_order_of_reading_over_paths_of_different_lengths() {
    let (job, out) = (Job::new("job"), Topic::<(), String>::text("out"));
    let (even, odd) = job.read_keyed(&numbers("in")).into_stream().branch(|(_, n)| n % 2 == 0);
    let detour = odd.key_by(|(_, number)| *number).process_with(|(key, number), cx| {
        cx.emit((key, format!("odd {number}")));
        Ok(())
    });
    let told = even.into_keyed().either(detour.into_keyed()).process_with(|input, cx| {
        cx.emit(match input {
            Either::Left(number) => number.to_string(),
            Either::Right(text) => text,
        });
        Ok(())
    });
    told.write(&out);

    let mut test = TestDriver::start(&job).unwrap();
    test.send_all(&numbers("in"), [1, 2, 3, 5, 4, 7].map(|number| (0, number))).unwrap();
    assert_eq!(test.read_values(&out).unwrap(), ["odd 1", "2", "odd 3", "odd 5", "4", "odd 7"]);
}

#[test]
fn headers_cross_a_shuffle_and_are_written_only_on_request() {
    let (job, keyless) = (Job::new("job"), Topic::text("keyless").partitions(1));
    let seen = job.read_keyed(&numbers("in")).process_with(|_, cx| {
        cx.emit((*cx.key(), cx.headers().len() as i32));
        Ok(())
    });
    seen.clone().into_keyed().write(&numbers("plain"));
    seen.clone().map(|(_, count)| count).write_with(&keyless, |_, out| {
        out.add_header("offset", out.source().origin().unwrap().offset.to_string());
    });
    seen.into_keyed().write_with(&numbers("decorated"), |key, _, out| {
        out.forward_headers();
        out.add_header("key", key.to_string());
    });

    let mut test = TestDriver::start(&job).unwrap();
    let traced = Input::new(7, 0).header("trace", "a").null_header("null").header("trace", "");
    test.send_all(&numbers("in"), [traced, Input::new(7, 0)]).unwrap();
    let header = |name: &str, value: Option<&str>| (name.to_string(), value.map(Vec::from));
    let key = header("key", Some("7"));
    let all = [("trace", Some("a")), ("null", None), ("trace", Some("")), ("key", Some("7"))];

    let decorated = test.read_records(&numbers("decorated")).unwrap();
    assert_eq!(decorated[0].headers, all.map(|(name, value)| header(name, value)));
    assert_eq!((decorated[0].value, &decorated[1].headers[..]), (Some(3), &[key][..]));
    assert_eq!(test.read_records(&numbers("plain")).unwrap()[0].headers, []);
    assert_eq!(test.read_records(&keyless).unwrap()[1].headers, [header("offset", Some("1"))]);
}

#[test]
fn a_range_of_a_map_is_that_of_a_btree_map() {
    /// Inserts an entry, or removes it, and then scans a range.
    type Command = (bool, Text, (Bound<Text>, Bound<Text>));
    let commands = Topic::<Text, Command>::json("commands").partitions(1);
    let (job, scans) = (Job::new("job"), Topic::<Text, Vec<(Text, u32)>>::json("scans"));
    let map = job.map_state::<Text, Text, u32>("map");
    let scanned = job.read_keyed(&commands).process_with(move |(inserts, entry, range), cx| {
        let length = entry.len() as u32;
        _ = if inserts { map.insert(cx, &entry, length) } else { map.remove(cx, &entry) };
        let found = map.range(cx, range).collect();
        cx.emit((cx.key().clone(), found));
        Ok(())
    });
    scanned.into_keyed().write(&scans);

    let (mut test, mut rng) = (TestDriver::start(&job).unwrap(), fastrand::Rng::with_seed(1));
    test.crash_at_random(1);
    // Each is a prefix or a neighbour of another, as a key and as an entry.
    let texts = ["", "\0", "a", "a\0", "aa", "b", "\u{10ffff}"].map(Text::from);
    let mut maps = BTreeMap::<Text, BTreeMap<Text, u32>>::new();
    for _ in 0..8 {
        let (mut batch, mut model) = (Vec::new(), Vec::new());
        for _ in 0..60 {
            let [key, entry, from, to] = [(); 4].map(|()| rng.choice(&texts).unwrap().clone());
            let range = [from, to].map(|text| match rng.u8(..3) {
                0 => Bound::Included(text),
                1 => Bound::Excluded(text),
                _ => Bound::Unbounded,
            });
            let (range, inserts) = (<(_, _)>::from(range), rng.u8(..3) > 0);
            let map = maps.entry(key.clone()).or_default();
            _ = if inserts {
                map.insert(entry.clone(), entry.len() as u32)
            } else {
                map.remove(&entry)
            };
            let inside = map.clone().into_iter().filter(|(entry, _)| range.contains(entry));
            model.push((key.clone(), Vec::from_iter(inside)));
            batch.push((key, (inserts, entry, range)));
        }
        test.send_all(&commands, batch).unwrap();
        let mut found = test.read(&scans).unwrap();
        found.sort_by(|a, b| a.0.cmp(&b.0));
        model.sort_by(|a, b| a.0.cmp(&b.0));
        crate::cases::assert_same("scans", &found, &model);
    }
}

#[test]
fn a_step_that_retries_pauses_and_takes_effect_once() {
    let (job, tries) = (Job::new("job"), Arc::new(AtomicU32::new(0)));
    let (total, tried) = (job.value_state::<u32, i32>("total"), tries.clone());
    let totals = job.read_keyed(&numbers("in")).process_with(move |number, cx| {
        let sum = total.get_or_insert_with(cx, || 0);
        *sum += number;
        let sum = *sum;
        cx.emit((*cx.key(), sum));
        match (number == 2).then(|| tried.fetch_add(1, Ordering::Relaxed)) {
            Some(0 | 1) => Err("not yet".into()),
            Some(2) => panic!("not yet"),
            _ => Ok(()),
        }
    });
    totals.on_error(OnError::Retry).into_keyed().write(&numbers("out"));

    let mut test = TestDriver::start(&job).unwrap();
    let started_ms = test.now_ms();
    test.send_all(&numbers("in"), [(0, 1), (0, 2), (0, 4)]).unwrap();
    assert_eq!(test.read_values(&numbers("out")).unwrap(), [1, 3, 7]);
    assert_eq!((tries.load(Ordering::Relaxed), test.stats().unwrap().rounds_aborted), (4, 3));
    assert!(test.now_ms() - started_ms >= 10 + 20 + 40);
}
