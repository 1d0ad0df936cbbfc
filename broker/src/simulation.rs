//! The one moment that a simulated disk cannot stop the broker at.
//!
//! A commit's verdict and its markers share a journal frame, so no crash falls between them.
//! Recovery is ready for one all the same, and this is how the simulator holds it to that.

use std::cell::Cell;

thread_local! {
    static STOPS_AT_VERDICT: Cell<bool> = const { Cell::new(false) };
}

/// The commits that `submit` makes log their verdict and no marker. The broker must then be killed.
pub fn without_markers<T>(submit: impl FnOnce() -> T) -> T {
    struct Reset;
    impl Drop for Reset {
        fn drop(&mut self) {
            STOPS_AT_VERDICT.set(false);
        }
    }
    STOPS_AT_VERDICT.set(true);
    let _reset = Reset;
    submit()
}

pub(crate) fn stops_at_verdict() -> bool {
    STOPS_AT_VERDICT.get()
}
