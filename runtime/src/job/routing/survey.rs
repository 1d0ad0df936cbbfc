//! Finds out which of a changing set of topics there are, asking little about those that are known.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::try_join_all;
use semel_client::{Client, ErrorKind};

use crate::Error;
use crate::job::topics::JobTopic;

/// How many topics are asked about at once.
const AT_ONCE: usize = 64;

/// Every topic that the client may see, with its number of partitions.
pub(super) type Listing = BTreeMap<String, u32>;

pub(super) async fn list(client: &Client) -> Result<Listing, Error> {
    Ok(client.admin().topic_sizes().await?.into_iter().collect())
}

/// Those of the `wanted` and the `known` topics that exist, by name. A broker that is behind may not list a
/// known one, so that is asked for by itself. Unless `must_be_same`, one whose size is the same is not.
pub(super) async fn survey<'a>(
    client: &Client,
    (listing, wanted): (&Listing, impl Iterator<Item = &'a str>),
    known: impl Iterator<Item = &'a JobTopic>,
    must_be_same: bool,
) -> Result<Vec<JobTopic>, Error> {
    let known = BTreeMap::from_iter(known.map(|topic| (topic.name(), topic)));
    let names = Vec::from_iter(BTreeSet::from_iter(wanted.chain(known.keys().copied())));
    let mut topics = Vec::new();
    for some in names.chunks(AT_ONCE) {
        let mut asked = Vec::new();
        for &name in some {
            let (known, size) = (known.get(name).copied(), listing.get(name).copied());
            asked.push(look_up(client, name, (known, size), must_be_same));
        }
        topics.extend(try_join_all(asked).await?.into_iter().flatten());
    }
    Ok(topics)
}

async fn look_up(
    client: &Client,
    name: &str,
    (known, size): (Option<&JobTopic>, Option<u32>),
    must_be_same: bool,
) -> Result<Option<JobTopic>, Error> {
    if let Some(known) = known.filter(|it| Some(it.partitions.len() as u32) == size) {
        if !must_be_same {
            return Ok(Some(known.clone()));
        }
        match client.admin().topic_incarnation(name).await {
            Ok(incarnation) if incarnation == known.incarnation => return Ok(Some(known.clone())),
            Err(error) if error.kind() != ErrorKind::UnknownTopic => return Err(error.into()),
            _ => {}
        }
    }
    let Some(found) = JobTopic::find(client, name).await? else { return Ok(None) };
    // A broker that is behind may not know of the newest partitions.
    let is_ahead = |known: &&JobTopic| {
        known.incarnation == found.incarnation && known.partitions.len() > found.partitions.len()
    };
    Ok(Some(known.filter(is_ahead).cloned().unwrap_or(found)))
}
