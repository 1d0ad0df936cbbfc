use std::fs;
use std::io::Write;

use fastrand::Rng;

use super::ceiling::Ceiling;
use super::keys::LONG_KEY_BYTES;
use super::*;
use crate::state::Changes;
use crate::state::tests::*;

const CACHE: usize = 1 << 20;

fn files_in(dir: &Path) -> Vec<PathBuf> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

#[test]
fn slices_follow_a_model_with_and_without_threads_and_with_long_keys() {
    follows_a_model(1, 0, |dir| Lsm::open(dir, CACHE, 2).unwrap());
    follows_a_model(2, LONG_KEY_BYTES - 2, |dir| Lsm::open(dir, CACHE, 0).unwrap());
    keeps_house(|dir| Lsm::open(dir, CACHE, 2));
}

#[test]
fn replaced_values_give_their_disk_back() {
    let (dir, rng) = (tempfile::tempdir().unwrap(), &mut Rng::with_seed(1));
    let mut slice = Lsm::open(dir.path(), CACHE, 0).unwrap().slice("s").unwrap();
    let mut model = Model::new();
    for round in 0..60 {
        let mut changes = Changes::default();
        for key in (0..2000u16).filter(|_| rng.u8(..8) == 0) {
            changes.push(&key.to_be_bytes(), Some(&[round; 1500]));
            model.insert(key.to_be_bytes().into(), vec![round; 1500]);
        }
        slice.apply(changes, at(round.into())).unwrap();
    }
    assert!(slice.scan(b"", None, usize::MAX).unwrap().into_iter().eq(model));
    let bytes: u64 = files_in(dir.path()).iter().map(|it| it.metadata().unwrap().len()).sum();
    assert!(bytes < 9_000_000, "{bytes} bytes for 3 MB, of 22 MB written");
}

#[test]
fn a_key_after_all_others_is_not_looked_for() {
    let dir = tempfile::tempdir().unwrap();
    let db = Lsm::open(dir.path(), CACHE, 0).unwrap();
    for key in [b"b", b"c", b"a"] {
        db.slice("s").unwrap().apply(one(key, b"1"), at(1)).unwrap();
    }
    let (mut slice, cached_bytes) = (db.slice("s").unwrap(), db.cached_bytes());
    assert_eq!((slice.get(b"d").unwrap(), slice.scan(b"d", None, 1).unwrap()), (None, vec![]));
    assert_eq!(db.cached_bytes(), cached_bytes);
    assert!(slice.get(b"c").unwrap().is_some() && db.cached_bytes() > cached_bytes);
}

#[test]
fn a_tree_that_has_a_position_and_no_ceiling_keeps_all_its_keys() {
    let dir = tempfile::tempdir().unwrap();
    let db = Lsm::open(dir.path(), CACHE, 0).unwrap();
    let (tree, none) = (tree::Tree::open(&db.0, &db.folder_of("s")).unwrap(), Ceiling::decode(&[]));
    assert!(none.encode().is_empty());
    tree.write(&one(b"z", b"1"), at(1).zip(Some(none))).unwrap();
    drop(tree);
    for offset in 1..3 {
        let mut slice = db.slice("s").unwrap();
        assert_eq!((slice.opened_at(), slice.get(b"z").unwrap()), (at(offset), Some(b"1".into())));
        slice.apply(one(b"a", b"2"), at(offset + 1)).unwrap();
    }
}

/// Emptying the file first would make ext4 sync it.
fn overwrite(path: &Path, bytes: &[u8]) -> std::io::Result<()> {
    let mut file = File::options().write(true).create(true).truncate(false).open(path)?;
    file.write_all(bytes).and_then(|()| file.set_len(bytes.len() as u64))
}

