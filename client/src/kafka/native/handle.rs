//! One of librdkafka's clients, and the thread that creates, serves and destroys it.

use std::collections::HashMap;
use std::ffi::{CString, c_void};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant, UNIX_EPOCH};
use std::{ptr, thread};

use parking_lot::Mutex;
use rdkafka::ClientConfig;
use rdkafka::bindings::*;
use rdkafka::client::{Client, DefaultClientContext};
use rdkafka::config::RDKafkaLogLevel;
use rdkafka::error::KafkaError;
use tokio::sync::oneshot;

use super::report::reports;
use super::unanswered::Unanswered;
use super::values::{Event, Owned, Reason, c_string, check, check_with, entries, string};
use super::{Native, Report};
use crate::kafka::fault::{Code, Fault, Severity, Trouble};
use crate::kafka::oauth::TokenSource;
use crate::kafka::settings::Settings;
use crate::topic::TopicPartition;

const EVENTS: i32 = RD_KAFKA_EVENT_DR
    | RD_KAFKA_EVENT_ERROR
    | RD_KAFKA_EVENT_REBALANCE
    | RD_KAFKA_EVENT_OFFSET_COMMIT;

/// How long a look at the cluster may hold up a client's events, and the least time between two.
const SURVEY_WAIT: Duration = Duration::from_millis(500);
const SURVEY_INTERVAL: Duration = Duration::from_secs(2);

/// What a client tells its owner unasked.
pub(in crate::kafka) enum Notice {
    Delivered(Vec<Report>),
    Assign(Vec<TopicPartition>),
    Revoke(Vec<TopicPartition>),
    Failure(Fault),
}

type Reading = Box<dyn FnOnce(Event) + Send>;

/// What the clients of one cluster have in common.
#[derive(Clone)]
pub(in crate::kafka) struct Opener {
    pub trouble: Arc<Trouble>,
    pub tokens: Option<Arc<TokenSource>>,
}

/// Dropping it never blocks.
pub(in crate::kafka) struct Handle {
    core: Arc<Core>,
    /// Dropped after `core`, which leaves the thread as its last owner.
    _owner: mpsc::Sender<()>,
}

struct Core {
    /// Before `client`, so that it is destroyed first.
    queue: Owned<rd_kafka_queue_t>,
    client: Client,
    /// After `client`, whose threads write to it.
    unanswered: Arc<Unanswered>,
    is_abandoned: AtomicBool,
    /// The client is served for as long as this has a clone.
    reprieve: Arc<()>,
    calls_made: AtomicUsize,
    /// What reads the answer to each call. librdkafka times every call out, which bounds them.
    calls: Mutex<HashMap<usize, Reading>>,
    surveyed_at: Mutex<Option<Instant>>,
}

impl Opener {
    /// Starts a client. `listen` runs on its thread.
    pub fn open(
        &self,
        settings: Settings,
        listen: impl FnMut(Notice) + Send + 'static,
    ) -> oneshot::Receiver<Native<Arc<Handle>>> {
        let (opener, (sender, opened)) = (self.clone(), oneshot::channel());
        let serve = move || match Core::new(&settings, opener.tokens.is_some()) {
            Ok(core) => {
                let (core, (_owner, owned)) = (Arc::new(core), mpsc::channel());
                drop(sender.send(Ok(Arc::new(Handle { core: core.clone(), _owner }))));
                core.serve(&opener, listen);
                let _ = owned.recv();
            }
            Err(fault) => drop(sender.send(Err(fault))),
        };
        // If there is no thread to be had, the receiver finds its sender gone.
        drop(thread::Builder::new().name("semel-kafka".into()).spawn(serve));
        opened
    }
}

impl Core {
    fn new(settings: &Settings, has_tokens: bool) -> Native<Self> {
        // Otherwise OpenSSL frees its state at exit, under the threads of clients that are still ending.
        openssl_sys::init();
        let mut config = ClientConfig::new();
        config.extend(settings.values.clone());
        config.set_log_level(match settings.values.contains_key("debug") {
            true => RDKafkaLogLevel::Debug,
            false => RDKafkaLogLevel::Info,
        });
        let native = config.create_native_config().map_err(refused)?;
        let events = EVENTS | if has_tokens { RD_KAFKA_EVENT_OAUTHBEARER_TOKEN_REFRESH } else { 0 };
        // SAFETY: `native` is alive.
        unsafe {
            rd_kafka_conf_set_events(native.ptr(), events);
            // Or what it logs while it is destroyed would go to standard error.
            rd_kafka_conf_set_log_cb(native.ptr(), None);
        }
        let unanswered = Arc::<Unanswered>::default();
        if settings.values.contains_key("transactional.id") {
            // SAFETY: `native` is alive, and `unanswered` is dropped after `client`, here and in `Core`.
            check(unsafe { unanswered.watch(native.ptr()) })?;
        }
        let role = match settings.is_producer {
            true => rd_kafka_type_t::RD_KAFKA_PRODUCER,
            false => rd_kafka_type_t::RD_KAFKA_CONSUMER,
        };
        let client = Client::new(&config, native, role, DefaultClientContext).map_err(refused)?;
        // SAFETY: `client` is alive, and each `get` gives a reference to destroy.
        let queue = unsafe {
            let queue = if settings.values.contains_key("group.id") {
                rd_kafka_poll_set_consumer(client.native_ptr());
                rd_kafka_queue_get_consumer(client.native_ptr())
            } else {
                rd_kafka_queue_get_main(client.native_ptr())
            };
            Owned::new(queue, rd_kafka_queue_destroy)?
        };
        let (is_abandoned, reprieve, calls_made, calls, surveyed_at) = Default::default();
        Ok(Self {
            queue,
            client,
            unanswered,
            is_abandoned,
            reprieve,
            calls_made,
            calls,
            surveyed_at,
        })
    }

