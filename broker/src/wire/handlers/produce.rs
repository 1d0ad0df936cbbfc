//! Appending batches.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_response::{PartitionProduceResponse, TopicProduceResponse};
use kafka_protocol::messages::{ProduceRequest, ProduceResponse};

use crate::api::{
    self, BrokerError, ErrorCode, Operation, PartitionBatch, Response, TopicPartition, Validation,
};
use crate::engine::Appended;
use crate::state::{Destination, Joining};
use crate::wire::auth::Resource;
use crate::wire::error::Hangup;
use crate::wire::protocol::{Answer, Context, Frame, FrameBuilder, codes, topic_name};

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
        let mut partitions = self.response.responses.iter().flat_map(|it| &it.partition_responses);
        match partitions.find_map(|partition| partition.error_message.as_ref()) {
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
    let rights = context.rights();
    let may_transact = (request.transactional_id.as_ref())
        .map_or(Ok(()), |id| rights.check(Operation::Write, Resource::TransactionalId(id)));
    for topic in request.topic_data {
        let name = topic_name(&topic.name);
        let allowed =
            may_transact.clone().and(rights.check(Operation::Write, Resource::Topic(&name)));
        let mut answers = Vec::with_capacity(topic.partition_data.len());
        for sent in topic.partition_data {
            let mut answer = PartitionProduceResponse::default().with_index(sent.index);
            match &allowed {
                Ok(()) => batches.push(PartitionBatch {
                    partition: TopicPartition::new(name.clone(), sent.index),
                    batch: sent.records.unwrap_or_default(),
                }),
                Err(denial) => report(&mut answer, Err(denial.clone()), Destination::default()),
            }
            answers.push(answer);
        }
        let response = TopicProduceResponse::default().with_name(topic.name);
        responses.push(response.with_partition_responses(answers));
    }
    let write = api::ProduceRequest {
        transactional_id: request.transactional_id.map(|id| id.as_str().into()),
        batches,
        validation: Validation::Full,
    };
    let joining = if context.version >= 12 { Joining::OnWrite } else { Joining::Beforehand };
    let appended = match request.acks {
        -1..=1 => Some(
            context.session.resources.validators.append(context.broker(), write, joining).await,
        ),
        _ => None,
    };
    async move {
        let answers = responses.iter_mut().flat_map(|topic| &mut topic.partition_responses);
        // Those that were denied have their answer, and no batch among the broker's.
        let answers = answers.filter(|answer| answer.error_code == 0);
        match appended {
            Some(appended) => report_all(answers, appended).await,
            None => answers.for_each(|answer| {
                answer.base_offset = -1;
                answer.error_code = ResponseError::InvalidRequiredAcks.code();
            }),
        }
        let response = ProduceResponse::default().with_responses(responses);
        Produced { response, wants_reply: request.acks != 0 }
    }
}

async fn report_all(
    answers: impl Iterator<Item = &mut PartitionProduceResponse>,
    Appended { reply, destinations }: Appended,
) {
    let refusal = match reply.await {
        Ok(Response::Produce(written)) => {
            for ((answer, outcome), to) in answers.zip(written.base_offsets).zip(destinations) {
                report(answer, outcome, to);
            }
            return;
        }
        Ok(_) => BrokerError::new(ErrorCode::UnknownServerError, "the reply is of another kind"),
        Err(refusal) => refusal,
    };
    answers.for_each(|answer| report(answer, Err(refusal.clone()), Destination::default()));
}

fn report(
    answer: &mut PartitionProduceResponse,
    outcome: Result<i64, BrokerError>,
    to: Destination,
) {
    answer.log_start_offset = to.start_offset;
    match outcome {
        Ok(base_offset) => {
            answer.base_offset = base_offset;
            answer.log_append_time_ms = to.append_time_ms.unwrap_or(-1);
        }
        Err(refusal) => {
            answer.base_offset = -1;
            answer.error_code = codes::leader(&refusal);
            answer.error_message = Some(refusal.message.into());
        }
    }
}
