//! What recovery can do about damage, when it is asked to.

use super::Recovery;
use crate::error::{Damage, Doing, Result};

const COPY_BYTES: u64 = 1 << 20;

impl Recovery {
    /// Copies the damaged files into a new directory inside this one, and gives its name.
    pub fn set_aside<'a>(&self, damage: impl IntoIterator<Item = &'a Damage>) -> Result<String> {
        let (disk, dir) = (&*self.store.disk, format!("damaged-{}", self.generation()));
        disk.create_dir(&dir).doing("create", disk, &dir)?;
        let mut paths: Vec<_> = damage.into_iter().map(|it| &it.name).collect();
        paths.dedup();
        for path in paths {
            let Ok(file) = disk.open(path) else { continue };
            let copy_path = format!("{dir}/{}", path.rsplit('/').next().unwrap_or(path));
            let copy = disk.open_writable(&copy_path).doing("create", disk, &copy_path)?;
            let size = file.size().doing("read", disk, path)?;
            for position in (0..size).step_by(COPY_BYTES as usize) {
                let mut bytes = vec![0; COPY_BYTES.min(size - position) as usize];
                // What the disk cannot read is lost to the copy too.
                let _ = file.read_at(&mut bytes, position);
                copy.write_at(&bytes, position).doing("write", disk, &copy_path)?;
            }
            copy.sync().doing("sync", disk, &copy_path)?;
        }
        [&dir, ""].iter().try_for_each(|dir| disk.sync_dir(dir).doing("sync", disk, dir))?;
        Ok(dir)
    }

    /// Removes a damaged snapshot or index, which is rebuilt when it is needed.
    pub fn remove_cache(&self, Damage { name, .. }: &Damage) -> Result<()> {
        self.store.disk.remove(name).doing("remove", &*self.store.disk, name)
    }
}
