use std::fs::{self, File, TryLockError};
use std::path::Path;

use super::StateError;

/// Creates and locks a directory. That tells one in use, which must be left alone, from a broken one.
pub(super) fn lock(dir: &Path) -> Result<File, StateError> {
    let io = |source| StateError::io(dir, source);
    fs::create_dir_all(dir).map_err(io)?;
    let file = File::create(dir.join("lock")).map_err(io)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(StateError::Locked { dir: dir.into() }),
        Err(TryLockError::Error(source)) => Err(io(source)),
    }
}
