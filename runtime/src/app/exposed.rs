//! Reads a store by its name, for those who do not have its types.

use std::sync::Arc;

use semel_client::Offsets;
use semel_operators::engine::Exposed;

use super::App;
use crate::Error;
use crate::monitor::ReadState;

impl App {
    /// It does not keep the job running.
    pub(super) fn state_reader(&self) -> ReadState {
        let weak = Arc::downgrade(&self.0);
        Arc::new(move |store: Exposed, key: Vec<u8>| {
            let app = weak.upgrade().map(App);
            Box::pin(async move {
                let app = app.ok_or_else(Error::stopped)?;
                let shard = (store.shard)(&key, app.0.control.job.shards);
                let after = Offsets::new();
                app.read_shard((store.store, shard), &after, move |it| (store.read)(it, &key)).await
            })
        })
    }
}