    fn serve(&self, opener: &Opener, mut listen: impl FnMut(Notice)) {
        while !self.is_abandoned.load(Ordering::Acquire) || Arc::strong_count(&self.reprieve) > 1 {
            // SAFETY: the queue is alive, and the event is ours until the end of this turn.
            unsafe {
                let event = rd_kafka_queue_poll(self.queue.ptr(), 1_000);
                if let Ok(event) = Owned::new(event, rd_kafka_event_destroy)
                    && let Some(notice) = self.handle(event.ptr(), opener)
                {
                    listen(notice);
                }
            }
        }
    }

    /// # Safety
    /// `event` is alive.
    unsafe fn handle(&self, event: Event, opener: &Opener) -> Option<Notice> {
        unsafe {
            match rd_kafka_event_type(event) {
                RD_KAFKA_EVENT_DR => return Some(Notice::Delivered(reports(event))),
                RD_KAFKA_EVENT_REBALANCE => {
                    let list = entries(rd_kafka_event_topic_partition_list(event));
                    let partitions = list.into_iter().map(|entry| entry.partition).collect();
                    return Some(match rd_kafka_event_error(event).into() {
                        Code::AssignPartitions => Notice::Assign(partitions),
                        _ => Notice::Revoke(partitions),
                    });
                }
                RD_KAFKA_EVENT_ERROR => {
                    let mut fault = check_event(event).err()?;
                    if rd_kafka_event_error_is_fatal(event) != 0 {
                        fault.severity = Severity::Fatal;
                    }
                    tracing::debug!(code = ?fault.code, "{}", fault.text);
                    opener.trouble.note(&fault);
                    return Some(Notice::Failure(fault));
                }
                RD_KAFKA_EVENT_LOG => log(event),
                RD_KAFKA_EVENT_OAUTHBEARER_TOKEN_REFRESH => {
                    if let Err(fault) = self.log_in(opener.tokens.as_deref()?) {
                        let cause = c_string(&fault.text).ok().filter(|cause| !cause.is_empty());
                        let cause = cause.unwrap_or_else(|| c"the token hook failed".into());
                        let client = self.client.native_ptr();
                        rd_kafka_oauthbearer_set_token_failure(client, cause.as_ptr());
                    }
                }
                _ => {
                    let read = self.calls.lock().remove(&rd_kafka_event_opaque(event).addr())?;
                    read(event);
                    if matches!(rd_kafka_event_error(event).into(), Code::OperationTimedOut) {
                        self.survey();
                    }
                }
            }
        }
        None
    }

    /// Learns which brokers are alive. librdkafka sends admin calls to the one that it last heard
    /// named as the controller, and if that dies it waits for it until its next refresh, in minutes.
    fn survey(&self) {
        let mut surveyed_at = self.surveyed_at.lock();
        if surveyed_at.is_none_or(|at| at.elapsed() >= SURVEY_INTERVAL) {
            // Asking for fewer than all topics could create those that were deleted.
            drop(self.client.fetch_metadata(None, SURVEY_WAIT));
            *surveyed_at = Some(Instant::now());
        }
    }

