//! One row of the table of APIs.

use std::ops::RangeInclusive;
use std::pin::Pin;
use std::sync::Arc;

use bytes::Bytes;
use kafka_protocol::messages::ApiKey;
use kafka_protocol::protocol::{HeaderVersion, Request};

use super::guard::{Checked, layout};
use super::{Answer, Context, Frame, FrameBuilder, Session};
use crate::wire::error::Hangup;

type Boxed<T> = Pin<Box<dyn Future<Output = T> + Send>>;
type Start = dyn Fn(Arc<Session>, Checked) -> Result<Boxed<PendingReply>, String> + Send + Sync;

/// First polled when every earlier reply on its connection has been written.
pub(crate) type PendingReply = Boxed<Result<Frame, Hangup>>;

/// How a request shares its connection with the others.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Order {
    Serial,
    Pipelined,
}

/// An API, its versions and its handler.
pub(crate) struct Api {
    pub key: ApiKey,
    pub versions: RangeInclusive<i16>,
    pub advertised_from: i16,
    pub before_login: bool,
    pub order: Order,
    check: fn(Bytes, i16) -> Result<Checked, String>,
    parse: fn(Checked) -> Result<(), String>,
    start: Box<Start>,
}

impl Api {
    /// For `async fn(Context, SomeRequest) -> SomeResponse`. It starts when the earlier requests
    /// are answered, and later ones wait for its answer, so it may take as long as it likes. It
    /// is dropped if the client leaves.
    pub fn serial<R, F>(versions: RangeInclusive<i16>, handler: fn(Context, R) -> F) -> Self
    where
        R: Request + Send + 'static,
        F: Future<Output: Answer> + Send + 'static,
    {
        Self::new(versions, Order::Serial, move |context, request| {
            std::future::ready(async move { handler(context, request).await })
        })
    }

    /// For a handler in two stages. The first applies the request, as soon as it arrives; the
    /// second waits for nothing but the disk, and answers. Such requests share a sync.
    pub fn pipelined<R, F>(versions: RangeInclusive<i16>, handler: fn(Context, R) -> F) -> Self
    where
        R: Request + Send + 'static,
        F: Future<Output: Future<Output: Answer> + Send + 'static> + Send + 'static,
    {
        Self::new(versions, Order::Pipelined, handler)
    }

    /// Claims older versions than are served.
    pub fn advertised_from(self, version: i16) -> Self {
        Self { advertised_from: version, ..self }
    }

    /// Serves clients that have not logged in.
    pub fn before_login(self) -> Self {
        Self { before_login: true, ..self }
    }

    /// Finds out whether a frame is a well-formed request, and what decoding it will cost.
    pub fn check(&self, frame: Bytes, version: i16) -> Result<Checked, Hangup> {
        (self.check)(frame, version).map_err(|fault| self.malformed(&fault))
    }

    /// Decodes a request and drops it.
    pub fn parse(&self, request: Checked) -> Result<(), Hangup> {
        (self.parse)(request).map_err(|fault| self.malformed(&fault))
    }

    /// Decodes a request. The next must not start before the outer future ends.
    pub fn start(
        &self,
        session: Arc<Session>,
        request: Checked,
    ) -> Result<Boxed<PendingReply>, Hangup> {
        (self.start)(session, request).map_err(|fault| self.malformed(&fault))
    }

    fn new<R, F>(
        versions: RangeInclusive<i16>,
        order: Order,
        handler: impl Fn(Context, R) -> F + Send + Sync + 'static,
    ) -> Self
    where
        R: Request + Send + 'static,
        F: Future<Output: Future<Output: Answer> + Send + 'static> + Send + 'static,
    {
        let start = move |session, request: Checked| {
            let (header, request) = request.decode::<R>()?;
            let (version, correlation_id) = (header.request_api_version, header.correlation_id);
            let client_id = header.client_id.unwrap_or_default();
            let applied = handler(Context { session, version, client_id }, request);
            #[expect(clippy::async_yields_async, reason = "the writer awaits the second stage")]
            Ok(Box::pin(async move {
                let answer = applied.await;
                Box::pin(async move {
                    let answer = answer.await;
                    let header_version = R::Response::header_version(version);
                    let frame = FrameBuilder::reply(correlation_id, header_version);
                    answer.into_frame(frame, layout::<R>(version))
                }) as PendingReply
            }) as Boxed<PendingReply>)
        };
        Self {
            key: ApiKey::try_from(R::KEY).expect("every request has a key"),
            advertised_from: *versions.start(),
            versions,
            before_login: false,
            order,
            check: Checked::new::<R>,
            parse: |request| request.decode::<R>().map(drop),
            start: Box::new(start),
        }
    }

    fn malformed(&self, fault: &str) -> Hangup {
        Hangup::refused(format!("its {:?} request is malformed: {fault}", self.key))
    }
}
