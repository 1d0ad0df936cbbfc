//! Who one of a job's instances is.

use std::fs::{self, File, TryLockError};
use std::io::{self, Read, Write};
use std::path::Path;

use crate::settings::Settings;
use crate::{Error, ErrorKind};

const ID_DIGITS: usize = 16;
const STANDBY_PREFIX: &str = "standby.";

pub(crate) struct Instance {
    /// Ends its transactional id, and names it in its group.
    pub id: String,
    /// What others call it when they send a query its way.
    pub name: String,
    /// The file that holds the id, locked. With one, a restart is the same instance: it aborts its own open
    /// transaction and takes its shards back without a rebalance.
    file: Option<File>,
    is_standby: bool,
}

impl Instance {
    pub fn open(job: &str, settings: &Settings) -> Result<Self, Error> {
        let mut id = format!("{:016x}", fastrand::u64(..));
        let file = settings.state_dir.as_ref().map(|dir| {
            let path = dir.join(format!("{job}.instance"));
            keep(&path, &mut id).map_err(|error| {
                Error::new(ErrorKind::LocalState, format!("cannot use {}: {error}", path.display()))
            })
        });
        let file = file.transpose()?;
        Ok(Self {
            name: settings.instance_name.clone().unwrap_or_else(|| id.clone()),
            id,
            file,
            is_standby: settings.is_standby,
        })
    }

    /// Its name in the group, if it outlives the process or must tell itself from others there.
    pub fn static_id(&self) -> Option<&str> {
        (self.file.is_some() || self.is_standby).then_some(&self.id)
    }

    /// Its name as a member that waits for the others to go.
    pub fn standby_id(&self) -> String {
        format!("{STANDBY_PREFIX}{}", self.id)
    }

    /// The id of the instance behind a member's name, and whether that member gets shards.
    pub fn of_member(name: &str) -> (&str, bool) {
        name.strip_prefix(STANDBY_PREFIX).map_or((name, true), |id| (id, false))
    }

    /// Whether a member of the group with this name is this instance, or its last run.
    pub fn is_named(&self, name: Option<&str>) -> bool {
        name.is_some_and(|name| Self::of_member(name).0 == self.id)
    }

    /// Whether it is another instance, and one that gets shards.
    pub fn is_other_worker(&self, name: Option<&str>) -> bool {
        !self.is_named(name) && !name.is_some_and(|name| name.starts_with(STANDBY_PREFIX))
    }

    /// Lets another process, or another start in this one, be this instance.
    pub fn release(&self) {
        // Closing the file would unlock it too, but handles to the stopped job may keep it open.
        self.file.iter().for_each(|file| _ = file.unlock());
    }
}

/// Reads the id that the file holds, or else stores this one. A new id costs only a rebalance.
fn keep(path: &Path, id: &mut String) -> io::Result<File> {
    fs::create_dir_all(path.parent().unwrap_or(path))?;
    let mut file = File::options().read(true).append(true).create(true).open(path)?;
    file.try_lock().map_err(|error| match error {
        TryLockError::WouldBlock => {
            io::Error::other("another instance has it; give each its own data directory")
        }
        TryLockError::Error(error) => error,
    })?;
    let mut stored = Vec::new();
    (&file).take(ID_DIGITS as u64 + 1).read_to_end(&mut stored)?;
    if stored.len() == ID_DIGITS && stored.iter().all(u8::is_ascii_hexdigit) {
        *id = String::from_utf8_lossy(&stored).into();
    } else {
        file.set_len(0)?;
        file.write_all(id.as_bytes())?;
        file.sync_all()?;
    }
    Ok(file)
}