/// The slice is refused, or a read fails, or it is right. Says whether the damage was noticed.
fn is_noticed(db: &Lsm, model: &Model, case: &str) -> bool {
    let mut slice = db.slice("s").unwrap();
    if slice.opened_at().is_none() {
        return true;
    }
    assert_eq!(slice.opened_at(), at(1), "{case}");
    let scanned = slice.scan(b"", None, usize::MAX);
    let scanned = scanned.map(|found| assert!(found.into_iter().eq(model.clone()), "{case}"));
    let get =
        |(key, value)| slice.get(key).map(|it| assert_eq!(it.as_ref(), Some(value), "{case}"));
    let keys = model.iter().map(|(key, value)| (&key[..], value));
    keys.map(get).chain([scanned]).filter(Result::is_err).count() > 0
}

#[test]
fn no_flipped_byte_and_no_lost_or_cut_file_gives_a_wrong_answer() {
    let dir = tempfile::tempdir().unwrap();
    let db = Lsm::open(dir.path(), CACHE, 0).unwrap();
    let (rng, mut model) = (&mut Rng::with_seed(3), Model::new());
    for offset in 0..2 {
        let changes = random_changes(rng, 40, 0, &mut model);
        db.slice("s").unwrap().apply(changes, at(offset)).unwrap();
    }
    assert!(!is_noticed(&db, &model, "undamaged") && model.len() > 3);
    let files = files_in(&db.folder_of("s"));
    let files: Vec<_> = files.iter().map(|path| (path, fs::read(path).unwrap())).collect();
    let (mut cases, mut noticed) = (0, 0);
    for (path, whole) in &files {
        let flipped = (0..whole.len()).map(|at| {
            let mut bytes = whole.clone();
            bytes[at] ^= [0x80, 0x01][rng.usize(..2)] | if at % 2 == 0 { 0xfe } else { 0 };
            Some(bytes)
        });
        let cut = [0, 1, whole.len() / 2, whole.len() - 2].map(|len| Some(whole[..len].to_vec()));
        for (case, damaged) in flipped.chain(cut).chain([None]).enumerate() {
            damaged.map_or_else(|| fs::remove_file(path), |bytes| overwrite(path, &bytes)).unwrap();
            noticed += usize::from(is_noticed(&db, &model, &format!("{path:?}, case {case}")));
            cases += 1;
            overwrite(path, whole).unwrap();
        }
    }
    assert!(noticed > cases * 9 / 10, "{noticed} of {cases}");
}

#[test]
fn a_table_that_a_crash_cut_short_does_not_cost_the_slice() {
    let dir = tempfile::tempdir().unwrap();
    let db = Lsm::open(dir.path(), CACHE, 0).unwrap();
    db.slice("s").unwrap().apply(one(b"a", b"1"), at(1)).unwrap();
    fs::write(db.folder_of("s").join("tables/1"), "half a table").unwrap();
    let mut slice = db.slice("s").unwrap();
    assert_eq!(slice.opened_at(), at(1));
    slice.apply(one(b"a", b"2"), at(2)).unwrap();
    assert_eq!(slice.get(b"a").unwrap().unwrap(), b"2");
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_named_and_leaves_the_earlier_position() {
    for threads in [0, 1] {
        let dir = tempfile::tempdir().unwrap();
        let db = Lsm::open(dir.path(), CACHE, threads).unwrap();
        db.slice("s").unwrap().apply(one(b"a", b"1"), at(1)).unwrap();
        let mut slice = db.slice("s").unwrap();
        let next_lists = (1..5).map(|number| db.folder_of("s").join(format!("v{number}")));
        let next_lists: Vec<_> = next_lists.filter(|path| !path.exists()).collect();
        next_lists.iter().for_each(|it| std::os::unix::fs::symlink("/dev/full", it).unwrap());
        let written = slice.apply(one(b"a", b"2"), at(2)).and_then(|()| slice.settle());
        assert!(matches!(written, Err(StateError::Full { .. })), "{written:?}");

        next_lists.iter().for_each(|path| fs::remove_file(path).unwrap());
        assert!(slice.apply(one(b"b", b"3"), at(3)).is_err() && slice.get(b"a").is_err());
        drop(slice);
        let mut slice = db.slice("s").unwrap();
        assert_eq!((slice.opened_at(), slice.get(b"a").unwrap()), (at(1), Some(b"1".into())));
    }
}
