//! Decides when a client has kept the server waiting too long.

use std::io;
use std::pin::pin;
use std::time::Duration;

use tokio::time::{Instant, timeout};

use crate::wire::error::Hangup;
use crate::wire::protocol::Session;

/// While others wait for its memory, a client must move this many bytes a second...
const MIN_RATE: f64 = (1 << 20) as f64;
/// ...and may fall this far behind.
const MAX_CREDIT: Duration = Duration::from_secs(2);
pub(super) const CHECK_INTERVAL: Duration = Duration::from_millis(500);

/// Watches one direction of a connection.
pub(super) struct Pace<'a> {
    session: &'a Session,
    /// Spent by waiting and earned by moving bytes, so a trickle does not pass for progress.
    credit: Duration,
}

impl<'a> Pace<'a> {
    pub fn new(session: &'a Session) -> Self {
        Self { session, credit: MAX_CREDIT }
    }

    /// Waits for one read or write to move some bytes. `task` says what the client should be at.
    pub async fn step(
        &mut self,
        task: &str,
        transfer: impl Future<Output = io::Result<usize>>,
    ) -> Result<usize, Hangup> {
        let Session { resources, account, .. } = self.session;
        let stall_timeout = resources.config.stall_timeout;
        let mut transfer = pin!(transfer);
        let started = Instant::now();
        loop {
            let since = Instant::now();
            let moved = timeout(CHECK_INTERVAL.min(stall_timeout), &mut transfer).await;
            if account.is_in_the_way() {
                self.credit = self.credit.checked_sub(since.elapsed()).ok_or_else(|| {
                    Hangup::refused(format!("it was too slow {task} while memory was short"))
                })?;
            }
            match moved {
                Ok(Ok(0)) => return Err(Hangup::Gone(io::ErrorKind::UnexpectedEof.into())),
                Ok(moved) => {
                    let moved = moved?;
                    let earned = Duration::from_secs_f64(moved as f64 / MIN_RATE);
                    self.credit = MAX_CREDIT.min(self.credit + earned);
                    return Ok(moved);
                }
                Err(_) if started.elapsed() >= stall_timeout => {
                    return Err(Hangup::refused(format!(
                        "it stopped {task} for {stall_timeout:?}"
                    )));
                }
                Err(_) => {}
            }
        }
    }
}
