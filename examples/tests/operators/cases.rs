use std::time::Duration;

use semel::{
    Attempt, Call, Clock, Context, Error, EventTime, Job, JoinWindow, Keyed, OnError, Operator,
    Period, StepError, Stream, Text, Timer, Topic, Window,
};

pub use crate::going_back::*;
pub use crate::outside::*;
pub use crate::remote::*;
use crate::rig::Rig;
pub use crate::routing::*;

const TEN: Duration = Duration::from_millis(10);

/// Event times are counted from here. Kafka would soon delete outputs from long ago.
fn epoch() -> i64 {
    (jiff::Timestamp::now().as_second() - 60) * 1000
}

/// A topic whose values are their own times.
fn timed(job: &Job, topic: &Topic<Text, i64>, epoch: i64) -> Keyed<Text, i64> {
    job.read_keyed(topic)
        .event_time(EventTime::of(move |at: &i64| epoch + at).lateness(TEN * 100))
        .0
}

fn keyed<V: Send + 'static>(pairs: Stream<(Text, V)>) -> Keyed<Text, V> {
    pairs.key_by(|(key, _)| key.clone()).map_values(|(_, value)| value)
}

pub async fn windows_close_once(rig: &Rig) -> Result<(), Error> {
    let (job, epoch, input, late) =
        (rig.job(), epoch(), rig.topic("in").partitions(1), rig.topic("late"));
    let time = EventTime::of(move |at: &i64| epoch + at).lateness(TEN);
    let (records, too_old) = job.read_keyed(&input).event_time(time);
    too_old.write(&late);
    let write = |name, windows: Keyed<Text, (Window, u64)>| {
        let topic = rig.topic(name);
        windows.map_values(move |(window, count)| (window.start_ms - epoch, count)).write(&topic);
        topic
    };
    let tumbling = write("tumbling", records.clone().tumbling(TEN).count("tumbling"));
    let hopping = write("hopping", records.clone().hopping(TEN * 2, TEN).count("hopping"));
    let sliding = write("sliding", records.clone().sliding(TEN).count("sliding"));
    let sessions = write("sessions", records.sessions(TEN).count("sessions"));

    let app = rig.start(&job).await?;
    app.put(&input, [("a", 8), ("a", 2), ("d", 5), ("a", 24), ("d", 13)]).await?;
    app.drain().await?;
    app.expect(&late, [("d", 13)]).await?;
    app.expect(&tumbling, [("a", (0, 2)), ("d", (0, 1))]).await?;
    app.expect(&sessions, []).await?;

    app.finish().await?;
    let of = |a: &[(i64, u64)], d: &[(i64, u64)]| {
        Vec::from_iter(a.iter().map(|&it| ("a", it)).chain(d.iter().map(|&it| ("d", it))))
    };
    app.expect(&tumbling, of(&[(0, 2), (20, 1)], &[(0, 1)])).await?;
    app.expect(&hopping, of(&[(-10, 2), (0, 2), (10, 1), (20, 1)], &[(-10, 1), (0, 1)])).await?;
    app.expect(&sliding, of(&[(-8, 1), (-2, 2), (3, 1), (14, 1)], &[(-5, 1)])).await?;
    app.expect(&sessions, of(&[(2, 2), (24, 1)], &[(5, 1)])).await?;
    app.stop().await
}

