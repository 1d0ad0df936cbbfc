//! Turns what the database sends into records. It has a thread of its own, and knows no network.

mod known;
mod output;
mod relation;
#[cfg(test)]
mod tests;
mod writer;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use bytes::Bytes;
use pg_walstream::{LogicalReplicationMessage as Message, LogicalReplicationParser};
use semel_client::FetchedBatch;
use tokio::sync::{mpsc, oneshot};

pub(super) use known::{Known, KnownRows, Scratch};
pub(super) use output::{Piece, Pieces};
pub(super) use writer::Writer;

use self::output::Output;
use self::relation::Route;
use super::Lsn;
use super::catalog::Horizon;
use super::fault::Fault;
use super::position::Start;
use super::wire::{bodies, split_row};
use crate::source::outbox::Outbox;

const QUEUED_INPUTS: usize = 4;
/// Whole transactions commit once they have this much, even if more of them wait.
const COMMIT_BYTES: usize = 1 << 20;
/// While only other tables change, the position is stored after this much log or time. The slot never
/// passes the stored position, which is how one that somebody else has moved can be told.
const IDLE: (u64, Duration) = (16 << 20, Duration::from_secs(60));
/// A change follows its tag, two places in the log and a time.
const CHANGE_AT: usize = 25;
/// PostgreSQL counts microseconds from the year 2000.
const EPOCH_MS: i64 = 946_684_800_000;

/// In this order, each any number of times but `Started`.
pub(super) enum Input {
    /// Records of the topic of the table with this index.
    Known(usize, FetchedBatch),
    /// The messages of a snapshot's rows.
    Rows(usize, Bytes),
    /// Asks for word once all before it has gone well.
    Settle(oneshot::Sender<()>),
    /// Any copy is complete, and the slot is there.
    Started,
    /// The messages of the stream.
    Stream(Bytes),
}

/// Where a session starts and ends.
#[derive(Default)]
pub(super) struct Course {
    pub from: Lsn,
    /// The place and the time of the snapshot. Nothing commits until the stream has brought the other tables
    /// to that place.
    pub copy: Option<(Lsn, i64)>,
    /// Whether there is something to store even without a change.
    pub has_news: bool,
    pub target: Option<Lsn>,
    pub horizon: Option<Horizon>,
}

pub(super) struct Inputs(mpsc::Sender<Input>);

/// After a failure these never return, and the failure comes out among the pieces.
impl Inputs {
    pub async fn send(&self, input: Input) {
        if self.0.send(input).await.is_err() {
            std::future::pending().await
        }
    }

    pub async fn settled(&self) {
        let (reply, settled) = oneshot::channel();
        self.send(Input::Settle(reply)).await;
        if settled.await.is_err() {
            std::future::pending().await
        }
    }
}

/// The thread ends when either side is dropped.
pub(super) fn spawn(
    writers: Vec<Writer>,
    outbox: Outbox,
    course: Course,
) -> Result<(Inputs, Pieces), Fault> {
    let ((inputs, mut waiting), (sender, pieces)) =
        (mpsc::channel(QUEUED_INPUTS), mpsc::channel(1));
    let mut decoder =
        Decoder::new(writers, Output::new(outbox, sender.clone()), course, Instant::now());
    let work = move || {
        while let Some(input) = waiting.blocking_recv() {
            let taken = decoder.take(input, Instant::now());
            let is_idle = waiting.is_empty();
            if let Err(fault) =
                taken.and_then(|()| if is_idle { decoder.commit_if_due() } else { Ok(()) })
            {
                drop(decoder);
                let _ = sender.blocking_send(Err(fault));
                return;
            }
        }
    };
    let thread = std::thread::Builder::new().name("semel-postgres".into()).spawn(work);
    thread.map_err(|error| Fault::Away(format!("cannot start a thread: {error}")))?;
    Ok((Inputs(inputs), pieces))
}

struct Decoder {
    parser: LogicalReplicationParser,
    writers: Vec<Writer>,
    /// The writers of each table that the stream has described.
    routes: BTreeMap<u32, Vec<Route>>,
    output: Output,
    course: Course,
    has_started: bool,
    /// The transaction that has begun: the place of its commit, and its id.
    open: Option<(Lsn, u32)>,
    /// Every transaction before this has been decoded.
    reached: Lsn,
    /// The last position that was handed on, and when.
    handed: (Lsn, Instant),
    /// Whether the position is to be stored even without records.
    is_wanted: bool,
    now: Instant,
}

impl Decoder {
    fn new(writers: Vec<Writer>, mut output: Output, course: Course, now: Instant) -> Self {
        output.timestamp_ms = course.copy.map_or(0, |(_, time_ms)| time_ms);
        Self {
            parser: LogicalReplicationParser::with_protocol_version(1),
            writers,
            routes: BTreeMap::new(),
            output,
            has_started: false,
            open: None,
            reached: course.from,
            handed: (course.from, now),
            is_wanted: course.has_news || course.copy.is_some(),
            course,
            now,
        }
    }

