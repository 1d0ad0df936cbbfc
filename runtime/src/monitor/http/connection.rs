//! Serves one request on a connection, within the limits.

use std::convert::Infallible;
use std::time::Duration;

use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::request::Request;
use super::response::Response;
use super::{Site, routes, service};

const MAX_HEAD_BYTES: usize = 32 << 10;
const READ_TIME: Duration = Duration::from_secs(5);
const ANSWER_TIME: Duration = Duration::from_secs(10);
const WRITE_TIME: Duration = Duration::from_secs(10);
const LINGER_TIME: Duration = Duration::from_secs(1);

/// A client that is silent, slow or gone is dropped without a word.
pub(super) async fn converse(mut stream: TcpStream, site: &Site) {
    let answered = &Notify::new();
    let respond = service_fn(|request: hyper::Request<Incoming>| async move {
        let response = match Request::of(&request) {
            Ok(request) => answer(site, request).await,
            Err(refusal) => refusal,
        };
        answered.notify_one();
        Ok::<_, Infallible>(response.into_http())
    });
    let serving = http1::Builder::new()
        .keep_alive(false)
        .half_close(true)
        .title_case_headers(true)
        .max_header_size(MAX_HEAD_BYTES)
        .max_buf_size(MAX_HEAD_BYTES)
        .timer(TokioTimer::new())
        .header_read_timeout(READ_TIME)
        .serve_connection(TokioIo::new(&mut stream), respond);
    tokio::select! {
        served = serving => if served.is_err_and(|error| !error.is_parse()) { return },
        () = async { answered.notified().await; sleep(WRITE_TIME).await } => return,
    }
    // Closing with unread input would reset the connection, and could lose the answer.
    let _ = stream.shutdown().await;
    let _ = timeout(LINGER_TIME, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
}

async fn answer(site: &Site, mut request: Request) -> Response {
    let site = service::choose(site, &mut request);
    let late = |_| Response::error(503, "the job or its broker gave no answer in time");
    timeout(ANSWER_TIME, routes::answer(site, &request)).await.unwrap_or_else(late)
}
