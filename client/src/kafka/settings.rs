//! librdkafka's settings for each kind of client.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::Duration;

use super::KafkaConfig;
use crate::reading::{ConsumerConfig, Isolation, MemberSettings};
use crate::writing::{Acks, ProducerSettings};

/// The largest batch that a producer sends: the most that a topic can allow, and some framing.
pub(super) const MAX_BATCH_BYTES: usize = 65 << 20;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

const FOR_PRODUCERS: &[&str] = &["message.max.bytes"];
const FOR_MEMBERS: &[&str] =
    &["heartbeat.interval.ms", "max.poll.interval.ms", "session.timeout.ms"];

/// The settings of one of librdkafka's clients. It has no `Debug`, because of the secrets.
#[derive(Clone)]
pub(super) struct Settings {
    pub is_producer: bool,
    pub values: BTreeMap<String, String>,
}

impl Settings {
    /// The user's settings but for `unsuited`, and what every client has.
    fn new(config: &KafkaConfig, is_producer: bool, unsuited: &[&[&str]]) -> Self {
        let mut values = config.settings.clone();
        values.retain(|key, _| !unsuited.iter().any(|keys| keys.contains(&key.as_str())));
        let mut settings = Self { is_producer, values };
        settings
            .default("bootstrap.servers", &config.brokers)
            .default("client.id", "semel")
            .default("allow.auto.create.topics", false)
            .default("enable.metrics.push", false)
            .default("socket.keepalive.enable", true)
            .default("reconnect.backoff.ms", 20)
            .default("reconnect.backoff.max.ms", 1_000)
            // Kafka refuses a transaction's first request until the last one's markers are written.
            .default("retry.backoff.ms", 2);
        if !is_producer {
            settings
                .default("enable.auto.commit", false)
                .default("enable.auto.offset.store", false)
                .default("auto.offset.reset", "error");
        }
        settings
    }

    fn default(&mut self, key: &str, value: impl ToString) -> &mut Self {
        self.values.entry(key.into()).or_insert_with(|| value.to_string());
        self
    }

    /// Sets a time unless the user has, and gives the one in force.
    fn time(&mut self, key: &str, usual: Duration) -> Duration {
        self.default(key, usual.as_millis());
        self.in_force(key, usual)
    }

    pub fn in_force(&self, key: &str, usual: Duration) -> Duration {
        self.number(key).map_or(usual, Duration::from_millis)
    }

    pub fn number<T: FromStr>(&self, key: &str) -> Option<T> {
        self.values.get(key)?.parse().ok()
    }

    /// For topics and offsets, or with a group for that group's business.
    pub fn for_look_ups(config: &KafkaConfig, group: Option<&str>) -> Self {
        let mut settings = Self::new(config, false, &[FOR_PRODUCERS, FOR_MEMBERS]);
        if let Some(group) = group {
            settings.default("group.id", group);
        }
        settings
    }

    pub fn for_fetching(config: &KafkaConfig, consumer: &ConsumerConfig) -> Self {
        let (total, each) = consumer.fetch_limits();
        let isolation = match consumer.isolation {
            Isolation::ReadUncommitted => "read_uncommitted",
            Isolation::ReadCommitted => "read_committed",
        };
        let mut settings = Self::new(config, false, &[FOR_PRODUCERS, FOR_MEMBERS]);
        settings
            .default("isolation.level", isolation)
            .default("enable.partition.eof", true)
            .default("check.crcs", true)
            .default("message.max.bytes", 1_000)
            .default("fetch.max.bytes", total.max(1_000))
            // Each partition has its own queue, with room for more than one fetch.
            .default("max.partition.fetch.bytes", each.min(1 << 20))
            .default("queued.max.messages.kbytes", 2 << 10)
            .default("queued.min.messages", 50_000)
            .default("fetch.queue.backoff.ms", 5)
            // A broker has one fetch under way, so a seek or a drained queue waits this long.
            .default("fetch.wait.max.ms", 50)
            .default("fetch.error.backoff.ms", 100);
        settings
    }

