//! Notes the requests of a transaction that librdkafka has given up on. They may still reach the broker.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicBool, Ordering};

use rdkafka::bindings::*;

use crate::kafka::fault::Code;

const NAME: &CStr = c"semel";

const PRODUCE: i16 = 0;
const END_TXN: i16 = 26;
const TXN_OFFSET_COMMIT: i16 = 28;

#[derive(Default)]
pub(in crate::kafka) struct Unanswered {
    verdict: OneAtATime,
    offsets: OneAtATime,
    records: AtomicBool,
}

/// A kind of request of which librdkafka has one under way at most.
#[derive(Default)]
struct OneAtATime {
    is_out: AtomicBool,
    was_lost: AtomicBool,
}

impl OneAtATime {
    fn end(&self, is_answered: bool) {
        if !is_answered && self.is_out.load(Ordering::Acquire) {
            self.was_lost.store(true, Ordering::Release);
        }
        self.is_out.store(false, Ordering::Release);
    }

    fn may_arrive(&self) -> bool {
        self.is_out.load(Ordering::Acquire) || self.was_lost.load(Ordering::Acquire)
    }
}

impl Unanswered {
    /// Whether a commit, an abort or a transaction's offsets may still arrive.
    pub fn has_verdict_or_offsets(&self) -> bool {
        self.verdict.may_arrive() || self.offsets.may_arrive()
    }

    /// Whether records have gone unanswered since the last call.
    pub fn take_records(&self) -> bool {
        self.records.swap(false, Ordering::AcqRel)
    }

    /// # Safety
    /// `config` is alive, and `self` neither moves nor is dropped before the client made from it.
    pub(super) unsafe fn watch(&self, config: *mut rd_kafka_conf_t) -> rd_kafka_resp_err_t {
        let this = ptr::from_ref(self).cast_mut().cast();
        unsafe { rd_kafka_conf_interceptor_add_on_new(config, NAME.as_ptr(), Some(on_new), this) }
    }
}

unsafe extern "C" fn on_new(
    client: *mut rd_kafka_t,
    _: *const rd_kafka_conf_t,
    this: *mut c_void,
    _: *mut c_char,
    _: usize,
) -> rd_kafka_resp_err_t {
    // SAFETY: this hook is the one place where librdkafka allows these calls. They fail only for a name that
    // is taken.
    unsafe {
        rd_kafka_interceptor_add_on_request_sent(client, NAME.as_ptr(), Some(on_sent), this);
        rd_kafka_interceptor_add_on_response_received(client, NAME.as_ptr(), Some(on_end), this)
    }
}

unsafe extern "C" fn on_sent(
    _: *mut rd_kafka_t,
    _: c_int,
    _: *const c_char,
    _: i32,
    api: i16,
    _: i16,
    _: i32,
    _: usize,
    this: *mut c_void,
) -> rd_kafka_resp_err_t {
    // SAFETY: the caller of `watch` keeps it alive.
    let this = unsafe { &*this.cast::<Unanswered>() };
    match api {
        END_TXN => this.verdict.is_out.store(true, Ordering::Release),
        TXN_OFFSET_COMMIT => this.offsets.is_out.store(true, Ordering::Release),
        _ => {}
    }
    rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR
}

/// librdkafka calls it once or twice when a request ends, sent or not, and before it retries that or tells of
/// it. `code` is its own error, never the broker's.
unsafe extern "C" fn on_end(
    _: *mut rd_kafka_t,
    _: c_int,
    _: *const c_char,
    _: i32,
    api: i16,
    _: i16,
    _: i32,
    _: usize,
    _: i64,
    code: rd_kafka_resp_err_t,
    this: *mut c_void,
) -> rd_kafka_resp_err_t {
    // SAFETY: the caller of `watch` keeps it alive.
    let this = unsafe { &*this.cast::<Unanswered>() };
    let code = Code::from(code);
    let was_never_sent = matches!(code, Code::TimedOutQueue | Code::PurgeQueue | Code::Retry);
    match api {
        END_TXN => this.verdict.end(code == Code::NoError),
        TXN_OFFSET_COMMIT => this.offsets.end(code == Code::NoError),
        PRODUCE if code != Code::NoError && !was_never_sent => {
            this.records.store(true, Ordering::Release);
        }
        _ => {}
    }
    rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR
}
