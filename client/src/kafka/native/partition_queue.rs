//! Reading one partition, through a queue of its own. While nobody drains the queue, librdkafka
//! stops fetching that partition and drops nothing.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_void};
use std::ptr;
use std::sync::Arc;
use std::thread::{self, Thread};

use rdkafka::TopicPartitionList;
use rdkafka::bindings::*;

use super::values::{Owned, bytes, c_string, check, check_with, count, list_at};
use super::{Handle, Native, Topic};
use crate::kafka::fault::{Code, Fault};
use crate::topic::TopicPartition;

/// How many messages are taken from the queue at once.
const CHUNK: usize = 512;

pub(in crate::kafka) enum Item<'a> {
    Record {
        offset: i64,
        timestamp: i64,
        key: Option<&'a [u8]>,
        value: Option<&'a [u8]>,
        headers: &'a [(&'a str, Option<&'a [u8]>)],
    },
    /// Nothing more can be read for now, and this is the offset to come.
    End(i64),
    Failure(Fault),
}

/// Making and dropping it block. A client has one at a time for each partition.
pub(in crate::kafka) struct PartitionQueue {
    /// Before `topic`, so that it is destroyed first.
    queue: Owned<rd_kafka_queue_t>,
    topic: Topic,
    name: CString,
    partition: i32,
    alone: TopicPartitionList,
    /// The queue's callback points to it.
    reader: Box<Thread>,
}

impl PartitionQueue {
    /// Starts to fetch, and unparks this thread whenever the queue stops being empty.
    pub fn open(handle: &Arc<Handle>, at: &TopicPartition, offset: i64) -> Native<Self> {
        unsafe extern "C" fn wake(_: *mut rd_kafka_t, reader: *mut c_void) {
            // SAFETY: `drop` removes the callback, under the lock that it is called with.
            unsafe { &*reader.cast::<Thread>() }.unpark();
        }
        let opened = Self {
            // SAFETY: the queue is ours to destroy, and `topic` keeps the client alive.
            queue: unsafe { Owned::new(rd_kafka_queue_new(handle.ptr()), rd_kafka_queue_destroy)? },
            topic: Topic::new(handle, at.topic())?,
            name: c_string(at.topic())?,
            partition: count(at.partition()),
            alone: list_at([at], 0)?,
            reader: Box::new(thread::current()),
        };
        let (queue, topic) = (opened.queue.ptr(), opened.topic.native.ptr());
        // SAFETY: invariant 1, and the box does not move.
        unsafe {
            let reader = ptr::from_ref(&*opened.reader).cast_mut().cast();
            rd_kafka_queue_cb_event_enable(queue, Some(wake), reader);
            if offset < 0
                || rd_kafka_consume_start_queue(topic, opened.partition, offset, queue) != 0
            {
                return Err(Fault::new(Code::InvalidArgument, "librdkafka refuses the offset"));
            }
        }
        Ok(opened)
    }

    /// Visits some of what is queued, in order, and says whether there may be more.
    pub fn drain(&mut self, mut visit: impl FnMut(Item<'_>)) -> bool {
        let mut messages = [ptr::null_mut(); CHUNK];
        // SAFETY: the array has that much room.
        let taken = unsafe {
            rd_kafka_consume_batch_queue(self.queue.ptr(), 0, messages.as_mut_ptr(), CHUNK)
        };
        let taken = usize::try_from(taken).unwrap_or(0);
        for &message in &messages[..taken] {
            // SAFETY: the message is ours, and `visit` cannot keep what it borrows.
            unsafe {
                show(&*message, &mut visit);
                rd_kafka_message_destroy(message);
            }
        }
        taken == CHUNK
    }

    /// The offset after the last record or marker that was drained, or a negative number.
    pub fn position(&mut self) -> i64 {
        // SAFETY: the list is ours, and has one element.
        unsafe {
            let known = check(rd_kafka_position(self.topic.handle.ptr(), self.alone.ptr()));
            known.map_or(-1, |()| (*(*self.alone.ptr()).elems).offset)
        }
    }

    /// The high watermark as of the last fetch, or a negative number.
    pub fn high_watermark(&self) -> i64 {
        let (client, mut low, mut high) = (self.topic.handle.ptr(), -1, -1);
        let (name, partition) = (self.name.as_ptr(), self.partition);
        // SAFETY: invariant 1.
        unsafe {
            rd_kafka_get_watermark_offsets(client, name, partition, &raw mut low, &raw mut high)
        };
        high
    }
}

/// # Safety
/// `message` is one of librdkafka's.
#[inline]
unsafe fn show(message: &rd_kafka_message_t, visit: &mut impl FnMut(Item<'_>)) {
    unsafe {
        if message.err != rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR {
            return match check_with(message.err, rd_kafka_message_errstr(message)) {
                Err(fault) if fault.code != Code::PartitionEOF => visit(Item::Failure(fault)),
                _ => visit(Item::End(message.offset)),
            };
        }
        let mut list = ptr::null_mut();
        let named = match rd_kafka_message_headers(message, &raw mut list) {
            rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR__NOENT => Vec::new(),
            code => match check(code) {
                Ok(()) => headers(list),
                Err(fault) => return visit(Item::Failure(fault)),
            },
        };
        let headers: Vec<_> = named.iter().map(|(name, value)| (&**name, *value)).collect();
        visit(Item::Record {
            offset: message.offset,
            timestamp: rd_kafka_message_timestamp(message, ptr::null_mut()),
            key: bytes(message.key, message.key_len),
            value: bytes(message.payload, message.len),
            headers: &headers,
        });
    }
}

/// # Safety
/// `list` lives for `'a`.
unsafe fn headers<'a>(list: *const rd_kafka_headers_t) -> Vec<(Cow<'a, str>, Option<&'a [u8]>)> {
    let header = |index| unsafe {
        let (mut name, mut value, mut size) = (ptr::null(), ptr::null(), 0);
        check(rd_kafka_header_get_all(list, index, &raw mut name, &raw mut value, &raw mut size))
            .ok()
            .map(|()| (CStr::from_ptr(name).to_string_lossy(), bytes(value, size)))
    };
    (0..).map_while(header).collect()
}

impl Drop for PartitionQueue {
    fn drop(&mut self) {
        // SAFETY: both objects are alive.
        unsafe {
            rd_kafka_queue_cb_event_enable(self.queue.ptr(), None, ptr::null_mut());
            rd_kafka_consume_stop(self.topic.native.ptr(), self.partition);
        }
    }
}
