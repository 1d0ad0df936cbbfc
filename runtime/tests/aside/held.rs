//! Failures after a wait, when the input record's own effects have committed.

use std::sync::{Arc, Mutex};

use semel::client::{Client, TopicPartition};
use semel::testing::Input;
use semel::{
    Attempt, Call, Clock, Context, EventTime, Job, JoinWindow, Keyed, Operator, Runtime, StepError,
    Text, Timer, Topic, ValueState,
};

use crate::rows::resend;
use crate::support::*;

fn timed(job: &Job) -> Keyed<Text, i64> {
    job.read_keyed(&numbers("in")).event_time(EventTime::of(|&ms| ms)).0
}

fn sorted<T: Ord>(mut values: Vec<T>) -> Vec<T> {
    values.sort();
    values
}

#[test]
fn a_windows_result_waits_as_a_value_and_goes_on_from_there() {
    for shuffles in Shuffles::BOTH {
        let (job, bug) = (tolerant_job(), Bug::default());
        let (sums, its_bug) = (timed(&job).tumbling(MS * 10).sum("open", |&it| it), bug.clone());
        let total = sums.clone().values().key_by(|_| ()).sum("total", |(_, sum)| *sum);
        sums.try_map_values(move |(_, sum)| its_bug.check(sum == 7).map(|()| sum))
            .write(&numbers("out"));

        let mut test = shuffles.start(&job);
        let input = [of_key("ann", [3, 4]), of_key("bob", [5, 16]), of_key("ann", [18])].concat();
        test.send_all(&numbers("in"), input).unwrap();
        test.finish().unwrap();
        let [letter] = &test.dead_letters().unwrap()[..] else { panic!("not one letter") };
        assert_eq!(
            (text(&letter.key), text(&letter.value)),
            ("ann".into(), r#"[{"end_ms":10,"start_ms":0},7]"#.into())
        );
        assert_eq!(sorted(test.read_values(&numbers("out")).unwrap()), [5, 16, 18]);
        assert_eq!(test.get(&total, &()).unwrap(), Some(39));

        test.resend_dead_letters().unwrap();
        assert_eq!(failed(&mut test).len(), 1);
        bug.fix();
        test.restart().unwrap();
        test.resend_dead_letters().unwrap();
        assert_eq!(test.read(&numbers("out")).unwrap(), of_key("ann", [7]));
        assert_eq!((test.get(&total, &()).unwrap(), test.stored_entries().unwrap()), (Some(46), 1));
    }
}

#[test]
fn a_windows_result_does_not_come_back_over_its_correction() {
    // At 5000 the windows can no longer be corrected.
    for (shuffles, now_ms) in Shuffles::BOTH.into_iter().zip([20, 5000]) {
        let (job, bug) = (tolerant_job(), Bug::default());
        let sums = timed(&job).tumbling(MS * 10).correctable(MS * 1000).sum("sums", |&it| it);
        let its_bug = bug.clone();
        sums.try_map_values(move |(_, it)| its_bug.check(it.value == 7).map(|()| it.value))
            .write(&numbers("out"));

        let mut test = shuffles.start(&job);
        let input = numbers("in");
        let mut send = |key, values: &[i64]| {
            test.send_all(&input, of_key(key, values.to_vec())).unwrap();
        };
        send("ann", &[3, 4]);
        send("bob", &[7, 15]);
        send("ann", &[2]);
        send("bob", &[now_ms]);
        assert_eq!(failed(&mut test).len(), 2);
        let out = test.read(&numbers("out")).unwrap();
        assert!(out.contains(&("ann".into(), 9)), "{out:?}");
        bug.fix();
        test.resend_dead_letters().unwrap();
        assert_eq!(test.read(&numbers("out")).unwrap(), of_key("bob", [7]));
    }
}

#[test]
fn of_the_values_of_one_timer_only_the_failing_one_waits() {
    let (job, bug) = (tolerant_job(), Bug::default());
    let read = |name| job.read_keyed(&numbers(name)).event_time(EventTime::of_record()).0;
    let (alone, its_bug) =
        (read("in").left_join("join", read("none"), JoinWindow::within(MS)), bug.clone());
    alone.try_map_values(move |(it, _)| its_bug.check(it == 2).map(|()| it)).write(&numbers("out"));
    let mut test = Shuffles::InMemory.start(&job);
    test.send_all(&numbers("in"), of_key("k", [1, 2, 3])).unwrap();
    test.finish().unwrap();
    assert_eq!(
        (failed(&mut test), test.read_values(&numbers("out")).unwrap()),
        (vec!["[2,null]".into()], vec![1, 3])
    );
    bug.fix();
    test.resend_dead_letters().unwrap();
    assert_eq!(test.read_values(&numbers("out")).unwrap(), [2]);
}

#[test]
fn a_sliding_window_whose_parts_do_not_merge_keeps_them() {
    let (job, bug) = (tolerant_job(), Bug::default());
    let its_bug = bug.clone();
    let merge = move |sum: &mut i64, later| {
        *sum += later;
        its_bug.check(*sum == 7).unwrap();
    };
    let sums = timed(&job).sliding(MS * 5).fold("open", 0, |sum, it| *sum += it, merge);
    sums.map_values(|(_, sum)| sum).write(&numbers("out"));
    let mut test = Shuffles::InMemory.start(&job);
    test.send_all(&numbers("in"), of_key("k", [3, 4, 50])).unwrap();
    test.finish().unwrap();
    assert_eq!(
        (test.read_values(&numbers("out")).unwrap(), test.stored_entries().unwrap()),
        (vec![3, 4, 50], 0)
    );
    bug.fix();
    test.resend_dead_letters().unwrap();
    assert_eq!(test.read_values(&numbers("out")).unwrap(), [7]);
}

#[test]
fn the_other_values_of_that_timer_are_on_time_for_the_next_window() {
    let (job, rates) = (tolerant_job(), numbers("rates"));
    let read = |topic| job.read_keyed(topic).event_time(EventTime::of_record()).0;
    let priced = read(&numbers("in")).join_as_of("priced", read(&rates).map_values(Some));
    let checked = priced.try_map_values(|(it, _)| Bug::default().check(it == 2).map(|()| it));
    checked.tumbling(MS * 10).sum("sums", |&it| it).map_values(|it| it.1).write(&numbers("out"));
    let mut test = Shuffles::InMemory.start(&job);
    let at = |at_ms, value| Input::new(Text::from("k"), value).timestamp_ms(at_ms);
    test.send_all(&numbers("in"), [at(5, 1), at(5, 2), at(5, 4), at(100, 8)]).unwrap();
    test.send_all(&rates, [at(100, 0)]).unwrap();
    assert_eq!(test.read_values(&numbers("out")).unwrap(), [5]);
    assert_eq!((failed(&mut test).len(), test.late_records().unwrap().len()), (1, 0));
}

/// What it emits is no serde type.
struct Flushed(Text, i64);

/// Emits a key's sum 10 ms after its first record.
struct Flush(ValueState<Text, i64>, Clock);

impl Operator for Flush {
    type Key = Text;
    type Input = i64;
    type Output = Flushed;

    fn process(&self, amount: i64, cx: &mut Context<'_, Text, Flushed>) -> Result<(), StepError> {
        if self.0.get(cx).is_none() {
            let now_ms = if self.1 == Clock::Event { cx.timestamp_ms() } else { cx.now_ms() };
            cx.set_timer(self.1, "flush", now_ms + 10);
        }
        *self.0.get_or_insert_with(cx, || 0) += amount;
        Ok(())
    }

    fn on_timer(&self, _: Timer<'_>, cx: &mut Context<'_, Text, Flushed>) -> Result<(), StepError> {
        let sum = self.0.take(cx).ok_or("it has been flushed")?;
        cx.emit(Flushed(cx.key().clone(), sum));
        Ok(())
    }
}

#[test]
fn a_timer_of_the_users_has_no_effect_until_it_comes_back() {
    for (shuffles, clock) in
        Shuffles::BOTH.into_iter().flat_map(|it| [(it, Clock::Event), (it, Clock::Wall)])
    {
        let (job, bug) = (tolerant_job(), Bug::default());
        let (sums, its_bug) = (job.value_state("sums"), bug.clone());
        let flushed = timed(&job).with_timers("flushes").process(Flush(sums, clock));
        let checked =
            flushed.try_map(move |Flushed(key, sum)| its_bug.check(sum == 7).map(|()| (key, sum)));
        checked.into_keyed().write(&numbers("out"));

        let mut test = shuffles.start(&job);
        test.crash().unwrap();
        let input =
            [of_key("ann", [3, 4]), of_key("bob", [5]), of_key("cy", [50]), of_key("di", [51, 52])];
        test.send_all(&numbers("in"), input.concat()).unwrap();
        test.restart().unwrap();
        test.advance(SECOND).unwrap();
        test.finish().unwrap();
        assert_eq!(sorted(test.read_values(&numbers("out")).unwrap()), [5, 50, 103]);
        assert_eq!(
            (failed(&mut test).len(), test.entries(&sums).unwrap()),
            (1, of_key("ann", [7]))
        );
        bug.fix();
        test.resend_dead_letters().unwrap();
        assert_eq!(test.read(&numbers("out")).unwrap(), of_key("ann", [7]));
        assert_eq!(test.stored_entries().unwrap(), 0);
    }
}

#[test]
fn of_the_timers_that_one_record_makes_due_only_the_failing_one_waits() {
    for shuffles in Shuffles::BOTH {
        let job = tolerant_job();
        let flushed = timed(&job)
            .with_timers("flushes")
            .process(Flush(job.value_state("sums"), Clock::Event));
        let check =
            |Flushed(key, sum): Flushed| Bug::default().check(&*key == "7").map(|()| (key, sum));
        flushed.try_map(check).into_keyed().write(&numbers("out"));
        let mut test = shuffles.start(&job);
        test.crash().unwrap();
        for at_ms in [1, 100] {
            test.send_all(&numbers("in"), (0..50).map(|key: u8| (key.to_string().into(), at_ms)))
                .unwrap();
        }
        test.restart().unwrap();
        assert_eq!((failed(&mut test).len(), test.read(&numbers("out")).unwrap().len()), (1, 49));
    }
}

type Made = Arc<Mutex<Vec<(i64, String)>>>;

/// Notes each attempt's value and idempotency key.
fn charge(made: &Made, bug: &Bug) -> Call<Text, i64, i64> {
    let (made, bug) = (made.clone(), bug.clone());
    let call = Call::new(move |_, amount, attempt: Attempt| {
        made.lock().unwrap().push((amount, attempt.idempotency_key().into()));
        let checked = bug.check(amount < 0);
        async move {
            tokio::time::sleep(SECOND).await;
            Ok(checked.map(|()| amount)?)
        }
    });
    call.attempts(1)
}

#[test]
fn only_the_call_that_failed_is_made_again_and_with_its_key() {
    for shuffles in Shuffles::BOTH {
        let (job, bug, made) = (tolerant_job(), Bug::default(), Made::default());
        let input = job.read_keyed(&numbers("in"));
        let count = input.clone().count("count");
        let (charged, its_bug) = (input.call("charges", charge(&made, &bug)), bug.clone());
        let total = charged.every_update().sum("total", |&it| it);
        _ = total.updates().try_map_values(move |total| its_bug.check(total == 13));

        let mut test = shuffles.start(&job);
        let input = [of_key("ann", [1, -2, 4]), of_key("bob", [13]), of_key("cy", [8])].concat();
        test.send_all(&numbers("in"), input).unwrap();
        assert_eq!(sorted(failed(&mut test)), ["-2", "13"]);
        let first = std::mem::take(&mut *made.lock().unwrap());
        assert_eq!(first.len(), 5);

        bug.fix();
        test.resend_dead_letters().unwrap();
        let again = first.into_iter().filter(|(amount, _)| [-2, 13].contains(amount));
        assert_eq!(sorted(made.lock().unwrap().clone()), sorted(again.collect()));
        let totals = [of_key("ann", [3]), of_key("bob", [13]), of_key("cy", [8])].concat();
        assert_eq!(
            (test.entries(&total).unwrap(), test.get(&count, "ann").unwrap()),
            (totals, Some(3))
        );
    }
}

#[test]
fn a_call_that_comes_back_does_not_reopen_its_window() {
    for shuffles in Shuffles::BOTH {
        let (job, bug) = (tolerant_job(), Bug::default());
        let amounts = timed(&job).map_values(|at_ms| if at_ms == 5 { -1 } else { 1 });
        let charged = amounts.call("charges", charge(&Made::default(), &bug));
        charged
            .tumbling(MS * 10)
            .sum("sums", |&it| it)
            .map_values(|it| it.1)
            .write(&numbers("out"));
        let mut test = shuffles.start(&job);
        test.send_all(&numbers("in"), of_key("k", [4, 5, 1000])).unwrap();
        bug.fix();
        test.resend_dead_letters().unwrap();
        assert_eq!(test.read_values(&numbers("out")).unwrap(), [1]);
        assert_eq!(text(&test.late_records().unwrap()[0].value), "5");
    }
}

#[tokio::test(start_paused = true)]
async fn a_call_needs_no_input_record_to_become_a_dead_letter() {
    let (client, job, bug) = (Client::in_memory(), tolerant_job(), Bug::default());
    job.read_keyed(&numbers("in"))
        .call("charges", charge(&Made::default(), &bug))
        .write(&numbers("out"));
    let app = Runtime::on(&client).threads(0).start(&job).await.unwrap();
    app.send(&numbers("in"), "ann".into(), -2).await.unwrap();
    tokio::time::sleep(SECOND / 2).await;
    client.admin().delete_records(&TopicPartition::new("in", 0), None).await.unwrap();
    app.drain().await.unwrap();
    assert_eq!(app.read(&numbers("job-dead-letters")).await.unwrap(), of_key("ann", [-2]));
    bug.fix();
    resend(&client).await;
    app.drain().await.unwrap();
    assert_eq!(app.read(&numbers("out")).await.unwrap(), of_key("ann", [-2]));
}

#[test]
fn a_result_that_comes_back_too_late_for_the_next_window_is_kept_as_it_is_there() {
    for shuffles in Shuffles::BOTH {
        let (job, bug) = (tolerant_job(), Bug::default());
        let (sums, its_bug) = (timed(&job).tumbling(MS * 10).sum("first", |&it| it), bug.clone());
        let checked = sums.try_map_values(move |(_, sum)| its_bug.check(true).map(|()| sum * 100));
        checked.tumbling(MS * 100).sum("second", |&it| it).write(&Topic::json("out"));

        let mut test = shuffles.start(&job);
        test.send_all(&numbers("in"), of_key("k", [3, 4, 1000])).unwrap();
        bug.fix();
        test.resend_dead_letters().unwrap();
        let [late] = &test.late_records().unwrap()[..] else { panic!("not one late record") };
        assert_eq!((text(&late.key), text(&late.value)), ("k".into(), "700".into()));
    }
}

#[test]
fn on_kafka_a_group_takes_its_rows_and_the_step_that_fails_on_it_gets_its_latest_value() {
    let (job, bug) = (tolerant_job(), Bug::default());
    let rows = job.read_table("rows", &numbers("in"));
    let total = rows.group_by(|_, &it| (Text::from("all"), it)).sum("total", |&it| it);
    let its_bug = bug.clone();
    let checked = total.updates().try_map_values(move |it| its_bug.check(it > 100).map(|()| it));
    checked.write(&numbers("out"));

    let mut test = Shuffles::ThroughTopics.start(&job);
    for (key, value) in [("a", 60), ("b", 70), ("c", 5)] {
        test.send(&numbers("in"), key.into(), value).unwrap();
    }
    assert_eq!(failed(&mut test), ["130", "135"]);
    assert_eq!(test.get(&total, "all").unwrap(), Some(135));
    bug.fix();
    test.resend_dead_letters().unwrap();
    assert_eq!(test.read_values(&numbers("out")).unwrap(), [60, 135, 135]);
    assert_eq!(test.get(&total, "all").unwrap(), Some(135));
}
