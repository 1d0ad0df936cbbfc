//! [`Bucket`] in a cloud's store or in a directory, through the `object_store` crate.

use std::error::Error as _;
use std::sync::{Arc, mpsc};
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, PutMode};
use tokio::runtime::Runtime;
use tokio::time::timeout;

use super::redact::without_secrets;
use super::{Bucket, stores};

/// How long a request may go without progress.
const PATIENCE: Duration = Duration::from_secs(10);

/// An upload shows no progress, so it gets time for its size at this speed.
const SLOWEST_BYTES_A_SECOND: usize = 128 << 10;

pub(super) struct RealBucket {
    url: String,
    store: Arc<dyn ObjectStore>,
    /// A directory lists in no order.
    lists_in_order: bool,
    /// Its own, since the caller's may be the very thread that waits for a commit.
    runtime: Option<Runtime>,
}

impl RealBucket {
    /// Sends no request.
    pub fn open(url: &str) -> Result<Self, String> {
        let url = url.trim_end_matches('/');
        let (store, lists_in_order) = (stores::open(url)?, !url.starts_with("file:"));
        let mut runtime = tokio::runtime::Builder::new_multi_thread();
        let runtime = runtime.worker_threads(2).thread_name("semel-replica").enable_all().build();
        let runtime = runtime.map_err(|cause| format!("cannot start its threads: {cause}"))?;
        Ok(Self { url: url.into(), store, lists_in_order, runtime: Some(runtime) })
    }

    fn run<T: Send + 'static>(
        &self,
        request: impl Future<Output = io::Result<T>> + Send + 'static,
    ) -> io::Result<T> {
        let (sender, receiver) = mpsc::channel();
        if let Some(runtime) = &self.runtime {
            runtime.spawn(async move { sender.send(request.await).is_ok() });
        }
        receiver.recv().unwrap_or_else(|_| Err(io::Error::other("the request was cut short")))
    }
}

impl Bucket for RealBucket {
    fn url(&self) -> &str {
        &self.url
    }

    fn create(&self, name: &str, bytes: Bytes) -> io::Result<bool> {
        let (store, path) = (self.store.clone(), Path::from(name));
        let time = PATIENCE + Duration::from_secs((bytes.len() / SLOWEST_BYTES_A_SECOND) as u64);
        self.run(async move {
            match timeout(time, store.put_opts(&path, bytes.into(), PutMode::Create.into())).await?
            {
                Ok(_) => Ok(true),
                Err(Error::AlreadyExists { .. }) => Ok(false),
                Err(error) => Err(plain(error)),
            }
        })
    }

    fn put(&self, name: &str, bytes: Bytes) -> io::Result<()> {
        let (store, path) = (self.store.clone(), Path::from(name));
        self.run(async move {
            timeout(PATIENCE, store.put(&path, bytes.into())).await?.map(drop).map_err(plain)
        })
    }

    fn get(&self, name: &str) -> io::Result<Option<Bytes>> {
        let (store, path) = (self.store.clone(), Path::from(name));
        self.run(async move {
            let mut chunks = match timeout(PATIENCE, store.get(&path)).await? {
                Err(Error::NotFound { .. }) => return Ok(None),
                found => found.map_err(plain)?.into_stream(),
            };
            let mut parts = Vec::new();
            while let Some(chunk) = timeout(PATIENCE, chunks.next()).await? {
                parts.push(chunk.map_err(plain)?);
            }
            Ok(Some(parts.concat().into()))
        })
    }

    fn list(&self, folder: &str, after: &str, limit: usize) -> io::Result<Vec<(String, u64)>> {
        let (store, folder, after) = (self.store.clone(), Path::from(folder), Path::from(after));
        let enough = if self.lists_in_order { limit } else { usize::MAX };
        self.run(async move {
            let mut objects = store.list_with_offset(Some(&folder), &after).take(enough);
            let mut listed = Vec::new();
            while let Some(object) = timeout(PATIENCE, objects.next()).await? {
                listed.push(object.map(|it| (it.location.to_string(), it.size)).map_err(plain)?);
            }
            listed.sort();
            listed.truncate(limit);
            Ok(listed)
        })
    }

    fn delete(&self, names: &[String]) -> io::Result<()> {
        let paths: Vec<_> = names.iter().map(|name| Ok(Path::from(name.as_str()))).collect();
        let store = self.store.clone();
        self.run(async move {
            let mut deleted = store.delete_stream(stream::iter(paths).boxed()).map_ok(drop);
            while let Some(outcome) = timeout(PATIENCE, deleted.next()).await? {
                match outcome {
                    Ok(()) | Err(Error::NotFound { .. }) => {}
                    Err(error) => return Err(plain(error)),
                }
            }
            Ok(())
        })
    }
}

fn plain(error: Error) -> io::Error {
    let kind = match error {
        Error::PermissionDenied { .. } | Error::Unauthenticated { .. } => {
            io::ErrorKind::PermissionDenied
        }
        Error::NotFound { .. } => io::ErrorKind::NotFound,
        Error::NotImplemented { .. } => io::ErrorKind::Unsupported,
        _ => io::ErrorKind::Other,
    };
    let mut text = error.to_string();
    // Such as a refused connection, which the outer errors leave out.
    let root = std::iter::successors(error.source(), |it| (*it).source()).last();
    if let Some(root) = root.map(ToString::to_string).filter(|root| !text.contains(root)) {
        text = format!("{text}: {root}");
    }
    io::Error::new(kind, without_secrets(&text))
}

impl fmt::Debug for RealBucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RealBucket").field(&self.url).finish()
    }
}

impl Drop for RealBucket {
    fn drop(&mut self) {
        // A plain drop would panic on a thread of another runtime.
        self.runtime.take().into_iter().for_each(Runtime::shutdown_background);
    }
}
