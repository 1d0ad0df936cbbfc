//! Appending batches.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};
use semel_storage::batch::{BatchHeader, Compression};
use tokio::task::spawn_blocking;

use crate::api::{self, BrokerError, ErrorCode, PartitionBatch, TopicPartition, Validation};
use crate::wire::error::Hangup;
use crate::wire::protocol::{Answer, Context, Frame, FrameBuilder, codes, topic_name};

/// Validating this much takes about as long as handing it to another thread.
const MAX_INLINE_BYTES: usize = 256 << 10;

pub(crate) struct Produced {
    response: ProduceResponse,
    wants_reply: bool,
}

impl Answer for Produced {
    fn into_frame(self, frame: FrameBuilder, version: i16) -> Result<Frame, Hangup> {
        if self.wants_reply {
            return self.response.into_frame(frame, version);
        }
        // Losing its connection is the only way for such a producer to learn of a refusal.
        let partitions = self.response.responses.iter().flat_map(|it| &it.partition_responses);
        match partitions.filter_map(|partition| partition.error_message.as_ref()).next() {
            Some(cause) => Err(Hangup::refused(format!("its write with acks=0 failed: {cause:?}"))),
            None => Ok(Frame::default()),
        }
    }
}

pub(crate) async fn produce(
    context: Context,
    request: ProduceRequest,
) -> impl Future<Output = Produced> {
    let (mut batches, mut responses) = (Vec::new(), Vec::new());
    for topic in request.topic_data {
        let name = topic_name(&topic.name);
        let mut answers = Vec::with_capacity(topic.partition_data.len());
        for sent in topic.partition_data {
            answers.push(PartitionProduceResponse::default().with_index(sent.index));
            batches.push(PartitionBatch {
                partition: TopicPartition::new(name.clone(), sent.index),
                batch: sent.records.unwrap_or_default(),
            });
        }
        let response = TopicProduceResponse::default().with_name(topic.name);
        responses.push(response.with_partition_responses(answers));
    }
    let write = api::ProduceRequest {
        transactional_id: request.transactional_id.map(|id| id.as_str().into()),
        batches,
        validation: Validation::Full,
    };
    let written = match request.acks {
        -1..=1 => Some(apply(&context, write).await),
        _ => None,
    };
    async move {
        let answers = responses.iter_mut().flat_map(|topic| &mut topic.partition_responses);
        match written {
            Some(written) => match written.await {
                Ok(written) => answers.zip(&written.base_offsets).for_each(|(answer, outcome)| {
                    report(answer, outcome.as_ref().copied());
                }),
                Err(refusal) => answers.for_each(|answer| report(answer, Err(&refusal))),
            },
            None => answers.for_each(|answer| {
                answer.base_offset = -1;
                answer.error_code = ResponseError::InvalidRequiredAcks.code();
            }),
        }
        let response = ProduceResponse::default().with_responses(responses);
        Produced { response, wants_reply: request.acks != 0 }
    }
}

/// Validates and appends the batches. What is left to wait for is the disk.
async fn apply(
    context: &Context,
    write: api::ProduceRequest,
) -> impl Future<Output = Result<api::ProduceResponse, BrokerError>> + use<> {
    let applied = if is_quick(&write.batches) {
        Ok(context.broker().call(write))
    } else {
        let shared = context.session.shared.clone();
        let turn = shared.validators.clone().acquire_owned().await;
        spawn_blocking(move || {
            // Held here, since the work goes on even if the client leaves.
            let _turn = turn;
            shared.broker.call(write)
        })
        .await
    };
    async move {
        let stopping =
            |_| BrokerError::new(ErrorCode::BrokerNotAvailable, "the broker is stopping");
        applied.map_err(stopping)?.await
    }
}

fn is_quick(batches: &[PartitionBatch]) -> bool {
    let is_plain = |sent: &PartitionBatch| {
        let codec = BatchHeader::parse(&sent.batch).and_then(|header| header.compression());
        codec.unwrap_or_default() == Compression::None
    };
    batches.iter().map(|sent| sent.batch.len()).sum::<usize>() <= MAX_INLINE_BYTES
        && batches.iter().all(is_plain)
}

fn report(answer: &mut PartitionProduceResponse, outcome: Result<i64, &BrokerError>) {
    answer.base_offset = outcome.unwrap_or(-1);
    if let Err(refusal) = outcome {
        answer.error_code = codes::leader(refusal);
        answer.error_message = Some(refusal.message.clone().into());
        if refusal.code == ErrorCode::UnknownProducerId {
            // Java's producer repeats the batch for as long as this is unknown.
            answer.log_start_offset = 0;
        }
    }
}
