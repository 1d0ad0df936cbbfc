//! What keyed streams offer besides aggregates, and settings in the wrong place.

use std::time::Duration;

use semel::testing::TestDriver;
use semel::{Clock, ErrorKind, EventTime, Job, Keyed, OnError, Text, Topic};

fn numbers(name: &str) -> Topic<Text, u32> {
    Topic::text(name).partitions(1)
}

#[test]
fn keyed_steps_keep_their_keys_and_a_failure_takes_back_what_was_emitted() {
    let job = Job::new("job").on_error(OnError::DeadLetter);
    let (factors, odd) = (job.read_lookup("factors", &numbers("factors")), job.side_output());
    let checked = job
        .read_keyed(&numbers("in"))
        .try_filter(|_, &it| 12u32.checked_div(it).map(|it| it > 0).ok_or("zero"));
    let scaled = checked.flat_map(|_, it| [it, it + 1]).look_up(&factors, |key, _| key.clone());
    let emitted = scaled.process_keyed_with(move |(number, factor), cx| {
        cx.emit(number * factor.unwrap_or(1));
        cx.emit_to(odd, number % 2);
        if number == 8 { Err("unlucky".into()) } else { Ok(()) }
    });
    emitted.side(odd).write(&Topic::text("odd"));
    let (small, large) = emitted.branch(|_, &it| it < 10);
    let (small, large) =
        (small.sum("small", |&it| it), large.key_by(|key, _| key.len() as u8).count("large"));

    let mut test = TestDriver::start(&job).unwrap();
    test.send(&numbers("factors"), "bb".into(), 10).unwrap();
    let sent = [("a", 1), ("a", 7), ("bb", 2), ("a", 0), ("a", 13), ("c", 3)];
    test.send_all(&numbers("in"), sent.map(|(key, it)| (key.into(), it))).unwrap();
    assert_eq!(test.entries(&small).unwrap(), [("a".into(), 3), ("c".into(), 7)]);
    assert_eq!(test.entries(&large).unwrap(), [(2, 2)]);
    assert_eq!(test.dead_letters().unwrap().len(), 2);
    assert_eq!(test.read_values(&Topic::<(), u32>::text("odd")).unwrap().len(), 6);
}

#[test]
fn the_values_of_a_list_expire_one_by_one() {
    let (job, minute) = (Job::new("job"), Duration::from_secs(60));
    let recent = job.list_state::<Text, u32>("recent");
    job.expire(&recent, 3 * minute);
    let oldest = job.read_keyed(&numbers("in")).process_keyed_with(move |number, cx| {
        recent.push(cx, number);
        let first = (recent.get(cx, 0).unwrap(), recent.len(cx));
        cx.emit(first);
        Ok(())
    });
    let out = Topic::json("out");
    oldest.write(&out);

    let mut test = TestDriver::start(&job).unwrap();
    test.crash_at_random(1);
    for number in 0..4 {
        test.send_all(&numbers("in"), [("a".into(), number), ("a".into(), number + 10)]).unwrap();
        test.advance(2 * minute).unwrap();
    }
    assert_eq!(test.read_values(&out).unwrap().pop(), Some((2, 4)));
    assert_eq!(test.entries(&recent).unwrap(), [("a".into(), vec![3, 13])]);
    test.advance(10 * minute).unwrap();
    assert_eq!(test.stored_entries().unwrap(), 0);
}

#[test]
fn a_setting_without_effect_is_refused() {
    type Mistake = fn(Keyed<Text, u32>);
    let mistakes: [(&str, Mistake); 5] = [
        ("every_update at", |it| it.every_update().write(&numbers("out"))),
        ("every_update at", |it| {
            _ = it.every_update().deduplicate("ids", Clock::Wall, Duration::ZERO).count("n");
        }),
        ("with_timers at", |it| _ = it.with_timers("timers").count("n")),
        ("`drop_late` has no effect", |it| {
            it.event_time(EventTime::of_record().drop_late()).1.write(&numbers("late"));
        }),
        ("only reads", |it| it.write(&Topic::json_input("out"))),
    ];
    for (advice, mistake) in mistakes {
        let job = Job::new("job");
        mistake(job.read_keyed(&numbers("in")));
        let error = TestDriver::start(&job).unwrap_err();
        assert!(error.to_string().contains(advice), "{advice}: {error}");
    }
    let job = Job::new("job");
    _ = job.read_keyed(&numbers("in")).count("n");
    job.open_windows::<Text, u64>("n");
    assert_eq!(TestDriver::start(&job).unwrap_err().kind(), ErrorKind::Invalid);
}

#[test]
fn a_topic_that_is_only_read_needs_no_serialize() {
    #[derive(serde::Deserialize)]
    struct Sale {
        cents: u32,
    }
    let job = Job::new("job");
    let sales = job.read_keyed(&Topic::<Text, Sale>::json_input("sales"));
    let sums = sales.sum("sums", |sale| sale.cents);
    let mut test = TestDriver::start(&job).unwrap();
    test.send(&Topic::<Text, Text>::text("sales"), "a".into(), r#"{"cents":5}"#.into()).unwrap();
    assert_eq!(test.get(&sums, "a").unwrap(), Some(5));
}
