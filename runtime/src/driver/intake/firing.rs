//! Chooses the timers that a pass fires. Event timers fire in the order of their times across all shards, so
//! that windows leave in that order.

use std::sync::Arc;

use semel_operators::Clock;
use semel_operators::engine::{Firing, Times};

use crate::driver::round::pass::Pass;
use crate::driver::shards::Shards;
use crate::shard::{Setback, Shard};

/// How many timers one step fires on one shard before the round's limits are checked.
pub(crate) const TIMERS_PER_PASS: usize = 4096;
/// A timer may set another that is due too. Those of the built-in steps do so at most twice.
const CHAINED: usize = 4;

/// The earliest timer that is due. Event timers go before the wall clock's.
pub(crate) struct FirstDue {
    clock: Clock,
    at_ms: i64,
    shard: u32,
    pub step: usize,
}

impl Shards {
    pub(crate) fn first_due(&self, times: &Times) -> Option<FirstDue> {
        self.first_due_on(None, times)
    }

    /// The same, on one shard if one is given.
    pub(crate) fn first_due_on(&self, only: Option<u32>, times: &Times) -> Option<FirstDue> {
        [Clock::Event, Clock::Wall].into_iter().find_map(|clock| {
            let shards = self.iter().filter(|shard| only.is_none_or(|only| only == shard.index));
            let due = shards.flat_map(|shard| {
                let steps = self.job().plan.waiting_steps().iter().zip(shard.alarms());
                steps.filter_map(move |(&step, alarms)| {
                    let at_ms = times.first_due_ms(step, clock, &alarms)?;
                    Some(FirstDue { clock, at_ms, shard: shard.index, step })
                })
            });
            due.min_by_key(|due| (due.at_ms, due.step))
        })
    }

    /// A pass that fires about `limit` timers of each step on each shard, from the first on. With a
    /// limit of 0 it fires only the first.
    pub(crate) async fn firing_pass(
        &mut self,
        first: &FirstDue,
        limit: usize,
        times: Times,
    ) -> Result<Pass, Setback> {
        if limit == 0 {
            return Ok(first.alone(times));
        }
        let (clock, mut crowded_ms) = (first.clock, i64::MAX);
        if clock == Clock::Event {
            let times = Arc::new(times.clone());
            let has_timers = |shard: &Shard| shard.alarms().any(|it| it.event_ms < i64::MAX);
            let crowded =
                self.run_on(has_timers, move |shard| shard.crowded_from_ms(limit, &times));
            crowded_ms = crowded.await?.into_iter().min().unwrap_or(i64::MAX);
        }
        let (until_ms, limit) = match crowded_ms > first.at_ms {
            true if clock == Clock::Event => (crowded_ms, limit * CHAINED),
            true => (i64::MAX, limit),
            false => (first.at_ms + 1, limit),
        };
        let firing = Firing { clock, until_ms, complete_until_ms: crowded_ms, limit, only: None };
        Ok(Pass::at(Times { firing: Some(firing), ..times }))
    }
}

impl FirstDue {
    /// A pass that fires just this timer.
    pub fn alone(&self, times: Times) -> Pass {
        let Self { clock, at_ms, shard, step } = *self;
        let firing = Firing {
            clock,
            until_ms: at_ms + 1,
            complete_until_ms: at_ms,
            limit: 1,
            only: Some(step),
        };
        Pass { only_shard: Some(shard), ..Pass::at(Times { firing: Some(firing), ..times }) }
    }
}
