//! Reads one request from a connection, and answers it.

use std::io;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::wire::{MAX_HEAD_BYTES, Request, Response};
use super::{Site, routes, service};

const READ_TIME: Duration = Duration::from_secs(5);

const ANSWER_TIME: Duration = Duration::from_secs(10);

const WRITE_TIME: Duration = Duration::from_secs(10);

const LINGER_TIME: Duration = Duration::from_secs(1);

/// A client that is silent, slow or gone is dropped without a word.
pub(super) async fn converse(mut stream: TcpStream, site: &Site) -> io::Result<()> {
    let (response, wants_body) = match timeout(READ_TIME, read(&mut stream)).await?? {
        Ok(mut request) => {
            let site = service::choose(site, &mut request);
            let late = |_| Response::error(503, "the job or its broker gave no answer in time");
            let answered = timeout(ANSWER_TIME, routes::answer(site, &request)).await;
            (answered.unwrap_or_else(late), request.method != "HEAD")
        }
        Err(refusal) => (refusal, true),
    };
    let body = if wants_body { &response.body[..] } else { &[] };
    timeout(WRITE_TIME, stream.write_all(&[response.head().as_bytes(), body].concat())).await??;
    stream.shutdown().await?;
    // Closing with unread input would reset the connection, and could lose the answer.
    timeout(LINGER_TIME, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await?.map(drop)
}

async fn read(stream: &mut TcpStream) -> io::Result<Result<Request, Response>> {
    let (mut head, mut limited) = (Vec::with_capacity(1024), stream.take(MAX_HEAD_BYTES as u64));
    while limited.read_buf(&mut head).await? > 0 {
        if let Some(parsed) = Request::parse(&head).transpose() {
            return Ok(parsed);
        }
    }
    match head.len() < MAX_HEAD_BYTES {
        true => Err(io::ErrorKind::UnexpectedEof.into()),
        false => Ok(Err(Response::error(431, "the path and headers must fit in 32 KiB"))),
    }
}
