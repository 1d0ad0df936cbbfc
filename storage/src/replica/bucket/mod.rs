//! The one way to an object store: a real one, or a simulated one that loses requests.

#[cfg(feature = "replica")]
mod real;
#[cfg(feature = "replica")]
mod redact;
mod sim;
#[cfg(feature = "replica")]
mod stores;

use std::fmt::Debug;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
pub use sim::{BucketFaults, SimBucket};

use super::error::{ReplicaError, Result};

/// The objects under one prefix. Each call blocks, and is one attempt.
///
/// A call that fails may have taken effect, or take it at any later time. Once one has succeeded,
/// every later call sees its effect.
pub trait Bucket: Debug + Send + Sync + 'static {
    /// Where it is, for messages. It holds no secret.
    fn url(&self) -> &str;

    /// Stores an object unless its name is taken, and says whether it did.
    fn create(&self, name: &str, bytes: Bytes) -> io::Result<bool>;

    /// Stores an object, in place of any that has its name.
    fn put(&self, name: &str, bytes: Bytes) -> io::Result<()>;

    /// A whole object, or `None` if there is none.
    fn get(&self, name: &str) -> io::Result<Option<Bytes>>;

    /// The name and size of the first `limit` objects in a folder whose names sort behind `after`.
    fn list(&self, folder: &str, after: &str, limit: usize) -> io::Result<Vec<(String, u64)>>;

    /// Deletes objects, whether or not they exist.
    fn delete(&self, names: &[String]) -> io::Result<()>;

    /// Lets time pass between two looks at it.
    fn sleep(&self, time: Duration) {
        std::thread::sleep(time);
    }

    /// Whether its users must do without threads, so that a run repeats exactly.
    fn is_simulated(&self) -> bool {
        false
    }
}

#[cfg(feature = "replica")]
pub(super) fn open(url: &str) -> Result<Arc<dyn Bucket>> {
    Ok(Arc::new(real::RealBucket::open(url).map_err(ReplicaError::Setting)?))
}

#[cfg(not(feature = "replica"))]
pub(super) fn open(_: &str) -> Result<Arc<dyn Bucket>> {
    let cause = "this program was built without replicas; build it with semel's feature `replica`, \
                 as in `cargo build --features semel/replica`";
    Err(ReplicaError::Setting(cause.into()))
}
