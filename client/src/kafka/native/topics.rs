//! Requests about topics. Each `send` rests on invariant 1, and each `read` on invariant 3.

use std::ptr;
use std::sync::Arc;
use std::time::Duration;

use rdkafka::bindings::*;
use rdkafka::error::KafkaError;

use super::call::Options;
use super::values::{
    Owned, Reason, array, c_string, check, check_borrowed, check_owned, check_with, count, string,
};
use super::{Answer, Handle, Native};
use crate::kafka::fault::{Code, Fault};
use crate::topic::TopicSetting;

/// A client's reference to a topic that it reads or writes.
pub(in crate::kafka) struct Topic {
    /// Before `handle`, so that it is destroyed first.
    pub(super) native: Owned<rd_kafka_topic_t>,
    pub(super) handle: Arc<Handle>,
}

impl Topic {
    pub fn new(handle: &Arc<Handle>, name: &str) -> Native<Self> {
        let name = c_string(name)?;
        // SAFETY: the reference is ours to destroy, and `handle` outlives it.
        let native = unsafe {
            let topic = rd_kafka_topic_new(handle.ptr(), name.as_ptr(), ptr::null_mut());
            Owned::new(topic, rd_kafka_topic_destroy)?
        };
        Ok(Self { native, handle: handle.clone() })
    }
}

/// What metadata says of a topic.
#[derive(Clone, Copy)]
pub(in crate::kafka) struct Shape {
    pub id: u128,
    pub partitions: u32,
    /// The fewest that any partition has.
    pub replicas: u16,
    pub is_internal: bool,
}

impl Handle {
    /// It blocks.
    pub fn topic_sizes(&self, timeout: Duration) -> Native<Vec<(String, u32)>> {
        let metadata =
            self.client().fetch_metadata(None, timeout).map_err(|error: KafkaError| {
                Fault::new(error.rdkafka_error_code().unwrap_or(Code::Fail), error.to_string())
            })?;
        let topics = metadata.topics().iter();
        Ok(topics.map(|topic| (topic.name().into(), topic.partitions().len() as u32)).collect())
    }

    /// It also brings this client's own view of the topic up to date.
    pub fn shape(&self, name: &str, timeout: Duration) -> Native<Answer<Shape>> {
        let name = c_string(name)?;
        let send = |options: Options| unsafe {
            let topics = rd_kafka_TopicCollection_of_topic_names(&mut name.as_ptr(), 1);
            let topics = Owned::new(topics, rd_kafka_TopicCollection_destroy)?;
            rd_kafka_DescribeTopics(self.ptr(), topics.ptr(), options, self.queue());
            Ok(())
        };
        self.ask_for_metadata(timeout, send, |event| unsafe {
            let topic = only(array(|n| rd_kafka_DescribeTopics_result_topics(event, n)))?;
            check_borrowed(rd_kafka_TopicDescription_error(topic))?;
            let id = rd_kafka_TopicDescription_topic_id(topic);
            let high = rd_kafka_Uuid_most_significant_bits(id).cast_unsigned();
            let low = rd_kafka_Uuid_least_significant_bits(id).cast_unsigned();
            let partitions = array(|n| rd_kafka_TopicDescription_partitions(topic, n));
            let replicas = partitions
                .iter()
                .map(|&it| array(|n| rd_kafka_TopicPartitionInfo_replicas(it, n)).len());
            Ok(Shape {
                id: u128::from(high) << 64 | u128::from(low),
                partitions: partitions.len() as u32,
                replicas: replicas.min().unwrap_or(0) as u16,
                is_internal: rd_kafka_TopicDescription_is_internal(topic) != 0,
            })
        })
    }

    pub fn create_topic(
        &self,
        name: &str,
        (partitions, replicas): (u32, Option<u16>),
        settings: &[(&str, &str)],
        timeout: Duration,
    ) -> Native<Answer<()>> {
        let (name, mut reason) = (c_string(name)?, Reason::new());
        let send = |options: Options| unsafe {
            let (partitions, replicas) = (count(partitions), replicas.map_or(-1, i32::from));
            let topic = rd_kafka_NewTopic_new(
                name.as_ptr(),
                partitions,
                replicas,
                reason.ptr(),
                Reason::SIZE,
            );
            let topic = Owned::new(topic, rd_kafka_NewTopic_destroy)
                .map_err(|fault| reason.fault(fault.code))?;
            for (name, value) in settings {
                let (name, value) = (c_string(name)?, c_string(value)?);
                check(rd_kafka_NewTopic_set_config(topic.ptr(), name.as_ptr(), value.as_ptr()))?;
            }
            rd_kafka_CreateTopics(self.ptr(), &mut topic.ptr(), 1, options, self.queue());
            Ok(())
        };
        self.administer(timeout, send, |event| unsafe {
            check_topic(array(|n| rd_kafka_CreateTopics_result_topics(event, n)))
        })
    }

