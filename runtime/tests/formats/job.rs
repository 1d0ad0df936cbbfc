//! A job with every kind of state. Each step writes what it finds to one topic, under its own name.

use std::fmt::Debug;
use std::time::Duration;

use semel::{
    Call, Clock, Context, EventTime, Job, JoinWindow, Keyed, ListState, MapState, OnError,
    Operator, StepError, Table, Text, Timer, Topic, ValueState,
};
use serde::{Deserialize, Serialize};

const TEN: Duration = Duration::from_millis(10);
const AGES: Duration = Duration::from_secs(500 * 365 * 86_400);
const YEAR_2500_MS: i64 = 16_725_225_600_000;

pub fn topic<V>(job: &str, name: &str) -> Topic<Text, V>
where
    V: Serialize + serde::de::DeserializeOwned + 'static,
{
    Topic::json(format!("{job}.{name}")).partitions(1)
}

#[derive(Clone, Debug, Serialize, Deserialize)]
enum Kind {
    First,
    Later { after: Option<u32> },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Last {
    amount: u32,
    kind: Kind,
}

struct Own {
    last: ValueState<Text, Last>,
    map: MapState<Text, (i16, Text), f64>,
    list: ListState<Text, u32>,
}

impl Operator for Own {
    type Key = Text;
    type Input = u32;
    type Output = (Text, String);

    fn process(
        &self,
        amount: u32,
        cx: &mut Context<'_, Text, Self::Output>,
    ) -> Result<(), StepError> {
        let last = self.last.get(cx).cloned();
        let map = Vec::from_iter(self.map.iter(cx));
        let list = Vec::from_iter(self.list.iter(cx));
        let wall_ms = cx.timer_ms(Clock::Wall, "far");
        cx.emit((cx.key().clone(), format!("{last:?} {map:?} {list:?} {wall_ms:?}")));

        let kind = last.map_or(Kind::First, |last| Kind::Later { after: Some(last.amount) });
        self.last.set(cx, Last { amount, kind });
        self.map.insert(cx, &(-(amount as i16), Text::from("a\0")), f64::from(amount) / 2.0);
        self.list.push(cx, amount);
        cx.set_timer(Clock::Wall, "far", YEAR_2500_MS);
        cx.set_timer(Clock::Event, &format!("after {amount}"), 100 + i64::from(amount));
        Ok(())
    }

    fn on_timer(
        &self,
        timer: Timer<'_>,
        cx: &mut Context<'_, Text, Self::Output>,
    ) -> Result<(), StepError> {
        cx.emit((cx.key().clone(), format!("{} at {}", timer.name, timer.at_ms)));
        Ok(())
    }
}

/// An amount is also its own event time. Without `answers` its calls stay pending.
pub fn of(name: &str, answers: bool) -> (Job, Table<Text, u64>) {
    let job = Job::new(name).on_error(OnError::DeadLetter);
    let out = topic(name, "out");
    fn tell<V: Debug + Send + 'static>(
        out: &Topic<Text, String>,
        step: &'static str,
        values: Keyed<Text, V>,
    ) {
        values.map_values(move |value| format!("{step} {value:?}")).write(out);
    }
    let time = || EventTime::of(|&amount: &u32| amount.into());
    let (timed, _) = job.read_keyed(&topic(name, "in")).event_time(time());
    let input = || timed.clone();
    let each = || timed.clone().every_update();

    let counts = each().count("count");
    tell(&out, "count", counts.updates());
    tell(&out, "sum", each().sum("sum", |&amount| i64::from(amount)).updates());
    tell(&out, "reduce", each().reduce("reduce", |kept, next| *kept *= next).updates());
    tell(&out, "fold", each().fold("fold", Vec::new(), Vec::push).updates());

    let bounds = |(window, count): (semel::Window, u64)| (window.start_ms, window.end_ms, count);
    tell(&out, "tumbling", input().tumbling(TEN).count("tumbling").map_values(bounds));
    tell(&out, "hopping", input().hopping(TEN * 2, TEN).count("hopping").map_values(bounds));
    tell(&out, "sliding", input().sliding(TEN).count("sliding").map_values(bounds));
    tell(&out, "sessions", input().sessions(TEN).count("sessions").map_values(bounds));
    tell(&out, "wall", input().deduplicate("wall", Clock::Wall, AGES));
    tell(&out, "event", input().deduplicate("event", Clock::Event, TEN));

    let (rates, _) = job.read_keyed(&topic(name, "rates")).event_time(time());
    tell(&out, "join", input().join("join", rates.clone(), JoinWindow::within(TEN)));
    tell(&out, "as of", input().join_as_of("as-of", rates.map_values(Some)));

    let homes = job.read_table("homes", &topic::<Text>(name, "homes"));
    let ages = job.read_table("ages", &topic::<u32>(name, "ages"));
    let people = homes.join("people", &ages);
    let years = people.group_by(|_, (city, age)| (city.clone(), *age)).sum("years", |&age| age);
    tell(&out, "years", years.changes());
    let lookup = job.read_lookup("lookup", &topic::<Text>(name, "homes"));
    let found = input().into_stream().look_up(&lookup, |(key, _)| key.clone());
    tell(&out, "lookup", found.map(|((key, _), home)| (key, home)).into_keyed());

    let own = Own {
        last: job.value_state("last"),
        map: job.map_state("map"),
        list: job.list_state("list"),
    };
    job.expire(&own.last, AGES);
    job.sweep(&own.map, AGES, |_, _| true);
    input().with_timers("timers").process(own).into_keyed().write(&out);

    let call = Call::new(move |_: Text, amount: u32, _| async move {
        if !answers {
            std::future::pending::<()>().await;
        }
        Ok(amount + 1)
    });
    tell(&out, "call", job.read_keyed(&topic(name, "calls")).call("call", call));
    (job, counts)
}
