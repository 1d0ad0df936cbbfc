//! Reads a store by its name, for those who do not have its types.

use semel_client::Offsets;
use semel_operators::engine::{Exposed, JsonValue};

use super::{App, WeakApp};
use crate::Error;

impl WeakApp {
    /// The committed value of an encoded key.
    pub async fn read(&self, store: Exposed, key: Vec<u8>) -> Result<Option<JsonValue>, Error> {
        let app = App(self.0.upgrade().ok_or_else(Error::stopped)?);
        let shard = (store.shard)(&key, app.0.control.job.shards);
        app.read_shard((store.store, shard), &Offsets::new(), move |it| (store.read)(it, &key))
            .await
    }
}
