use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::*;

type Encoded = BTreeMap<Vec<u8>, Vec<u8>>;

#[derive(Clone, Default)]
pub(crate) struct MapCopy(pub Arc<Mutex<Encoded>>);

impl LocalCopy for MapCopy {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, BoxError> {
        Ok(self.0.lock().get(key).cloned())
    }
    fn scan(
        &self,
        start: &[u8],
        end: Option<&[u8]>,
        limit: usize,
    ) -> Result<Vec<EncodedEntry>, BoxError> {
        let map = self.0.lock();
        let range =
            map.range(start.to_vec()..).take_while(|(k, _)| end.is_none_or(|end| ***k < *end));
        Ok(range.take(limit).map(|(k, v)| (k.clone(), v.clone())).collect())
    }
}

fn writer(map: &mut Encoded) -> impl FnMut(&[u8], Option<&[u8]>) -> Result<(), BoxError> {
    |key, value| {
        match value {
            Some(value) => map.insert(key.to_vec(), value.to_vec()),
            None => map.remove(key),
        };
        Ok(())
    }
}

/// Runs one record of random changes against the slice and the model, and sometimes undoes it.
fn random_record(
    rng: &mut fastrand::Rng,
    record: u64,
    slice: &mut Slice<u32>,
    model: &mut BTreeMap<Vec<u8>, u32>,
) {
    let mut earlier = Vec::new();
    slice.savepoint(Some(record));
    let spread = if rng.bool() { 4 } else { 900 };
    for _ in 0..rng.usize(1..6) {
        let group = rng.u8(..3);
        if rng.u16(..1500) == 0 {
            slice.wipe(&[group]);
            slice.delete_all(&[group]);
            let gone = model.extract_if(.., |key, _| key[0] == group);
            earlier.extend(gone.map(|(key, value)| (key, Some(value))));
        }
        let key =
            [&vec![group; 1 + 12 * group as usize][..], &rng.u16(..spread).to_be_bytes()].concat();
        match rng.u8(..8) {
            0 => {
                let expected = model.range(key.clone()..).map(|(k, v)| (k[..].into(), *v));
                assert!(slice.range(&key, None).take(3).eq(expected.take(3)));
            }
            1 => assert_eq!(
                slice.peek(&key, &[3], &mut Default::default()).as_ref(),
                model.get(&key)
            ),
            _ => assert_eq!(slice.get(&key), model.get(&key)),
        }
        let value = (rng.u8(..5) > 1).then(|| rng.u32(..));
        if rng.bool() {
            assert_eq!(slice.put(&key, value), model.contains_key(&key));
        } else {
            *slice.edit(&key).0 = value;
        }
        let before = match value {
            Some(value) => model.insert(key.clone(), value),
            None => model.remove(&key),
        };
        earlier.push((key, before));
    }
    if rng.u8(..4) == 0 {
        slice.undo_record(record);
        for (key, before) in earlier.into_iter().rev() {
            match before {
                Some(value) => model.insert(key, value),
                None => model.remove(&key),
            };
        }
    }
}

fn save(slice: &mut Slice<u32>, copy: &MapCopy, changelog: &Encoded) {
    let (mut saved, mut last) = (copy.0.lock(), None);
    let mut write = |key: &[u8], value: Option<&[u8]>| {
        assert!(last.replace(key.to_vec()) < last, "keys must ascend");
        writer(&mut saved)(key, value)
    };
    slice.save(&mut write).unwrap();
    assert!(*saved == *changelog);
}

/// A new slice, from a copy and the changes that it lacks.
fn restarted(copy: &MapCopy, changelog: &Encoded) -> Slice<u32> {
    let (mut slice, saved) = (Slice::new(Format::default()), copy.0.lock().clone());
    slice.attach(Box::new(copy.clone()));
    for key in saved.keys().chain(changelog.keys()).filter(|&k| saved.get(k) != changelog.get(k)) {
        slice.restore(key, changelog.get(key).map(|value| &value[..])).unwrap();
    }
    slice
}

