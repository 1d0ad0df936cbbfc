//! A topic's settings: as fields for those that the broker acts on, and under Kafka's names.

mod rules;
mod table;

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(crate) use self::rules::Rules;
use self::table::{
    CLEANUP_POLICY, DEFINITIONS, Definition, MAX_MESSAGE_BYTES, RECORDS_LOST, SEGMENT_BYTES,
    TIMESTAMP_TYPE,
};
use super::{BrokerError, ErrorCode};

/// How much of a name or value that was refused goes into the error.
const MAX_SHOWN_CHARS: usize = 100;

const MIN_BATCH_BYTES: usize = 128;
const SEGMENT_BYTES_LIMIT: usize = 1 << 30;

/// What a topic may forget (`cleanup.policy`).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum CleanupPolicy {
    /// Whole old segments, if a retention limit is set.
    #[default]
    Delete,
    /// All but the latest record of each key. Every record needs a key.
    Compact,
    /// Both.
    CompactAndDelete,
}

impl CleanupPolicy {
    /// Whether only the latest record of each key need be kept.
    pub fn compacts(self) -> bool {
        self != Self::Delete
    }

    fn parse(list: &str) -> Self {
        match list {
            "delete" | "" => Self::Delete,
            "compact" => Self::Compact,
            _ => Self::CompactAndDelete,
        }
    }

    fn name(self) -> &'static str {
        match self {
            Self::Delete => "delete",
            Self::Compact => "compact",
            Self::CompactAndDelete => "compact,delete",
        }
    }
}

/// A topic's settings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct TopicConfig {
    /// What the topic may forget.
    pub cleanup_policy: CleanupPolicy,
    /// The largest batch that it accepts (`max.message.bytes`).
    pub max_batch_bytes: usize,
    /// The size at which a new segment file begins (`segment.bytes`).
    pub segment_bytes: usize,
    /// What was set by name. Where a setting has a field above, the field has its value.
    named: Arc<BTreeMap<String, String>>,
}

/// One setting of a topic, under Kafka's name.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Setting {
    /// Kafka's name for it.
    pub name: &'static str,
    /// Its value.
    pub value: String,
    /// Its value where nobody has chosen one.
    pub default: &'static str,
    /// Whether somebody chose the value.
    pub is_set: bool,
    /// The type of its value.
    pub kind: SettingKind,
}

/// The type of a setting's value. The numbers are Kafka's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(i8)]
#[non_exhaustive]
pub enum SettingKind {
    /// `true` or `false`.
    Boolean = 1,
    /// A word.
    Text = 2,
    /// A 32-bit integer.
    Int = 3,
    /// A 64-bit integer.
    Long = 5,
    /// A fraction.
    Double = 6,
    /// Words with commas between them.
    List = 7,
}

impl Default for TopicConfig {
    fn default() -> Self {
        Self {
            cleanup_policy: CleanupPolicy::Delete,
            max_batch_bytes: Self::DEFAULT_MAX_BATCH_BYTES,
            segment_bytes: 128 << 20,
            named: Arc::default(),
        }
    }
}

impl TopicConfig {
    /// The default for `max_batch_bytes`, which is Kafka's.
    pub const DEFAULT_MAX_BATCH_BYTES: usize = (1 << 20) + 12;
    /// The greatest value of `max_batch_bytes`.
    pub const MAX_BATCH_BYTES_LIMIT: usize = 64 << 20;

    /// Sets what the topic may forget.
    pub fn cleanup_policy(mut self, policy: CleanupPolicy) -> Self {
        self.cleanup_policy = policy;
        self
    }

    /// Sets the largest batch, up to 64 MiB.
    pub fn max_batch_bytes(mut self, bytes: usize) -> Self {
        self.max_batch_bytes = bytes;
        self
    }

    /// Sets the segment size, from 1 KiB to 1 GiB. The default is 128 MiB.
    pub fn segment_bytes(mut self, bytes: usize) -> Self {
        self.segment_bytes = bytes;
        self
    }

    /// Sets a setting by Kafka's name. An unknown name or a value out of range is `InvalidConfig`.
    /// A size beyond the broker's own limit is kept by name, and its field gets that limit.
    pub fn set(mut self, name: &str, value: &str) -> Result<Self, BrokerError> {
        let value = checked(definition(name)?, value)?;
        match (name, value.parse::<usize>()) {
            (CLEANUP_POLICY, _) => self.cleanup_policy = CleanupPolicy::parse(&value),
            (MAX_MESSAGE_BYTES, Ok(bytes)) => {
                self.max_batch_bytes = bytes.min(Self::MAX_BATCH_BYTES_LIMIT)
            }
            (SEGMENT_BYTES, Ok(bytes)) => self.segment_bytes = bytes.min(SEGMENT_BYTES_LIMIT),
            _ => {}
        }
        Arc::make_mut(&mut self.named).insert(name.into(), value);
        Ok(self)
    }

