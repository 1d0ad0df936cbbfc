//! Keeps a job within its memory when what the steps make of a record or a timer suddenly grows.
//!
//! A pass that makes too much gives up, and its round is replayed. Rounds then take less, and grow again
//! while they make little. A round of one record, or of one timer, has no limit, so the job always gets on.
//!
//! Rounds also take less after a slow commit, as under a quota, so that each ends within its transaction.

use std::sync::Arc;
use std::time::Duration;

use semel_operators::engine::Allowance;

use super::pass::Pass;
use crate::driver::intake::firing::TIMERS_PER_PASS;
use crate::job::Deployment;
use crate::settings::Settings;

const MIN_LIMIT_BYTES: usize = 4 << 20;
/// A fifth of a transaction's timeout on Kafka.
const SLOW_COMMIT: Duration = Duration::from_secs(3);
/// A commit of less than this is slow for some other reason.
const MIN_SLOW_BYTES: usize = 16 << 10;
/// What a round takes before anything is known of a remote broker. A quota punishes one large burst for long.
const FIRST_REMOTE_BYTES: usize = 1 << 20;

/// The most that the steps may make in one pass.
pub(crate) fn limit_bytes(settings: &Settings) -> usize {
    settings.max_round_bytes.saturating_mul(4).max(MIN_LIMIT_BYTES)
}

/// It limits rounds and not just passes, since a round's close releases what all its passes held back.
pub(crate) struct Throttle {
    limit_bytes: usize,
    shards: usize,
    /// The input that a round may take. 1 means one record.
    max_input_bytes: usize,
    /// The timers that a step may fire on a shard in one pass. 0 means one timer in all. If this is less
    /// than usual, a round has only one such pass, and it takes no more results of calls than this.
    max_events: usize,
    /// Whether the last commit would have been slow with twice as much.
    is_near_slow: bool,
    round: Taken,
}

/// What the open round has taken on.
#[derive(Default)]
struct Taken {
    input_bytes: usize,
    /// It stops counting at 2.
    records: usize,
    /// Whether it has fired timers, or taken results of calls.
    has_events: bool,
    /// That of the last pass.
    allowance: Arc<Allowance>,
    /// The most that one of the passes before that made.
    peak_bytes: usize,
}

impl Taken {
    fn peak_bytes(&self) -> usize {
        self.peak_bytes.max(self.allowance.made())
    }
}

impl Throttle {
    pub fn new(job: &Deployment) -> Self {
        Self {
            limit_bytes: limit_bytes(&job.settings),
            shards: job.shards as usize,
            max_input_bytes: if job.client.is_remote() { FIRST_REMOTE_BYTES } else { usize::MAX },
            is_near_slow: false,
            max_events: TIMERS_PER_PASS,
            round: Taken::default(),
        }
    }

    /// The input that the open round's next pass may take. A large round has several passes, or what one of them
    /// makes would keep the rounds from growing.
    pub fn input_budget(&self) -> usize {
        let pass_bytes = (self.max_input_bytes / 4).max(FIRST_REMOTE_BYTES);
        self.max_input_bytes.saturating_sub(self.round.input_bytes).clamp(1, pass_bytes)
    }

    pub fn max_events(&self) -> usize {
        self.max_events
    }

    pub fn is_round_full(&self) -> bool {
        self.round.input_bytes >= self.max_input_bytes
            || (self.round.has_events && self.max_events < TIMERS_PER_PASS)
    }

    /// Adds a pass to the round, and says what it may make.
    pub fn allow(&mut self, pass: &Pass) -> Arc<Allowance> {
        let (round, tasks) = (&mut self.round, pass.tasks.values());
        if pass.has_input() {
            let records = pass.spans().flat_map(|span| span.records());
            round.records += records.take(2 - round.records).count();
            round.input_bytes += pass.input_bytes;
        }
        round.has_events |= pass.times.firing.is_some();
        round.has_events |= tasks.into_iter().any(|task| !task.completions.is_empty());

        // Only a round that the next try would make smaller may give up.
        let parts = round.records + usize::from(round.has_events);
        let can_shrink = (parts > 1 && round.records > 0 && self.max_input_bytes > 1)
            || (round.has_events && self.max_events > 0);
        round.peak_bytes = round.peak_bytes();
        round.allowance = Arc::new(Allowance::new(can_shrink.then_some(self.limit_bytes)));
        round.allowance.clone()
    }

    /// Lets the next round take twice as much, if this one shows that to be safe. Returns its input.
    pub fn close_round(&mut self) -> usize {
        let round = std::mem::take(&mut self.round);
        let can_grow = |times| round.peak_bytes().saturating_mul(times) <= self.limit_bytes / 2;
        if round.input_bytes >= self.max_input_bytes && can_grow(2) && !self.is_near_slow {
            self.max_input_bytes = round.input_bytes.saturating_mul(2);
        }
        if round.has_events && can_grow(if self.max_events == 0 { self.shards } else { 2 }) {
            self.max_events = (self.max_events * 2).clamp(1, TIMERS_PER_PASS);
        }
        round.input_bytes
    }

    /// Takes how long a round with this much input took to commit, or to fail.
    pub fn note_commit(&mut self, input_bytes: usize, time: Duration) {
        self.is_near_slow = time * 2 > SLOW_COMMIT;
        if time > SLOW_COMMIT && input_bytes > MIN_SLOW_BYTES {
            let fitting = input_bytes as f64 * SLOW_COMMIT.div_duration_f64(time * 2);
            self.max_input_bytes = self.max_input_bytes.min((fitting as usize).max(MIN_SLOW_BYTES));
        }
    }

    /// Forgets the open round, and says whether it had made too much.
    pub fn lose_round(&mut self) -> bool {
        let round = std::mem::take(&mut self.round);
        let is_exceeded = round.allowance.is_exceeded();
        if is_exceeded && round.input_bytes > 0 {
            self.max_input_bytes = (round.input_bytes.min(self.max_input_bytes) / 4).max(1);
        }
        // Most passes fire far fewer timers than they may, so this falls faster.
        if is_exceeded && round.has_events {
            self.max_events /= 16;
        }
        is_exceeded
    }
}
