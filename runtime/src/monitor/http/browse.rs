//! The lists of topics and groups, a page at a time. The filter sees them all.

use std::collections::{BTreeMap, BTreeSet};

use parking_lot::Mutex;
use semel_client::{Client, TopicInfo};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::request::Request;
use super::response::Response;
use super::shown;
use crate::monitor::counter::{COUNTING_TIME, Counter};
use crate::monitor::groups::{self, Group, Place};
use crate::monitor::lag::{self, Extent, MAX_PARTITIONS};

const PAGE_ROWS: usize = 100;
/// Kafka's client has a connection for each of only 16 groups at a time, and the job needs one.
const REMOTE_PAGE_GROUPS: usize = 12;

/// One page of the items whose names have the request's filter in them.
struct Page<T> {
    items: Vec<T>,
    matching: usize,
    first: usize,
    size: usize,
}

impl<T> Page<T> {
    fn of(
        mut items: Vec<T>,
        name: fn(&T) -> &str,
        size: usize,
        request: &Request,
    ) -> Result<Self, Response> {
        let (filter, suffix) = (request.text("filter").to_lowercase(), request.text("suffix"));
        items.retain(|it| name(it).to_lowercase().contains(&filter) && name(it).ends_with(&suffix));
        let matching = items.len();
        // The list may have shrunk since the page was chosen.
        let page: usize = request.number("page")?.unwrap_or(0);
        let first = page.min(matching.saturating_sub(1) / size) * size;
        let items = items.into_iter().skip(first).take(size).collect();
        Ok(Self { items, matching, first, size })
    }

    fn with(&self, rows: impl Iterator<Item = Value>) -> Value {
        let Self { matching, first, size, .. } = self;
        let rows = Value::from_iter(rows);
        json!({ "matching": matching, "first": first, "size": size, "rows": rows })
    }
}

pub(super) async fn topics(client: &Client, request: &Request) -> Result<Value, Response> {
    let page = Page::of(client.admin().list_topics().await?, |it| &it.name, PAGE_ROWS, request)?;
    let partitions = page.items.iter().flat_map(TopicInfo::topic_partitions).take(MAX_PARTITIONS);
    let extents = lag::extents(client, &Vec::from_iter(partitions)).await?;
    let mut sizes = BTreeMap::<String, u64>::new();
    // Only the built-in broker says.
    for stored in client.admin().describe_storage().await.unwrap_or_default() {
        *sizes.entry(stored.partition.topic().into()).or_default() += stored.bytes;
    }
    Ok(page.with(page.items.iter().map(|topic| {
        let partitions = topic.topic_partitions();
        let sum = |of: fn(&Extent) -> u64| {
            partitions.iter().map(|at| extents.get(at).map(of)).sum::<Option<u64>>()
        };
        json!({
            "name": topic.name, "partitions": topic.partitions, "isCompacted": topic.compacted,
            "offsets": sum(|it| it.lag(0) + it.held()), "held": sum(Extent::held),
            "bytes": sizes.get(&topic.name),
        })
    })))
}

pub(super) async fn groups(
    client: &Client,
    kept: &Mutex<Counter>,
    request: &Request,
) -> Result<Value, Response> {
    let size = if client.is_remote() { REMOTE_PAGE_GROUPS } else { PAGE_ROWS };
    let page = Page::of(client.admin().list_groups().await?, |it| &it.name, size, request)?;
    let mut groups = groups::describe(client, &page.items).await;
    let read = BTreeSet::from_iter(groups.iter().flat_map(Group::places).map(|it| &it.partition));
    // A group may have offsets in a topic that has gone.
    let sizes = BTreeMap::from_iter(client.admin().topic_sizes().await?);
    let mut partitions = Vec::from_iter(read.into_iter().cloned());
    partitions.retain(|at| sizes.get(at.topic()).is_some_and(|&size| at.partition() < size));
    let extents = lag::extents(client, &partitions).await?;
    let mut counter = std::mem::take(&mut *kept.lock());
    let deadline = Instant::now() + COUNTING_TIME;
    groups::measure((client, &mut counter), &mut groups, &extents, deadline).await;
    *kept.lock() = counter;
    Ok(page.with(groups.iter().map(|group| {
        let places = group.places().filter_map(|Place { partition: at, offset, lag }| {
            let (topic, partition, lag) = (at.topic(), at.partition(), shown::count((*lag)?));
            Some(json!({ "topic": topic, "partition": partition, "offset": offset, "lag": lag }))
        });
        json!({
            "name": group.name, "state": format!("{:?}", group.state), "members": group.members,
            "lag": group.lag().map(shown::count), "places": Value::from_iter(places),
        })
    })))
}
