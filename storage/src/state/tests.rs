use std::collections::BTreeMap;
use std::fs;

use fastrand::Rng;

use super::db::FORMAT_FOLDER;
use super::*;

const CACHE: usize = 1 << 20;

fn at(offset: i64) -> Option<Position> {
    Some(Position { incarnation: u128::MAX - 1, offset, as_of_ms: 0 })
}

fn put(slice: &StateSlice, key: &[u8], value: &[u8], offset: i64) {
    slice.apply([(key, Some(value))], at(offset)).unwrap();
}

#[test]
fn slices_behave_like_separate_ordered_maps_across_reopening() {
    let dir = tempfile::tempdir().unwrap();
    let rng = &mut Rng::with_seed(1);
    let bytes = |rng: &mut Rng| -> Vec<u8> {
        (0..rng.usize(..3)).map(|_| [0, 1, 2, 255][rng.usize(..4)]).collect()
    };
    let mut models = ["", "a", "a\u{1}", "b"].map(|name| (name, BTreeMap::new(), None));
    for _ in 0..4 {
        let db = StateDb::open(dir.path(), CACHE).unwrap();
        for offset in 0..200 {
            let (name, model, position) = &mut models[rng.usize(..4)];
            let slice = db.slice(name);
            assert_eq!(slice.position().unwrap(), *position);
            let (key, limit) = (bytes(rng), rng.usize(..25));
            assert_eq!(slice.get(&key).unwrap().as_ref(), model.get(&key));
            let expected: Vec<_> = model
                .clone()
                .split_off(&key)
                .into_iter()
                .take(limit)
                .collect::<Vec<(_, Vec<u8>)>>();
            assert_eq!(slice.scan(&key, limit).unwrap(), expected);

            if rng.u8(..30) == 0 {
                slice.clear().unwrap();
                (*model, *position) = (BTreeMap::new(), None);
                continue;
            }
            let changes: Vec<_> =
                (0..rng.usize(..6)).map(|_| (bytes(rng), rng.bool().then(|| bytes(rng)))).collect();
            *position = at(offset).filter(|_| rng.u8(..5) > 0);
            slice.apply(changes.iter().map(|(k, v)| (&k[..], v.as_deref())), *position).unwrap();
            for (key, value) in changes {
                match value {
                    Some(value) => model.insert(key, value),
                    None => model.remove(&key),
                };
            }
        }
        db.flush().unwrap();
    }
}

#[test]
fn clearing_removes_more_than_one_chunk() {
    let dir = tempfile::tempdir().unwrap();
    let slice = StateDb::open(dir.path(), 0).unwrap().slice("s");
    let keys: Vec<_> = (0..5_000u32).map(u32::to_be_bytes).collect();
    slice.apply(keys.iter().map(|key| (&key[..], Some(&key[..]))), at(1)).unwrap();
    slice.clear().unwrap();
    assert_eq!((slice.position().unwrap(), slice.scan(b"", 1).unwrap()), (None, vec![]));
}

#[test]
fn a_value_under_the_wrong_key_is_an_error() {
    let dir = tempfile::tempdir().unwrap();
    let db = StateDb::open(dir.path(), CACHE).unwrap();
    let slice = db.slice("s");
    put(&slice, b"a", b"1", 1);
    put(&slice, b"b", b"2", 2);
    db.with(|sled| {
        let entries = sled.iter().collect::<Result<Vec<_>, _>>()?;
        sled.insert(&entries[1].0, &entries[2].1)
    })
    .unwrap();
    assert!(matches!(slice.get(b"a"), Err(StateError::Damaged { .. })));
    assert!(matches!(slice.scan(b"", 9), Err(StateError::Damaged { .. })));
}

#[test]
fn a_lost_write_leaves_the_slice_without_a_position() {
    let dir = tempfile::tempdir().unwrap();
    let db = StateDb::open(dir.path(), CACHE).unwrap();
    put(&db.slice("s"), b"a", b"old", 1);
    let (key, stale) = db.with(|sled| sled.last()).unwrap().unwrap();
    put(&db.slice("s"), b"a", b"new", 2);
    db.with(|sled| sled.insert(key, stale)).unwrap();
    drop(db);

    let slice = StateDb::open(dir.path(), CACHE).unwrap().slice("s");
    assert_eq!(slice.position().unwrap(), None);
    slice.clear().unwrap();
    put(&slice, b"a", b"new", 2);
    assert_eq!(slice.position().unwrap(), at(2));
}

#[test]
fn a_directory_in_use_is_refused_and_a_broken_one_is_wiped() {
    let dir = tempfile::tempdir().unwrap();
    let slice = StateDb::open(dir.path(), CACHE).unwrap().slice("s");
    put(&slice, b"a", b"1", 1);
    assert!(matches!(StateDb::open(dir.path(), CACHE), Err(StateError::Locked { .. })));
    drop(slice);
    assert_eq!(StateDb::open(dir.path(), CACHE).unwrap().slice("s").position().unwrap(), at(1));

    fs::write(dir.path().join(FORMAT_FOLDER).join("conf"), "this is no configuration").unwrap();
    fs::write(dir.path().join("bystander"), "kept").unwrap();
    let slice = StateDb::open(dir.path(), CACHE).unwrap().slice("s");
    assert_eq!((slice.position().unwrap(), slice.get(b"a").unwrap()), (None, None));
    assert!(dir.path().join("bystander").exists());
}

#[test]
fn a_flipped_byte_never_gives_entries_that_disagree_with_the_position() {
    const ROUNDS: u32 = 6_000;
    let entry =
        |round: u32| ((round % 3_000).to_be_bytes().to_vec(), vec![(round / 30) as u8; 400]);
    let original = tempfile::tempdir().unwrap();
    let db = StateDb::open(original.path(), CACHE).unwrap();
    for round in 0..ROUNDS {
        let (key, value) = entry(round);
        put(&db.slice("s"), &key, &value, i64::from(round) + 1);
    }
    db.flush().unwrap();

    for seed in 0..12 {
        let dir = tempfile::tempdir().unwrap();
        let folder = dir.path().join(FORMAT_FOLDER);
        copy_folder(&original.path().join(FORMAT_FOLDER), &folder);
        let mut file = fs::read(folder.join("db")).unwrap();
        let index = Rng::with_seed(seed).usize(..file.len());
        file[index] ^= 0x10;
        fs::write(folder.join("db"), file).unwrap();

        let slice = StateDb::open(dir.path(), CACHE).unwrap().slice("s");
        if let (Ok(Some(position)), Ok(found)) = (slice.position(), slice.scan(b"", usize::MAX)) {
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