pub async fn days_are_priced_by_versions_and_corrected(rig: &Rig) -> Result<(), Error> {
    const HOUR_MS: i64 = 3_600_000;
    // Hours are counted from the midnight in Tokyo that is two to three days ago.
    let first_ms = (epoch() + 9 * HOUR_MS) / (24 * HOUR_MS) * (24 * HOUR_MS) - (48 + 9) * HOUR_MS;
    let (job, at) = (rig.job(), move |hours: i64| first_ms + hours * HOUR_MS);
    let (prices, rules) = (rig.topic::<(i64, u32)>("prices"), rig.topic::<u32>("rules"));
    let (hours, bills) = (rig.topic::<i64>("hours").partitions(1), rig.topic("bills"));
    let versions = job.read_versions("prices", &prices, move |price| at(price.0));
    let extras = job.read_lookup("rules", &rules);
    let timed = job.read_keyed(&hours).timed(move |&hour| at(hour), Duration::ZERO);
    let priced = timed.look_up_as_of(&versions, |_, _| "tea".into());
    let charged = priced.process_keyed_with(move |(_, price), cx| {
        let extra: u32 = extras.iter(cx).map(|(_, cents)| cents).sum();
        cx.emit(price.map_or(0, |it| it.1) + extra);
        Ok(())
    });
    let days =
        charged.calendar(Period::Day, |_| "Asia/Tokyo").correctable(Duration::from_secs(7200));
    let sums = days.sum("bills", |&cents| cents);
    sums.map_values(move |(day, it)| ((day.start_ms - first_ms) / HOUR_MS, it.number, it.value))
        .write(&bills);
    let open = job.open_windows::<Text, u32>("bills");

    let app = rig.start(&job).await?;
    app.put(&prices, [("tea", (90_000, 7)), ("tea", (10, 200)), ("tea", (0, 100))]).await?;
    app.put(&rules, [("tip", 1), ("tax", 2)]).await?;
    app.drain().await?;
    app.put(&hours, [("a", 9), ("a", 23), ("a", 25), ("a", 1), ("d", 10), ("a", 26), ("a", 2)])
        .await?;
    app.drain().await?;
    app.expect(&bills, [("a", (0, 0, 306)), ("a", (0, 1, 409)), ("d", (0, 0, 203))]).await?;
    assert_eq!(app.query(&open).entries().await?, [(("a".into(), at(24)), 406)]);
    app.stop().await
}

pub async fn streams_join_by_time(rig: &Rig) -> Result<(), Error> {
    let (job, epoch, lefts, rights) = (rig.job(), epoch(), rig.topic("lefts"), rig.topic("rights"));
    let (inner, left, outer) = (rig.topic("inner"), rig.topic("left"), rig.topic("outer"));
    let (one, other) = (timed(&job, &lefts, epoch), timed(&job, &rights, epoch));
    let (near, as_of) = (JoinWindow::within(TEN), rig.topic("as-of"));
    one.clone().join("inner", other.clone(), near).write(&inner);
    one.clone().left_join("left", other.clone(), near).write(&left);
    one.clone().outer_join("outer", other.clone(), near).write(&outer);
    one.join_as_of("as-of", other.map_values(Some)).write(&as_of);

    let app = rig.start(&job).await?;
    app.put(&lefts, [("a", 10), ("b", 90), ("d", 50)]).await?;
    app.put(&rights, [("a", 15), ("b", 85), ("c", 1), ("d", 20)]).await?;
    app.finish().await?;
    app.expect(&inner, [("a", (10, 15)), ("b", (90, 85))]).await?;
    app.expect(&left, [("a", (10, Some(15))), ("b", (90, Some(85))), ("d", (50, None))]).await?;
    let pairs = [("a", (Some(10), Some(15))), ("b", (Some(90), Some(85)))];
    let singles = [("c", (None, Some(1))), ("d", (None, Some(20))), ("d", (Some(50), None))];
    app.expect(&outer, pairs.into_iter().chain(singles)).await?;
    app.expect(&as_of, [("a", (10, None)), ("b", (90, Some(85))), ("d", (50, Some(20)))]).await?;
    app.stop().await
}

