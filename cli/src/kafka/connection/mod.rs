//! One connection to one broker, with one request at a time.

mod dialer;
mod sasl;
mod tls;

use std::io;
use std::time::Duration;

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiVersionsRequest, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;

pub use dialer::Dialer;

use super::api::{Api, text};
use super::error::{Error, Result, check};

const MAX_REPLY_BYTES: u32 = 256 << 20;
/// How a TLS alert starts, which is what a TLS port answers to anything else.
const TLS_ALERT: [u8; 2] = [0x15, 0x03];

trait Stream: AsyncRead + AsyncWrite + Unpin {}
impl<T: AsyncRead + AsyncWrite + Unpin> Stream for T {}

/// Must be dropped after a call that failed or was cancelled, whose reply may still come.
pub struct Connection {
    stream: Box<dyn Stream>,
    address: String,
    client_id: String,
    timeout: Duration,
    served: Vec<ApiVersion>,
    correlation_id: i32,
}

impl Connection {
    async fn learn_versions(&mut self) -> Result<()> {
        let reply = self.call_in(0, &ApiVersionsRequest::default()).await?;
        check(reply.error_code, format_args!("learn what {} serves", self.address))?;
        self.served = reply.api_keys;
        Ok(())
    }

    /// The newest version of a request that both sides know.
    pub fn version<R: Api>(&self) -> Option<i16> {
        let served = self.served.iter().find(|it| it.api_key == R::KEY)?;
        let version = served.max_version.min(*R::SPOKEN.end());
        (version >= served.min_version.max(*R::SPOKEN.start())).then_some(version)
    }

    pub async fn call<R: Api>(&mut self, request: &R) -> Result<R::Response> {
        let version = self.version::<R>().ok_or_else(|| {
            Error::new(format!(
                "{} does not serve {} in versions {:?}; this needs Semel, or Kafka 3.0 or later",
                self.address,
                R::NAME,
                R::SPOKEN
            ))
        })?;
        self.call_in(version, request).await
    }

    async fn call_in<R: Api>(&mut self, version: i16, request: &R) -> Result<R::Response> {
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let frame = self.encode(version, request)?;
        let mut reply = timeout(self.timeout, self.exchange(&frame)).await.map_err(|_| {
            Error::passing(format!(
                "{} did not answer {} within {}; check the broker, or raise --timeout",
                self.address,
                R::NAME,
                humantime::format_duration(self.timeout)
            ))
        })??;
        let header = ResponseHeader::decode(&mut reply, R::Response::header_version(version));
        if !header.is_ok_and(|it| it.correlation_id == self.correlation_id) {
            return Err(self.not_kafka());
        }
        R::Response::decode(&mut reply, version).map_err(|cause| {
            Error::new(format!(
                "cannot read the answer of {} to {}: {cause}",
                self.address,
                R::NAME
            ))
        })
    }

    fn encode<R: Api>(&self, version: i16, request: &R) -> Result<Vec<u8>> {
        let header = RequestHeader::default()
            .with_request_api_key(R::KEY)
            .with_request_api_version(version)
            .with_correlation_id(self.correlation_id)
            .with_client_id(Some(text(&self.client_id)));
        let mut frame = vec![0; 4];
        let encoded = header.encode(&mut frame, R::header_version(version));
        encoded
            .and_then(|()| request.encode(&mut frame, version))
            .map_err(|cause| Error::new(format!("cannot encode {}: {cause}", R::NAME)))?;
        let size = frame.len() as u32 - 4;
        (&mut frame[..]).put_u32(size);
        Ok(frame)
    }

    async fn exchange(&mut self, frame: &[u8]) -> Result<Bytes> {
        self.stream.write_all(frame).await.map_err(|cause| self.lost(cause))?;
        self.stream.flush().await.map_err(|cause| self.lost(cause))?;
        let size = self.stream.read_u32().await.map_err(|cause| self.lost(cause))?;
        if size.to_be_bytes().starts_with(&TLS_ALERT) {
            let address = &self.address;
            return Err(Error::new(format!("{address} needs TLS; add -X security.protocol=ssl")));
        }
        if size > MAX_REPLY_BYTES {
            return Err(self.not_kafka());
        }
        let mut reply = vec![0; size as usize];
        self.stream.read_exact(&mut reply).await.map_err(|cause| self.lost(cause))?;
        Ok(reply.into())
    }

    fn lost(&self, cause: io::Error) -> Error {
        Error::passing(match cause.kind() {
            io::ErrorKind::UnexpectedEof => format!("{} closed the connection", self.address),
            _ => format!("lost the connection to {}: {cause}", self.address),
        })
    }

    fn not_kafka(&self) -> Error {
        Error::new(format!("{} does not speak Kafka's protocol; check the port", self.address))
    }
}
