//! The three steps of a join on a foreign key.
//!
//! A left row [links](Link) itself to the right row that it names. That row's shard keeps an [index](Index) of
//! who names it, and answers now and after each change. The left row's shard [pairs](Pair) it with an answer,
//! unless the row has come to name another meanwhile.
//!
//! The last two read the tables' own stores. They wait until the round closes, since a value that comes and
//! goes within a round is never announced.

use std::marker::PhantomData;
use std::mem;

use serde::{Deserialize, Serialize};

use super::{Failure, Run, Step};
use crate::edges::{Edge, Input};
use crate::raw::{Raw, stored_key};
use crate::record::{InputId, Item, Meta};
use crate::store::{Row, StoreId, StoreSlice, after_prefix, heap_bytes};
use crate::time::Alarms;
use crate::timers::{Access, Timers};
use crate::{Clock, Key, State};

/// About what an answer costs on its way, besides the two rows.
const ANSWER_BYTES: usize = 128;
/// The time of the timers that go on with a fan-out, which are due at once.
const AT_ONCE_MS: i64 = 0;

/// What the shard of a right row hears. A left row goes by its encoded key.
#[derive(Serialize, Deserialize)]
pub(crate) enum Note {
    Names(Raw),
    /// The left row has changed, and names the same row as before.
    StillNames(Raw),
    Leaves(Raw),
    /// The right row has changed.
    Changed,
}

/// The foreign key that a left row had, and the right row with that key.
pub(crate) type Answer<W> = (Option<Raw>, Row<W>);

/// The stores of the two tables, and of the join.
#[derive(Clone, Copy)]
pub(crate) struct JoinStores {
    pub left: StoreId,
    pub right: StoreId,
    /// The encoded foreign key of each left row that has one.
    pub links: StoreId,
    /// An entry for each link, by the foreign key and then the left row's.
    pub index: StoreId,
}

/// Takes each changed left row's foreign key, which a deleted row lacks.
pub(crate) struct Link<K, F, W> {
    pub input: Input<(K, Option<F>)>,
    pub notes: Edge<(F, Note)>,
    /// For the rows that name none.
    pub answers: Edge<(K, Answer<W>)>,
    pub links: StoreId,
}

impl<K: Key, F: Key, W: State> Step for Link<K, F, W> {
    fn run(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        let (mut batch, mut buffer) = (run.edges.take(self.input), Vec::new());
        let links = run.stores.claim::<Raw>(self.links, run.failures.step);
        for Item { meta, value: (key, foreign) } in batch.drain(..) {
            let row = Raw::of(&key, &mut buffer);
            let new = foreign.as_ref().map(|foreign| Raw::of(foreign, &mut buffer));
            let (old, notes) = (links.get(&row.0), run.edges.buffer(self.notes));
            let stays = old == new.as_ref();
            if !stays {
                let left = old.map(|old| (stored_key(&mut &old.0[..]), Note::Leaves(row.clone())));
                notes.extend(left.map(|value| Item { meta, value }));
                links.put(&row.0, new);
            }
            match foreign {
                Some(to) if stays => notes.push(Item { meta, value: (to, Note::StillNames(row)) }),
                Some(to) => notes.push(Item { meta, value: (to, Note::Names(row)) }),
                None => {
                    let value = (key, (None, Row::of(None)));
                    run.edges.buffer(self.answers).push(Item { meta, value });
                }
            }
        }
        run.edges.recycle(self.input, batch);
        Ok(())
    }
}

/// A change that more rows name than a round has room for is passed on in parts. A timer, whose identity is
/// the next key of the index, stands for the rest.
pub(crate) struct Index<K, F, V, W> {
    pub input: Input<(F, Note)>,
    pub output: Edge<(K, Answer<W>)>,
    pub stores: JoinStores,
    pub timers: Timers,
    /// Whether the tables pass on each change at once.
    pub eager: bool,
    pub held: Vec<Item<(F, Note)>>,
    pub left_rows: PhantomData<fn() -> V>,
}

impl<K: Key, F: Key, V: State, W: State> Index<K, F, V, W> {
    /// Answers up to `limit` of the rows that name `foreign`, from the index's key `start` on.
    fn fan_out(
        &mut self,
        meta: Meta,
        (foreign, start): (&Raw, &[u8]),
        limit: usize,
        run: &mut Run<'_>,
    ) {
        let end = after_prefix(&foreign.0);
        let index = run.stores.slice::<()>(self.stores.index);
        let Some((first, ())) = index.range(start, end.as_deref()).next() else { return };
        let right = run.stores.slice::<W>(self.stores.right).get(&foreign.0).cloned();
        let left_bytes = run.stores.slice::<V>(self.stores.left).stats().entry_bytes;
        let row_bytes =
            ANSWER_BYTES + left_bytes + size_of::<W>() + right.as_ref().map_or(0, heap_bytes);
        let room = run.times.fan_out_bytes.saturating_sub(run.tally.fanned_out()) / row_bytes;

        let index = run.stores.slice::<()>(self.stores.index);
        let (mut rows, out) = (index.range(&first, end.as_deref()), run.edges.buffer(self.output));
        let before = out.len();
        out.extend(rows.by_ref().take(room.clamp(1, limit)).map(|(key, ())| {
            let answer = (Some(foreign.clone()), Row::of(right.clone()));
            Item { meta, value: (stored_key(&mut &key[foreign.0.len()..]), answer) }
        }));
        run.tally.fan_out((out.len() - before) * row_bytes);
        let next = rows.next();
        drop(rows);
        if let Some((next, ())) = next {
            let mut access = Access { stores: run.stores, record: None };
            self.timers.add(&mut access, Clock::Wall, AT_ONCE_MS, &next, 0);
        }
    }
}

