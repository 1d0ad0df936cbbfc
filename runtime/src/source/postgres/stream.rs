//! Reads the replication stream, and tells the server how far it may forget.

use std::convert::Infallible;
use std::time::Duration;

use bytes::BufMut;
use postgres_protocol::message::frontend;
use semel_client::Client;
use tokio::sync::watch;
use tokio::time::{Instant, timeout};

use super::Lsn;
use super::decode::{Input, Inputs};
use super::fault::Fault;
use super::names::{identifier, literal, show_lsn};
use super::wire::{Connection, Reader, Writer};

const STATUS_INTERVAL: Duration = Duration::from_secs(1);
const GOODBYE_TIME: Duration = Duration::from_secs(2);
/// The server sends each change by itself, and waking up for each would slow both sides. So once this much
/// has come in small reads within the time, more is left to gather.
const BUSY: (usize, Duration) = (16 << 10, Duration::from_millis(2));
const LARGE_READ_BYTES: usize = 96 << 10;

pub(super) async fn start(
    replication: &mut Connection,
    slot: &str,
    from: Lsn,
) -> Result<(), Fault> {
    let (slot, from) = (identifier(slot), show_lsn(from));
    let options = format!("proto_version '1', publication_names {}", literal(&slot));
    replication.start(&format!("START_REPLICATION SLOT {slot} LOGICAL {from} ({options})")).await?;
    while replication.reader.message().await?.0 != b'W' {}
    Ok(())
}

/// What the server is told, and how often.
pub(super) struct Feedback<'a> {
    pub client: &'a Client,
    pub committed: watch::Receiver<Lsn>,
    /// How long the server waits for word.
    pub patience: Option<Duration>,
    pub target: Option<Lsn>,
}

/// Ends well only once the server has been told of the target.
pub(super) async fn follow(
    Connection { reader, writer, is_tcp }: &mut Connection,
    inputs: &Inputs,
    Feedback { client, committed, patience, target }: Feedback<'_>,
) -> Result<(), Fault> {
    let (safe, confirmed) = watch::channel(0);
    let interval = patience.map_or(STATUS_INTERVAL, |it| STATUS_INTERVAL.min(it / 4));
    tokio::select! {
        biased;
        reported = report(writer, confirmed, interval, target) => reported?,
        Err(fault) = await_replica(client, committed, safe) => return Err(fault),
        Err(fault) = read(reader, inputs, *is_tcp) => return Err(fault),
    }
    // Closing with data unread could lose the last report.
    let _ = timeout(GOODBYE_TIME, async { while reader.message().await.is_ok() {} }).await;
    Ok(())
}

async fn read(reader: &mut Reader, inputs: &Inputs, is_tcp: bool) -> Result<Infallible, Fault> {
    let (mut since, mut bytes) = (Instant::now(), 0);
    loop {
        let Some(messages) = reader.run_of(b'd').await? else {
            match reader.message().await?.0 {
                b'c' | b'C' => return Err(Fault::Away("PostgreSQL is shutting down".into())),
                _ => continue,
            }
        };
        if since.elapsed() > BUSY.1 {
            (since, bytes) = (Instant::now(), 0);
        }
        bytes += messages.len();
        // A Unix socket holds too few messages for that.
        let gathers = is_tcp && bytes >= BUSY.0 && messages.len() < LARGE_READ_BYTES;
        inputs.send(Input::Stream(messages)).await;
        if gathers {
            tokio::time::sleep(Duration::from_micros(500)).await;
            (since, bytes) = (Instant::now(), 0);
        }
    }
}

/// A failover must not take the job back to before what the slot has forgotten.
async fn await_replica(
    client: &Client,
    mut committed: watch::Receiver<Lsn>,
    safe: watch::Sender<Lsn>,
) -> Result<Infallible, Fault> {
    loop {
        let lsn = *committed.borrow_and_update();
        client.replicated().await?;
        safe.send_replace(lsn);
        if committed.changed().await.is_err() {
            return std::future::pending().await;
        }
    }
}

/// It goes on while reading waits for a commit, so that the server does not give up.
async fn report(
    writer: &mut Writer,
    mut confirmed: watch::Receiver<Lsn>,
    interval: Duration,
    target: Option<Lsn>,
) -> Result<(), Fault> {
    loop {
        let lsn = *confirmed.borrow_and_update();
        let is_done = target.is_some_and(|target| lsn >= target);
        let mut status = vec![b'r'];
        // Written, flushed and applied; then no clock, and no wish for a reply.
        [lsn, lsn, lsn, 0].into_iter().for_each(|field| status.put_u64(field));
        status.put_u8(0);
        let write = |out: &mut _| {
            frontend::CopyData::new(&status[..])?.write(out);
            is_done.then(|| frontend::terminate(out));
            Ok(())
        };
        writer.send(write).await?;
        if is_done {
            return Ok(());
        }
        let _ = timeout(interval, confirmed.changed()).await;
    }
}
