//! Reads a job's committed state.

use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use semel_client::Offsets;
use semel_operators::engine::{StoreId, StoreReader};
use semel_operators::{AsKey, Key, Queryable};
use tokio::sync::oneshot;

use super::{App, Receipt};
use crate::driver::{Answer, Question};
use crate::{Error, ErrorKind};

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

    /// The value of one key.
    pub async fn get(
        &self,
        key: &(impl AsKey<S::Key> + ?Sized),
    ) -> Result<Option<S::Value>, Error> {
        let mut encoded = Vec::new();
        key.encode_key(&mut encoded);
        let shard = S::shard(&encoded, self.app.0.control.job.shards);
        let read: fn(StoreReader<'_>, &[u8]) -> _ = S::read;
        Ok(self.ask(Some(shard), move |store| read(store, &encoded)).await?.pop().flatten())
    }

    /// A copy of all entries as of one commit, in the order of their keys. The job pauses meanwhile.
    pub async fn entries(&self) -> Result<Vec<(S::Key, S::Value)>, Error> {
        let read: fn(StoreReader<'_>) -> _ = S::read_all;
        let mut entries: Vec<_> = self.ask(None, read).await?.into_iter().flatten().collect();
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

    async fn ask<R: Send + 'static>(
        &self,
        shard: Option<u32>,
        read: impl Fn(StoreReader<'_>) -> R + Send + Sync + 'static,
    ) -> Result<Vec<R>, Error> {
        let control = &self.app.0.control;
        let invalid = |message| Err(Error::new(ErrorKind::Invalid, message));
        if !control.job.plan.has_store(self.store) {
            return invalid(format!("the queried state is not part of job `{}`", control.job.id));
        }
        if let Some((unread, _)) =
            self.after.iter().find(|(p, _)| control.job.input_index(p).is_none())
        {
            return invalid(format!(
                "the receipt is for topic {}, which the job does not read",
                unread.topic()
            ));
        }

        let answers = self.app.while_running(async {
            self.app.committed_up_to(&self.after).await?;
            let (reply, answers) = oneshot::channel();
            let read = Arc::new(move |store: StoreReader<'_>| Box::new(read(store)) as Answer);
            let question = Question { store: self.store, shard, read, reply };
            control.questions.send(question).await.map_err(|_| Error::stopped())?;
            answers.await.map_err(|_| Error::stopped())
        });
        let unbox = |answer: Answer| *answer.downcast().expect("`read` made the answer");
        Ok(answers.await?.into_iter().map(unbox).collect())
    }
}

impl<S> fmt::Debug for Query<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Query").field("after", &self.after).finish_non_exhaustive()
    }
}
