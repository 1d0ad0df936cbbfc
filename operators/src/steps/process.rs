use std::mem;
use std::sync::Arc;

use super::{Failure, Run, Step};
use crate::aside::{Held, Late, LateRecord, Point, Shown};
use crate::context::{Extras, FoundLate, KeyedStores, StepTime, Verdict};
use crate::edges::{Edge, Input};
use crate::error::attempt;
use crate::pass::{Divert, InOrder};
use crate::record::{Emitter, InputId, Item, Meta};
use crate::store::{Prefetcher, Stores};
use crate::time::Alarms;
use crate::timers::{Due, Timers};
use crate::{Clock, Context, Key, Operator, StepError, Timer};

type Encode<T> = fn(&T) -> Result<Vec<u8>, StepError>;
type Outputs<O> = Vec<Item<<O as Operator>::Output>>;

/// How a dead letter holds a result of a built-in operator. A user's need not be a serde type.
pub(crate) struct OutputCodec<T> {
    pub encode: Encode<T>,
    pub decode: fn(&Held) -> Result<T, StepError>,
}

/// Runs an operator, the user's or a built-in one.
pub(crate) struct Process<O: Operator> {
    pub input: Input<(O::Key, O::Input)>,
    pub output: Edge<O::Output>,
    /// Takes the key of each output.
    pub keys: Option<Edge<O::Key>>,
    pub operator: Arc<O>,
    pub extras: Extras,
    pub key: Vec<u8>,
    pub encode_input: Encode<O::Input>,
    pub output_codec: Option<Arc<OutputCodec<O::Output>>>,
    /// It has fired its event timers before this, which may be ahead of its watermark.
    pub caught_up_ms: i64,
}

/// One record or timer.
struct Turn<'a, K> {
    key: &'a K,
    meta: Meta,
    time: StepTime,
    firing: Option<&'a Due>,
}

impl<O: Operator> Process<O> {
    fn time(&self, run: &Run<'_>) -> StepTime {
        let (times, step) = (run.times, run.failures.step);
        let watermark = times.watermark(step).max(self.caught_up_ms);
        StepTime { now_ms: times.now_ms, watermark, is_in_order: times.order_of(step).is_some() }
    }

