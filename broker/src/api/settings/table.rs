//! The topic settings that the broker knows, with their defaults and their ranges.

use std::collections::BTreeSet;

use super::SettingKind;

pub(super) const CLEANUP_POLICY: &str = "cleanup.policy";
pub(super) const MAX_DECOMPRESSED_BYTES: &str = "max.decompressed.message.bytes";
pub(super) const MAX_MESSAGE_BYTES: &str = "max.message.bytes";
/// A salvage sets it on a topic that it has dropped records of. It is listed only then.
pub(super) const RECORDS_LOST: &str = "semel.records.lost";
pub(super) const SEGMENT_BYTES: &str = "segment.bytes";
pub(super) const TIMESTAMP_AFTER: &str = "message.timestamp.after.max.ms";
pub(super) const TIMESTAMP_BEFORE: &str = "message.timestamp.before.max.ms";
pub(super) const TIMESTAMP_TYPE: &str = "message.timestamp.type";

const NEVER: &str = "9223372036854775807";
const INT_MAX: i64 = i32::MAX as i64;
/// The longest string that the older versions of a reply can carry.
const MAX_LIST_BYTES: usize = i16::MAX as usize;

pub(super) struct Definition {
    pub name: &'static str,
    pub default: &'static str,
    pub values: Values,
}

pub(super) enum Values {
    Boolean,
    /// Only `false`, for this reason.
    Off(&'static str),
    Int(i64, i64),
    /// A codec's level from 1 to this, or -1 for its default.
    LevelUpTo(i64),
    LongFrom(i64),
    Ratio,
    OneOf(&'static [&'static str]),
    SomeOf(&'static [&'static str]),
    /// `*`, or pairs of a partition and a broker.
    Replicas,
}

const fn define(name: &'static str, default: &'static str, values: Values) -> Definition {
    Definition { name, default, values }
}

/// By name. Tools that copy topics send any setting of Kafka's, with any value that Kafka takes.
pub(super) const DEFINITIONS: &[Definition] = {
    use Values::*;
    const CODECS: &[&str] = &["producer", "uncompressed", "gzip", "snappy", "lz4", "zstd"];
    &[
        define(CLEANUP_POLICY, "delete", SomeOf(&["compact", "delete"])),
        define("compression.gzip.level", "-1", LevelUpTo(9)),
        define("compression.lz4.level", "9", Int(1, 17)),
        define("compression.type", "producer", OneOf(CODECS)),
        define("compression.zstd.level", "3", Int(-131_072, 22)),
        define("delete.retention.ms", "86400000", LongFrom(0)),
        define("errors.deadletterqueue.group.enable", "false", Boolean),
        define("file.delete.delay.ms", "60000", LongFrom(0)),
        define("flush.messages", "1", LongFrom(1)),
        define("flush.ms", "0", LongFrom(0)),
        define("follower.replication.throttled.replicas", "", Replicas),
        define("index.interval.bytes", "32768", Int(0, INT_MAX)),
        define("leader.replication.throttled.replicas", "", Replicas),
        define("local.retention.bytes", "-2", LongFrom(-2)),
        define("local.retention.ms", "-2", LongFrom(-2)),
        define("max.compaction.lag.ms", NEVER, LongFrom(1)),
        define(MAX_DECOMPRESSED_BYTES, "2147483639", Int(1, INT_MAX - 8)),
        define(MAX_MESSAGE_BYTES, "1048588", Int(0, INT_MAX)),
        define(TIMESTAMP_AFTER, "3600000", LongFrom(0)),
        define(TIMESTAMP_BEFORE, NEVER, LongFrom(0)),
        define(TIMESTAMP_TYPE, "CreateTime", OneOf(&["CreateTime", "LogAppendTime"])),
        define("min.cleanable.dirty.ratio", "0.5", Ratio),
        define("min.compaction.lag.ms", "0", LongFrom(0)),
        define("min.insync.replicas", "1", Int(1, INT_MAX)),
        define("preallocate", "false", Boolean),
        define("remote.copy.lag.bytes", "-1", LongFrom(-1)),
        define("remote.copy.lag.ms", "0", LongFrom(-1)),
        define("remote.log.copy.disable", "false", Boolean),
        define("remote.log.delete.on.disable", "false", Boolean),
        define("remote.storage.enable", "false", Off("this broker has no tiered storage")),
        define("retention.bytes", "-1", LongFrom(i64::MIN)),
        define("retention.ms", "-1", LongFrom(-1)),
        define(SEGMENT_BYTES, "134217728", Int(1 << 10, INT_MAX)),
        define("segment.index.bytes", "10485760", Int(4, INT_MAX)),
        define("segment.jitter.ms", "0", LongFrom(0)),
        define("segment.ms", "604800000", LongFrom(1)),
        define(RECORDS_LOST, "false", Boolean),
        define("unclean.leader.election.enable", "false", Boolean),
    ]
};

