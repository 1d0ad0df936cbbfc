//! Between C's values and Rust's.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::ptr::NonNull;
use std::slice;
use std::time::Duration;

use rdkafka::bindings::*;
use rdkafka::{Offset, TopicPartitionList};

use super::Native;
use crate::kafka::fault::{Code, Fault, Severity};
use crate::offsets::Offsets;
use crate::topic::TopicPartition;

/// The longest string that Kafka's protocol can carry.
const MAX_TEXT_BYTES: usize = i16::MAX as usize;

/// An object of librdkafka's, with the function that destroys it.
pub(super) struct Owned<T>(NonNull<T>, unsafe extern "C" fn(*mut T));

// SAFETY: invariant 1.
unsafe impl<T> Send for Owned<T> {}
// SAFETY: invariant 1.
unsafe impl<T> Sync for Owned<T> {}

impl<T> Owned<T> {
    /// # Safety
    /// `object` is null, or the caller's to destroy with `destroy`.
    pub unsafe fn new(object: *mut T, destroy: unsafe extern "C" fn(*mut T)) -> Native<Self> {
        let refused = || Fault::new(Code::InvalidArgument, "librdkafka refuses the argument");
        NonNull::new(object).map(|object| Self(object, destroy)).ok_or_else(refused)
    }

    pub fn ptr(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T> Drop for Owned<T> {
    fn drop(&mut self) {
        // SAFETY: the contract of `new`.
        unsafe { (self.1)(self.ptr()) }
    }
}

/// Room for librdkafka to say why it refuses something.
pub(super) struct Reason([u8; Self::SIZE]);

impl Reason {
    pub const SIZE: usize = 512;

    pub fn new() -> Self {
        Self([0; Self::SIZE])
    }

    pub fn ptr(&mut self) -> *mut c_char {
        self.0.as_mut_ptr().cast()
    }

    pub fn fault(&self, code: Code) -> Fault {
        Fault::new(code, CStr::from_bytes_until_nul(&self.0).unwrap_or_default().to_string_lossy())
    }
}

pub(super) fn c_string(text: &str) -> Native<CString> {
    CString::new(text).ok().filter(|_| text.len() <= MAX_TEXT_BYTES).ok_or_else(|| {
        let cause = format!("a name or value has a NUL or over {MAX_TEXT_BYTES} bytes");
        Fault::new(Code::InvalidArgument, cause)
    })
}

/// At least 1, since librdkafka gives 0 other meanings.
pub(super) fn millis(time: Duration) -> c_int {
    time.as_millis().clamp(1, 3_600_000) as c_int
}

/// A number too large for the protocol is too large for the broker as well, which will say so.
pub(super) fn count(number: u32) -> i32 {
    i32::try_from(number).unwrap_or(i32::MAX)
}

/// # Safety
/// `text` is null or a C string.
pub(super) unsafe fn string(text: *const c_char) -> String {
    match text.is_null() {
        true => String::new(),
        false => unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned(),
    }
}

/// # Safety
/// `start` is null, or has `size` bytes that live for `'a`.
#[inline]
pub(super) unsafe fn bytes<'a>(start: *const c_void, size: usize) -> Option<&'a [u8]> {
    (!start.is_null()).then(|| unsafe { slice::from_raw_parts(start.cast(), size) })
}

/// # Safety
/// `get` gives an array that lives for `'a`, and stores its length.
pub(super) unsafe fn array<'a, T>(get: impl FnOnce(*mut usize) -> *mut T) -> &'a [T] {
    let mut length = 0;
    let start = get(&raw mut length);
    if start.is_null() { &[] } else { unsafe { slice::from_raw_parts(start, length) } }
}

pub(super) fn check(code: rd_kafka_resp_err_t) -> Native<()> {
    // SAFETY: null is allowed.
    unsafe { check_with(code, std::ptr::null()) }
}

/// # Safety
/// `text` is null or a C string.
pub(super) unsafe fn check_with(code: rd_kafka_resp_err_t, text: *const c_char) -> Native<()> {
    if code == rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR {
        return Ok(());
    }
    let text = Some(unsafe { string(text) }).filter(|text| !text.is_empty());
    Err(Fault::new(code.into(), text.unwrap_or_else(|| unsafe { string(rd_kafka_err2str(code)) })))
}

/// # Safety
/// `error` is null or alive.
pub(super) unsafe fn check_borrowed(error: *const rd_kafka_error_t) -> Native<()> {
    if error.is_null() {
        return Ok(());
    }
    unsafe {
        let severity = if rd_kafka_error_is_fatal(error) != 0 {
            Severity::Fatal
        } else if rd_kafka_error_txn_requires_abort(error) != 0 {
            Severity::Abortable
        } else if rd_kafka_error_is_retriable(error) != 0 {
            Severity::Retriable
        } else {
            Severity::Unstated
        };
        check_with(rd_kafka_error_code(error), rd_kafka_error_string(error))
            .map_err(|fault| Fault { severity, ..fault })
    }
}

/// # Safety
/// `error` is null or the caller's to destroy.
#[inline]
pub(super) unsafe fn check_owned(error: *mut rd_kafka_error_t) -> Native<()> {
    if error.is_null() {
        return Ok(());
    }
    unsafe { check_borrowed(Owned::new(error, rd_kafka_error_destroy)?.ptr()) }
}

/// What an answer says of one partition. A negative offset stands for none.
pub(in crate::kafka) struct Entry {
    pub partition: TopicPartition,
    pub offset: Native<i64>,
    pub metadata: String,
}

/// # Safety
/// `element` is one of librdkafka's.
pub(super) unsafe fn entry(element: &rd_kafka_topic_partition_t) -> Entry {
    let (topic, metadata) =
        unsafe { (string(element.topic), bytes(element.metadata, element.metadata_size)) };
    Entry {
        partition: TopicPartition::new(topic, element.partition.unsigned_abs()),
        offset: check(element.err).map(|()| element.offset),
        metadata: String::from_utf8_lossy(metadata.unwrap_or_default()).into_owned(),
    }
}

/// # Safety
/// `list` is null or alive.
pub(super) unsafe fn entries(list: *const rd_kafka_topic_partition_list_t) -> Vec<Entry> {
    let Some(list) = (unsafe { list.as_ref() }) else { return Vec::new() };
    (0..list.cnt as usize).map(|index| unsafe { entry(&*list.elems.add(index)) }).collect()
}

/// These partitions, each with the same offset or one of the protocol's negative stand-ins.
pub(super) fn list_at<'a>(
    partitions: impl IntoIterator<Item = &'a TopicPartition>,
    offset: i64,
) -> Native<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    partitions.into_iter().try_for_each(|partition| add(&mut list, partition, offset, ""))?;
    Ok(list)
}

