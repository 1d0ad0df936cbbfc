//! What the simulated disk tells of the faults that it has had.

/// A fault that was due, and has happened.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Strike {
    /// What happened.
    pub fault: DiskFault,
    /// The file or directory of the operation that it hit.
    pub path: String,
}

/// What can happen to one operation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DiskFault {
    /// It fails, and so does all that follows.
    Power,
    /// A write fails part-way.
    Write,
    /// A sync fails.
    Sync,
}

/// What became of unsynced changes, in power cuts and failed syncs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Losses {
    /// Writes of which nothing was kept.
    pub dropped_writes: u64,
    /// Writes of which a part was kept.
    pub torn_writes: u64,
    /// Writes that were kept, in a file where an earlier one was not.
    pub reordered_writes: u64,
    /// Creations, renames and removals that were undone.
    pub dropped_names: u64,
    /// Those that were kept where an earlier one was not.
    pub reordered_names: u64,
}
