//! What librdkafka says of the records that it was given.

use rdkafka::bindings::rd_kafka_msg_status_t::*;
use rdkafka::bindings::*;

use super::values::{Event, check};
use crate::kafka::fault::{Code, Fault};

/// The common fate of consecutive records with one ticket.
pub(in crate::kafka) struct Report {
    pub ticket: usize,
    pub records: usize,
    /// Negative if it is not known.
    pub last_offset: i64,
    pub fault: Option<Fault>,
    pub may_be_written: bool,
}

/// When a batch fails and the next succeeds, librdkafka presumes that both were written, and reports the first
/// without an offset. But a partition that does not know the producer yet accepts any sequence number.
fn unconfirmed() -> Fault {
    Fault::new(Code::RequestTimedOut, "the broker confirmed later records, but not these")
}

/// # Safety
/// `event` is a live event of deliveries.
pub(super) unsafe fn reports(event: Event) -> Vec<Report> {
    let (mut reports, mut last) = (Vec::<Report>::new(), None);
    while let Some(message) = unsafe { rd_kafka_event_message_next(event).as_ref() } {
        let (ticket, status) =
            (message._private.addr(), unsafe { rd_kafka_message_status(message) });
        let is_presumed = status == RD_KAFKA_MSG_STATUS_PERSISTED && message.offset < 0;
        let fate = Some((ticket, message.err, status, is_presumed));
        match reports.last_mut().filter(|_| last == fate) {
            Some(report) => {
                report.records += 1;
                report.last_offset = message.offset;
            }
            None => {
                last = fate;
                reports.push(Report {
                    ticket,
                    records: 1,
                    last_offset: message.offset,
                    fault: check(message.err).err().or_else(|| is_presumed.then(unconfirmed)),
                    may_be_written: status != RD_KAFKA_MSG_STATUS_NOT_PERSISTED,
                });
            }
        }
    }
    reports
}