    /// Every setting, by Kafka's name.
    pub fn settings(&self) -> impl Iterator<Item = Setting> {
        let is_listed =
            |it: &&Definition| it.name != RECORDS_LOST || self.named.contains_key(it.name);
        DEFINITIONS.iter().filter(is_listed).map(|definition| {
            let (Definition { name, default, values }, value) =
                (definition, self.value(definition));
            let is_set = value != *default || self.named.contains_key(*name);
            Setting { name, value, default, is_set, kind: values.kind() }
        })
    }

    /// Whether records get the broker's time in place of their own.
    pub fn uses_log_append_time(&self) -> bool {
        self.named.get(TIMESTAMP_TYPE).is_some_and(|value| value == "LogAppendTime")
    }

    pub(crate) fn mark_records_lost(&mut self) {
        Arc::make_mut(&mut self.named).insert(RECORDS_LOST.into(), "true".into());
    }

    /// Checks the fields, which can be set to anything.
    pub(crate) fn check(&self) -> Result<(), BrokerError> {
        let least_batch =
            if self.named.contains_key(MAX_MESSAGE_BYTES) { 0 } else { MIN_BATCH_BYTES };
        for (name, bytes, range) in [
            (MAX_MESSAGE_BYTES, self.max_batch_bytes, least_batch..=Self::MAX_BATCH_BYTES_LIMIT),
            (SEGMENT_BYTES, self.segment_bytes, 1 << 10..=SEGMENT_BYTES_LIMIT),
        ] {
            if !range.contains(&bytes) {
                let (least, most) = range.into_inner();
                return Err(invalid(format!("{name} cannot be {bytes}; use {least} to {most}")));
            }
        }
        Ok(())
    }

    pub(crate) fn change(self, name: &str, change: &SettingChange) -> Result<Self, BrokerError> {
        let definition = definition(name)?;
        let now = self.value(definition);
        match change {
            SettingChange::Set(value) => self.set(name, value),
            SettingChange::Unset => {
                let mut config = self.set(name, definition.default)?;
                Arc::make_mut(&mut config.named).remove(name);
                Ok(config)
            }
            _ if definition.values.kind() != SettingKind::List => {
                Err(invalid(format!("{name} is not a list; set it instead")))
            }
            SettingChange::Append(items) if now.is_empty() => self.set(name, items),
            SettingChange::Append(items) => self.set(name, &format!("{now},{items}")),
            SettingChange::Subtract(items) => {
                let kept = now.split(',').filter(|it| items.split(',').all(|x| x.trim() != *it));
                self.set(name, &kept.collect::<Vec<_>>().join(","))
            }
        }
    }

    fn value(&self, definition: &Definition) -> String {
        let named = self.named.get(definition.name).map(String::as_str);
        let size = |field: usize, limit| {
            let named = named.and_then(|it| it.parse::<usize>().ok());
            named.filter(|bytes| field == limit && *bytes > limit).unwrap_or(field).to_string()
        };
        match definition.name {
            MAX_MESSAGE_BYTES => size(self.max_batch_bytes, Self::MAX_BATCH_BYTES_LIMIT),
            SEGMENT_BYTES => size(self.segment_bytes, SEGMENT_BYTES_LIMIT),
            // A list comes back in the order in which it was given.
            CLEANUP_POLICY if named.map(CleanupPolicy::parse) != Some(self.cleanup_policy) => {
                self.cleanup_policy.name().into()
            }
            _ => named.unwrap_or(definition.default).into(),
        }
    }
}

fn definition(name: &str) -> Result<&'static Definition, BrokerError> {
    DEFINITIONS.iter().find(|it| it.name == name).ok_or_else(|| {
        let known: Vec<_> = DEFINITIONS.iter().map(|it| it.name).collect();
        invalid(format!("there is no topic setting {:?}; use {}", shown(name), known.join(", ")))
    })
}

fn checked(definition: &Definition, value: &str) -> Result<String, BrokerError> {
    let Definition { name, values, .. } = definition;
    let refusal =
        || invalid(format!("{name} cannot be {:?}; use {}", shown(value), values.advice()));
    values.normalise(value).ok_or_else(refusal)
}

fn shown(text: &str) -> String {
    text.chars().take(MAX_SHOWN_CHARS).collect()
}

fn invalid(message: String) -> BrokerError {
    BrokerError::new(ErrorCode::InvalidConfig, message)
}

/// What to do to one setting.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SettingChange {
    /// Give it this value.
    Set(String),
    /// Return it to its default.
    Unset,
    /// Add these comma-separated items to a list.
    Append(String),
    /// Take these comma-separated items out of a list.
    Subtract(String),
}
