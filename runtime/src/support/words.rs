//! Numbers and times as people read them.

use std::time::Duration;

use semel_client::TopicPartition;

use crate::support::hidden::is_hidden;

/// `1,234,567`.
pub(crate) fn number(value: u64) -> String {
    match value {
        ..1000 => value.to_string(),
        _ => format!("{},{:03}", number(value / 1000), value % 1000),
    }
}

/// `1 record`, `1,200 records`.
pub(crate) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// `45 s`, `3 min 20 s`, `2 h 5 min`, `3 days`.
pub(crate) fn span(time: Duration) -> String {
    match time.as_secs() {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..600 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h {} min", seconds / 3600, seconds / 60 % 60),
        seconds => counted(seconds / 86_400, "day"),
    }
}

/// A length of event time, rounded up, so that a lateness of that much would have been enough.
pub(crate) fn exact_span(ms: u64) -> String {
    match ms {
        ..10_000 => format!("{} ms", number(ms)),
        10_000..600_000 => format!("{} s", ms.div_ceil(1000)),
        600_000..36_000_000 => format!("{} min", ms.div_ceil(60_000)),
        36_000_000..864_000_000 => format!("{} h", ms.div_ceil(3_600_000)),
        _ => counted(ms.div_ceil(86_400_000), "day"),
    }
}

/// An event time, which may be any number.
pub(crate) fn moment(ms: i64) -> String {
    jiff::Timestamp::from_millisecond(ms).map_or_else(|_| format!("{ms} ms"), |at| at.to_string())
}

/// ``partition 2 of `orders` ``.
pub(crate) fn partition(at: &TopicPartition) -> String {
    format!("partition {} of `{}`", at.partition(), at.topic())
}

/// Text that may quote a record, as one line that cannot drive a terminal.
pub(crate) fn inert(text: &str) -> String {
    let shown = |c: char| if is_hidden(c) { c.escape_default().to_string() } else { c.into() };
    text.chars().map(shown).collect()
}

/// An error's text as a sentence that another can follow.
pub(crate) fn sentence(text: &str) -> String {
    format!("{}.", text.trim_end_matches(['.', ' ', '\n']))
}

#[test]
fn numbers_and_times_read_well() {
    assert_eq!([0, 999, 1000, 12_003_045].map(number), ["0", "999", "1,000", "12,003,045"]);
    let spans = [59, 200, 3599, 7500, 259_200].map(|seconds| span(Duration::from_secs(seconds)));
    assert_eq!(spans, ["59 s", "3 min 20 s", "59 min", "2 h 5 min", "3 days"]);
    let exact = [1, 9999, 10_001, 3_600_001, 1 << 40].map(exact_span);
    assert_eq!(exact, ["1 ms", "9,999 ms", "11 s", "61 min", "12,726 days"]);
    assert_eq!(
        [1_700_000_000_000, i64::MAX].map(moment),
        ["2023-11-14T22:13:20Z", "9223372036854775807 ms"]
    );
}