    /// Lets the operator take a turn. The turn is undone if it fails and the job survives, or if it refuses
    /// a late record.
    #[inline]
    fn take_turn<R>(
        &mut self,
        Turn { key, meta, time, firing }: Turn<'_, O::Key>,
        items: &mut Outputs<O>,
        run: &mut Run<'_>,
        work: impl FnOnce(&O, &mut Context<'_, O::Key, O::Output>) -> Result<R, StepError>,
    ) -> Result<Option<R>, Failure> {
        self.key.clear();
        key.encode(&mut self.key);
        let key_len = self.key.len();
        let may_refuse = self.output_codec.is_none() && self.is_late(meta);
        let record =
            (may_refuse || run.failures.undoes_records()).then(|| run.stores.next_record());
        let emitted = items.len();
        self.extras.sides.iter_mut().for_each(|(edge, len)| *len = run.edges.len(*edge));
        self.extras.verdict = Verdict::Taken;
        let step = run.failures.step;
        let mut context = Context {
            key,
            out: Emitter { items, meta, inputs: run.inputs },
            state: KeyedStores { stores: run.stores, step, record, key_len, key: &mut self.key },
            time,
            extras: &mut self.extras,
            edges: run.edges,
            firing,
        };
        let outcome = attempt(|| work(&self.operator, &mut context));
        self.key.truncate(key_len);
        match outcome {
            Ok(result) if self.extras.verdict != Verdict::Refused => {
                if !self.extras.found_late.is_empty() {
                    self.note_found_late(run);
                }
                if let Some(keys) = self.keys {
                    let copies = items[emitted..]
                        .iter()
                        .map(|it| Item { meta: it.meta, value: key.clone() });
                    run.edges.buffer(keys).extend(copies);
                }
                let counted = self.count(&items[emitted..], run);
                return run.failures.require(meta.input, counted).map(|()| Some(result));
            }
            Ok(_) => {}
            Err(error) => {
                self.extras.verdict = Verdict::Taken;
                run.failures.report(meta.input, error)?;
            }
        }
        items.truncate(emitted);
        self.extras.found_late.clear();
        self.extras.sides.iter().for_each(|&(edge, len)| run.edges.truncate(edge, len));
        if let Some(record) = record {
            run.stores.undo_record(record);
            self.extras.timers.iter_mut().for_each(|timers| timers.refresh(run.stores));
        }
        Ok(None)
    }

    /// Counts what the last turn made.
    #[inline]
    fn count(&self, made: &[Item<O::Output>], run: &mut Run<'_>) -> Result<(), StepError> {
        if let Some(codec) = &self.output_codec {
            for item in made {
                run.tally.add_sampled(&item.value, |value| Ok((codec.encode)(value)?.len()))?;
            }
        }
        let sides = self.extras.sides.iter().map(|&(edge, len)| run.edges.bytes_after(edge, len));
        run.tally.add(size_of_val(made) + sides.sum::<usize>())
    }

    #[inline]
    fn is_late(&self, meta: Meta) -> bool {
        meta.timestamp_ms < meta.watermark_ms && self.extras.timers.is_some()
    }

    #[cold]
    fn take_late(
        &mut self,
        turn: Turn<'_, O::Key>,
        value: O::Input,
        items: &mut Outputs<O>,
        run: &mut Run<'_>,
    ) -> Result<(), Failure> {
        let Meta { input, timestamp_ms, watermark_ms } = turn.meta;
        let stand_in = (!run.inputs.has_original(input)).then(|| (self.encode_input)(&value));
        self.take_turn(turn, items, run, |operator, cx| operator.process(value, cx))?;
        match stand_in {
            _ if self.extras.verdict == Verdict::Taken => {}
            None => run.late.push(Late {
                step: run.failures.step,
                behind_ms: Late::behind(timestamp_ms, watermark_ms),
                record: LateRecord::AtHand(input),
            }),
            Some(value) => {
                let (origin, value) =
                    (run.inputs.origin(input).map(Into::into), value.unwrap_or_default());
                self.extras.found_late.push(FoundLate {
                    origin,
                    timestamp_ms,
                    watermark_ms,
                    value,
                });
                self.note_found_late(run);
            }
        }
        Ok(())
    }

    #[cold]
    fn note_found_late(&mut self, run: &mut Run<'_>) {
        for late in self.extras.found_late.drain(..) {
            let FoundLate { origin, timestamp_ms, watermark_ms, value } = late;
            let shown = Shown::new(&O::Key::shape(), &self.key, &value);
            run.late.push(Late {
                step: run.failures.step,
                behind_ms: Late::behind(timestamp_ms, watermark_ms),
                record: LateRecord::Elsewhere { origin, timestamp_ms, shown },
            });
        }
    }

    fn pop_before(&mut self, clock: Clock, until_ms: i64, run: &mut Run<'_>) -> Option<Due> {
        self.extras.timers.as_mut()?.pop_before(run.stores, clock, until_ms)
    }

    /// Fires all event timers before `until_ms`. They come before `next`, unless the pass knows better.
    #[inline]
    fn catch_up(
        &mut self,
        (order, until_ms, next): (&InOrder, i64, InputId),
        items: &mut Outputs<O>,
        run: &mut Run<'_>,
    ) -> Result<(), Failure> {
        self.caught_up_ms = self.caught_up_ms.max(until_ms);
        while let Some(due) = self.pop_before(Clock::Event, until_ms, run) {
            let input = order.first_past(due.at_ms).unwrap_or(next).just_before();
            self.fire_one(&due, input, items, run)?;
        }
        Ok(())
    }

    fn fire_one(
        &mut self,
        due: &Due,
        input: InputId,
        items: &mut Outputs<O>,
        run: &mut Run<'_>,
    ) -> Result<(), Failure> {
        let ((key, name), time) = (due.decode::<O::Key>(), self.time(run));
        let meta = timer_meta(due, input, time);
        let timer = Timer { name: &name, clock: due.clock, at_ms: due.at_ms };
        let turn = Turn { key: &key, meta, time, firing: Some(due) };
        match run.times.divert {
            Divert::No | Divert::Rows => {
                self.take_turn(turn, items, run, |it, cx| it.on_timer(timer, cx)).map(drop)
            }
            divert => self.divert(turn, timer, divert, run),
        }
    }

    #[cold]
    fn divert(
        &mut self,
        turn: Turn<'_, O::Key>,
        timer: Timer<'_>,
        divert: Divert,
        run: &mut Run<'_>,
    ) -> Result<(), Failure> {
        let (mut items, meta) = (Vec::new(), turn.meta);
        let codec = self.output_codec.clone().filter(|_| divert == Divert::Values);
        let held = self.take_turn(turn, &mut items, run, |operator, cx| {
            let mut held = Vec::new();
            if codec.is_some() {
                operator.on_timer(timer, cx)?;
                operator.note_set_aside(timer, cx);
            } else {
                let (is_wall, name) = (timer.clock == Clock::Wall, timer.name.into());
                let meta = Meta { timestamp_ms: timer.at_ms, ..meta };
                held.push((Point::Timer { is_wall, name }, meta, operator.skip_timer(timer, cx)?));
            }
            if let Some(codec) = &codec {
                for item in cx.out.items.iter() {
                    held.push((Point::Output, item.meta, (codec.encode)(&item.value)?));
                }
            }
            Ok(held)
        })?;
        for (point, Meta { timestamp_ms, watermark_ms, .. }, value) in held.into_iter().flatten() {
            let (step, key) = (run.failures.step, self.key.clone());
            run.diverted.push(Held { step, point, key, value, timestamp_ms, watermark_ms });
        }
        Ok(())
    }

    fn take_output_back(
        &mut self,
        held: &Held,
        item: Item<O::Output>,
        run: &mut Run<'_>,
    ) -> Result<(), Failure> {
        self.with_outputs(run, |this, items, run| {
            if let Ok(key) = held.key() {
                let turn = Turn { key: &key, meta: item.meta, time: this.time(run), firing: None };
                let is_replaced =
                    this.take_turn(turn, items, run, |it, cx| Ok(it.is_replaced(&item.value, cx)))?;
                if is_replaced != Some(false) {
                    return Ok(());
                }
            }
            items.push(item);
            Ok(())
        })
    }

    fn with_outputs(
        &mut self,
        run: &mut Run<'_>,
        work: impl FnOnce(&mut Self, &mut Outputs<O>, &mut Run<'_>) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let mut items = mem::take(run.edges.buffer(self.output));
        work(self, &mut items, run)?;
        *run.edges.buffer(self.output) = items;
        Ok(())
    }
}

fn timer_meta(due: &Due, input: InputId, time: StepTime) -> Meta {
    match (due.clock, time.watermark) {
        (Clock::Event, _) => Meta { input, timestamp_ms: due.at_ms, watermark_ms: due.at_ms },
        (Clock::Wall, i64::MAX) => Meta { input, timestamp_ms: due.at_ms, watermark_ms: i64::MAX },
        // It is on time for later steps, for as long as the input goes on.
        (Clock::Wall, watermark_ms) => {
            Meta { input, timestamp_ms: due.at_ms.max(watermark_ms), watermark_ms }
        }
    }
}

impl<O: Operator> Step for Process<O> {
    fn run(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        let mut batch = run.edges.take(self.input);
        let mut prefetcher = Prefetcher::new(run.stores, run.failures.step, batch.len());
        self.with_outputs(run, |this, items, run| {
            let (mut time, order) = (this.time(run), run.times.order_of(run.failures.step));
            let mut rest = batch.drain(..);
            while let Some(Item { mut meta, value: (key, value) }) = rest.next() {
                if let Some(prefetcher) = &mut prefetcher {
                    prefetcher.look_ahead(run.stores, rest.as_slice(), |value, it| {
                        this.operator.prefetch(value, it)
                    });
                }
                if let Some(order) = order {
                    this.catch_up((order, meta.watermark_ms, meta.input), items, run)?;
                    time.watermark = time.watermark.max(meta.watermark_ms);
                }
                // The step is further than the value only if that comes back from a dead letter.
                meta.watermark_ms = meta.watermark_ms.max(time.watermark);
                let turn = Turn { key: &key, meta, time, firing: None };
                if this.is_late(meta) {
                    this.take_late(turn, value, items, run)?;
                } else {
                    this.take_turn(turn, items, run, |operator, cx| operator.process(value, cx))?;
                }
            }
            Ok(())
        })?;
        run.edges.recycle(self.input, batch);
        Ok(())
    }

    fn take_back(&mut self, held: &Held, input: InputId, run: &mut Run<'_>) -> Result<(), Failure> {
        let decoded = match (&held.point, &self.output_codec) {
            (Point::Output, Some(codec)) => match (codec.decode)(held) {
                Ok(value) => {
                    return self.take_output_back(
                        held,
                        Item { meta: held.meta(input), value },
                        run,
                    );
                }
                Err(error) => Err(error),
            },
            (Point::Timer { is_wall, name }, _) => held.key().map(|key| (key, is_wall, name)),
            _ => Err("the step is of another kind now".into()),
        };
        let decoded = decoded.inspect_err(|error| run.failures.refuse_letter(input, error));
        let Ok((key, &is_wall, name)) = decoded else { return Ok(()) };
        let clock = if is_wall { Clock::Wall } else { Clock::Event };
        let (due, time) = (Due::returned(clock, held.timestamp_ms), self.time(run));
        let timer = Timer { name, clock, at_ms: due.at_ms };
        let meta = Meta { watermark_ms: time.watermark, ..timer_meta(&due, input, time) };
        let turn = Turn { key: &key, meta, time, firing: Some(&due) };
        self.with_outputs(run, |this, items, run| {
            this.take_turn(turn, items, run, |it, cx| it.redo_timer(timer, &held.value, cx))
                .map(drop)
        })
    }

    fn alarms(&self) -> Alarms {
        self.extras.timers.as_ref().map_or(Alarms::NONE, Timers::alarms)
    }

    fn timer_after(&self, stores: &mut Stores, count: usize, until_ms: i64) -> Option<i64> {
        self.extras.timers.as_ref()?.time_after(stores, count, until_ms)
    }

    fn resume(&mut self, run: &mut Run<'_>) {
        self.extras.timers.iter_mut().for_each(|timers| timers.refresh(run.stores));
    }

    fn fire(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        let (times, step) = (run.times, run.failures.step);
        self.with_outputs(run, |this, items, run| {
            if let Some(order) = times.order_of(step) {
                this.catch_up((order, times.frontier_ms(step), InputId::EVENT_TIMER), items, run)?;
            }
            let Some((clock, until_ms, limit)) = times.fires(step) else { return Ok(()) };
            let input =
                if clock == Clock::Event { InputId::EVENT_TIMER } else { InputId::WALL_TIMER };
            for _ in 0..limit {
                let Some(due) = this.pop_before(clock, until_ms, run) else { break };
                this.fire_one(&due, input, items, run)?;
            }
            Ok(())
        })
    }
}
