//! Tells the built-in broker how far a sink has come, so that retention can follow it.

use std::sync::Arc;
use std::time::Duration;

use semel_client::{Client, TopicPartition};

use super::link::Link;

/// Each report costs a sync, and a late one only delays retention.
const REPORT_INTERVAL: Duration = Duration::from_secs(5);

/// Commits the sink's stored position as the offsets of the group that holds its topic. Never ends.
pub(super) async fn report(client: Client, link: Arc<Link>, group: String) {
    let (mut stored, mut reported) = (link.stored.subscribe(), None);
    loop {
        let news = stored.wait_for(|at| *at != reported).await.map(|at| at.clone());
        let Ok(Some(position)) = news else { return };
        let partitions = (0..).map(|number| TopicPartition::new(link.topic.clone(), number));
        let offsets = partitions.zip(position.iter().copied()).collect();
        match client.admin().set_group_offsets(&group, offsets).await {
            Ok(()) => reported = Some(position),
            Err(error) => tracing::debug!(%error, "retention will wait for the sink's next report"),
        }
        tokio::time::sleep(REPORT_INTERVAL).await;
    }
}
