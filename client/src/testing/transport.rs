//! What each fault does to a request.

use std::future::ready;
use std::sync::Arc;
use std::time::Duration;

use semel_broker::api::{BrokerError, ErrorCode, Request, Response};
use tokio::task::JoinHandle;
use tokio::time::sleep;

use super::Fault;
use crate::embedded::{Reply, Transport};
use crate::error::ErrorKind;

pub(super) fn inflict(fault: Fault, transport: &Arc<dyn Transport>, request: Request) -> Reply {
    match fault {
        Fault::None => transport.submit(request),
        Fault::LoseRequest => Box::pin(ready(Err(lost()))),
        Fault::LoseReply => {
            let reply = transport.submit(request);
            Box::pin(async {
                let _ = reply.await;
                Err(lost())
            })
        }
        Fault::DelayRequest(delay) => {
            let arrival = submit_after(delay, transport, request);
            Box::pin(async { arrival.await.map_err(|_| lost())?.0.await })
        }
        Fault::DelayReply(delay) => {
            let reply = transport.submit(request);
            Box::pin(async move {
                let response = reply.await;
                sleep(delay).await;
                response
            })
        }
        Fault::Repeat(delay) => {
            let is_write = matches!(request, Request::Produce(_) | Request::Transact(_));
            let reply = transport.submit(request.clone());
            let copy = submit_after(delay, transport, request);
            Box::pin(async move {
                let response = reply.await;
                if is_write && found_no_room(&response) {
                    copy.abort();
                }
                response
            })
        }
        Fault::ArriveLate(delay) => {
            submit_after(delay, transport, request);
            Box::pin(ready(Err(lost())))
        }
        Fault::Refuse(kind) => Box::pin(ready(Err(refusal(kind)))),
    }
}

/// A full disk cannot record its refusal, so a copy would be like any new request. No real transport
/// copies a request that it has answered, and a client that sends one again holds it to be in doubt.
fn found_no_room(response: &Result<Response, BrokerError>) -> bool {
    let is_full = |error: &BrokerError| error.code == ErrorCode::DiskFull;
    match response {
        Ok(Response::Produce(produced)) => {
            produced.base_offsets.iter().any(|it| it.as_ref().is_err_and(is_full))
        }
        other => other.as_ref().is_err_and(is_full),
    }
}

/// A reply that the task which submitted the request does not wait for.
struct Submitted(Reply);

/// A task of its own carries the request, so that it arrives even if the caller gives up.
fn submit_after(
    delay: Duration,
    transport: &Arc<dyn Transport>,
    request: Request,
) -> JoinHandle<Submitted> {
    let transport = transport.clone();
    tokio::spawn(async move {
        sleep(delay).await;
        Submitted(transport.submit(request))
    })
}

pub(super) fn lost() -> BrokerError {
    BrokerError::new(ErrorCode::NetworkException, "an injected fault broke the connection")
}

fn refusal(kind: ErrorKind) -> BrokerError {
    let code = match kind {
        ErrorKind::Config | ErrorKind::Misuse => ErrorCode::InvalidRequest,
        ErrorKind::UnknownTopic => ErrorCode::UnknownTopicOrPartition,
        ErrorKind::TopicExists => ErrorCode::TopicAlreadyExists,
        ErrorKind::TooLarge => ErrorCode::MessageTooLarge,
        ErrorKind::InvalidRecord => ErrorCode::InvalidRecord,
        ErrorKind::OffsetOutOfRange => ErrorCode::OffsetOutOfRange,
        ErrorKind::Rebalanced => ErrorCode::IllegalGeneration,
        ErrorKind::UnknownGroup => ErrorCode::GroupIdNotFound,
        ErrorKind::GroupInUse => ErrorCode::NonEmptyGroup,
        ErrorKind::UnknownTransaction => ErrorCode::TransactionalIdNotFound,
        ErrorKind::Protected => ErrorCode::PolicyViolation,
        ErrorKind::OutOfSequence => ErrorCode::OutOfOrderSequenceNumber,
        ErrorKind::Aborted => ErrorCode::InvalidTxnState,
        ErrorKind::Fenced => ErrorCode::ProducerFenced,
        ErrorKind::TimedOut => ErrorCode::RequestTimedOut,
        ErrorKind::Unavailable => ErrorCode::ThrottlingQuotaExceeded,
        ErrorKind::Corrupt => ErrorCode::CorruptMessage,
        ErrorKind::DiskFull => ErrorCode::DiskFull,
        ErrorKind::Storage | ErrorKind::Locked => ErrorCode::StorageError,
        ErrorKind::Closed => ErrorCode::BrokerNotAvailable,
        ErrorKind::NoCommittedOffset
        | ErrorKind::Denied
        | ErrorKind::Unsupported
        | ErrorKind::Other => ErrorCode::UnknownServerError,
    };
    BrokerError::new(code, format!("an injected fault refused the request as {kind:?}"))
}

#[tokio::test(start_paused = true)]
async fn a_commit_is_repeated_unless_a_full_disk_has_refused_it() {
    use std::sync::atomic::{AtomicU32, Ordering};

    use semel_broker::api::{ProducerIdentity, TransactRequest};

    struct Refusing(ErrorCode, AtomicU32);
    impl Transport for Refusing {
        fn submit(&self, _: Request) -> Reply {
            self.1.fetch_add(1, Ordering::Relaxed);
            Box::pin(ready(Err(BrokerError::new(self.0, "refused"))))
        }
    }

    for (code, arrivals) in [(ErrorCode::InvalidRequest, 2), (ErrorCode::DiskFull, 1)] {
        let broker = Arc::new(Refusing(code, AtomicU32::new(0)));
        let commit = TransactRequest {
            transactional_id: "id".into(),
            producer: ProducerIdentity { id: 0, epoch: 0 },
            step: 0,
            batches: Vec::new(),
            offsets: None,
            commit: true,
        };
        let (delay, transport) = (Duration::from_secs(1), broker.clone() as Arc<dyn Transport>);
        inflict(Fault::Repeat(delay), &transport, commit.into()).await.unwrap_err();
        sleep(2 * delay).await;
        assert_eq!(broker.1.load(Ordering::Relaxed), arrivals);
    }
}