    fn take(&mut self, input: Input, now: Instant) -> Result<(), Fault> {
        self.now = now;
        match input {
            Input::Known(table, batch) => self.writers[table].learn(&batch)?,
            Input::Rows(table, messages) => {
                let mut cells = Vec::new();
                for body in bodies(&messages) {
                    split_row(body, &mut cells)?;
                    self.writers[table].copy(&cells, &mut self.output)?;
                }
            }
            Input::Settle(reply) => drop(reply.send(())),
            Input::Started => {
                for writer in self.writers.iter_mut().filter(|it| it.start != Start::Follow) {
                    writer.end_copy(&mut self.output)?;
                }
                self.has_started = true;
            }
            Input::Stream(messages) => self.stream(&messages)?,
        }
        Ok(())
    }

    fn stream(&mut self, messages: &Bytes) -> Result<(), Fault> {
        let is_commit =
            |body: &&[u8]| body.first() == Some(&b'w') && body.get(CHANGE_AT) == Some(&b'C');
        let mut commits_left = bodies(messages).filter(is_commit).count();
        for body in bodies(messages) {
            match body {
                [b'w', ..] if body.len() > CHANGE_AT => {
                    let parsed =
                        self.parser.parse_wal_message_bytes(messages.slice_ref(&body[CHANGE_AT..]));
                    self.apply(&parsed.map_err(Fault::malformed)?.message)?;
                }
                [b'k', end @ .., asks_reply] if let Some(end) = end.first_chunk() => {
                    self.keep_alive(Lsn::from_be_bytes(*end), *asks_reply != 0);
                }
                _ => return Err(Fault::malformed("an unknown message in the stream")),
            }
            if is_commit(&body) {
                commits_left -= 1;
                // Not only when idle: under load the stream rarely pauses between two transactions.
                let is_last = commits_left == 0 && self.output.has_room();
                if is_last || self.output.has_begun || self.output.bytes() >= COMMIT_BYTES {
                    self.commit_if_due()?;
                }
            }
        }
        Ok(())
    }

    /// The server has sent every transaction that ends before `end`.
    fn keep_alive(&mut self, end: Lsn, asks_reply: bool) {
        if self.open.is_none() {
            self.reached = self.reached.max(end);
            // A server that is shutting down waits until all that it has sent is confirmed.
            self.is_wanted |= asks_reply && self.reached > self.handed.0;
        }
    }

    fn copied_at(&self) -> Lsn {
        self.course.copy.map_or(0, |(lsn, _)| lsn)
    }

    fn commit_if_due(&mut self) -> Result<(), Fault> {
        if !self.has_started || self.open.is_some() || self.reached < self.copied_at() {
            return Ok(());
        }
        let (handed, handed_at) = self.handed;
        let moved = self.reached - handed;
        let is_at_target =
            self.course.target.is_some_and(|it| (handed + 1..=self.reached).contains(&it));
        let is_overdue = moved >= IDLE.0 || (moved > 0 && self.now - handed_at >= IDLE.1);
        if self.output.has_begun
            || self.output.bytes() > 0
            || self.is_wanted
            || is_at_target
            || is_overdue
        {
            self.output.hand_on(Some(self.reached))?;
            (self.handed, self.is_wanted) = ((self.reached, self.now), false);
        }
        Ok(())
    }

    fn apply(&mut self, message: &Message) -> Result<(), Fault> {
        let (lsn, xid) = match (message, self.open) {
            (&Message::Begin { final_lsn, timestamp, xid }, None) => {
                self.output.timestamp_ms = timestamp.div_euclid(1000) + EPOCH_MS;
                self.open = Some((final_lsn, xid));
                return Ok(());
            }
            (Message::Begin { .. }, _) | (_, None) => {
                return Err(Fault::malformed("a transaction lacks its start or its end"));
            }
            (_, Some(open)) => open,
        };
        let is_before_copy = lsn < self.copied_at();
        match message {
            Message::Commit { end_lsn, .. } => {
                (self.open, self.reached) = (None, self.reached.max(*end_lsn))
            }
            Message::Relation { relation_id, replica_identity, columns, .. } => {
                let readers = self.writers.iter().filter(|it| it.has_leaf(*relation_id));
                let routes =
                    Vec::from_iter(readers.map(|it| Route::new(it, *replica_identity, columns)));
                let may_be_new = |it: &Horizon| it.may_miss(*relation_id, xid);
                if routes.is_empty() && self.course.horizon.as_ref().is_some_and(may_be_new) {
                    return Err(Fault::Altered);
                }
                self.routes.insert(*relation_id, routes);
            }
            Message::Insert { relation_id, .. }
            | Message::Update { relation_id, .. }
            | Message::Delete { relation_id, .. } => {
                let unknown = || Fault::malformed("a change to a table that it has not described");
                for route in self.routes.get(relation_id).ok_or_else(unknown)? {
                    route.apply(message, &mut self.writers, is_before_copy, &mut self.output)?;
                }
            }
            Message::Truncate { relation_ids, .. } => {
                for writer in &mut self.writers {
                    writer.truncate(relation_ids, is_before_copy, &mut self.output)?;
                }
            }
            _ => {}
        }
        Ok(())
    }
}
