//! What a job adds to a record that it sets aside.

use semel_storage::batch::RecordRef;

use crate::kafka::Partition;

/// They come after the record's own headers, in this order.
const ADDED: [&str; 5] =
    ["semel.topic", "semel.partition", "semel.offset", "semel.step", "semel.error"];

pub struct Letter<'a> {
    pub partition: Partition,
    pub offset: i64,
    pub step: &'a str,
    pub error: &'a str,
    /// Those that the record had in its input.
    pub headers: Vec<(&'a str, Option<&'a [u8]>)>,
}

impl<'a> Letter<'a> {
    /// `None` if no job wrote the record. A record's own headers of the same names count for nothing.
    pub fn of(record: &RecordRef<'a>) -> Option<Self> {
        let mut headers: Vec<_> = record.headers().flatten().collect();
        let added = headers.split_off(headers.len().checked_sub(ADDED.len())?);
        let text = |index: usize| {
            let (name, value) = added[index];
            str::from_utf8(value.filter(|_| name == ADDED[index])?).ok()
        };
        let partition = Partition::new(text(0)?, text(1)?.parse().ok()?);
        Some(Self {
            partition,
            offset: text(2)?.parse().ok()?,
            step: text(3)?,
            error: text(4)?,
            headers,
        })
    }
}
