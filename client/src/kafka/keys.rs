//! The names of librdkafka's settings, and which of them a user may not set.

use crate::error::{Error, Result};

/// Settings that have two names, with the one used here second.
const ALIASES: &[(&str, &str)] = &[
    ("auto.commit.enable", "enable.auto.commit"),
    ("compression.codec", "compression.type"),
    ("delivery.timeout.ms", "message.timeout.ms"),
    ("fetch.message.max.bytes", "max.partition.fetch.bytes"),
    ("max.in.flight.requests.per.connection", "max.in.flight"),
    ("message.send.max.retries", "retries"),
    ("metadata.broker.list", "bootstrap.servers"),
    ("queue.buffering.max.ms", "linger.ms"),
    ("request.required.acks", "acks"),
    ("sasl.mechanisms", "sasl.mechanism"),
];

/// Settings that users may not make, and why.
const REFUSED: &[(&[&str], &str)] = &[
    (&["bootstrap.servers"], "give the brokers to KafkaConfig::new"),
    (
        &["acks", "enable.idempotence", "max.in.flight", "retries", "transactional.id"],
        "it decides a producer's guarantee; choose it in ProducerConfig",
    ),
    (
        &["queue.buffering.max.kbytes", "queue.buffering.max.messages"],
        "use ProducerConfig::buffer_bytes",
    ),
    (
        &["group.id", "group.instance.id", "isolation.level", "partition.assignment.strategy"],
        "it decides what a consumer reads; choose it in ConsumerConfig",
    ),
    (
        &["enable.auto.commit", "enable.auto.offset.store", "offset.store.method"],
        "offsets would be committed for records that were not processed",
    ),
    (&["auto.offset.reset"], "deleted input would be skipped; use ConsumerConfig::missing_offset"),
    (&["partitioner"], "keys go where Kafka's Java client puts them"),
    (&["queuing.strategy"], "records would lose their order"),
    (&["allow.auto.create.topics"], "a mistyped name would become a topic; create topics first"),
    (
        &["group.protocol", "group.protocol.type", "group.remote.assignor"],
        "members are fenced through the classic consumer protocol",
    ),
    (
        &["delivery.report.only.error", "enable.partition.eof", "enabled_events", "log.queue"],
        "the client needs every report of librdkafka's",
    ),
];

pub(super) fn usual_name(key: &str) -> &str {
    // librdkafka takes a topic's settings with this prefix too.
    let is_own_name = key.starts_with("topic.metadata.") || key == "topic.blacklist";
    let key = if is_own_name { key } else { key.trim_start_matches("topic.") };
    ALIASES.iter().find(|(alias, _)| *alias == key).map_or(key, |(_, name)| name)
}

pub(super) fn check_allowed(key: &str) -> Result<()> {
    match REFUSED.iter().find(|(keys, _)| keys.contains(&key)) {
        Some((_, why)) => Err(Error::config(format!("{key} cannot be set: {why}"))),
        None => Ok(()),
    }
}
