//! Makes a job's asynchronous calls, beside its rounds.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use semel_client::{Backoff, Client};
use semel_operators::StepError;
use semel_operators::engine::{self, Answer, CallPolicy, CallSpec, Cause, Request};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;

use crate::job::Deployment;
use crate::monitor::meter::Health;

/// A step's inputs are not read while it has this many pending calls for each that may run at once. That,
/// and the size of a pass, bound the channels here.
const PENDING_PER_SLOT: usize = 16;
const MIN_PENDING: usize = 1024;
const LONGEST_BACKOFF: Duration = Duration::from_secs(60);

pub(super) type Ended = (Request, Result<Answer, StepError>);

/// Dropping it cancels the calls that are running. They are still stored, and are made again.
pub(super) struct Calls {
    job: Arc<Deployment>,
    /// For each of the plan's calls, its dispatcher, and how many it has stored.
    steps: Vec<(UnboundedSender<Request>, usize)>,
    results: UnboundedReceiver<Ended>,
    ended: Vec<Ended>,
    _dispatchers: JoinSet<()>,
}

impl Calls {
    pub fn new(job: Arc<Deployment>) -> Self {
        let ((report, results), mut dispatchers) = (unbounded_channel(), JoinSet::new());
        let steps = job.plan.calls().iter().enumerate().map(|(index, spec)| {
            let (sender, mut requests) = unbounded_channel();
            if job.client.outruns_replica() {
                let (pass_on, replicated) = unbounded_channel();
                let stored = std::mem::replace(&mut requests, replicated);
                dispatchers.spawn(await_replica(job.client.clone(), stored, pass_on));
            }
            let caller = Arc::new(Caller {
                step: job.plan.step_name(spec.step).into(),
                policy: spec.policy,
                health: job.meter.call(index),
                incarnation: job.succession.call_salt(job.changelogs[spec.store].incarnation),
            });
            dispatchers.spawn(dispatch(caller, requests, report.clone()));
            (sender, 0)
        });
        Self { steps: steps.collect(), job, results, ended: Vec::new(), _dispatchers: dispatchers }
    }

    /// Counts calls that are in the stores now.
    pub fn stored(&mut self, requests: &[Request]) {
        requests.iter().for_each(|request| self.step(request).1 += 1);
    }

    /// Forgets calls whose storing has been undone.
    pub fn unstored(&mut self, requests: &[Request]) {
        requests.iter().for_each(|request| self.step(request).1 -= 1);
    }

    /// Starts calls whose storing has committed.
    pub fn start(&mut self, requests: Vec<Request>) {
        for request in requests {
            // A dispatcher ends only with the tokio runtime.
            let _ = self.step(&request).0.send(request);
        }
    }

    /// For each of the plan's calls, how many have no result yet.
    pub fn pending(&self) -> impl Iterator<Item = usize> {
        self.steps.iter().map(|&(_, pending)| pending)
    }

    pub fn is_idle(&self) -> bool {
        self.steps.iter().all(|&(_, pending)| pending == 0)
    }

    /// Whether one of the job's sources feeds a step that has too many calls pending.
    pub fn blocks(&self, source: usize) -> bool {
        let wave = self.job.wave_of(source);
        self.full().any(|spec| spec.inputs.contains(&source) || (1..=spec.wave).contains(&wave))
    }

    /// The steps whose timers feed such a step.
    pub fn held_steps(&self) -> Vec<usize> {
        self.full().flat_map(|spec| spec.holders.iter().copied()).collect()
    }

    fn full(&self) -> impl Iterator<Item = &CallSpec> {
        let limit = |spec: &CallSpec| (spec.policy.concurrency * PENDING_PER_SLOT).max(MIN_PENDING);
        let steps = self.job.plan.calls().iter().zip(&self.steps);
        steps.filter(move |(spec, (_, pending))| *pending >= limit(spec)).map(|(spec, _)| spec)
    }

    pub fn has_ended(&self) -> bool {
        !self.ended.is_empty() || !self.results.is_empty()
    }

    /// Waits for a call to end. Cancel-safe.
    pub async fn ended(&mut self) {
        match self.results.recv().await {
            Some(ended) => self.ended.push(ended),
            None => std::future::pending().await,
        }
    }

