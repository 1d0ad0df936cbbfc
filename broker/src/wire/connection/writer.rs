//! Waiting for replies and writing them.

use std::io;
use std::time::Duration;

use bytes::Buf;
use tokio::io::{AsyncWriteExt, WriteHalf};
use tokio::sync::mpsc;
use tokio::time::timeout;

use super::pace::{CHECK_INTERVAL, Pace};
use super::{InFlight, Stream};
use crate::wire::error::Hangup;
use crate::wire::protocol::{Frame, Order, PendingReply, Session};

/// How long a large request may wait, as a long poll does, on memory that others need.
const MAX_WAIT_IN_THE_WAY: Duration = Duration::from_secs(10);
const TASK: &str = "reading a reply";

pub(super) struct Writer<'a> {
    output: WriteHalf<Box<dyn Stream>>,
    session: &'a Session,
    pace: Pace<'a>,
}

impl<'a> Writer<'a> {
    pub fn new(output: WriteHalf<Box<dyn Stream>>, session: &'a Session) -> Self {
        Self { output, session, pace: Pace::new(session) }
    }

    pub async fn run(mut self, mut queue: mpsc::UnboundedReceiver<InFlight>) -> Result<(), Hangup> {
        let idle = |_| io::Error::new(io::ErrorKind::TimedOut, "it was idle");
        let idle_timeout = self.session.resources.config.idle_timeout;
        while let Some(request) = timeout(idle_timeout, queue.recv()).await.map_err(idle)? {
            let InFlight { reply, order, memory, slot } = request;
            let frame = match order {
                Order::Serial if self.session.account.draws_on_budget() => {
                    unless_in_the_way(self.session, reply).await?
                }
                _ => reply.await?,
            };
            drop(memory);
            self.write(frame).await?;
            if let Some(reason) = self.session.login.lock().failure() {
                return Err(Hangup::refused(reason));
            }
            drop(slot);
        }
        Ok(self.output.shutdown().await?)
    }

    async fn write(&mut self, mut frame: Frame) -> Result<(), Hangup> {
        let mut memory = frame.memory.take().unwrap_or_else(|| self.session.account.lease());
        memory.settle(frame.remaining())?;
        while frame.has_remaining() {
            self.pace.step(TASK, self.output.write_buf(&mut frame)).await?;
        }
        self.pace.step(TASK, async { self.output.flush().await.map(|()| 1) }).await.map(drop)
    }
}

async fn unless_in_the_way(session: &Session, mut reply: PendingReply) -> Result<Frame, Hangup> {
    let mut in_the_way = Duration::ZERO;
    while in_the_way < MAX_WAIT_IN_THE_WAY {
        match timeout(CHECK_INTERVAL, &mut reply).await {
            Ok(frame) => return frame,
            Err(_) if session.account.is_in_the_way() => in_the_way += CHECK_INTERVAL,
            Err(_) => {}
        }
    }
    Err(Hangup::refused("its large request kept waiting while memory was short"))
}
