//! The clocks during one pass, and which timers it fires.

use std::sync::Arc;

use crate::Clock;
use crate::engine::Derivation;
use crate::record::InputId;
use crate::time::Alarms;

/// The clocks during one pass. They are read when nothing is between steps, and then stand still.
#[derive(Clone, Debug, Default)]
pub struct Times {
    /// The machine's time.
    pub now_ms: i64,
    /// Wall-clock timers before this are due.
    pub wall_ms: i64,
    /// Each step's watermark; empty if no step has one.
    pub watermarks: Vec<i64>,
    /// The steps whose timers must wait, because a later step has too many calls pending.
    pub held: Vec<usize>,
    /// The steps whose wall-clock timers are due by `now_ms`.
    pub prompt: Vec<usize>,
    /// The steps that fire their event timers between the records of one partition.
    pub in_order: Vec<InOrder>,
    /// Set in a pass that fires the timers that are due.
    pub firing: Option<Firing>,
    /// What becomes of each timer that fires, and of each row that changes.
    pub divert: Divert,
    /// About how much joins on a foreign key may make of changed right rows. The rest is left for timers.
    pub fan_out_bytes: usize,
    /// How values cross the shuffles.
    pub exchange: Exchange,
    /// Set if only the steps that make this table run.
    pub rebuilding: Option<Arc<Derivation>>,
}

/// How values cross a shuffle.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Exchange {
    /// They are handed over within their pass, so a round has all the effects of its input.
    #[default]
    Memory,
    /// They are written to a topic, from which a later round reads them.
    Topics,
}

/// A step with one partition behind it. Its values come in the order of their watermarks, so it fires each
/// event timer just before the first value whose watermark has passed it, wherever passes begin and end.
#[derive(Clone, Debug)]
pub struct InOrder {
    /// Its index in the plan.
    pub step: usize,
    /// The input that has the partition.
    pub input: usize,
    /// Whether it feeds another such step, or is fed by one. They then fire up to one time on every shard.
    pub is_chained: bool,
    /// The partition's watermark when the pass began.
    pub watermark_ms: i64,
    /// Once the pass has read the partition, each record whose watermark differs from the last one's.
    pub rises: Arc<[(InputId, i64)]>,
}

/// Which of the timers that are due one pass fires.
#[derive(Clone, Copy, Debug)]
pub struct Firing {
    /// Their clock.
    pub clock: Clock,
    /// All shards stop before this time, so that what they make can be put in one order.
    pub until_ms: i64,
    /// No shard has more than the limit of timers before this time.
    pub complete_until_ms: i64,
    /// The most that one step fires on one shard.
    pub limit: usize,
    /// Set if only this step fires.
    pub only: Option<usize>,
}

/// What a pass does with a timer, or a change to a table, whose effects are known to fail.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Divert {
    /// Nothing: it fires as usual.
    #[default]
    No,
    /// It fires, and its values are set aside, if the step can encode them.
    Values,
    /// It is set aside itself, and has no effect.
    Timer,
    /// A table takes the change, and its new row is set aside. Timers fire as usual.
    Rows,
}

impl Times {
    pub(crate) fn watermark(&self, step: usize) -> i64 {
        self.watermarks.get(step).copied().unwrap_or(i64::MIN)
    }

    pub(crate) fn order_of(&self, step: usize) -> Option<&InOrder> {
        self.in_order.iter().find(|it| it.step == step)
    }

    /// A step's timers on a clock are due if they are before this.
    pub fn due_ms(&self, step: usize, clock: Clock) -> i64 {
        match clock {
            _ if self.held.contains(&step) => i64::MIN,
            Clock::Event => self.watermark(step),
            Clock::Wall if self.prompt.contains(&step) => self.now_ms + 1,
            Clock::Wall => self.wall_ms,
        }
    }

    /// The first timer on a clock of a step with these alarms, if it is due.
    pub fn first_due_ms(&self, step: usize, clock: Clock, alarms: &Alarms) -> Option<i64> {
        Some(alarms.first_ms(clock)).filter(|&first_ms| first_ms < self.due_ms(step, clock))
    }

    /// The clock on which a step fires timers in this pass, the time that it stops before, and the limit.
    pub(crate) fn fires(&self, step: usize) -> Option<(Clock, i64, usize)> {
        let Firing { clock, until_ms, limit, only, .. } = self.firing?;
        let until_ms = until_ms.min(self.due_ms(step, clock));
        only.is_none_or(|only| only == step).then_some((clock, until_ms, limit))
    }

    /// The time before which a step must have fired all its event timers when this pass ends.
    pub(crate) fn frontier_ms(&self, step: usize) -> i64 {
        match (self.order_of(step), self.firing) {
            (Some(order), None) => order.rises.last().map_or(i64::MIN, |&(_, ms)| ms),
            (Some(order), Some(firing @ Firing { clock: Clock::Event, only: None, .. }))
                if order.is_chained
                    && self.in_order.iter().all(|it| !self.held.contains(&it.step)) =>
            {
                firing.complete_until_ms.min(order.watermark_ms)
            }
            _ => i64::MIN,
        }
    }
}

impl InOrder {
    /// The first record of the pass whose watermark is past a time.
    pub(crate) fn first_past(&self, time_ms: i64) -> Option<InputId> {
        let first = self.rises.partition_point(|&(_, ms)| ms <= time_ms);
        self.rises.get(first).map(|&(input, _)| input)
    }
}
