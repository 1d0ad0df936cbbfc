//! Steps that suddenly make far more of each record or timer than before.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use semel::client::Client;
use semel::{
    App, Call, Clock, Context, EventTime, Job, JoinWindow, OnError, Operator, StepError, Stream,
    Text, Timer, Topic,
};

use crate::support::*;

/// With this, a pass may make 4 MiB.
const ROUND_BYTES: usize = 1 << 20;
/// Each job's burst is over 30 MiB.
const MAX_LIVE_BYTES: usize = 8 << 20;
const VALUE_BYTES: usize = 8 << 10;
const QUIET: i64 = 3000;

/// Follows how many large values exist at once.
#[derive(Clone, Default)]
struct Live(Arc<[AtomicUsize; 2]>);

/// Counts as alive until it is dropped.
struct Large(Live, [u8; VALUE_BYTES]);

impl Live {
    fn make(&self) -> Large {
        let [now, peak] = &*self.0;
        peak.fetch_max(now.fetch_add(1, Relaxed) + 1, Relaxed);
        Large(self.clone(), [1; VALUE_BYTES])
    }

    fn peak_bytes(&self) -> usize {
        self.0[1].load(Relaxed) * VALUE_BYTES
    }
}

impl Drop for Large {
    fn drop(&mut self) {
        self.0.0[0].fetch_sub(1, Relaxed);
    }
}

fn numbers() -> Topic<(), i64> {
    Topic::text("numbers").partitions(1)
}

/// Runs a job on a backlog of numbers, and gives the sum of what `describe` makes of them.
async fn sum_of(
    job: &Job,
    input: impl IntoIterator<Item = i64>,
    describe: impl FnOnce(Stream<i64>) -> Stream<u64>,
) -> (u64, App) {
    let sums = describe(job.read(&numbers())).key_by(|_| 0u8).sum("sum", |&n| n);
    let runtime = inline(&Client::in_memory()).shards(2).max_round_bytes(ROUND_BYTES);
    let app = runtime.start(job).await.unwrap();
    app.send_all(&numbers(), input.into_iter().map(|n| ((), n))).await.unwrap();
    app.finish().await.unwrap();
    (app.query(&sums).get(&0).await.unwrap().unwrap_or(0), app)
}

/// Makes as many large values of each number as it says.
fn expand(numbers: Stream<i64>, live: &Live) -> Stream<u64> {
    let live = live.clone();
    let large = numbers.flat_map(move |n, out| out.extend((0..n).map(|_| live.make())));
    large.map(|large| u64::from(large.1[0]))
}

fn quiet_then(burst: impl IntoIterator<Item = i64>) -> impl Iterator<Item = i64> {
    (0..QUIET).map(|_| 0).chain(burst)
}

#[tokio::test(start_paused = true)]
async fn a_flat_map_that_suddenly_makes_much_is_given_less() {
    for on_error in [OnError::Stop, OnError::DeadLetter] {
        let (job, live) = (Job::new("job").on_error(on_error), Live::default());
        let input = quiet_then([100; 64]).chain(quiet_then([]));
        let (sum, app) = sum_of(&job, input, |numbers| expand(numbers, &live)).await;
        assert_eq!((sum, app.stats().dead_letters), (6400, 0));
        assert!(live.peak_bytes() < MAX_LIVE_BYTES, "{}", live.peak_bytes());
        // Rounds grow again after the burst.
        assert!(app.stats().rounds_committed < 100, "{:?}", app.stats());
    }
}

#[tokio::test(start_paused = true)]
async fn one_record_may_make_more_than_a_pass_may() {
    let (job, live) = (Job::new("job"), Live::default());
    let input = quiet_then([700; 10]).chain([1]);
    let (sum, app) = sum_of(&job, input, |numbers| expand(numbers, &live)).await;
    assert_eq!(sum, 7001);
    assert!(live.peak_bytes() <= 2 * 700 * VALUE_BYTES);
    assert!(app.stats().rounds_aborted < 15, "{:?}", app.stats());
}

#[tokio::test(start_paused = true)]
async fn a_round_whose_close_makes_much_is_given_less() {
    let (job, live) = (Job::new("job"), Live::default());
    let (sum, _) = sum_of(&job, 0..400, |numbers| {
        expand(numbers.key_by(|&n| n).count("seen").updates().values().map(|_| 10), &live)
    })
    .await;
    assert_eq!(sum, 4000);
    assert!(live.peak_bytes() < MAX_LIVE_BYTES, "{}", live.peak_bytes());
}

