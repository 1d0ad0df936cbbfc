use std::collections::BTreeMap;

use fastrand::Rng;

use super::*;
use crate::state::tests::*;

const CACHE: usize = 1 << 20;

fn slice_in(dir: &Path) -> Box<dyn StateSlice> {
    Sled::open(dir, CACHE).unwrap().slice("s").unwrap()
}

#[test]
fn slices_follow_a_model() {
    follows_a_model(1, 100, |dir| Sled::open(dir, CACHE).unwrap());
    keeps_house(|dir| Sled::open(dir, CACHE));
}

#[test]
fn a_value_under_the_wrong_key_is_an_error() {
    let dir = tempfile::tempdir().unwrap();
    let db = Sled::open(dir.path(), CACHE).unwrap();
    let mut slice = db.slice("s").unwrap();
    slice.apply(one(b"a", b"1"), at(1)).unwrap();
    slice.apply(one(b"b", b"2"), at(2)).unwrap();
    db.with(|sled| {
        let entries = sled.iter().collect::<Result<Vec<_>, _>>()?;
        sled.insert(&entries[1].0, &entries[2].1)
    })
    .unwrap();
    assert!(matches!(slice.get(b"a"), Err(StateError::Damaged { .. })));
    assert!(matches!(slice.scan(b"", None, 9), Err(StateError::Damaged { .. })));
}

#[test]
fn a_lost_write_leaves_the_slice_without_a_position() {
    let dir = tempfile::tempdir().unwrap();
    let db = Sled::open(dir.path(), CACHE).unwrap();
    db.slice("s").unwrap().apply(one(b"a", b"old"), at(1)).unwrap();
    let (key, stale) = db.with(|sled| sled.last()).unwrap().unwrap();
    db.slice("s").unwrap().apply(one(b"a", b"new"), at(2)).unwrap();
    db.with(|sled| sled.insert(key, stale)).unwrap();
    drop(db);

    let mut slice = slice_in(dir.path());
    assert_eq!(slice.opened_at(), None);
    slice.clear().unwrap();
    slice.apply(one(b"a", b"new"), at(2)).unwrap();
    drop(slice);
    assert_eq!(slice_in(dir.path()).opened_at(), at(2));
}

#[test]
fn a_broken_directory_is_wiped() {
    let dir = tempfile::tempdir().unwrap();
    let mut slice = slice_in(dir.path());
    slice.apply(one(b"a", b"1"), at(1)).unwrap();
    drop(slice);

    fs::write(dir.path().join(FORMAT_FOLDER).join("conf"), "this is no configuration").unwrap();
    fs::write(dir.path().join("bystander"), "kept").unwrap();
    let mut slice = slice_in(dir.path());
    assert_eq!((slice.opened_at(), slice.get(b"a").unwrap()), (None, None));
    assert!(dir.path().join("bystander").exists());
}

#[test]
fn a_flipped_byte_never_gives_entries_that_disagree_with_the_position() {
    const ROUNDS: u32 = 6_000;
    let entry =
        |round: u32| ((round % 3_000).to_be_bytes().to_vec(), vec![(round / 30) as u8; 400]);
    let original = tempfile::tempdir().unwrap();
    let db = Sled::open(original.path(), CACHE).unwrap();
    let mut slice = db.slice("s").unwrap();
    for first in (0..ROUNDS).step_by(30) {
        let mut changes = crate::state::Changes::default();
        (first..first + 30).map(entry).for_each(|(key, value)| changes.push(&key, Some(&value)));
        slice.apply(changes, at(i64::from(first) + 30)).unwrap();
    }

    for seed in 0..12 {
        let dir = tempfile::tempdir().unwrap();
        let folder = dir.path().join(FORMAT_FOLDER);
        copy_folder(&original.path().join(FORMAT_FOLDER), &folder);
        let mut file = fs::read(folder.join("db")).unwrap();
        let index = Rng::with_seed(seed).usize(..file.len());
        file[index] ^= 0x10;
        fs::write(folder.join("db"), file).unwrap();

        let mut slice = slice_in(dir.path());
        if let (Some(position), Ok(found)) = (slice.opened_at(), slice.scan(b"", None, usize::MAX))
        {
            let expected: BTreeMap<_, _> = (0..position.offset as u32).map(entry).collect();
            assert!(found.into_iter().eq(expected), "seed {seed}");
        }
    }
}

fn copy_folder(from: &std::path::Path, to: &std::path::Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        if entry.path().is_dir() {
            copy_folder(&entry.path(), &target);
        } else {
            fs::copy(entry.path(), target).unwrap();
        }
    }
}
