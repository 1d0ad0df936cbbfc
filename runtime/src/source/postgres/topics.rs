//! Creates the tables' topics, and reads back the rows that they hold.

use semel_client::{Action, Client};

use super::Table;
use super::decode::{Input, Inputs};
use super::fault::Fault;
use crate::Error;
use crate::job::topics::{FETCH_WAIT, JobTopic, committed_from_start, loss, true_ends};

const POLICY: &str = "cleanup.policy";

pub(super) async fn ensure(client: &Client, tables: &[Table]) -> Result<Vec<JobTopic>, Error> {
    let mut topics = Vec::new();
    for table in tables {
        topics.push(JobTopic::ensure(client, &table.topic).await?);
    }
    Ok(topics)
}

/// A job creates its inputs before it knows of a source. A policy that somebody has chosen stays.
pub(super) async fn compact(client: &Client, topic: &JobTopic) -> Result<(), Error> {
    let (admin, name) = (client.admin(), topic.name());
    let is_chosen = |it: &semel_client::TopicSetting| it.name == POLICY && !it.is_default;
    if topic.compacted || admin.topic_settings(name).await?.iter().any(is_chosen) {
        return Ok(());
    }
    match admin.alter_topic(name, &[(POLICY, Some("compact"))]).await {
        Err(error) if error.action() == Action::Fatal => {
            tracing::warn!(%error, "topic {name} keeps every old row: set its {POLICY} to compact");
            Ok(())
        }
        altered => Ok(altered?),
    }
}

pub(super) async fn is_empty(client: &Client, topic: &JobTopic) -> Result<bool, Error> {
    Ok(true_ends(client, &topic.partitions).await?.iter().all(|(_, end)| end == 0))
}

/// Gives the decoder all that is committed to a table's topic.
pub(super) async fn read_back(
    client: &Client,
    (table, topic): (usize, &JobTopic),
    inputs: &Inputs,
) -> Result<(), Fault> {
    let starts = topic.partitions.iter().map(|partition| (partition.clone(), 0)).collect();
    if let Some(loss) = loss(client, topic, &starts, true).await? {
        return Err(Fault::fatal(format!(
            "the source needs the earlier rows in topic {}, but {loss}. Give the table a new topic, \
             and set no retention on that",
            topic.name()
        )));
    }
    let mut consumer = client.consumer(committed_from_start()).await?;
    consumer.assign(&topic.partitions).await?;
    for (partition, end) in true_ends(client, &topic.partitions).await?.iter() {
        while consumer.position(partition) < Some(end) {
            for batch in consumer.poll_batches(FETCH_WAIT).await? {
                inputs.send(Input::Known(table, batch)).await;
            }
        }
    }
    Ok(())
}