fn commit<V: State>(slice: &mut Slice<V>) {
    slice.seal(&mut |_, _| Ok(())).unwrap();
    slice.confirm();
}

#[test]
fn a_sweep_reaches_every_entry_while_they_move_between_memory_and_the_copy() {
    let (mut slice, copy) = (Slice::<u32>::new(Format::default()), MapCopy::default());
    slice.start_copy(Some(Box::new(copy.clone())));
    let settle = |slice: &mut Slice<u32>, bytes| {
        commit(slice);
        slice.save(&mut writer(&mut copy.0.lock())).unwrap();
        slice.shrink_to(bytes);
    };
    (0..5000u32).for_each(|n| _ = slice.put(&n.to_be_bytes(), Some(n)));
    settle(&mut slice, 230_000);
    let (mut swept, mut turns) = (Some(Swept::Nothing), 0);
    while let Some(from) = swept {
        // The copy still says that this one is to go.
        slice.put(&4999u32.to_be_bytes(), Some(0));
        swept = slice.sweep(from, 200, |n| n % 3 == 0);
        turns += 1;
        match swept {
            Some(Swept::PartOfMemory) => settle(&mut slice, 150_000 - 5000 * turns),
            _ => commit(&mut slice),
        }
    }
    let left = slice.scan(&[]).map(|(_, n)| n);
    assert!(left.eq((0..5000).step_by(3).chain([0])) && turns > 20, "{turns}");
}

#[test]
fn a_slice_follows_a_model_through_undo_spill_and_eviction() {
    for seed in 0..8 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut slice = Slice::<u32>::new(Format::default());
        let (mut model, mut confirmed) = (BTreeMap::new(), BTreeMap::new());
        let mut changelog = Encoded::new();
        let mut sealed = None;
        let mut copy = None::<MapCopy>;
        for record in 0..8000 {
            random_record(&mut rng, record, &mut slice, &mut model);
            match (rng.u8(..200), sealed.take()) {
                (0..4, None) => {
                    let mut log = changelog.clone();
                    slice.seal(&mut writer(&mut log)).unwrap();
                    sealed = Some((log, model.clone()));
                }
                (0..4, Some(round)) => {
                    (changelog, confirmed) = round;
                    slice.confirm();
                    if copy.is_none() && record > seed * 400 {
                        slice.start_copy(Some(Box::new(copy.insert(MapCopy::default()).clone())));
                    }
                    let Some(copy) = &copy else { continue };
                    match rng.u8(..8) {
                        0..3 => save(&mut slice, copy, &changelog),
                        3 => {
                            slice = restarted(copy, &changelog);
                            model.clone_from(&confirmed);
                        }
                        _ => {}
                    }
                    match seed % 2 {
                        0 => slice.shrink_to(rng.usize(..100_000)),
                        _ => slice.load_more(rng.usize(..100_000)).unwrap(),
                    }
                }
                (4, _) => {
                    slice.undo();
                    model.clone_from(&confirmed);
                }
                (5..8, None) => {
                    let (mut log, kept) = (changelog.clone(), model.clone());
                    slice.seal(&mut writer(&mut log)).unwrap();
                    slice.begin_segment();
                    slice.savepoint(None);
                    slice.wipe(&[1]);
                    slice.delete_all(&[1]);
                    model.retain(|key, _| key[0] != 1);
                    random_record(&mut rng, u64::MAX, &mut slice, &mut model);
                    slice.seal(&mut |_, _| Ok(())).unwrap();
                    slice.undo_segment();
                    (model, sealed) = (kept.clone(), Some((log, kept)));
                }
                (_, unchanged) => sealed = unchanged,
            }
            if record % 400 == 399 {
                let expected = model.iter().filter(|(key, _)| key[0] == 1);
                assert!(
                    slice.scan(&[1]).eq(expected.map(|(k, v)| (k[..].into(), *v))),
                    "seed {seed}"
                );
                let mut all = BTreeMap::new();
                slice.for_each(|key, value| assert!(all.insert(key.to_vec(), *value).is_none()));
                assert_eq!(all, model, "seed {seed}");
            }
        }
        let mut restored = Slice::<u32>::new(Format::default());
        changelog.iter().for_each(|(key, value)| restored.restore(key, Some(value)).unwrap());
        assert!(restored.scan(&[]).map(|(k, v)| (k.to_vec(), v)).eq(confirmed), "seed {seed}");
    }
}

