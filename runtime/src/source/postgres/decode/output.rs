//! Hands records on in pieces of a bounded size.

use semel_operators::Header;
use tokio::sync::mpsc;

use crate::job::topics::Writes;
use crate::source::TRANSACTION_BYTES;
use crate::source::outbox::Outbox;
use crate::source::postgres::Lsn;
use crate::source::postgres::fault::Fault;

pub(crate) struct Piece {
    pub writes: Writes,
    /// Set if the pieces so far are whole transactions, which commit with this position.
    pub position: Option<Lsn>,
}

pub(crate) type Pieces = mpsc::Receiver<Result<Piece, Fault>>;

pub(crate) struct Output {
    outbox: Outbox,
    sender: mpsc::Sender<Result<Piece, Fault>>,
    pub timestamp_ms: i64,
    /// Whether a piece has left without a position since the last that had one.
    pub has_begun: bool,
}

impl Output {
    pub fn new(outbox: Outbox, sender: mpsc::Sender<Result<Piece, Fault>>) -> Self {
        Self { outbox, sender, timestamp_ms: 0, has_begun: false }
    }

    /// The inner error is a record that is too large.
    #[inline]
    pub fn push(
        &mut self,
        topic: usize,
        (key, value): (&[u8], Option<&[u8]>),
        headers: &[Header<'_>],
    ) -> Result<Result<(), crate::Error>, Fault> {
        if self.outbox.bytes() >= TRANSACTION_BYTES {
            self.hand_on(None)?;
        }
        Ok(self.outbox.push(topic, self.timestamp_ms, (Some(key), value), headers))
    }

    pub fn bytes(&self) -> usize {
        self.outbox.bytes()
    }

    /// Whether handing on would not wait.
    pub fn has_room(&self) -> bool {
        self.sender.capacity() > 0
    }

    pub fn hand_on(&mut self, position: Option<Lsn>) -> Result<(), Fault> {
        self.has_begun = position.is_none();
        let sent = self.sender.blocking_send(Ok(Piece { writes: self.outbox.take(), position }));
        sent.map_err(|_| Fault::Away("the session has ended".into()))
    }
}