#[tokio::test(start_paused = true)]
async fn results_of_calls_that_make_much_are_taken_a_few_at_a_time() {
    let (job, live) = (Job::new("job"), Live::default());
    let (sum, _) = sum_of(&job, 0..200, |numbers| {
        let call = Call::new(|_: i64, _: i64, _| async { Ok::<_, StepError>(20) });
        expand(numbers.key_by(|&n| n).call("calls", call).values(), &live)
    })
    .await;
    assert_eq!(sum, 4000);
    assert!(live.peak_bytes() < MAX_LIVE_BYTES, "{}", live.peak_bytes());
}

/// Each key's timer is at 1,000 ms, and makes so many values.
struct Burst(Live, usize);

impl Operator for Burst {
    type Key = i64;
    type Input = i64;
    type Output = Large;

    fn process(&self, _: i64, cx: &mut Context<'_, i64, Large>) -> Result<(), StepError> {
        if *cx.key() < 1000 {
            cx.set_timer(Clock::Event, "", 1000);
        }
        Ok(())
    }

    fn on_timer(&self, _: Timer<'_>, cx: &mut Context<'_, i64, Large>) -> Result<(), StepError> {
        (0..self.1).for_each(|_| cx.emit(self.0.make()));
        Ok(())
    }
}

#[tokio::test(start_paused = true)]
async fn timers_that_make_much_fire_a_few_at_a_time() {
    // They are due between two records or at the end, and in the last case each is over the limit.
    for (timers, each, later) in [(200, 20, 2000..2100), (200, 20, 0..0), (8, 600, 2000..2100)] {
        let (job, live) = (Job::new("job"), Live::default());
        let (sum, _) = sum_of(&job, (0..timers).chain(later), |numbers| {
            let keyed = numbers.event_time(EventTime::of(|&n| n)).0.key_by(|&n| n);
            let large = keyed.with_timers("timers").process(Burst(live.clone(), each));
            large.map(|large| u64::from(large.1[0]))
        })
        .await;
        assert_eq!(sum, timers as u64 * each as u64);
        assert!(live.peak_bytes() < MAX_LIVE_BYTES, "{}", live.peak_bytes());
    }
}

/// The most values that were between two steps at once. A step takes its whole batch before the next runs.
fn widest<T: Send + 'static>(values: Stream<T>, widest: &Arc<AtomicUsize>) -> Stream<u64> {
    let (between, widest) = (Arc::new(AtomicUsize::new(0)), widest.clone());
    let leaving = between.clone();
    values
        .inspect(move |_| _ = widest.fetch_max(between.fetch_add(1, Relaxed) + 1, Relaxed))
        .inspect(move |_| leaving.store(0, Relaxed))
        .map(|_| 1)
}

#[tokio::test(start_paused = true)]
async fn a_stream_join_that_suddenly_matches_much_is_given_less() {
    let (job, pairs) = (Job::new("job"), Arc::default());
    let (sum, _) = sum_of(&job, 0..QUIET + 160, |numbers| {
        let timed = numbers.event_time(EventTime::of(|&n| n)).0;
        let side = |parity| {
            let keyed = timed.clone().filter(move |n| n % 2 == parity).key_by(|&n| n.min(QUIET));
            keyed
                .map_values(|n| Text::from("x".repeat(if n < QUIET { 1 } else { VALUE_BYTES / 2 })))
        };
        let window = JoinWindow::within(Duration::from_secs(1));
        widest(side(0).join("pairs", side(1), window).values(), &pairs)
    })
    .await;
    assert_eq!(sum, 80 * 80);
    assert!(pairs.load(Relaxed) * VALUE_BYTES < MAX_LIVE_BYTES, "{pairs:?}");
}

#[tokio::test(start_paused = true)]
async fn a_table_join_that_suddenly_finds_a_large_row_is_given_less() {
    let (job, rows) = (Job::new("job"), Arc::default());
    let (sum, _) = sum_of(&job, quiet_then([-1]).chain(vec![1; 1500]), |numbers| {
        let changes = numbers.clone().filter(|&n| n < 0).key_by(|_| 1i64);
        let table = changes.map_values(|_| "x".repeat(4 * VALUE_BYTES)).reduce("rows", |_, _| {});
        let joined = numbers.filter(|&n| n >= 0).key_by(|&n| n).join_table(&table);
        widest(joined.values(), &rows)
    })
    .await;
    assert_eq!(sum, 1500);
    assert!(rows.load(Relaxed) * 4 * VALUE_BYTES < MAX_LIVE_BYTES, "{rows:?}");
}
