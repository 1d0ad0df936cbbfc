//! Writing records, and transactions.

use std::ffi::c_void;
use std::time::Duration;
use std::{mem, ptr};

use rdkafka::bindings::rd_kafka_vtype_t::*;
use rdkafka::bindings::*;

use super::values::{Owned, c_string, check, check_owned, count, list_to_commit, millis};
use super::{Generation, Handle, Native, Topic};
use crate::offsets::Offsets;

pub(in crate::kafka) struct Outgoing<'a> {
    pub partition: u32,
    pub timestamp: i64,
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: &'a [(&'a str, Option<&'a [u8]>)],
}

impl Topic {
    /// Queues a copy of a record, which a [`Report`] will tell of.
    #[inline]
    pub fn produce(&self, record: &Outgoing<'_>, ticket: usize) -> Native<()> {
        let ((key, key_size), (value, value_size)) = (parts(record.key), parts(record.value));
        // librdkafka takes 0 to mean now, and 1 is the nearest that it can write.
        let timestamp = if record.timestamp == 0 { 1 } else { record.timestamp };
        let headers = (!record.headers.is_empty()).then(|| headers(record.headers)).transpose()?;
        // SAFETY: each tag is followed by the types that `rdkafka.h` gives it. The bytes are copied,
        // and the ticket is never used as a pointer.
        check(unsafe {
            rd_kafka_producev(
                self.handle.ptr(),
                RD_KAFKA_VTYPE_RKT,
                self.native.ptr(),
                RD_KAFKA_VTYPE_PARTITION,
                count(record.partition),
                RD_KAFKA_VTYPE_MSGFLAGS,
                RD_KAFKA_MSG_F_COPY,
                RD_KAFKA_VTYPE_KEY,
                key,
                key_size,
                RD_KAFKA_VTYPE_VALUE,
                value,
                value_size,
                RD_KAFKA_VTYPE_TIMESTAMP,
                timestamp,
                RD_KAFKA_VTYPE_OPAQUE,
                ptr::without_provenance_mut::<c_void>(ticket),
                RD_KAFKA_VTYPE_HEADERS,
                headers.as_ref().map_or(ptr::null_mut(), Owned::ptr),
                RD_KAFKA_VTYPE_END,
            )
        })?;
        // They are the record's now.
        mem::forget(headers);
        Ok(())
    }
}

fn parts(field: Option<&[u8]>) -> (*const c_void, usize) {
    field.map_or((ptr::null(), 0), |bytes| (bytes.as_ptr().cast(), bytes.len()))
}

fn headers(headers: &[(&str, Option<&[u8]>)]) -> Native<Owned<rd_kafka_headers_t>> {
    // SAFETY: the list is ours to destroy, and each name and value comes with its size.
    unsafe {
        let list = Owned::new(rd_kafka_headers_new(headers.len()), rd_kafka_headers_destroy)?;
        for (name, value) in headers {
            let ((value, size), name_size) = (parts(*value), name.len() as isize);
            let name = name.as_ptr().cast();
            check(rd_kafka_header_add(list.ptr(), name, name_size, value, size as isize))?;
        }
        Ok(list)
    }
}

/// These block. Each rests on invariant 1.
impl Handle {
    /// Sends without lingering, and returns as soon as every record is reported.
    pub fn flush(&self, timeout: Duration) {
        unsafe { rd_kafka_flush(self.ptr(), millis(timeout)) };
    }

    pub fn init_transactions(&self, timeout: Duration) -> Native<()> {
        unsafe { check_owned(rd_kafka_init_transactions(self.ptr(), millis(timeout))) }
    }

    /// It sends nothing. In a transaction that has failed, it gives the cause.
    pub fn begin_transaction(&self) -> Native<()> {
        unsafe { check_owned(rd_kafka_begin_transaction(self.ptr())) }
    }

    pub fn send_offsets(
        &self,
        (group, member): (&str, Option<&Generation>),
        offsets: &Offsets,
        timeout: Duration,
    ) -> Native<()> {
        let (group, list) = (c_string(group)?, list_to_commit(offsets)?);
        let member_id = c_string(member.map_or("", |member| &member.member_id))?;
        let instance = member.and_then(|it| it.instance_id.as_deref()).map(c_string).transpose()?;
        unsafe {
            let metadata = rd_kafka_consumer_group_metadata_new_with_genid(
                group.as_ptr(),
                member.map_or(-1, |member| member.number),
                member_id.as_ptr(),
                instance.as_ref().map_or(ptr::null(), |id| id.as_ptr()),
            );
            let metadata = Owned::new(metadata, rd_kafka_consumer_group_metadata_destroy)?;
            let send = rd_kafka_send_offsets_to_transaction;
            check_owned(send(self.ptr(), list.ptr(), metadata.ptr(), millis(timeout)))
        }
    }

    pub fn commit_transaction(&self, timeout: Duration) -> Native<()> {
        unsafe { check_owned(rd_kafka_commit_transaction(self.ptr(), millis(timeout))) }
    }

    pub fn abort_transaction(&self, timeout: Duration) -> Native<()> {
        unsafe { check_owned(rd_kafka_abort_transaction(self.ptr(), millis(timeout))) }
    }
}