/// A slice whose copy has these keys, and whose memory has none.
pub(crate) fn spilled<V: State>(
    entries: impl Iterator<Item = (Vec<u8>, V)>,
) -> (Slice<V>, MapCopy) {
    let (mut slice, copy) = (Slice::new(Format::default()), MapCopy::default());
    slice.start_copy(Some(Box::new(copy.clone())));
    entries.for_each(|(key, value)| _ = slice.put(&key, Some(value)));
    spill(&mut slice, &copy, 0);
    (slice, copy)
}

pub(crate) fn spill<V: State>(slice: &mut Slice<V>, copy: &MapCopy, bytes: usize) {
    commit(slice);
    slice.save(&mut writer(&mut copy.0.lock())).unwrap();
    slice.shrink_to(bytes);
}

fn entry(group: u8, n: u32) -> (Vec<u8>, u32) {
    ([&[group][..], &n.to_be_bytes()].concat(), n)
}

#[test]
fn queues_do_not_pass_over_what_has_left_them() {
    /// Counts the keys that scans pass over, as if no deleted one were ever compacted away.
    struct Counting(MapCopy, Encoded, Arc<Mutex<usize>>);
    impl LocalCopy for Counting {
        fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, BoxError> {
            self.0.get(key)
        }
        fn scan(
            &self,
            start: &[u8],
            end: Option<&[u8]>,
            limit: usize,
        ) -> Result<Vec<EncodedEntry>, BoxError> {
            let page = self.0.scan(start, end, limit)?;
            let end = page.get(limit - 1).map(|(last, _)| &last[..]).or(end);
            let passed = self.1.range(start.to_vec()..);
            *self.2.lock() +=
                passed.take_while(|(k, _)| end.is_none_or(|end| ***k <= *end)).count();
            Ok(page)
        }
    }
    const LENGTH: u32 = 1000;
    let (mut slice, copy) = spilled((0..LENGTH).flat_map(|n| [entry(1, n), entry(2, n)]));
    let (all, passed) = (copy.0.lock().clone(), Arc::<Mutex<usize>>::default());
    slice.copy = Some(Box::new(Counting(copy.clone(), all, Arc::clone(&passed))));
    for n in 0..LENGTH + 100 {
        for group in [1, 2] {
            let first = slice.scan(&[group]).next();
            assert_eq!(first.as_ref().map(|first| first.1), (n < LENGTH).then_some(n));
            first.map(|(key, _)| slice.put(&key, None));
        }
        if n % 100 == 99 {
            spill(&mut slice, &copy, 8 << 10);
        }
    }
    assert!(*passed.lock() < 2 * 8 * LENGTH as usize, "{passed:?}");
}

/// Counts the calls that read a copy.
struct Seeking(MapCopy, Arc<Mutex<u32>>);

/// Counts the slice's reads of its copy from now on.
pub(crate) fn count_seeks<V>(slice: &mut Slice<V>, copy: &MapCopy) -> Arc<Mutex<u32>> {
    let seeks = Arc::default();
    slice.copy = Some(Box::new(Seeking(copy.clone(), Arc::clone(&seeks))));
    seeks
}

impl LocalCopy for Seeking {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, BoxError> {
        *self.1.lock() += 1;
        self.0.get(key)
    }
    fn scan(
        &self,
        start: &[u8],
        end: Option<&[u8]>,
        limit: usize,
    ) -> Result<Vec<EncodedEntry>, BoxError> {
        *self.1.lock() += 1;
        self.0.scan(start, end, limit)
    }
}