    fn log_in(&self, tokens: &TokenSource) -> Native<()> {
        let token = tokens.token().map_err(|cause| Fault::new(Code::Authentication, cause))?;
        let (value, principal) = (c_string(&token.value)?, c_string(&token.principal)?);
        let extensions = token.extensions.iter().flat_map(|(name, value)| [name, value]);
        let extensions: Vec<CString> = extensions.map(|it| c_string(it)).collect::<Native<_>>()?;
        let mut pointers: Vec<_> = extensions.iter().map(|it| it.as_ptr()).collect();
        let expiry = token.expires_at.duration_since(UNIX_EPOCH).unwrap_or_default();
        let mut reason = Reason::new();
        // SAFETY: every string outlives the call, and the sizes are those of the buffers.
        let code = unsafe {
            rd_kafka_oauthbearer_set_token(
                self.client.native_ptr(),
                value.as_ptr(),
                // librdkafka counts it in microseconds.
                expiry.as_millis().min(i64::MAX as u128 / 2_000) as i64,
                principal.as_ptr(),
                pointers.as_mut_ptr(),
                pointers.len(),
                reason.ptr(),
                Reason::SIZE,
            )
        };
        check(code).map_err(|fault| reason.fault(fault.code))
    }
}

/// `rdkafka`'s own message would show the value, which may be a secret.
fn refused(error: KafkaError) -> Fault {
    let cause = match error {
        KafkaError::ClientConfig(_, cause, _, _) | KafkaError::ClientCreation(cause) => cause,
        _ => "a setting has a NUL".into(),
    };
    Fault::new(Code::InvalidConfig, format!("librdkafka refuses its settings: {cause}"))
}

/// # Safety
/// `event` is alive.
pub(super) unsafe fn check_event(event: Event) -> Native<()> {
    unsafe { check_with(rd_kafka_event_error(event), rd_kafka_event_error_string(event)) }
}

/// # Safety
/// `event` is alive.
unsafe fn log(event: Event) {
    let (mut facility, mut text, mut level) = (ptr::null(), ptr::null(), 0);
    let (facility, text) = unsafe {
        rd_kafka_event_log(event, &raw mut facility, &raw mut text, &raw mut level);
        (string(facility), string(text))
    };
    // Every client is given the user's settings, and warns of those that are for another kind.
    let is_for_another = text.contains("will be ignored by this");
    // These come with every restart and rebalance, and the caller is told if they matter.
    let is_routine = matches!(&*facility, "GETPID" | "TXNERR");
    if level <= 4 && !is_for_another && !is_routine {
        tracing::warn!(target: "librdkafka", facility, "{text}");
    } else {
        tracing::debug!(target: "librdkafka", facility, "{text}");
    }
}

impl Handle {
    pub(super) fn ptr(&self) -> *mut rd_kafka_t {
        self.core.client.native_ptr()
    }

    pub(super) fn queue(&self) -> *mut rd_kafka_queue_t {
        self.core.queue.ptr()
    }

    /// Gives a tag for a call, and has `read` called with the event that bears it.
    pub(super) fn expect(&self, read: impl FnOnce(Event) + Send + 'static) -> *mut c_void {
        let tag = self.core.calls_made.fetch_add(1, Ordering::Relaxed) + 1;
        self.core.calls.lock().insert(tag, Box::new(read));
        ptr::without_provenance_mut(tag)
    }

    /// Keeps the client from being destroyed. Only what reads an event may hold it.
    pub(super) fn reprieve(&self) -> Arc<()> {
        self.core.reprieve.clone()
    }

    pub(super) fn forget(&self, tag: *mut c_void) {
        self.core.calls.lock().remove(&tag.addr());
    }

    /// The fault that has ended this client, if one has.
    pub fn fatal_fault(&self) -> Option<Fault> {
        let (code, text) = self.core.client.fatal_error()?;
        Some(Fault { code, text, severity: Severity::Fatal })
    }

    /// Empty unless it is a transactional producer.
    pub fn unanswered(&self) -> &Unanswered {
        &self.core.unanswered
    }

    pub(super) fn client(&self) -> &Client {
        &self.core.client
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.core.is_abandoned.store(true, Ordering::Release);
        // SAFETY: the queue is alive.
        unsafe { rd_kafka_queue_yield(self.queue()) };
    }
}

#[test]
fn openssl_outlives_the_exit_of_the_process() {
    unsafe extern "C" {
        fn OPENSSL_init_crypto(options: u64, settings: *const c_void) -> i32;
    }
    extern "C" fn tell() {
        // SAFETY: the settings may be null. It gives 0 once OpenSSL has cleaned up.
        unsafe { libc::_exit(40 + OPENSSL_init_crypto(0, ptr::null())) }
    }

    if std::env::var_os("SEMEL_EXITING_CHILD").is_some() {
        // SAFETY: `tell` does not unwind. Coming first, it runs after any handler of OpenSSL's.
        unsafe { libc::atexit(tell) };
        let settings = Settings::for_look_ups(&crate::KafkaConfig::new(""), None);
        return assert!(Core::new(&settings, false).is_ok());
    }
    let child = std::process::Command::new(std::env::current_exe().unwrap())
        .arg("openssl_outlives_the_exit_of_the_process")
        .env("SEMEL_EXITING_CHILD", "1")
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&child.stdout).contains("1 passed"));
    assert_eq!(child.status.code(), Some(41));
}
