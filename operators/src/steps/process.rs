use std::mem;
use std::sync::Arc;

use super::{Failure, Run, Step};
use crate::context::{Extras, KeyedStores};
use crate::edges::{Edge, Input};
use crate::error::attempt;
use crate::record::{Emitter, InputId, Item, Meta};
use crate::time::Alarms;
use crate::timers::{Due, TIMERS_PER_PASS, Timers};
use crate::{Clock, Context, Key, Operator, StepError, Timer};

/// Runs an operator, the user's or a built-in one.
pub(crate) struct Process<O: Operator> {
    pub input: Input<(O::Key, O::Input)>,
    pub output: Edge<O::Output>,
    pub operator: Arc<O>,
    pub extras: Extras,
    pub key: Vec<u8>,
}

/// One record or timer.
struct Turn<'a, K> {
    key: &'a K,
    meta: Meta,
    firing: Option<&'a Due>,
}

impl<O: Operator> Process<O> {
    /// Lets the operator take a turn, and undoes the turn if it fails and the job survives.
    #[inline]
    fn take_turn(
        &mut self,
        Turn { key, meta, firing }: Turn<'_, O::Key>,
        items: &mut Vec<Item<O::Output>>,
        run: &mut Run<'_>,
        work: impl FnOnce(&O, &mut Context<'_, O::Key, O::Output>) -> Result<(), StepError>,
    ) -> Result<(), Failure> {
        self.key.clear();
        key.encode(&mut self.key);
        let record = run.failures.survives().then(|| run.stores.next_record());
        let emitted = items.len();
        self.extras.sides.iter_mut().for_each(|(edge, len)| *len = run.edges.len(*edge));
        let mut context = Context {
            key,
            out: Emitter { items, meta, inputs: run.inputs },
            state: KeyedStores {
                stores: run.stores,
                step: run.failures.step,
                record,
                key_len: self.key.len(),
                key: &mut self.key,
            },
            time: &run.time,
            extras: &mut self.extras,
            edges: run.edges,
            firing,
        };
        if let Err(error) = attempt(|| work(&self.operator, &mut context)) {
            run.failures.report(meta.input, error)?;
            items.truncate(emitted);
            self.extras.sides.iter().for_each(|&(edge, len)| run.edges.truncate(edge, len));
            record.into_iter().for_each(|record| run.stores.undo_record(record));
        }
        Ok(())
    }
}

impl<O: Operator> Step for Process<O> {
    fn run(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        let mut batch = run.edges.take(self.input);
        let mut items = mem::take(run.edges.buffer(self.output));
        for Item { meta, value: (key, value) } in batch.drain(..) {
            let turn = Turn { key: &key, meta, firing: None };
            self.take_turn(turn, &mut items, run, |operator, cx| operator.process(value, cx))?;
        }
        *run.edges.buffer(self.output) = items;
        run.edges.recycle(self.input, batch);
        Ok(())
    }

    fn alarms(&self) -> Alarms {
        self.extras.timers.as_ref().map_or(Alarms::NONE, Timers::alarms)
    }

    fn resume(&mut self, run: &mut Run<'_>) {
        self.extras.timers.iter_mut().for_each(|timers| timers.refresh(run.stores));
    }

    fn fire(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        let mut items = mem::take(run.edges.buffer(self.output));
        for _ in 0..TIMERS_PER_PASS {
            let timers = self.extras.timers.as_mut();
            let Some(due) = timers.and_then(|timers| timers.pop_due(run.stores, run.time)) else {
                break;
            };
            let (key, name) = due.decode::<O::Key>();
            let timestamp_ms = match (due.clock, run.time.watermark) {
                (Clock::Event, _) | (Clock::Wall, i64::MAX) => due.at_ms,
                // Later steps must get nothing from behind their watermark.
                (Clock::Wall, watermark) => due.at_ms.max(watermark),
            };
            let meta = Meta { input: InputId::NONE, timestamp_ms };
            let timer = Timer { name: &name, clock: due.clock, at_ms: due.at_ms };
            let turn = Turn { key: &key, meta, firing: Some(&due) };
            self.take_turn(turn, &mut items, run, |operator, cx| operator.on_timer(timer, cx))?;
        }
        *run.edges.buffer(self.output) = items;
        Ok(())
    }
}
