//! What every store must do.

use std::collections::BTreeMap;
use std::path::Path;

use fastrand::Rng;

use super::*;

pub(super) type Model = BTreeMap<Vec<u8>, Vec<u8>>;

pub(super) fn at(offset: i64) -> Option<Position> {
    Some(Position { incarnation: u128::MAX - 1, offset, as_of_ms: 0 })
}

pub(super) fn one(key: &[u8], value: &[u8]) -> Changes {
    let mut changes = Changes::default();
    changes.push(key, Some(value));
    changes
}

/// Keys that often meet, and are often prefixes of one another. Some start with `stem` bytes more.
fn random_key(rng: &mut Rng, stem: usize) -> Vec<u8> {
    let mut key = vec![1; if rng.u8(..6) == 0 { stem } else { 0 }];
    key.extend((0..rng.usize(..5)).map(|_| [0, 1, 2, 255][rng.usize(..4)]));
    key
}

/// Up to `most` changes, which the model gets too.
pub(super) fn random_changes(
    rng: &mut Rng,
    most: usize,
    stem: usize,
    model: &mut Model,
) -> Changes {
    let mut keys: Vec<_> = (0..rng.usize(..=most)).map(|_| random_key(rng, stem)).collect();
    keys.sort();
    keys.dedup();
    let mut changes = Changes::default();
    for key in keys {
        let value = (rng.u8(..3) > 0).then(|| vec![rng.u8(..); rng.usize(..20)]);
        changes.push(&key, value.as_deref());
        match value {
            Some(value) => model.insert(key, value),
            None => model.remove(&key),
        };
    }
    changes
}

fn check_reads(rng: &mut Rng, stem: usize, slice: &mut dyn StateSlice, model: &Model) {
    for _ in 0..4 {
        let start = random_key(rng, stem);
        assert_eq!(slice.get(&start).unwrap().as_ref(), model.get(&start));
        let (end, limit) = (rng.bool().then(|| random_key(rng, stem)), rng.usize(..25));
        let expected = (model.range(start.clone()..))
            .take_while(|(key, _)| end.as_ref().is_none_or(|end| *key < end))
            .take(limit);
        let found = slice.scan(&start, end.as_deref(), limit).unwrap();
        assert!(found.iter().map(|(key, value)| (key, value)).eq(expected));
    }
}

/// Slices behave like separate ordered maps, across reopening.
pub(super) fn follows_a_model<D: StateDb>(seed: u64, stem: usize, open: impl Fn(&Path) -> D) {
    let (rng, dir) = (&mut Rng::with_seed(seed), tempfile::tempdir().unwrap());
    let mut models = ["a", "A", "a/"].map(|name| (name, Model::new(), None));
    for _ in 0..3 {
        let db = open(dir.path());
        let mut slices = models.each_ref().map(|(name, ..)| db.slice(name).unwrap());
        assert!(slices.iter().map(|it| it.opened_at()).eq(models.iter().map(|it| it.2)));
        for offset in 0..40 {
            let index = rng.usize(..slices.len());
            let (slice, (_, model, position)) = (&mut *slices[index], &mut models[index]);
            if rng.u8(..30) == 0 {
                slice.clear().unwrap();
                (*model, *position) = (Model::new(), None);
            } else {
                *position = at(offset).filter(|_| rng.u8(..5) > 0);
                slice.apply(random_changes(rng, 30, stem, model), *position).unwrap();
            }
            check_reads(rng, stem, slice, model);
        }
    }
}

/// Only the named slices are kept, and only one user has the directory.
pub(super) fn keeps_house<D: StateDb>(open: impl Fn(&Path) -> Result<D, StateError>) {
    let dir = tempfile::tempdir().unwrap();
    let db = open(dir.path()).unwrap();
    for name in ["kept", "dropped"] {
        db.slice(name).unwrap().apply(one(b"a", b"1"), at(1)).unwrap();
    }
    db.retain(&["kept".into()]).unwrap();
    let slices = ["kept", "dropped"].map(|name| db.slice(name).unwrap());
    assert_eq!(slices.each_ref().map(|slice| slice.opened_at()), [at(1), None]);
    drop(db);
    assert!(matches!(open(dir.path()), Err(StateError::Locked { .. })));
    drop(slices);
    assert_eq!(open(dir.path()).unwrap().slice("kept").unwrap().opened_at(), at(1));
}