impl<K: Key, F: Key, V: State, W: State> Step for Index<K, F, V, W> {
    fn run(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        let mut batch = run.edges.take(self.input);
        self.held.append(&mut batch);
        run.edges.recycle(self.input, batch);
        if self.eager {
            self.close(run)?;
        }
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        size_of_val(&self.held[..])
    }

    fn close(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        let (held, mut key) = (mem::take(&mut self.held), Vec::new());
        // First, so that the rows which come now are not answered twice. In a rebuild all of them do.
        for Item { meta, value: (foreign, note) } in &held {
            if matches!(note, Note::Changed) && run.times.rebuilding.is_none() {
                let foreign = Raw::of(foreign, &mut key);
                self.fan_out(*meta, (&foreign, &foreign.0), usize::MAX, run);
            }
        }
        for Item { meta, value: (foreign, note) } in held {
            let (Note::Names(row) | Note::StillNames(row) | Note::Leaves(row)) = &note else {
                continue;
            };
            let (foreign, is_linked) =
                (Raw::of(&foreign, &mut key), !matches!(note, Note::Leaves(_)));
            if !matches!(note, Note::StillNames(_)) {
                key.extend_from_slice(&row.0);
                run.stores
                    .claim(self.stores.index, run.failures.step)
                    .put(&key, is_linked.then_some(()));
            }
            if is_linked {
                let right = run.stores.slice::<W>(self.stores.right).get(&foreign.0).cloned();
                run.failures.require(meta.input, run.tally.add_owned(&right))?;
                let value = (stored_key(&mut &row.0[..]), (Some(foreign), Row::of(right)));
                run.edges.buffer(self.output).push(Item { meta, value });
            }
        }
        Ok(())
    }

    fn alarms(&self) -> Alarms {
        self.timers.alarms()
    }

    fn resume(&mut self, run: &mut Run<'_>) {
        self.timers.refresh(run.stores);
    }

    fn fire(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        let Some((Clock::Wall, until_ms, limit)) = run.times.fires(run.failures.step) else {
            return Ok(());
        };
        let (meta, mut key) = (Meta::untimed(InputId::WALL_TIMER, run.times.now_ms), Vec::new());
        let before = run.edges.len(self.output.index);
        while let left @ 1.. = limit - (run.edges.len(self.output.index) - before)
            && (left == limit || run.tally.fanned_out() < run.times.fan_out_bytes)
            && let Some(due) = self.timers.pop_before(run.stores, Clock::Wall, until_ms)
        {
            let foreign: F = stored_key(&mut due.identity());
            let encoded = Raw::of(&foreign, &mut key);
            if !self.eager && run.stores.slice::<W>(self.stores.right).is_changed(&encoded.0) {
                self.held.push(Item { meta, value: (foreign, Note::Changed) });
            } else {
                self.fan_out(meta, (&encoded, due.identity()), left, run);
            }
        }
        self.timers.refresh(run.stores);
        Ok(())
    }
}

pub(crate) struct Pair<K, V, W, R> {
    /// From [`Link`] and from [`Index`].
    pub inputs: [Input<(K, Answer<W>)>; 2],
    pub output: Edge<(K, Option<R>)>,
    pub stores: JoinStores,
    pub row: fn(V, Option<W>) -> Option<R>,
    pub eager: bool,
    pub held: Vec<Item<(K, Answer<W>)>>,
    /// With the rows that they will make.
    pub held_bytes: usize,
}

impl<K: Key, V: State, W: State, R: 'static> Step for Pair<K, V, W, R> {
    fn run(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        for input in self.inputs {
            let mut batch = run.edges.take(input);
            if let Some(Item { value: (_, (_, right)), .. }) = batch.first() {
                let left_bytes = run.stores.slice::<V>(self.stores.left).stats().entry_bytes;
                self.held_bytes += batch.len() * (ANSWER_BYTES + left_bytes + heap_bytes(right));
            }
            self.held.append(&mut batch);
            run.edges.recycle(input, batch);
        }
        if self.eager {
            self.close(run)?;
        }
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        self.held_bytes
    }

    fn close(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        let (out, mut encoded) = (run.edges.buffer(self.output), Vec::new());
        self.held_bytes = 0;
        for Item { meta, value: (key, (foreign, right)) } in mem::take(&mut self.held) {
            encoded.clear();
            key.encode(&mut encoded);
            if run.stores.slice::<Raw>(self.stores.links).get(&encoded) == foreign.as_ref() {
                let left = run.stores.slice::<V>(self.stores.left).get(&encoded).cloned();
                let row = left.and_then(|left| (self.row)(left, right.into_option()));
                out.push(Item { meta, value: (key, row) });
            }
        }
        Ok(())
    }
}
