//! One file that is being read, and its entry.

use std::path::{Path, PathBuf};
use std::time::Instant;

use super::Output;
use crate::source::files::disk::{OpenFile, Stamp};
use crate::source::files::fault::{Fault, name};
use crate::source::files::known::{Id, Known};
use crate::source::files::paths::{generation, other_form};
use crate::source::files::text::{Flow, Frames, Plan, Records};

pub(super) struct Tail {
    pub file: OpenFile,
    pub records: Records,
    /// A new file has none before its first commit.
    pub id: Option<Id>,
    /// When it last gave a record.
    pub read_at: Instant,
    pub is_idle: bool,
    /// Its file as it was when it was last checked for changes.
    pub checked: Stamp,
    /// A path that its entry has yet to hear of.
    claim: Option<PathBuf>,
}

impl Tail {
    pub fn new(
        plan: &Plan,
        file: OpenFile,
        mut frames: Frames,
        id: Option<Id>,
        path: &Path,
        now: Instant,
    ) -> Self {
        frames.recent = plan.options.follows.then(Default::default);
        let records = Records::new(plan, frames, name(&file.name), Some(file.clone()));
        Self {
            checked: file.stamp,
            file,
            records,
            id,
            read_at: now,
            is_idle: false,
            claim: Some(path.into()),
        }
    }

    /// Hears of a name that its file has now.
    pub fn notice(&mut self, name: &Path, path: PathBuf) {
        if path != self.file.path && !self.is_in_place() {
            (self.file.name, self.file.path, self.claim) = (name.into(), path.clone(), Some(path));
        }
    }

    /// Whether it reads this entry from the compressed or the plain form of `file`.
    pub fn is_beside(&self, id: Id, file: &OpenFile) -> bool {
        self.id == Some(id) && self.file.path == other_form(&file.path) && self.is_in_place()
    }

    fn is_in_place(&self) -> bool {
        Stamp::at(&self.file.path).is_some_and(|it| it.identity == self.file.stamp.identity)
    }

    /// Commits the next records, even if reading then fails.
    pub fn read(
        &mut self,
        known: &mut Known,
        output: &mut impl Output,
        now: Instant,
    ) -> Result<Flow, Fault> {
        let before = self.records.position;
        let flow = self.records.read(&mut |line, value, headers| output.push(line, value, headers));
        let (position, marks) = (self.records.position, &self.records.frames.marks);
        let has_records = position != before;
        if position.records == 0 || !has_records && self.claim.is_none() {
            return flow;
        }
        let mut entry = match (self.id, &self.claim) {
            (Some(id), _) => known[id].clone(),
            (None, claim) => known.new_entry(claim.as_ref().unwrap_or(&self.file.path), marks[0]),
        };
        if let Some(path) = self.claim.take() {
            // Until the next file has begun, the rest of a rotated one must be found from its old path.
            if entry.is_replaced || generation(&path, &entry.path).is_none() {
                (entry.path, entry.is_replaced) = (path, false);
            }
            entry.link = self.file.link().unwrap_or(entry.link);
            let Stamp { identity, modified_ns, length } = self.file.stamp;
            (entry.identity, entry.modified_ns, entry.length) =
                (Some(identity), modified_ns, length);
        }
        entry.position = position;
        entry.marks = marks.iter().copied().take(position.records.ilog2() as usize + 1).collect();
        // The last loaded line is not among the frames while it lacks its end.
        entry.marks.resize(position.records.ilog2() as usize + 1, position.fingerprint);
        entry.is_imported &= !has_records;
        if self.id.is_none_or(|id| known[id] != entry) {
            let (id, changed) = known.put(self.id, entry);
            self.id = Some(id);
            if !known[id].is_imported {
                output.commit(changed, &self.file)?;
            }
        }
        self.read_at = if has_records { now } else { self.read_at };
        flow
    }
}
