//! Requests about partitions, split among their leaders.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;

use super::Partition;
use super::api::Api;
use super::cluster::{Cluster, Route};
use super::error::{Error, Result, check, unanswered};

/// What one reply says of each partition in it.
pub(super) type Answers<T> = Vec<(Partition, Result<T>)>;

impl Cluster {
    /// Gets an answer for every partition, asking again only about those that lack one.
    pub(super) async fn ask_leaders<R: Api, T>(
        &self,
        partitions: &[Partition],
        request: impl Fn(&[Partition]) -> R,
        read: impl Fn(R::Response) -> Answers<T>,
    ) -> Result<BTreeMap<Partition, T>> {
        let mut answers = BTreeMap::new();
        self.retry(async || {
            let open = partitions.iter().filter(|it| !answers.contains_key(*it));
            let shares = self.split(open.collect()).await?;
            let calls = shares.iter().map(async |(leader, share)| {
                Ok(read(self.send(Route::Broker(*leader), &request(share)).await?))
            });
            let mut failures = Vec::new();
            for reply in join_all(calls).await {
                let reply: Answers<T> = reply.unwrap_or_else(|error| {
                    failures.push(error);
                    Vec::new()
                });
                for (partition, answer) in reply {
                    match answer {
                        Ok(answer) => drop(answers.insert(partition, answer)),
                        Err(error) => failures.push(error),
                    }
                }
            }
            let missing = partitions.iter().find(|it| !answers.contains_key(*it));
            let worst = failures.into_iter().min_by_key(Error::is_passing);
            worst.or(missing.map(unanswered)).map_or(Ok(()), Err)
        })
        .await?;
        Ok(answers)
    }

    async fn split(&self, partitions: Vec<&Partition>) -> Result<BTreeMap<i32, Vec<Partition>>> {
        let unplaced = partitions.iter().filter(|it| self.known_leader(it).is_none());
        let topics = Vec::from_iter(BTreeSet::from_iter(unplaced.map(|it| it.topic.as_str())));
        if !topics.is_empty() {
            for topic in self.metadata(Some(&topics), false).await?.topics {
                let name = topic.name.unwrap_or_default();
                check(topic.error_code, format_args!("find {}", name.as_str()))?;
            }
        }
        let mut shares = BTreeMap::<_, Vec<_>>::new();
        for partition in partitions {
            let leader = self.known_leader(partition).ok_or_else(|| {
                Error::passing(format!("{partition} has no leader; start one of its replicas"))
            })?;
            shares.entry(leader).or_default().push(partition.clone());
        }
        Ok(shares)
    }
}
