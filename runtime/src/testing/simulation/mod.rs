//! The real storage, broker, clients and runtime under one seed, on a simulated disk, clock and network.

mod backup;
mod checker;
mod conditions;
mod difference;
mod director;
mod history;
mod instance;
mod nemesis;
mod operator;
mod outcome;
mod readers;
mod report;
mod roles;
mod run;
mod scaler;
mod script;
mod world;
mod writers;

use std::any::Any;
use std::fmt::{self, Debug};
use std::marker::PhantomData;
use std::ops::{Range, RangeInclusive};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use futures::FutureExt;
use semel_operators::engine::EncodedRecord;
use semel_operators::{Job, Queryable, Topic};

pub use operator::Operation;
pub use outcome::Outcome;
pub use report::{Failure, Report};

use super::Input;
use crate::job::topics::encode;
use crate::{App, Error, Runtime};
use history::Content;
use run::Run;
use world::{Build, Scenario};

const DEFAULT_SEEDS: Range<u64> = 0..100;
/// Well within what tokio's timers can span.
const MAX_ADVANCE: Duration = Duration::from_secs(365 * 24 * 3600);

/// Judges a run, given the clean one and then itself.
type Check = dyn Fn(&Outcome, &Outcome) -> Result<(), String>;

/// Runs a job many times through power cuts, failing disks, lost requests, zombies and jumps of the clock,
/// and reports a seed whose result differs from a run without faults, or breaks a [check](Self::check).
///
/// ```
/// use semel::testing::Simulation;
/// use semel::{Job, Text, Topic};
///
/// fn words() -> Topic<(), Text> {
///     Topic::text("words")
/// }
///
/// fn job() -> Job {
///     let job = Job::new("word-count");
///     job.read(&words()).key_by(Text::clone).count("counts").write(&Topic::text("counts"));
///     job
/// }
///
/// let input = "to be or not to be".split(' ').map(|word| ((), word.into()));
/// Simulation::new(job).send_all(&words(), input).seeds(0..10).run()?;
/// # Ok::<_, semel::testing::Failure>(())
/// ```
///
/// Each output must hold the same keys and values as often as in the clean run, in any order. Of a table's
/// changes only each key's last is compared, since the others depend on where rounds end.
///
/// Like a [`TestDriver`](super::TestDriver), it cannot be used inside a tokio runtime.
#[must_use = "a simulation does nothing until it is run"]
pub struct Simulation<S = ()> {
    scenario: Scenario,
    seeds: Range<u64>,
    ignored: Vec<String>,
    checks: Vec<Box<Check>>,
    /// Reported by `run`, which keeps `Result` out of the builder.
    mistake: Option<String>,
    state: PhantomData<fn() -> S>,
}

impl Simulation {
    /// A simulation of the job that `build` returns. It is called whenever the job's process starts, so
    /// whatever it creates is lost in a crash.
    pub fn new(build: impl Fn() -> Job + 'static) -> Self {
        Self::with_state(move || (build(), ()))
    }
}

