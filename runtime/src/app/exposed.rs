//! Reads a store by its name, for those who do not have its types.

use std::sync::Arc;

use super::App;
use crate::monitor::ReadState;

impl App {
    /// It does not keep the job running.
    pub(super) fn state_reader(&self) -> ReadState {
        let weak = Arc::downgrade(&self.0);
        Arc::new(move || weak.upgrade().map(App))
    }
}
