//! Reads a job's committed state.

use std::fmt;
use std::marker::PhantomData;
use std::ops::RangeBounds;
use std::sync::Arc;

use semel_client::Offsets;
use semel_operators::engine::{Scanner, Selection, StoreId, StoreReader};
use semel_operators::{AsKey, Key, KeyParts, Queryable};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::scan::Scan;
use super::{App, Cursor, Page, Receipt};
use crate::driver::{Answer, Question};
use crate::job::cluster::Status;
use crate::job::{POLL_INTERVAL, group_offsets};
use crate::{Error, ErrorKind};

/// How long a query waits for its shard to have an owner.
const OWNER_WAIT: std::time::Duration = std::time::Duration::from_secs(30);

/// A query of one table or store. It sees only committed state, and never goes back in time.
///
/// [`prefix`](Self::prefix), [`starts_with`](Self::starts_with) and [`range`](Self::range) choose entries by
/// the parts of their keys, with tuples flattened. Parts of the wrong type are an error of the kind
/// [`Invalid`](ErrorKind::Invalid).
///
/// # Cost
///
/// A query costs what it returns, also when the state is on disk. It reads one shard if its prefix has the whole
/// key of a table, or the record's key of map state. Otherwise it reads a little from each.
///
/// All queries together read about 32,000 entries between two rounds. A larger one goes on after the next round.
/// Until it ends, the job keeps the earlier value of each entry that changes ahead of it. That memory, and the
/// answer's, is outside [`state_memory`](crate::Runtime::state_memory). About 2,000 queries can be queued, and
/// further callers wait.
///
/// The first query by prefix or range sorts the keys that are in memory. The store then stays sorted until the job
/// stops, which takes about 80 bytes for each entry and slows its inserts. A query of the whole store leaves it as
/// it was.
#[must_use = "a query does nothing until `get`, `page` or `entries` is awaited"]
pub struct Query<S> {
    app: App,
    store: StoreId,
    after: Offsets,
    selection: Selection,
    cursor: Option<Cursor>,
    is_local: bool,
    state: PhantomData<fn() -> S>,
}

impl<S: Queryable> Query<S> {
    pub(super) fn new(app: App, store: StoreId) -> Self {
        let (after, selection, cursor, is_local, state) = Default::default();
        Self { app, store, after, selection, cursor, is_local, state }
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

    /// Only the keys whose first parts are these. Another call gives the parts that follow. If they reach
    /// the key's last part and that is text, it need only start so.
    pub fn prefix(mut self, parts: &(impl KeyParts + ?Sized)) -> Self {
        self.selection.prefix.extend(parts.parts());
        self
    }

    /// Only the keys whose part after the [prefix](Self::prefix) is text or bytes that start so.
    pub fn starts_with(mut self, text: impl AsRef<[u8]>) -> Self {
        self.selection.text = Some(text.as_ref().into());
        self
    }

    /// Only the keys whose parts after the [prefix](Self::prefix) are in a range. Its bounds may leave out
    /// the last parts.
    pub fn range<P: KeyParts>(mut self, range: impl RangeBounds<P>) -> Self {
        let bounds = [range.start_bound(), range.end_bound()];
        self.selection.bounds = Some(bounds.map(|bound| bound.map(P::parts)));
        self
    }

    /// Goes on where an earlier [`page`](Self::page) of the same query has ended. `None` is the start.
    pub fn resume(self, cursor: impl Into<Option<Cursor>>) -> Self {
        Self { cursor: cursor.into(), ..self }
    }

    /// Only the entries that this instance has, for a service that asks each instance and merges.
    pub fn local(self) -> Self {
        Self { is_local: true, ..self }
    }

    /// The value of one key. If another instance has the key, the error is of the kind
    /// [`NotOwner`](ErrorKind::NotOwner), and [names that instance](Error::owner).
    pub async fn get(
        &self,
        key: &(impl AsKey<S::Key> + ?Sized),
    ) -> Result<Option<S::Value>, Error> {
        if !self.selection.is_everything() || self.cursor.is_some() || self.is_local {
            let message = "`get` reads one whole key, so it takes no prefix, range, cursor or \
                           `local`: leave those out, or use `page` or `entries`";
            return Err(Error::new(ErrorKind::Invalid, message));
        }
        let mut encoded = Vec::new();
        key.encode_key(&mut encoded);
        let shard = S::shard(&encoded, self.app.0.control.job.shards);
        let read: fn(StoreReader<'_>, &[u8]) -> _ = S::read;
        self.check()?;
        let read = move |store: StoreReader<'_>| read(store, &encoded);
        self.app.read_shard((self.store, shard), &self.after, read).await
    }

    /// The first `limit` of the chosen entries as of one commit, in the order of their keys.
    ///
    /// With several instances, a query whose keys are all in one shard fails like [`get`](Self::get) if
    /// another instance has that. Any other reads the shards of other instances from the store's changelog,
    /// each as of one of its commits.
    pub async fn page(&self, limit: usize) -> Result<Page<S::Key, S::Value>, Error> {
        self.check()?;
        let scan = Scan {
            store: self.store,
            scanner: Scanner::of::<S>(),
            selection: &self.selection,
            cursor: self.cursor.as_ref(),
            is_local: self.is_local,
            after: &self.after,
            limit,
        };
        let decode = |key: Vec<u8>| {
            S::Key::decode(&mut &key[..]).ok_or_else(|| {
                let message =
                    format!("a stored key is not a `{}`", std::any::type_name::<S::Key>());
                Error::new(ErrorKind::Incompatible, message)
            })
        };
        self.app.scan(scan, decode).await
    }

    /// All of the chosen entries, as one [`page`](Self::page). The job goes on meanwhile.
    pub async fn entries(&self) -> Result<Vec<(S::Key, S::Value)>, Error> {
        Ok(self.page(usize::MAX).await?.entries)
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
}

impl App {
    /// Reads from one shard, once it has committed the effect of the input up to `after`.
    pub(crate) async fn read_shard<R: Send + 'static>(
        &self,
        (store, shard): (StoreId, u32),
        after: &Offsets,
        read: impl Fn(StoreReader<'_>) -> R + Send + Sync + 'static,
    ) -> Result<R, Error> {
        let (job, read) =
            (&self.0.control.job, Arc::new(move |_, store: StoreReader<'_>| read(store)));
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
    pub(super) async fn ask<R: Send + 'static>(
        &self,
        store: StoreId,
        shard: Option<u32>,
        read: Arc<impl Fn(u32, StoreReader<'_>) -> R + Send + Sync + 'static>,
    ) -> Result<Vec<(u32, R)>, Error> {
        let (reply, answers) = oneshot::channel();
        let read =
            Arc::new(move |shard, store: StoreReader<'_>| Box::new(read(shard, store)) as Answer);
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

impl<S> Clone for Query<S> {
    fn clone(&self) -> Self {
        let Self { app, after, selection, cursor, .. } = self;
        let (app, after) = (app.clone(), after.clone());
        Self { app, after, selection: selection.clone(), cursor: cursor.clone(), ..*self }
    }
}

impl<S> fmt::Debug for Query<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Query").field("after", &self.after).finish_non_exhaustive()
    }
}
