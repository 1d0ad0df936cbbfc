use std::ptr;
use std::sync::Arc;

use super::{Failure, Run, Step};
use crate::StepError;
use crate::edges::{Edge, Input};
use crate::error::attempt;
use crate::record::{InputId, Item};

/// Gives each value a key.
pub(crate) struct KeyBy<K, T, F> {
    pub input: Input<T>,
    pub output: Edge<(K, T)>,
    pub key: Arc<F>,
}

impl<K: 'static, T: 'static, F: Fn(&T) -> K + Send + Sync> Step for KeyBy<K, T, F> {
    fn run(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        let mut batch = run.edges.take(self.input);
        let failed = pair_up(&mut batch, run.edges.buffer(self.output), &*self.key);
        run.edges.recycle(self.input, batch);
        failed.into_iter().try_for_each(|(input, error)| run.failures.report(input, error))
    }
}

/// Moves each item to `out` with its key, and gives those whose keys could not be made.
#[expect(
    unsafe_code,
    reason = "safe code moves a pair across the stack, which is a sixth of word count"
)]
fn pair_up<K, T>(
    batch: &mut Vec<Item<T>>,
    out: &mut Vec<Item<(K, T)>>,
    key: impl Fn(&T) -> K,
) -> Vec<(InputId, StepError)> {
    let (count, items, mut next, mut failed) = (batch.len(), batch.as_mut_ptr(), 0, Vec::new());
    out.reserve(count);
    // SAFETY: this function now owns the items from `next` up to `count`, and moves each out once. `out` has room
    // for all, and its length counts a pair only when all its fields are written. A panic can at most leak.
    unsafe {
        batch.set_len(0);
        while let Err(error) = attempt(|| {
            while next < count {
                let (from, to) = (items.add(next), out.as_mut_ptr().add(out.len()));
                (&raw mut (*to).value.0).write(key(&(*from).value));
                ptr::copy_nonoverlapping(&raw const (*from).meta, &raw mut (*to).meta, 1);
                ptr::copy_nonoverlapping(&raw const (*from).value, &raw mut (*to).value.1, 1);
                out.set_len(out.len() + 1);
                next += 1;
            }
            Ok(())
        }) {
            failed.push((items.add(next).read().meta.input, error));
            next += 1;
        }
    }
    failed
}

#[test]
fn each_value_is_passed_on_or_dropped_once_though_keys_panic() {
    use crate::record::Meta;

    let alive = Arc::new(());
    let item = |n| Item { meta: Meta::untimed(InputId::new(1, n), 0), value: (n, alive.clone()) };
    let (mut batch, mut out) = (Vec::from_iter((0..7).map(item)), Vec::new());
    let key = |(n, _): &(u32, _)| {
        assert!([1, 4, 5].contains(n));
        n.to_string()
    };
    let failed = pair_up(&mut batch, &mut out, key);
    assert!(failed.iter().map(|it| it.0).eq([0, 2, 3, 6].map(|n| InputId::new(1, n))));
    let pairs = out.iter().map(|it| (it.meta.input, &*it.value.0, it.value.1.0));
    assert!(pairs.eq([(1, "1"), (4, "4"), (5, "5")].map(|(n, key)| (InputId::new(1, n), key, n))));
    assert_eq!((batch.len(), Arc::strong_count(&alive)), (0, 4));
}