    pub fn delete_topic(&self, name: &str, timeout: Duration) -> Native<Answer<()>> {
        let name = c_string(name)?;
        let send = |options: Options| unsafe {
            let topic = rd_kafka_DeleteTopic_new(name.as_ptr());
            let topic = Owned::new(topic, rd_kafka_DeleteTopic_destroy)?;
            rd_kafka_DeleteTopics(self.ptr(), &mut topic.ptr(), 1, options, self.queue());
            Ok(())
        };
        self.administer(timeout, send, |event| unsafe {
            check_topic(array(|n| rd_kafka_DeleteTopics_result_topics(event, n)))
        })
    }

    pub fn grow_topic(&self, name: &str, total: u32, timeout: Duration) -> Native<Answer<()>> {
        let (name, mut reason) = (c_string(name)?, Reason::new());
        let send = |options: Options| unsafe {
            let growth = rd_kafka_NewPartitions_new(
                name.as_ptr(),
                total as usize,
                reason.ptr(),
                Reason::SIZE,
            );
            let growth = Owned::new(growth, rd_kafka_NewPartitions_destroy)
                .map_err(|fault| reason.fault(fault.code))?;
            rd_kafka_CreatePartitions(self.ptr(), &mut growth.ptr(), 1, options, self.queue());
            Ok(())
        };
        self.administer(timeout, send, |event| unsafe {
            check_topic(array(|n| rd_kafka_CreatePartitions_result_topics(event, n)))
        })
    }

    pub fn settings(&self, name: &str, timeout: Duration) -> Native<Answer<Vec<TopicSetting>>> {
        let topic = resource(name)?;
        let send = |options: Options| {
            let (client, queue) = (self.ptr(), self.queue());
            unsafe { rd_kafka_DescribeConfigs(client, &mut topic.ptr(), 1, options, queue) };
            Ok(())
        };
        self.administer(timeout, send, |event| unsafe {
            let topic = only(array(|n| rd_kafka_DescribeConfigs_result_resources(event, n)))?;
            check_resource(topic)?;
            let own = rd_kafka_ConfigSource_t::RD_KAFKA_CONFIG_SOURCE_DYNAMIC_TOPIC_CONFIG;
            let settings = array(|n| rd_kafka_ConfigResource_configs(topic, n)).iter();
            let settings = settings.map(|&setting| TopicSetting {
                name: string(rd_kafka_ConfigEntry_name(setting)),
                value: string(rd_kafka_ConfigEntry_value(setting)),
                is_default: rd_kafka_ConfigEntry_source(setting) != own,
            });
            Ok(settings.collect())
        })
    }

    pub fn alter_topic(
        &self,
        name: &str,
        changes: &[(&str, Option<&str>)],
        timeout: Duration,
    ) -> Native<Answer<()>> {
        use rd_kafka_AlterConfigOpType_t::*;
        let topic = resource(name)?;
        let send = |options: Options| unsafe {
            for (name, value) in changes {
                let (name, value) = (c_string(name)?, value.map(c_string).transpose()?);
                let (change, value) = match &value {
                    Some(value) => (RD_KAFKA_ALTER_CONFIG_OP_TYPE_SET, value.as_ptr()),
                    None => (RD_KAFKA_ALTER_CONFIG_OP_TYPE_DELETE, ptr::null()),
                };
                let add = rd_kafka_ConfigResource_add_incremental_config;
                check_owned(add(topic.ptr(), name.as_ptr(), change, value))?;
            }
            rd_kafka_IncrementalAlterConfigs(
                self.ptr(),
                &mut topic.ptr(),
                1,
                options,
                self.queue(),
            );
            Ok(())
        };
        self.administer(timeout, send, |event| unsafe {
            let topics = array(|n| rd_kafka_IncrementalAlterConfigs_result_resources(event, n));
            check_resource(only(topics)?)
        })
    }
}

/// The one result of a request for one thing.
pub(super) fn only<T>(results: &[*const T]) -> Native<*const T> {
    let missing = || Fault::new(Code::Fail, "the broker's reply does not fit the request");
    results.first().copied().filter(|result| !result.is_null()).ok_or_else(missing)
}

fn resource(topic: &str) -> Native<Owned<rd_kafka_ConfigResource_t>> {
    let (kind, name) = (rd_kafka_ResourceType_t::RD_KAFKA_RESOURCE_TOPIC, c_string(topic)?);
    // SAFETY: the resource is ours to destroy.
    unsafe {
        Owned::new(
            rd_kafka_ConfigResource_new(kind, name.as_ptr()),
            rd_kafka_ConfigResource_destroy,
        )
    }
}

/// # Safety
/// `topic` is alive.
unsafe fn check_resource(topic: *const rd_kafka_ConfigResource_t) -> Native<()> {
    unsafe {
        check_with(
            rd_kafka_ConfigResource_error(topic),
            rd_kafka_ConfigResource_error_string(topic),
        )
    }
}

/// # Safety
/// The results are alive.
unsafe fn check_topic(results: &[*const rd_kafka_topic_result_t]) -> Native<()> {
    let topic = only(results)?;
    unsafe {
        check_with(rd_kafka_topic_result_error(topic), rd_kafka_topic_result_error_string(topic))
    }
}
