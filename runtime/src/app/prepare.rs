//! Waits until a topic's codecs are ready to write, as when they must register a schema.

use std::time::Duration;

use semel_client::Backoff;
use semel_operators::StepError;
use semel_operators::engine::{self, Cause};

use crate::support::POLL_INTERVAL;
use crate::{Error, ErrorKind, Monitor};

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(100), Duration::from_secs(2));

/// Meanwhile the monitor has the reason.
pub(crate) async fn prepared(
    monitor: &Monitor,
    topic: &str,
    prepare: impl Fn() -> Result<(), StepError>,
) -> Result<(), Error> {
    let (mut backoff, mut _shown) = (BACKOFF, None);
    while let Err(error) = prepare() {
        let cause = format!("cannot write to {topic}: {error}");
        if engine::cause(&error) != Cause::Transient {
            return Err(Error::new(ErrorKind::Step, cause));
        } else if engine::is_waiting(&error) {
            tokio::time::sleep(POLL_INTERVAL).await;
            continue;
        } else if backoff.failures() == 0 {
            tracing::warn!("{cause}; trying again");
        }
        _shown = Some(monitor.show_unprepared(cause));
        backoff.wait().await;
    }
    Ok(())
}
