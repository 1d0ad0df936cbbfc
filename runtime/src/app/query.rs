//! Reads a job's committed state.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use semel_client::Offsets;
use semel_operators::engine::{StoreId, StoreReader};
use semel_operators::{AsKey, Key, Queryable};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::{App, Receipt};
use crate::driver::{Answer, Question, Shards, restore};
use crate::job::cluster::Status;
use crate::job::{POLL_INTERVAL, group_offsets};
use crate::monitor::meter::Restoring;
use crate::shard::Setback;
use crate::{Error, ErrorKind};

/// How long a query waits for its shard to have an owner.
const OWNER_WAIT: std::time::Duration = std::time::Duration::from_secs(30);

/// A query of one table or store. It sees only committed state, and never goes back in time.
#[must_use = "a query does nothing until `get` or `entries` is awaited"]
pub struct Query<S> {
    app: App,
    store: StoreId,
    after: Offsets,
    state: PhantomData<fn() -> S>,
}

impl<S: Queryable> Query<S> {
    pub(super) fn new(app: App, store: StoreId) -> Self {
        Self { app, store, after: Offsets::new(), state: PhantomData }
    }

    /// Waits first until the job has committed the effect of the records behind a receipt.
    pub fn after(mut self, receipt: &Receipt) -> Self {
        for (partition, end) in receipt.ends.iter() {
            if self.after.get(partition) < Some(end) {
                self.after.insert(partition.clone(), end);
            }
        }
        self
    }

    /// The value of one key. If another instance has the key, the error is of the kind
    /// [`NotOwner`](ErrorKind::NotOwner), and [names that instance](Error::owner).
    pub async fn get(
        &self,
        key: &(impl AsKey<S::Key> + ?Sized),
    ) -> Result<Option<S::Value>, Error> {
        let mut encoded = Vec::new();
        key.encode_key(&mut encoded);
        let shard = S::shard(&encoded, self.app.0.control.job.shards);
        let read: fn(StoreReader<'_>, &[u8]) -> _ = S::read;
        self.check()?;
        let read = move |store: StoreReader<'_>| read(store, &encoded);
        self.app.read_shard((self.store, shard), &self.after, read).await
    }

    /// A copy of all entries as of one commit, in the order of their keys. The job pauses meanwhile.
    ///
    /// On Kafka they are read from the store's changelog, each shard's as of one of its commits.
    pub async fn entries(&self) -> Result<Vec<(S::Key, S::Value)>, Error> {
        let read: fn(StoreReader<'_>) -> _ = S::read_all;
        self.check()?;
        let by_shard = self.app.while_running(async {
            self.app.processed(&self.after).await?;
            if self.app.0.control.job.cluster.is_some() {
                return self.read_changelog(read).await;
            }
            Ok(self
                .app
                .ask(self.store, None, Arc::new(read))
                .await?
                .into_iter()
                .map(|(_, entries)| entries)
                .collect())
        });
        let mut entries: Vec<_> = by_shard.await?.into_iter().flatten().collect();
        entries.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        let decode = |(key, value): (Vec<u8>, _)| match S::Key::decode(&mut &key[..]) {
            Some(key) => Ok((key, value)),
            None => {
                let message =
                    format!("a stored key is not a `{}`", std::any::type_name::<S::Key>());
                Err(Error::new(ErrorKind::Incompatible, message))
            }
        };
        entries.into_iter().map(decode).collect()
    }

    fn check(&self) -> Result<(), Error> {
        let job = &self.app.0.control.job;
        let unread = self.after.iter().find(|(partition, _)| job.source_index(partition).is_none());
        let message = match unread {
            _ if !job.plan.has_store(self.store) => {
                format!("the queried state is not part of job `{}`", job.id)
            }
            Some((unread, _)) => {
                format!("the receipt is for topic {}, which the job does not read", unread.topic())
            }
            None => return Ok(()),
        };
        Err(Error::new(ErrorKind::Invalid, message))
    }

    /// Reads from every shard, whoever has it, by restoring a copy of the store.
    async fn read_changelog<R: Send + 'static>(
        &self,
        read: fn(StoreReader<'_>) -> R,
    ) -> Result<Vec<R>, Error> {
        let (job, store) = (&self.app.0.control.job, self.store);
        let mut shards = Shards::detached(job.clone())?;
        let changelog = std::slice::from_ref(&job.changelogs[store.index()]);
        restore(&mut shards, (changelog, &(0..job.shards).collect()), Restoring::unwatched())
            .await
            .map_err(Setback::into_error)?;
        job.client.confirmed().await?;
        shards
            .run_on(|_| true, move |shard| shard.query(store, read))
            .await
            .map_err(Setback::into_error)
    }
}

impl App {
    /// Reads from one shard, once it has committed the effect of the input up to `after`.
    pub(super) async fn read_shard<R: Send + 'static>(
        &self,
        (store, shard): (StoreId, u32),
        after: &Offsets,
        read: impl Fn(StoreReader<'_>) -> R + Send + Sync + 'static,
    ) -> Result<R, Error> {
        let (job, read) = (&self.0.control.job, Arc::new(read));
        let deadline = Instant::now() + OWNER_WAIT;
        self.while_running(async {
            self.processed(after).await?;
            // An instance that the group has dropped may not know yet, and would miss the receipt's effect.
            let mut must_confirm = !after.is_empty();
            loop {
                if let Some(cluster) = job.cluster.as_ref().filter(|_| must_confirm) {
                    let owner = Status::of_shards(cluster, &group_offsets(job).await?)
                        .swap_remove(shard as usize);
                    let other = owner.filter(|owner| owner.id != cluster.instance.id);
                    if other.is_some() || Instant::now() >= deadline {
                        return Err(Error::not_owner(shard, other.map(|owner| owner.name)));
                    }
                }
                if let Some((_, value)) = self.ask(store, Some(shard), read.clone()).await?.pop() {
                    return Ok(value);
                }
                if std::mem::replace(&mut must_confirm, true) {
                    tokio::time::sleep(POLL_INTERVAL).await;
                }
            }
        })
        .await
    }

    /// Reads from one shard or all, as far as this instance has them.
    async fn ask<R: Send + 'static>(
        &self,
        store: StoreId,
        shard: Option<u32>,
        read: Arc<impl Fn(StoreReader<'_>) -> R + Send + Sync + 'static>,
    ) -> Result<Vec<(u32, R)>, Error> {
        let (reply, answers) = oneshot::channel();
        let read = Arc::new(move |store: StoreReader<'_>| Box::new(read(store)) as Answer);
        let question = Question { store, shard, read, reply };
        self.0.control.questions.send(question).await.map_err(|_| Error::stopped())?;
        let unbox = |(shard, answer): (_, Answer)| {
            (shard, *answer.downcast().expect("`read` made the answer"))
        };
        let answers = answers.await.map_err(|_| Error::stopped())?;
        if self.0.control.progress.borrow().is_ahead {
            self.0.control.job.client.confirmed().await?;
        }
        Ok(answers.into_iter().map(unbox).collect())
    }
}

impl<S> fmt::Debug for Query<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Query").field("after", &self.after).finish_non_exhaustive()
    }
}
