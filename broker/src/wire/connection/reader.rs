//! Reading requests and starting them.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use bytes::{BufMut, Bytes};
use tokio::io::{AsyncReadExt, BufReader, ReadHalf};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::pace::Pace;
use super::{InFlight, Stream};
use crate::wire::budget::{ALLOWANCE, Lease};
use crate::wire::error::Hangup;
use crate::wire::protocol::{Order, PendingReply, Session};
use crate::wire::{handlers, table};

/// All that an idle connection keeps. Larger reads bypass it.
const BUFFER_BYTES: usize = 2 << 10;
const MAX_REQUEST_BYTES_BEFORE_LOGIN: usize = 8 << 10;
/// A request gets memory as its bytes arrive, never for its claimed size: first this much...
const FIRST_STEP: usize = ALLOWANCE / 4;
/// ...then this much, which holds a usual batch, and from there it doubles.
const SECOND_STEP: usize = 1280 << 10;
const TASK: &str = "sending a request";

pub(super) struct Reader<'a> {
    input: BufReader<ReadHalf<Box<dyn Stream>>>,
    session: &'a Arc<Session>,
    pace: Pace<'a>,
    /// One for each request that may be in flight.
    slots: Arc<Semaphore>,
}

impl<'a> Reader<'a> {
    pub fn new(input: ReadHalf<Box<dyn Stream>>, session: &'a Arc<Session>) -> Self {
        Self {
            input: BufReader::with_capacity(BUFFER_BYTES, input),
            session,
            pace: Pace::new(session),
            slots: Arc::new(Semaphore::new(session.resources.config.max_in_flight)),
        }
    }

    pub async fn run(
        mut self,
        queue: mpsc::UnboundedSender<InFlight>,
    ) -> Result<Infallible, Hangup> {
        let mut previous = Order::Pipelined;
        loop {
            // Read before the wait below, which notices a client that leaves during a long poll.
            let claimed = self.read_size().await?;
            if previous == Order::Serial {
                drop(self.take_slots(self.session.resources.config.max_in_flight).await);
            }
            let slot = self.take_slots(1).await;
            let mut memory = self.session.account.lease();
            let frame = self.read_frame(self.check_size(claimed)?, &mut memory).await?;
            let (order, reply) = self.start(frame, &mut memory).await?;
            previous = order;
            let _ = queue.send(InFlight { reply, order, memory, slot });
        }
    }

    async fn take_slots(&self, count: usize) -> OwnedSemaphorePermit {
        self.slots.clone().acquire_many_owned(count as u32).await.expect("it is never closed")
    }

    async fn read_size(&mut self) -> Result<i32, Hangup> {
        let mut size = [0; 4];
        // The writer times out an idle connection, as it knows whether a reply is still due.
        let mut filled = self.input.read(&mut size).await?;
        if filled == 0 {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        while filled < size.len() {
            filled += self.pace.step(TASK, self.input.read(&mut size[filled..])).await?;
        }
        Ok(i32::from_be_bytes(size))
    }

    fn check_size(&self, claimed: i32) -> Result<usize, Hangup> {
        let (limit, name) = match self.session.is_logged_in() {
            true => (self.session.resources.config.max_request_bytes, "max_request_bytes"),
            false => (MAX_REQUEST_BYTES_BEFORE_LOGIN, "the limit before logging in"),
        };
        usize::try_from(claimed).ok().filter(|size| *size <= limit).ok_or_else(|| {
            Hangup::refused(match claimed.to_be_bytes() {
                [0x16, 0x03, ..] => "it speaks TLS, and this port does not".into(),
                _ => format!("it sent a request of {claimed} bytes, and {name} is {limit}"),
            })
        })
    }

    async fn read_frame(&mut self, size: usize, memory: &mut Lease) -> Result<Bytes, Hangup> {
        let mut frame = Vec::new();
        while frame.len() < size {
            if frame.len() == memory.bytes() {
                let step = if frame.is_empty() { FIRST_STEP } else { SECOND_STEP };
                memory.grow_to(step.max(frame.len() * 2).min(size)).await;
                frame.reserve_exact(memory.bytes() - frame.len());
            }
            let room = memory.bytes() - frame.len();
            self.pace.step(TASK, self.input.read_buf(&mut (&mut frame).limit(room))).await?;
        }
        Ok(frame.into())
    }

    async fn start(
        &mut self,
        frame: Bytes,
        memory: &mut Lease,
    ) -> Result<(Order, PendingReply), Hangup> {
        if self.session.login.lock().expects_bare_token() {
            let reply = handlers::sasl::bare_token(self.session.clone(), frame);
            return Ok((Order::Serial, Box::pin(reply)));
        }
        let (api, version) = match table::route(&frame)? {
            table::Route::Served(api, version) => (api, version),
            table::Route::Answered(reply) => {
                return Ok((Order::Serial, Box::pin(async { Ok(reply) })));
            }
        };
        if !api.before_login && !self.session.is_logged_in() {
            let reason = format!("it sent {:?} without logging in; it needs SASL", api.key);
            return Err(Hangup::refused(reason));
        }
        let checked = api.check(frame, version)?;
        memory.grow_to(memory.bytes() + checked.decoded_bytes()).await;
        Ok((api.order, api.start(self.session.clone(), checked)?.await))
    }
}