impl Values {
    pub fn kind(&self) -> SettingKind {
        match self {
            Self::Boolean | Self::Off(_) => SettingKind::Boolean,
            Self::Int(..) | Self::LevelUpTo(_) => SettingKind::Int,
            Self::LongFrom(_) => SettingKind::Long,
            Self::Ratio => SettingKind::Double,
            Self::OneOf(_) => SettingKind::Text,
            Self::SomeOf(_) | Self::Replicas => SettingKind::List,
        }
    }

    /// The value as it is stored, if it is one of these.
    pub fn normalise(&self, value: &str) -> Option<String> {
        let value = value.trim();
        let number = |least, most| value.parse().ok().filter(|it| (least..=most).contains(it));
        match *self {
            Self::Boolean => value.to_ascii_lowercase().parse().ok().map(|it: bool| it.to_string()),
            Self::Int(least, most) => number(least, most).map(|it: i64| it.to_string()),
            Self::Off(_) => value.eq_ignore_ascii_case("false").then(|| "false".into()),
            Self::LevelUpTo(most) => number(1, most).or(number(-1, -1)).map(|it| it.to_string()),
            Self::LongFrom(least) => number(least, i64::MAX).map(|it| it.to_string()),
            Self::Ratio => {
                let ratio = value.parse().ok().filter(|it| (0.0..=1.0).contains(it));
                ratio.map(|it: f64| format!("{it:?}"))
            }
            Self::OneOf(words) => words.contains(&value).then(|| value.into()),
            Self::SomeOf(words) => list(value, |item| words.contains(&item)),
            Self::Replicas => list(value, |item| value == "*" || is_replica(item)),
        }
    }

    /// What to use instead of a value that was refused.
    pub fn advice(&self) -> String {
        match self {
            Self::Boolean => "true or false".into(),
            Self::Int(least, most) => format!("{least} to {most}"),
            Self::Off(reason) => format!("false, since {reason}"),
            Self::LevelUpTo(most) => format!("1 to {most}, or -1"),
            Self::LongFrom(i64::MIN) => "a whole number".into(),
            Self::LongFrom(least) => format!("a whole number from {least} up"),
            Self::Ratio => "a number from 0 to 1".into(),
            Self::OneOf(words) => format!("one of {}", words.join(", ")),
            Self::SomeOf(words) => format!("any of {}", words.join(", ")),
            Self::Replicas => {
                format!(
                    "*, or up to {MAX_LIST_BYTES} bytes of PARTITION:BROKER with commas between"
                )
            }
        }
    }
}

/// Each item once, in the order given. The list may be empty.
fn list(value: &str, is_item: impl Fn(&str) -> bool) -> Option<String> {
    let (mut items, mut seen) = (Vec::new(), BTreeSet::new());
    for item in value.split(',').map(str::trim).filter(|_| !value.is_empty()) {
        if value.len() > MAX_LIST_BYTES || !is_item(item) {
            return None;
        }
        items.extend(seen.insert(item).then_some(item));
    }
    Some(items.join(","))
}

fn is_replica(item: &str) -> bool {
    let is_number = |text: &str| !text.is_empty() && text.bytes().all(|it| it.is_ascii_digit());
    item.split_once(':')
        .is_some_and(|(partition, broker)| is_number(partition) && is_number(broker))
}
