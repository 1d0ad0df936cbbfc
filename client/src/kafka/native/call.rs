//! Requests whose answers come through a client's queue.

use std::time::Duration;

use rdkafka::bindings::*;
use tokio::sync::oneshot;

use super::handle::check_event;
use super::values::{Event, Owned, Reason, millis};
use super::{Handle, Native};
use crate::kafka::fault::{Code, Fault};

/// How much longer than librdkafka we wait, so that its account of a timeout comes first.
const GRACE: Duration = Duration::from_secs(1);

/// The longest timeout that librdkafka takes for an admin request.
const LONGEST_TIMEOUT: Duration = Duration::from_secs(60 * 60);

pub(super) type Options = *mut rd_kafka_AdminOptions_t;

/// The answer to a request that is under way.
pub(in crate::kafka) struct Answer<T>(oneshot::Receiver<Native<T>>, Duration);

impl<T> Answer<T> {
    /// It blocks, until librdkafka's own timeout at most.
    pub fn wait(self) -> Option<Native<T>> {
        self.0.blocking_recv().ok()
    }

    pub async fn get(self) -> Native<T> {
        match tokio::time::timeout(self.1 + GRACE, self.0).await {
            Ok(Ok(answer)) => answer,
            _ => Err(Fault::new(Code::OperationTimedOut, "the cluster gave no answer in time")),
        }
    }
}

impl Handle {
    /// `send` makes a request with this tag. `read` gets its event, unless that is a failure.
    pub(super) fn request<T: Send + 'static>(
        &self,
        timeout: Duration,
        send: impl FnOnce(*mut std::ffi::c_void) -> Native<()>,
        read: impl FnOnce(Event) -> Native<T> + Send + 'static,
    ) -> Native<Answer<T>> {
        let (sender, answer) = oneshot::channel();
        let tag = self.expect(move |event| {
            // SAFETY: the event is alive during this call.
            drop(sender.send(unsafe { check_event(event) }.and_then(|()| read(event))));
        });
        send(tag).inspect_err(|_| self.forget(tag))?;
        Ok(Answer(answer, timeout))
    }

    /// `send` makes an admin request with these options, to be answered on this client's queue.
    pub(super) fn administer<T: Send + 'static>(
        &self,
        timeout: Duration,
        send: impl FnOnce(Options) -> Native<()>,
        read: impl FnOnce(Event) -> Native<T> + Send + 'static,
    ) -> Native<Answer<T>> {
        // SAFETY: the options are ours, and outlive `send`.
        let send = |tag| unsafe {
            let any = rd_kafka_admin_op_t::RD_KAFKA_ADMIN_OP_ANY;
            let options = rd_kafka_AdminOptions_new(self.ptr(), any);
            let options = Owned::new(options, rd_kafka_AdminOptions_destroy)?;
            let (time, mut reason) = (millis(timeout), Reason::new());
            let (it, size) = (options.ptr(), Reason::SIZE);
            rd_kafka_AdminOptions_set_request_timeout(it, time, reason.ptr(), size);
            rd_kafka_AdminOptions_set_operation_timeout(it, time, reason.ptr(), size);
            rd_kafka_AdminOptions_set_opaque(it, tag);
            send(it)
        };
        self.request(timeout, send, read)
    }

    /// As [`administer`](Self::administer), for a request to a group's coordinator. If librdkafka
    /// times one out and then finds the coordinator, it frees the request twice and aborts the
    /// process. So only we time it out, and the caller then drops this client.
    pub(super) fn ask_coordinator<T: Send + 'static>(
        &self,
        timeout: Duration,
        send: impl FnOnce(Options) -> Native<()>,
        read: impl FnOnce(Event) -> Native<T> + Send + 'static,
    ) -> Native<Answer<T>> {
        self.administer(LONGEST_TIMEOUT, send, read).map(|answer| Answer(answer.0, timeout))
    }

    /// As [`administer`](Self::administer), for a request that a broker answers with metadata. If the
    /// client's destruction begins just as that arrives, librdkafka reads through a null pointer. So
    /// the client lives until the request has ended.
    pub(super) fn ask_for_metadata<T: Send + 'static>(
        &self,
        timeout: Duration,
        send: impl FnOnce(Options) -> Native<()>,
        read: impl FnOnce(Event) -> Native<T> + Send + 'static,
    ) -> Native<Answer<T>> {
        let reprieve = self.reprieve();
        self.administer(timeout, send, move |event| {
            let _until_now = reprieve;
            read(event)
        })
    }

    /// Succeeds once a broker has answered.
    pub fn greet(&self, timeout: Duration) -> Native<Answer<()>> {
        let send = |options: Options| {
            // SAFETY: invariant 1.
            unsafe { rd_kafka_DescribeCluster(self.ptr(), options, self.queue()) };
            Ok(())
        };
        self.ask_for_metadata(timeout, send, |_| Ok(()))
    }
}

#[test]
fn a_client_that_is_dropped_outlives_its_requests_for_metadata() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let config = crate::KafkaConfig::new(silent.local_addr().unwrap().to_string());
    let opener = super::Opener { trouble: Default::default(), tokens: None };
    let open = || {
        let settings = crate::kafka::settings::Settings::for_look_ups(&config, None);
        opener.open(settings, drop).blocking_recv().unwrap().unwrap()
    };
    let timeout = Duration::from_millis(300);
    let greeting = open().greet(timeout).unwrap();
    let shape = open().shape("any", timeout).unwrap();
    for fault in [greeting.wait().unwrap().err(), shape.wait().unwrap().err()] {
        assert_eq!(fault.unwrap().code, Code::OperationTimedOut);
    }
}
