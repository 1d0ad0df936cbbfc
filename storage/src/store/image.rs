//! The directory at one checkpoint, held still while it is copied to a replica.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{OwnerState, Store};
use crate::log::{Extent, LogId, LogSpec, WholeSegment};
use crate::replica::Link;

/// All of a directory but the contents of its segments.
#[derive(Serialize, Deserialize)]
pub(crate) struct Outline {
    pub link: Link,
    /// Each with its start offset.
    pub logs: Vec<(LogSpec, i64, Vec<Extent>)>,
    pub catalog: Vec<u8>,
    pub snapshot: Vec<u8>,
}

/// A directory at one instant. The store removes no file while this lives.
pub struct Image {
    pub(crate) outline: Outline,
    pub(crate) segments: BTreeMap<(LogId, i64, u64), WholeSegment>,
    _pin: Arc<()>,
}

impl Outline {
    /// The id and size of each segment that has a file.
    pub fn segments(&self) -> impl Iterator<Item = ((LogId, i64, u64), u64)> {
        self.logs.iter().flat_map(|(spec, _, extents)| {
            let filled = extents.iter().filter(|it| it.size > 0);
            filled.map(|it| ((spec.id, it.base_offset, it.revision), it.size))
        })
    }

    pub fn has_plain_names(&self) -> bool {
        self.logs.iter().all(|(spec, ..)| spec.has_plain_name())
    }
}

impl Image {
    /// The size of its segments.
    pub fn bytes(&self) -> u64 {
        self.outline.segments().map(|(_, size)| size).sum()
    }

    /// Lets the store remove files again.
    pub(crate) fn into_outline(self) -> Outline {
        self.outline
    }
}

impl Store {
    /// The directory as of the checkpoint that has just been taken with `owner`.
    ///
    /// # Panics
    /// If the directory has no replica.
    pub fn image(&self, OwnerState { catalog, snapshot }: OwnerState) -> Image {
        let link = self.link.expect("only a replica takes images").as_ahead(false);
        let segments = self.logs.iter().flat_map(|(id, log)| {
            let named =
                |it: WholeSegment| ((*id, it.extent().base_offset, it.extent().revision), it);
            log.whole_segments().into_iter().map(named)
        });
        let outline =
            Outline { link, logs: self.manifest(false, Vec::new()).logs, catalog, snapshot };
        Image { outline, segments: segments.collect(), _pin: self.pin.clone() }
    }

    /// Whether there are files to remove that no image needs.
    pub(super) fn can_remove_garbage(&self) -> bool {
        !self.garbage.is_empty() && Arc::strong_count(&self.pin) == 1
    }
}

#[test]
fn no_file_is_removed_while_an_image_lives() {
    use super::{Group, Recovery, StoreConfig};
    use crate::batch::{Marker, RecordBatch};
    use crate::disk::SimDisk;

    let (disk, owner) = (SimDisk::new(1), || OwnerState { catalog: vec![], snapshot: vec![] });
    let config =
        StoreConfig { bulk_bytes: 1, journal_bytes: 1024, max_segment_bytes: 1024, seed: 1 };
    let mut recovery = Recovery::begin(Arc::new(disk.clone()), config).unwrap();
    recovery.set_link(Some(Link::start(1)));
    let mut store = recovery.finish(owner()).unwrap();
    let (mut creation, mut deletion) = (Group::default(), Group::default());
    creation.create_log(LogSpec { id: LogId(0), name: "t".into(), segment_bytes: 1024 });
    creation.append(LogId(0), RecordBatch::new_marker(Marker::Commit, 1, 0, 0));
    deletion.drop_log(LogId(0));
    let has_segment = || disk.files().iter().any(|(path, _)| path.ends_with(".log"));

    store.commit(&creation).and_then(|()| store.checkpoint(owner())).unwrap();
    let image = store.image(owner());
    store.commit(&deletion).and_then(|()| store.checkpoint(owner())).unwrap();
    assert!(has_segment() && !store.checkpoint_is_due());
    drop(image);
    assert!(store.checkpoint_is_due());
    store.checkpoint(owner()).unwrap();
    assert!(!has_segment());
}