#[test]
fn a_spilled_queue_is_read_a_page_at_a_time() {
    const LENGTH: u32 = 10_000;
    let (mut slice, copy) = spilled((0..LENGTH).map(|n| entry(1, n)));
    let seeks = count_seeks(&mut slice, &copy);
    for n in 0..LENGTH {
        let (key, first) = slice.scan(&[1]).next().unwrap();
        assert!(first == n && slice.put(&key, None));
        if n % 2000 == 0 {
            spill(&mut slice, &copy, 8 << 10);
        }
    }
    assert!(slice.scan(&[1]).next().is_none());
    assert!(*seeks.lock() < LENGTH / 50, "{seeks:?}");
}

#[test]
fn looking_at_the_front_of_a_queue_brings_little_into_memory() {
    let (mut slice, _) = spilled((0..1000).map(|n| entry(1, n)));
    for _ in 0..20 {
        assert!(slice.scan(&[1]).map(|(_, n)| n).eq(0..1000));
    }
    assert_eq!(slice.entries.len(), 1);
}

#[test]
fn a_large_map_is_cleared_without_coming_into_memory() {
    let (mut slice, copy) = spilled((0..20_000).map(|n| entry(1, n)).chain([entry(2, 7)]));
    let mut changelog = copy.0.lock().clone();
    slice.delete_all(&[1]);
    slice.put(&entry(1, 9000).0, Some(1));
    assert!(slice.entries.len() <= MIN_WIPED + 1, "{}", slice.entries.len());
    slice.seal(&mut writer(&mut changelog)).unwrap();
    slice.confirm();
    assert!(changelog.keys().eq([&entry(1, 9000).0, &entry(2, 7).0]));
    assert!(slice.scan(&[]).map(|(_, n)| n).eq([1, 7]));
    save(&mut slice, &copy, &changelog);
}

#[test]
fn deleted_keys_give_their_memory_back() {
    let mut slice = Slice::<u32>::new(Format::default());
    let mut peak = 0;
    for round in 0..100u32 {
        for key in 0..500 {
            slice.put(&(round * 500 + key).to_be_bytes(), Some(key));
            slice.put(&(round * 500 + key).wrapping_sub(500).to_be_bytes(), None);
        }
        commit(&mut slice);
        peak = peak.max(slice.entries.len());
    }
    assert!(peak <= 2000, "{peak} entries for 500 live keys");
}

#[test]
fn an_unreadable_local_copy_is_reported() {
    struct Broken;
    impl LocalCopy for Broken {
        fn get(&self, _: &[u8]) -> Result<Option<Vec<u8>>, BoxError> {
            Err("bad sector".into())
        }
        fn scan(
            &self,
            _: &[u8],
            _: Option<&[u8]>,
            _: usize,
        ) -> Result<Vec<EncodedEntry>, BoxError> {
            Err("bad sector".into())
        }
    }
    let mut slice = Slice::<u32>::new(Format::default());
    slice.attach(Box::new(Broken));
    slice.get(b"key");
    assert_eq!(slice.take_failure().unwrap().to_string(), "bad sector");
    assert_eq!(slice.scan(b"other").count(), 0);
    assert_eq!(slice.take_failure().unwrap().cause(), crate::error::Cause::LocalCopy);
}

#[test]
fn values_survive_reordered_and_added_fields() {
    #[derive(Clone, serde::Serialize, serde::Deserialize)]
    struct Old {
        debit: u32,
        credit: u32,
    }
    #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
    struct New {
        #[serde(default)]
        fee: u32,
        credit: u32,
        debit: u32,
    }
    let mut bytes = Vec::new();
    Format::default().encode(&Old { debit: 1, credit: 2 }, UNTIMED, &mut bytes).unwrap();
    assert_eq!(bytes, b"\0\x82\xa5debit\x01\xa6credit\x02");
    assert_eq!(
        Format::default().decode::<New>(&bytes).unwrap(),
        New { fee: 0, credit: 2, debit: 1 }
    );
    assert!(
        Format::default().decode::<u64>(&bytes).unwrap_err().to_string().contains("is not a `u64`")
    );
}
