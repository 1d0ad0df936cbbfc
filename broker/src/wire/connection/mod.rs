//! One connection: requests are read and applied in order while replies are written in order.

mod pace;
mod reader;
mod writer;

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, split};
use tokio::sync::{OwnedSemaphorePermit, mpsc};
use tokio::time::{Instant, sleep_until, timeout};

use self::reader::Reader;
use self::writer::Writer;
use super::budget::Lease;
use super::error::Hangup;
use super::protocol::{Order, PendingReply, Session};

/// How long the replies to earlier requests may take once no more requests will be read.
const LINGER: Duration = Duration::from_secs(1);

pub(super) trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for T {}

/// A request that has been read and not yet answered.
struct InFlight {
    reply: PendingReply,
    order: Order,
    memory: Lease,
    slot: OwnedSemaphorePermit,
}

pub(super) async fn serve(
    stream: Box<dyn Stream>,
    session: Arc<Session>,
    login_by: Instant,
) -> Hangup {
    let (input, output) = split(stream);
    // The reader's slots bound it.
    let (queue, queued) = mpsc::unbounded_channel();
    let mut writing = pin!(Writer::new(output, &session).run(queued));
    let late = async {
        if !session.is_logged_in() {
            sleep_until(login_by).await;
        }
        if session.is_logged_in() {
            pending::<()>().await;
        }
    };
    let hangup = tokio::select! {
        biased;
        () = late => return Hangup::refused("it did not log in within login_timeout"),
        Err(hangup) = Reader::new(input, &session).run(queue) => hangup,
        Err(hangup) = &mut writing => return hangup,
    };
    let _ = timeout(LINGER, writing).await;
    hangup
}