pub async fn streams_join_tables(rig: &Rig) -> Result<(), Error> {
    let (job, prices, orders) = (rig.job(), rig.topic::<u32>("prices"), rig.topic::<u32>("orders"));
    let (inner, left, looked_up) = (rig.topic("inner"), rig.topic("left"), rig.topic("looked-up"));
    let table = job.read_table("prices", &prices).load_first();
    let lookup = job.read_lookup("all", &prices);
    let ordered = job.read_keyed(&orders);
    ordered.clone().join_table(&table).write(&inner);
    ordered.left_join_table(&table).write(&left);
    let with_postage = job.read(&orders).look_up(&lookup, |_| "postage".into());
    with_postage.key_by(|(amount, _)| Text::from(amount.to_string())).write(&looked_up);

    let app = rig.start(&job).await?;
    app.put(&prices, [("tea", 250), ("tea", 300), ("milk", 80), ("postage", 90)]).await?;
    app.delete(&prices, "milk".into()).await?;
    app.drain().await?;
    app.put(&orders, [("tea", 2), ("milk", 1)]).await?;
    app.drain().await?;
    app.expect(&inner, [("tea", (2, 300))]).await?;
    app.expect(&left, [("milk", (1, None)), ("tea", (2, Some(300)))]).await?;
    app.expect(&looked_up, [("1", (1, Some(90))), ("2", (2, Some(90)))]).await?;
    app.stop().await
}

pub async fn tables_join_and_regroup(rig: &Rig) -> Result<(), Error> {
    let (job, homes, ages) = (rig.job(), rig.topic::<Text>("homes"), rig.topic::<u32>("ages"));
    let (one, other) = (job.read_table("homes", &homes), job.read_table("ages", &ages));
    let (left, outer) = (one.left_join("left", &other), one.outer_join("outer", &other));
    let by_city = one.join("inner", &other).group_by(|_, (city, age)| (city.clone(), *age));
    let years = by_city.sum("years", |&age| age);

    let app = rig.start(&job).await?;
    app.put(&homes, ["ann", "bob", "cy"].map(|name| (name, "Oslo".into()))).await?;
    app.put(&ages, [("ann", 30), ("bob", 40)]).await?;
    app.drain().await?;
    assert_eq!(app.query(&years).entries().await?, [("Oslo".into(), 70)]);

    app.put(&homes, [("ann", "Rome".into())]).await?;
    app.delete(&homes, "bob".into()).await?;
    app.drain().await?;
    let [ann, bob, cy, oslo, rome] =
        ["ann", "bob", "cy", "Oslo", "Rome"].map(|it| move || Text::from(it));
    assert_eq!(app.query(&years).entries().await?, [(rome(), 30)]);
    let expected = [(ann(), (rome(), Some(30))), (cy(), (oslo(), None))];
    assert_eq!(app.query(&left).entries().await?, expected);
    let expected = [
        (ann(), (Some(rome()), Some(30))),
        (bob(), (None, Some(40))),
        (cy(), (Some(oslo()), None)),
    ];
    assert_eq!(app.query(&outer).entries().await?, expected);
    app.stop().await
}

pub async fn tables_join_on_a_foreign_key_and_rank(rig: &Rig) -> Result<(), Error> {
    let (job, homes, sizes) = (rig.job(), rig.topic::<Text>("homes"), rig.topic::<u32>("sizes"));
    let (people, cities) = (job.read_table("homes", &homes), job.read_table("sizes", &sizes));
    let city = |_: &Text, city: &Text| Some(city.clone()).filter(|it| !it.is_empty());
    let left = people.left_join_on("left", &cities, city);
    let inner = people.join_on("inner", &cities, city);
    let all = || inner.group_by(|name, &(_, size)| ((), (name.clone(), size)));
    let (top, least) = (all().top_n("top", 2, |it| it.1), all().min("least", |it| it.1));

    let app = rig.start(&job).await?;
    app.put(&homes, ["ann", "bob", "cy", "dee"].map(|name| (name, "Oslo".into()))).await?;
    app.put(&sizes, [("Oslo", 7), ("Rome", 28), ("Bern", 1)]).await?;
    app.drain().await?;
    let moves = [("ann", "Bern"), ("ann", ""), ("bob", "Nowhere"), ("cy", "Bern"), ("dee", "Rome")];
    app.put(&homes, moves.map(|(name, city)| (name, city.into()))).await?;
    app.put(&sizes, [("Oslo", 8), ("Bern", 2)]).await?;
    app.drain().await?;
    let found = app.query(&left).entries().await?.into_iter().map(|(_, (_, size))| size);
    assert_eq!(Vec::from_iter(found), [None, None, Some(2), Some(28)]);
    let first = vec![("dee".into(), 28), ("cy".into(), 2)];
    assert_eq!(app.query(&top).entries().await?, [((), first)]);
    app.delete(&sizes, "Bern".into()).await?;
    app.drain().await?;
    assert_eq!(app.query(&least).entries().await?, [((), 28)]);
    app.stop().await
}