    /// Also gives the longest that the member may go without reading.
    pub fn for_member(config: &KafkaConfig, member: &MemberSettings) -> (Self, Duration) {
        let mut settings = Self::new(config, false, &[FOR_PRODUCERS]);
        let session = settings.time("session.timeout.ms", member.session_timeout);
        let heartbeat = match config.settings.contains_key("session.timeout.ms") {
            true => member.heartbeat_interval.min(session / 3),
            false => member.heartbeat_interval,
        };
        let max_poll = settings.time("max.poll.interval.ms", member.max_poll_interval).min(DAY);
        // This is also how long a rebalance waits. A static member that missed one and kept its
        // session would never learn that its partitions had moved, so the session must end first.
        let rebalance = (max_poll + session.min(DAY) * 2).min(DAY);
        settings.values.insert("max.poll.interval.ms".into(), rebalance.as_millis().to_string());
        settings
            .default("group.id", &member.group)
            .default("group.protocol", "classic")
            .default("partition.assignment.strategy", member.assignor.name())
            .default("heartbeat.interval.ms", heartbeat.as_millis().max(1))
            .default("topic.metadata.refresh.interval.ms", 5_000);
        if let Some(instance) = &member.instance_id {
            settings.default("group.instance.id", instance);
        }
        (settings, max_poll)
    }

    pub fn for_producer(config: &KafkaConfig, producer: &ProducerSettings) -> Self {
        let mut settings = Self::new(config, true, &[FOR_MEMBERS]);
        let mut longest = DAY;
        if let Some(id) = &producer.transactional_id {
            settings.default("transactional.id", id);
            let timeout = producer.transaction_timeout.max(Duration::from_secs(1));
            longest = settings.time("transaction.timeout.ms", timeout);
        }
        let delivery = settings.time("message.timeout.ms", producer.delivery_timeout.min(longest));
        let request = producer.request_timeout.min(longest).as_millis().clamp(10, 300_000);
        let acks = match producer.acks {
            Acks::None => 0,
            Acks::Leader => 1,
            Acks::All => -1,
        };
        settings
            .default("enable.idempotence", producer.idempotent)
            .default("acks", acks)
            .default("retries", producer.retries.min(i32::MAX as u32))
            .default("max.in.flight", producer.max_in_flight)
            .default("compression.type", producer.compression)
            .default("linger.ms", producer.linger.min(delivery / 2).as_millis().min(900_000))
            .default("request.timeout.ms", request)
            .default("socket.timeout.ms", request)
            .default("batch.size", producer.batch_bytes)
            .default("batch.num.messages", 100_000)
            .default("message.max.bytes", MAX_BATCH_BYTES)
            // The producer keeps to `buffer_bytes` itself, where it can wait without blocking.
            .default("queue.buffering.max.messages", 0)
            .default("queue.buffering.max.kbytes", i32::MAX);
        settings
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::writing::ProducerConfig;

    #[test]
    fn the_users_settings_win_in_the_clients_that_they_suit() {
        let config = KafkaConfig::new("one:9092")
            .set("session.timeout.ms", "600")
            .set("queue.buffering.max.ms", "7")
            .set("message.max.bytes", "900000000");
        let consumer = ConsumerConfig::new().group("g").max_poll_interval(Duration::from_secs(1));

        let (member, _) = Settings::for_member(&config, &consumer.member_settings().unwrap());
        let times = ["heartbeat.interval.ms", "session.timeout.ms", "max.poll.interval.ms"];
        assert_eq!(times.map(|key| &*member.values[key]), ["200", "600", "2200"]);
        let producer = Settings::for_producer(&config, &ProducerConfig::new().resolve().unwrap());
        assert_eq!(producer.values["linger.ms"], "7");
        assert_eq!(producer.values["message.max.bytes"], "900000000");
        assert_eq!(Settings::for_fetching(&config, &consumer).values["message.max.bytes"], "1000");
    }

    #[test]
    fn a_full_queue_does_not_stall_its_partition_for_a_second() {
        let fetching =
            Settings::for_fetching(&KafkaConfig::new("one:9092"), &ConsumerConfig::new());
        let waits = ["fetch.queue.backoff.ms", "fetch.wait.max.ms"];
        assert!(
            waits.iter().map(|key| fetching.values[*key].parse::<u32>().unwrap()).sum::<u32>()
                < 100
        );
    }
}
