//! The kinds of file that a fault of the disk can be aimed at.

/// A kind of file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    /// The journal.
    Journal,
    /// A segment as it was first written, an index, or their directory.
    Segment,
    /// A segment that compaction writes or has written.
    Compacted,
    /// One of the two snapshots.
    Snapshot,
    /// The manifest, or the next one.
    Manifest,
    /// The data directory itself, or its lock.
    Directory,
}

impl Place {
    pub(super) fn of(path: &str) -> Self {
        // A compacted segment has its revision behind its base offset.
        let has_revision = path.rsplit('.').nth(1).is_some_and(|offset| offset.contains('-'));
        match path {
            _ if path.ends_with(".log") && has_revision => Self::Compacted,
            _ if path.starts_with("segments") => Self::Segment,
            _ if path.starts_with("semel.journal") => Self::Journal,
            _ if path.starts_with("semel.snapshot") => Self::Snapshot,
            _ if path.starts_with("semel.manifest") => Self::Manifest,
            _ => Self::Directory,
        }
    }

    pub(super) fn fault_name(self) -> &'static str {
        match self {
            Self::Journal => "fault in the journal",
            Self::Segment => "fault in a segment",
            Self::Compacted => "fault in a compacted segment",
            Self::Snapshot => "fault in a snapshot",
            Self::Manifest => "fault in the manifest",
            Self::Directory => "fault in the data directory",
        }
    }
}