/// Sets a timer for that many milliseconds from now, or cancels it.
struct Alarm;

type Event = (Text, Text);

impl Operator for Alarm {
    type Key = Text;
    type Input = i64;
    type Output = Event;

    fn process(&self, delay: i64, cx: &mut Context<'_, Text, Event>) -> Result<(), StepError> {
        if delay >= 0 {
            cx.set_timer(Clock::Wall, "ring", cx.now_ms() + delay);
        } else if cx.cancel_timer(Clock::Wall, "ring") {
            cx.emit((cx.key().clone(), "cancelled".into()));
        }
        Ok(())
    }

    fn on_timer(&self, _: Timer<'_>, cx: &mut Context<'_, Text, Event>) -> Result<(), StepError> {
        cx.emit((cx.key().clone(), "rang".into()));
        Ok(())
    }
}

pub async fn timers_fire_unless_cancelled(rig: &Rig) -> Result<(), Error> {
    let (job, delays, events) = (rig.job(), rig.topic("delays"), rig.topic("events"));
    keyed(job.read_keyed(&delays).with_timers("alarms").process(Alarm)).write(&events);

    let app = rig.start(&job).await?;
    let hour = 3_600_000;
    app.put(&delays, [("a", 300), ("b", hour), ("c", hour), ("d", hour), ("b", -1), ("d", 300)])
        .await?;
    while app.read(&events).await?.len() < 3 {
        tokio::time::sleep(TEN * 10).await;
    }
    app.drain().await?;
    let expected = [("a", "rang"), ("b", "cancelled"), ("d", "rang")];
    app.expect(&events, expected.map(|(key, event)| (key, event.into()))).await?;
    app.stop().await
}

pub async fn calls_keep_each_keys_order(rig: &Rig) -> Result<(), Error> {
    let (job, input, output) = (rig.job(), rig.topic("in"), rig.topic("out"));
    let double = Call::new(|_: Text, number: u32, _: Attempt| async move {
        tokio::time::sleep(TEN * number).await;
        if number == 0 { Err(StepError::from("refused")) } else { Ok(Some(number * 2)) }
    });
    job.read_keyed(&input).call("calls", double.fallback(|_, _| None)).write(&output);

    let app = rig.start(&job).await?;
    app.put(&input, [("a", 9), ("a", 0), ("a", 1), ("d", 2)]).await?;
    app.drain().await?;
    app.expect(&output, [("a", Some(18)), ("a", None), ("a", Some(2)), ("d", Some(4))]).await?;
    app.stop().await
}

pub async fn failures_become_dead_letters_and_change_nothing(rig: &Rig) -> Result<(), Error> {
    let (job, input) = (rig.job().on_error(OnError::DeadLetter), rig.topic::<u32>("in"));
    let (totals, output) = (job.value_state::<Text, u32>("totals"), rig.topic("out"));
    let running = job.read_keyed(&input).process_with(move |amount, cx| {
        let total = totals.get_or_insert_with(cx, || 0);
        *total += amount;
        let total = *total;
        cx.emit((cx.key().clone(), total));
        if amount == 13 { Err("unlucky".into()) } else { Ok(()) }
    });
    keyed(running).write(&output);

    let app = rig.start(&job).await?;
    let as_text = |name| Topic::<Text, Text>::text(rig.name(name));
    let values = [("a", "1"), ("a", "{"), ("d", "13"), ("d", "2"), ("a", "3")];
    app.put(&as_text("in"), values.map(|(key, value)| (key, value.into()))).await?;
    app.drain().await?;
    app.expect(&output, [("a", 1), ("a", 4), ("d", 2)]).await?;
    app.expect(&as_text("dead-letters"), [("a", "{".into()), ("d", "13".into())]).await?;
    app.stop().await
}