    /// The calls that have ended, in that order: about `limit` of them, and one if that is 0.
    pub fn take_ended(&mut self, limit: usize) -> Vec<Ended> {
        let mut ended = std::mem::take(&mut self.ended);
        let wanted = limit.max(1).saturating_sub(ended.len());
        ended.extend(std::iter::from_fn(|| self.results.try_recv().ok()).take(wanted));
        ended.iter().for_each(|(request, _)| self.step(request).1 -= 1);
        ended
    }

    fn step(&mut self, request: &Request) -> &mut (UnboundedSender<Request>, usize) {
        let index = self.job.plan.calls().iter().position(|spec| spec.step == request.step);
        &mut self.steps[index.expect("only the plan's calls make requests")]
    }
}

/// Holds calls back until the replica has their round, so that none is made that a failover could forget.
async fn await_replica(
    client: Client,
    mut stored: UnboundedReceiver<Request>,
    pass_on: UnboundedSender<Request>,
) {
    let mut held = Vec::new();
    while stored.recv_many(&mut held, usize::MAX).await > 0 {
        // The disk is full, or the broker has failed, which stops the job.
        while client.replicated().await.is_err() {
            tokio::time::sleep(crate::job::POLL_INTERVAL).await;
        }
        held.drain(..).for_each(|request| _ = pass_on.send(request));
    }
}

/// Runs one step's calls: so many at once, and those of one key in turn.
async fn dispatch(
    caller: Arc<Caller>,
    mut requests: UnboundedReceiver<Request>,
    report: UnboundedSender<Ended>,
) {
    // The keys that have a call ready or running, and the calls that wait behind it.
    let mut behind = HashMap::<Vec<u8>, VecDeque<Request>>::new();
    let (mut ready, mut running) = (VecDeque::new(), JoinSet::<Ended>::new());
    loop {
        while running.len() < caller.policy.concurrency
            && let Some(request) = ready.pop_front()
        {
            running.spawn(caller.clone().call(request));
        }
        tokio::select! {
            biased;
            Some(Ok(ended)) = running.join_next() => {
                match behind.get_mut(&ended.0.key).and_then(VecDeque::pop_front) {
                    Some(next) => ready.push_back(next),
                    None => _ = behind.remove(&ended.0.key),
                }
                // The job may be stopping.
                let _ = report.send(ended);
            }
            Some(request) = requests.recv() => match behind.entry(request.key.clone()) {
                Entry::Occupied(mut waiting) => waiting.get_mut().push_back(request),
                Entry::Vacant(free) => {
                    free.insert(VecDeque::new());
                    ready.push_back(request);
                }
            },
            else => return,
        }
    }
}

struct Caller {
    step: String,
    policy: CallPolicy,
    health: Health,
    /// That of the changelog of pending calls, which a reset replaces, and a rename or a rewind keeps.
    incarnation: u128,
}

impl Caller {
    async fn call(self: Arc<Self>, request: Request) -> Ended {
        let CallPolicy { timeout, attempts, backoff, .. } = self.policy;
        let mut backoff = Backoff::new(backoff, LONGEST_BACKOFF);
        let key = self.idempotency_key(&request);
        let (mut number, mut failures) = (0u32, 0u32);
        loop {
            number = number.saturating_add(1);
            let attempt = tokio::time::timeout(timeout, request.attempt(key.clone(), number));
            let error = match attempt.await {
                Ok(Ok(answer)) => {
                    self.health.worked();
                    return (request, Ok(answer));
                }
                Ok(Err(error)) => error,
                Err(_) => format!("the call had no answer within {timeout:?}").into(),
            };
            self.health.failed(&error);
            failures = failures.saturating_add((engine::cause(&error) != Cause::Transient).into());
            if attempts.is_some_and(|attempts| failures >= attempts) {
                return (request, Err(error));
            }
            if number >= 4 && number.is_power_of_two() {
                let (step, error) = (&self.step, error.to_string());
                tracing::warn!(step, attempts = number, error, "a call keeps failing");
            }
            backoff.wait().await;
        }
    }

    /// A restored backup uses its numbers and offsets again, so the digest is part of the key too.
    fn idempotency_key(&self, Request { shard, number, origin, digest, .. }: &Request) -> Arc<str> {
        let mut name = format!("{:x} {shard} {number}", self.incarnation);
        if let Some((topic, partition, offset)) = origin {
            name += &format!(" {topic} {partition} {offset}");
        }
        if let Some(digest) = digest {
            name += &format!(" #{digest:x}");
        }
        format!("{:032x}", xxhash_rust::xxh3::xxh3_128(name.as_bytes())).into()
    }
}