impl<S: 'static> Simulation<S> {
    /// As [`new`](Simulation::new), where `build` also returns tables or stores for the checks to read.
    pub fn with_state(build: impl Fn() -> (Job, S) + 'static) -> Self {
        let scenario = Scenario {
            versions: vec![boxed(build)],
            configure: Box::new(|runtime| runtime),
            script: Default::default(),
            mirror: None,
            is_thorough: false,
            cluster_percent: 0,
        };
        let (ignored, checks, mistake, state) = Default::default();
        Self { scenario, seeds: DEFAULT_SEEDS, ignored, checks, mistake, state }
    }

    /// Adds input: pairs of key and value, or [`Input`]s. A record with no key and no chosen partition goes
    /// to partition 0.
    ///
    /// The job has processed all of one call before it gets the next. Within a call, different partitions
    /// are read in an order that depends on the seed.
    pub fn send_all<K: 'static, V: 'static>(
        mut self,
        topic: &Topic<K, V>,
        records: impl IntoIterator<Item = impl Into<Input<K, V>>>,
    ) -> Self {
        if let Err(error) = self.scenario.script.send(topic, records.into_iter().map(Into::into)) {
            self.mistake.get_or_insert(error.to_string());
        }
        self
    }

    /// Moves the wall clock on at this point of the input, by up to a year in all. Faults move it too, by
    /// some minutes, so leave that margin around the job's timers.
    pub fn advance(mut self, time: Duration) -> Self {
        if self.scenario.script.duration.saturating_add(time) > MAX_ADVANCE {
            self.mistake.get_or_insert("a simulation advances by at most 365 days".into());
        } else {
            self.scenario.script.advance(time);
        }
        self
    }

    /// Takes the input as complete at this point, as [`App::finish`] does.
    pub fn finish(mut self) -> Self {
        self.scenario.script.finish();
        self
    }

    /// Changes the runtime's settings, after the seed has chosen its shards and the size of its rounds.
    pub fn configure(mut self, configure: impl Fn(Runtime) -> Runtime + 'static) -> Self {
        let earlier = self.scenario.configure;
        self.scenario.configure = Box::new(move |runtime| configure(earlier(runtime)));
        self
    }

    /// Chooses the seeds; the default is `0..100`. The environment variable `SEMEL_SEED` overrides this
    /// with a single one.
    pub fn seeds(mut self, seeds: Range<u64>) -> Self {
        self.seeds = seeds;
        self
    }

    /// Leaves an output out of the comparison with the clean run. That is for one that rightly depends on
    /// the clock, on offsets, or on the order between partitions.
    pub fn ignore<K: 'static, V: 'static>(mut self, topic: &Topic<K, V>) -> Self {
        self.ignored.push(topic.name().into());
        self
    }

    /// Adds an invariant, which every run must meet. It fails by returning an error or by panicking.
    pub fn check(
        mut self,
        check: impl Fn(&Outcome, &S) -> Result<(), Box<dyn std::error::Error>> + 'static,
    ) -> Self {
        self.checks.push(Box::new(move |_, run| {
            check(run, state_of(run.handles())).map_err(|error| format!("a check failed: {error}"))
        }));
        self
    }

    /// Adds a list, such as a store's entries, that must be the same as in the clean run and in the same
    /// order. `name` stands for it in a failure.
    pub fn compare<T: PartialEq + Debug>(
        mut self,
        name: impl Into<String>,
        read: impl Fn(&Outcome, &S) -> Result<Vec<T>, Error> + 'static,
    ) -> Self {
        let name = name.into();
        self.checks.push(Box::new(move |clean, run| {
            let read = |outcome: &Outcome| {
                read(outcome, state_of(outcome.handles()))
                    .map_err(|error| format!("{name} cannot be read: {error}"))
            };
            difference::of_lists(&name, &read(clean)?, &read(run)?)
        }));
        self
    }

    /// Tests Semel as well as the job: adds producers and readers, lets the clock jump by hours, and under
    /// some seeds loses the disk and restores a backup.
    #[doc(hidden)]
    pub fn thorough(mut self) -> Self {
        self.scenario.is_thorough = true;
        self
    }

    /// Runs the job as a cluster under this percentage of the seeds. In most of those, instances join and
    /// leave while the input arrives.
    #[doc(hidden)]
    pub fn clusters(mut self, percent: u8) -> Self {
        self.scenario.cluster_percent = percent;
        self
    }

    /// Sends all the input so far as one call would, in the order of its timestamps, whatever its topics.
    #[doc(hidden)]
    pub fn interleaved(mut self) -> Self {
        self.scenario.script.interleave();
        self
    }

    /// Goes on to what follows without letting the job catch up.
    #[doc(hidden)]
    pub fn hurry(mut self) -> Self {
        self.scenario.script.hurry();
        self
    }

    /// Has an operator do this at this point of the input, and again if a crash cuts it short.
    #[doc(hidden)]
    pub fn operate(mut self, operation: Operation) -> Self {
        self.scenario.script.operate(operation);
        self
    }

    /// Adds the version of the job that an [`Operation::Deploy`] starts after those so far. It has the same
    /// inputs and outputs.
    #[doc(hidden)]
    pub fn version(mut self, build: impl Fn() -> (Job, S) + 'static) -> Self {
        self.scenario.versions.push(boxed(build));
        self
    }

    /// Says that the job writes each change of a store to a topic. The store is then queried during each
    /// run and at its end, and must agree with that topic.
    #[doc(hidden)]
    pub fn mirrors(mut self, topic: &Topic<S::Key, S::Value>) -> Self
    where
        S: Queryable,
    {
        let (name, topic) = (topic.name().into(), topic.clone());
        let read = move |app: &App, handles: &dyn Any| {
            let (query, topic) = (app.query(state_of::<S>(handles)), topic.clone());
            let entries = async move {
                let mut encoded = EncodedRecord::default();
                let as_record = |(key, value)| {
                    encode(&topic, &key, Some(&value), &mut encoded)?;
                    Ok(Content::new(encoded.key(), encoded.value()))
                };
                query.entries().await?.into_iter().map(as_record).collect()
            };
            entries.boxed_local()
        };
        self.scenario.mirror = Some((name, Box::new(read)));
        self
    }

    /// Runs the job without faults and then under each seed, and stops at the first that fails.
    pub fn run(&self) -> Result<Report, Failure> {
        let (seeds, clean) = self.prepare().map_err(Failure::without_faults)?;
        let mut report = Report::default();
        for seed in seeds {
            let Run { trace, result } = Run::with_faults(&self.scenario, seed);
            match result.and_then(|run| self.judge(&clean, &run)) {
                Ok(()) => report.add(&trace),
                Err(problem) => return Err(Failure::of_seed(seed, problem, trace)),
            }
        }
        Ok(report)
    }

    fn prepare(&self) -> Result<(RangeInclusive<u64>, Outcome), String> {
        self.mistake.clone().map_or(Ok(()), Err)?;
        let seeds = match std::env::var_os("SEMEL_SEED") {
            Some(seed) => {
                let number = seed.to_str().and_then(|seed| seed.parse().ok());
                let seed = number.ok_or_else(|| format!("SEMEL_SEED is {seed:?}, not a number"))?;
                seed..=seed
            }
            None if self.seeds.is_empty() => return Err("the range of seeds is empty".into()),
            None => self.seeds.start..=self.seeds.end - 1,
        };
        // If two clean runs differ, no seed is to blame and none would replay.
        let clean = Run::clean(&self.scenario, 0).result?;
        self.judge(&clean, &Run::clean(&self.scenario, 1).result?)?;
        Ok((seeds, clean))
    }

    fn judge(&self, clean: &Outcome, run: &Outcome) -> Result<(), String> {
        difference::of_outputs(clean, run, &self.ignored)?;
        self.checks.iter().try_for_each(|check| {
            catch_unwind(AssertUnwindSafe(|| check(clean, run))).unwrap_or_else(|panic| {
                Err(format!("a check failed: {}", report::panic_text(&*panic)))
            })
        })
    }
}

fn boxed<S: 'static>(build: impl Fn() -> (Job, S) + 'static) -> Box<Build> {
    Box::new(move || {
        let (job, state) = build();
        (job, Box::new(state))
    })
}

fn state_of<S: 'static>(handles: &dyn Any) -> &S {
    handles.downcast_ref().expect("the simulation's own function built it")
}

impl<S> Debug for Simulation<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulation").field("seeds", &self.seeds).finish_non_exhaustive()
    }
}
