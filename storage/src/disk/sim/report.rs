//! The simulated disk's faults, and what it tells of those that it has had.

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

/// How a write fails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum WriteFailure {
    /// It finds no room, and the next does.
    #[default]
    NoRoom,
    /// It finds no room, and no file can grow until the faults are cleared or the process ends.
    Full,
    /// The device reports an error.
    Error,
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
