//! A pass takes some input or timers through every wave. A round's limits are checked between passes, and
//! what crosses a shuffle stays small.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;

use semel_operators::engine::{Allowance, Survived, Times};
use tokio::time::Instant;

use super::flow::Flow;
use super::made::Gathered;
use super::sizer::PassCost;
use crate::driver::shards::Shards;
use crate::shard::{RoundInputs, Setback, Span, Task, Wave};

/// What a pass starts with: input, or timers and the results of calls, or nothing.
#[derive(Default)]
pub(crate) struct Pass {
    /// Input in consecutive parts, each cut into stretches that any shard can feed to the steps.
    pub parts: Vec<Vec<Task>>,
    /// What particular shards do in wave 0, after those.
    pub tasks: BTreeMap<usize, Task>,
    pub input_bytes: usize,
    pub times: Times,
    /// Set if timers fire on this shard only.
    pub only_shard: Option<u32>,
    /// Whether it also releases what steps held back, and seals. That ends its segment.
    pub closing: bool,
}

pub(crate) struct Passed {
    pub gathered: Gathered,
    pub cost: PassCost,
}

/// How a pass ended. If records failed after they may have had effects, its segment must be undone.
pub(crate) type Outcome = Result<Passed, Vec<Survived>>;

impl Pass {
    pub fn at(times: Times) -> Self {
        Self { times, ..Self::default() }
    }

    pub fn closing(times: Times) -> Self {
        Self { closing: true, ..Self::at(times) }
    }

    pub fn has_input(&self) -> bool {
        self.input_bytes > 0
    }

    pub fn spans(&self) -> impl Iterator<Item = &Span> {
        let tasks = self.parts.iter().flatten().chain(self.tasks.values());
        tasks.flat_map(|task| &task.spans).map(|(.., span)| span)
    }

    pub async fn run(
        self,
        shards: &mut Shards,
        inputs: &Arc<RoundInputs>,
        allowance: Arc<Allowance>,
    ) -> Result<Outcome, Setback> {
        let Self { parts, tasks, input_bytes, times, only_shard, closing } = self;
        let job = shards.job().clone();
        let _passing = job.meter.passing();
        let (started, dirty_before) = (Instant::now(), shards.dirty_bytes());
        let wave = Wave {
            number: 0,
            segment: shards.segment(),
            closing,
            times: Arc::new(times),
            inputs: inputs.clone(),
            outputs: job.outputs_now(),
            allowance: allowance.clone(),
        };
        let lent = mem::take(shards.lend());
        let flow = Flow::new(job.plan.clone(), lent, (wave, only_shard), parts, tasks);
        let mut flow = shards.pool.complete(flow).await?;
        *shards.lend() = mem::take(&mut flow.shards);
        let (time, work) = (started.elapsed(), flow.work);
        Ok(flow.outcome()?.map(|gathered| {
            let made_bytes =
                (gathered.made.bytes + shards.dirty_bytes()).saturating_sub(dirty_before);
            let cost =
                PassCost { input_bytes, made_bytes, counted_bytes: allowance.made(), time, work };
            Passed { gathered, cost }
        }))
    }
}
