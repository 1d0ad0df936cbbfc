//! A process, and the way from it to the broker.

use std::future::{pending, ready};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use semel_broker::api::{BrokerError, ErrorCode, Request};
use tokio::sync::Notify;
use tokio::time::Instant;

use super::{ClassicProducer, Machine};
use crate::client::Client;
use crate::embedded::{Embedded, Reply, Transport};
use crate::error::ErrorKind;
use crate::testing::transport::{inflict, lost};
use crate::testing::{Fault, Target};

const MAX_LOGGED_CHARS: usize = 600;
const MAX_IDLE_REQUESTS: u32 = 50_000;

/// Whoever uses one client of a [`Machine`]. It outlives the machine's broker, as a remote one would.
///
/// Dropping it is a kill: nothing more leaves it, and what is on its way still arrives.
pub struct Process {
    client: Client,
    link: Link,
}

#[derive(Clone)]
struct Link {
    machine: Machine,
    port: Arc<dyn Transport>,
    life: Arc<Mutex<Life>>,
    idling: Arc<Mutex<Idling>>,
    /// Tells of each request that is to change something.
    changing: Arc<Notify>,
    has_strays: bool,
    /// Names its process in the log.
    number: u64,
}

/// Requests between which no time has passed and nothing was written.
#[derive(Default)]
struct Idling {
    since: Option<(Instant, u64)>,
    requests: u32,
}

#[derive(Clone, Copy)]
enum Life {
    Running,
    StalledUntil(Instant),
    Killed,
}

/// The broker's end of a link.
struct Port {
    machine: Machine,
    era: u64,
}

impl Machine {
    /// A new process.
    ///
    /// # Panics
    /// If the machine has never been up.
    pub fn process(&self) -> Process {
        let mut state = self.state();
        state.processes += 1;
        let broker = state.broker.clone().expect("the machine has been up");
        let port = Arc::new(Port { machine: self.clone(), era: state.era });
        let life = Arc::new(Mutex::new(Life::Running));
        let (idling, changing, number) = (Arc::default(), Arc::default(), state.processes);
        let link =
            Link { machine: self.clone(), port, life, idling, changing, has_strays: true, number };
        let backend = Embedded::borrowed(broker, self.clock()).through(|_| Arc::new(link.clone()));
        Process { client: Client::new(backend), link }
    }
}

impl Process {
    /// Its client.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// A producer on Kafka's classic protocol. No stray copy of its requests arrives, since that
    /// protocol cannot tell one from a request of the next transaction.
    pub fn classic_producer(&self) -> ClassicProducer {
        let link = Link { has_strays: false, ..self.link.clone() };
        ClassicProducer::new(Arc::new(link), self.link.machine.clock())
    }

    /// Waits until it next asks the broker to change something.
    pub async fn changing(&self) {
        self.link.changing.notified().await;
    }

    /// Holds up all that it sends for this long.
    pub fn stall(&self, time: Duration) {
        *self.link.life.lock() = Life::StalledUntil(Instant::now() + time);
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        *self.link.life.lock() = Life::Killed;
    }
}

impl Link {
    /// A fetch may end after any batch, which spreads a restore over many requests.
    fn cuts_fetch_short(&self) -> bool {
        let state = &mut *self.machine.state();
        let cuts = state.rng.f64() < 3.0 * state.fault_share;
        state.trace.count("short fetch", cuts.into());
        cuts
    }

    fn choose_fault(&self, target: Target) -> Fault {
        let state = &mut *self.machine.state();
        let fault = match state.rng.f64() < state.fault_share {
            false => Fault::None,
            true if self.has_strays && target == Target::Commit && state.rng.u8(..3) == 0 => {
                Fault::Refuse(ErrorKind::Aborted)
            }
            true => Fault::random(&mut state.rng, target),
        };
        let kind = match fault {
            Fault::Repeat(_) | Fault::ArriveLate(_) if !self.has_strays => return Fault::None,
            Fault::None => return fault,
            Fault::LoseRequest => "lost request",
            Fault::LoseReply => "lost reply",
            Fault::DelayRequest(_) => "delayed request",
            Fault::DelayReply(_) => "delayed reply",
            Fault::Repeat(_) => "repeated request",
            Fault::ArriveLate(_) => "request that arrives after its retry",
            Fault::Refuse(ErrorKind::Aborted) => "aborted commit",
            Fault::Refuse(_) => "refused request",
        };
        state.trace.count(kind, 1);
        fault
    }

    /// The paused clock moves only while all tasks wait, so a retry with no pause would hang the run.
    fn is_spinning(&self) -> bool {
        let since = Some((Instant::now(), self.machine.state().disk.bytes_written()));
        let mut idling = self.idling.lock();
        let requests = if idling.since == since { idling.requests + 1 } else { 1 };
        *idling = Idling { since, requests };
        requests > MAX_IDLE_REQUESTS
    }
}

impl Transport for Link {
    fn submit(&self, mut request: Request) -> Reply {
        if self.is_spinning() {
            self.machine.break_down(format!("process {} retries without a pause", self.number));
            return Box::pin(pending());
        }
        if let Request::Fetch(fetch) = &mut request
            && self.cuts_fetch_short()
        {
            fetch.max_bytes = 1;
        }
        let (target, now, life) = (Target::of(&request), Instant::now(), *self.life.lock());
        let fault = match life {
            Life::Killed => {
                let error = BrokerError::new(ErrorCode::BrokerNotAvailable, "its process is dead");
                return Box::pin(ready(Err(error)));
            }
            Life::StalledUntil(until) if now < until => Fault::DelayRequest(until - now),
            _ => self.choose_fault(target),
        };
        self.machine.trace(|trace| trace.note(&(target, fault)));
        if !matches!(target, Target::Fetch | Target::Lookup | Target::Heartbeat) {
            self.changing.notify_waiters();
        }
        if !tracing::enabled!(tracing::Level::TRACE) {
            return inflict(fault, &self.port, request);
        }
        let (machine, process) = (self.machine.clone(), self.number);
        let log = move |what: String| {
            let seconds = machine.trace(|trace| trace.seconds());
            tracing::trace!("{seconds:8.3} s  process {process} {what:.MAX_LOGGED_CHARS$}");
        };
        log(format!("sends, with fault {fault:?}, {request:?}"));
        let reply = inflict(fault, &self.port, request);
        Box::pin(reply.inspect(move |reply| log(format!("gets {reply:?}"))))
    }
}

impl Transport for Port {
    fn submit(&self, request: Request) -> Reply {
        let is_disowned = self.machine.state().era != self.era;
        if is_disowned { Box::pin(ready(Err(lost()))) } else { self.machine.submit(request) }
    }
}

#[tokio::test(start_paused = true)]
async fn a_process_that_retries_without_a_pause_fails_the_run() {
    let machine = Machine::new(0, super::MachineSettings::default());
    machine.boot();
    let process = machine.process();
    let spin = async { while process.client().admin().describe_topic("none").await.is_err() {} };
    tokio::time::timeout(Duration::from_secs(1), spin).await.unwrap_err();
    assert_eq!(machine.report().breakage.unwrap(), "process 1 retries without a pause");
}