pub(super) fn list_to_commit(offsets: &Offsets) -> Native<TopicPartitionList> {
    let mut list = TopicPartitionList::new();
    for (partition, offset) in offsets.iter() {
        let metadata = offsets.metadata(partition).unwrap_or_default();
        // librdkafka would leave it out, and with it the check of the member.
        if offset < 0 {
            let cause = format!("cannot commit {offset} for {partition}; offsets start at 0");
            return Err(Fault::new(Code::InvalidArgument, cause));
        }
        if metadata.len() > MAX_TEXT_BYTES {
            let cause = format!("the metadata for {partition} has {} bytes", metadata.len());
            return Err(Fault::new(Code::OffsetMetadataTooLarge, cause));
        }
        add(&mut list, partition, offset, metadata)?;
    }
    Ok(list)
}

fn add(list: &mut TopicPartitionList, at: &TopicPartition, offset: i64, note: &str) -> Native<()> {
    c_string(at.topic())?;
    let mut element = list.add_partition(at.topic(), count(at.partition()));
    if !note.is_empty() {
        element.set_metadata(note);
    }
    let refused = |_| Fault::new(Code::InvalidArgument, format!("{offset} is not an offset"));
    element.set_offset(Offset::from_raw(offset)).map_err(refused)
}

pub(super) type Event = *mut rd_kafka_event_t;
