//! Tells which known file a file is, if any.
//!
//! A file goes on from a position if it starts with all the records before it, unless another file has a better
//! claim. Names only break ties.

use std::cmp::Reverse;

use super::disk::{Folders, OpenFile, Stamp};
use super::fault::Fault;
use super::known::{Entry, Id, Known};
use super::paths::{finished, generation, original_of, other_form};
use super::text::{Frames, Plan};

pub(super) enum Verdict {
    /// With its frames after what was loaded.
    Same(Id, Frames),
    /// With the hash of its first record, if it has one.
    New(Frames, Option<u64>),
    /// All its records were loaded from a longer file. If that one is gone, this has its entry.
    Covered(Option<Id>),
    /// It may be a copy that is about to take the place of its original.
    Unsure,
    /// An unfinished copy or a backup.
    Scratch,
}

pub(super) struct Judge {
    pub plan: Plan,
    pub known: Known,
    pub folders: Folders,
}

impl Judge {
    /// `is_settled` says that the file has not changed for a while.
    pub fn identify(&mut self, file: &OpenFile, is_settled: bool) -> Result<Verdict, Fault> {
        let mut own =
            vec![self.known.with_identity(file.stamp.identity), self.known.at(&file.path)];
        own.dedup();
        for id in own.into_iter().flatten() {
            if self.may_take(file, id) {
                match self.resume(file, &self.known[id]) {
                    Ok(frames) => return Ok(Verdict::Same(id, frames)),
                    Err(Fault::Changed(_)) => {}
                    Err(fault) => return Err(fault),
                }
            }
        }
        let mut frames = self.plan.frames(file);
        match frames.peek()? {
            Some(first) if self.known.reach(first) > 0 => {
                self.compare(file, frames, first, is_settled)
            }
            first => Ok(Verdict::New(frames, first)),
        }
    }

    /// Compares a file with those that start as it does.
    fn compare(
        &mut self,
        file: &OpenFile,
        mut frames: Frames,
        first: u64,
        is_settled: bool,
    ) -> Result<Verdict, Fault> {
        let follows = self.plan.options.follows;
        let named = |path: &std::path::Path| {
            let by_identity = Stamp::at(path).and_then(|it| self.known.with_identity(it.identity));
            by_identity.or(self.known.at(path))
        };
        let (other_path, original) = (other_form(&file.path), original_of(&file.path));
        let packed = named(&other_path).filter(|_| other_path.exists());
        let original = original.and_then(|path| self.known.at(&path));
        let mut related = Vec::from_iter(packed.into_iter().chain(original));
        related.extend(self.known.starting_with(first).filter(|_| follows));
        related.iter().for_each(|&id| self.known.reveal(id));

        let (mut continued, reach) = (Vec::new(), self.known.reach(first));
        let has_ended = loop {
            let Some(frame) = frames.pull()? else { break true };
            continued.extend(self.known.ending_at(frame.position));
            if frame.position.records >= reach {
                break false;
            }
        };
        if has_ended && !frames.input.at_end {
            continued.extend(self.known.ending_at(frames.position_with_rest()));
        }
        continued.sort_by_key(|&id| {
            let entry = &self.known[id];
            Reverse((
                entry.identity == Some(file.stamp.identity),
                entry.position.records,
                !entry.is_replaced,
            ))
        });
        let mut twins = Vec::new();
        for id in continued {
            if !self.may_take(file, id) {
                continue;
            }
            match self.holder(id) {
                // A file and its gzip are one, even side by side.
                Some(holder)
                    if holder.stamp.identity != file.stamp.identity
                        && holder.path != other_path =>
                {
                    self.known.hide(id);
                    twins.push(id);
                }
                _ => return Ok(Verdict::Same(id, self.resume(file, &self.known[id])?)),
            }
        }

        let is_behind = |entry: &Entry| {
            has_ended
                && frames.position.records < entry.position.records
                && entry.marks.starts_with(&frames.marks)
        };
        related.retain(|&id| is_behind(&self.known[id]));
        let is_copy_of =
            |id: Option<Id>| id.is_some_and(|id| twins.contains(&id) || related.contains(&id));
        if finished(&file.path).is_some() && is_copy_of(original) {
            return Ok(Verdict::Scratch);
        }
        // Lines that were written between copying and truncating are loaded, and are not in the copy.
        if original.is_some_and(|id| related.contains(&id) && self.holder(id).is_none()) {
            return Ok(Verdict::Covered(original));
        }
        if !is_settled && (is_copy_of(original) || follows && twins.len() + related.len() > 0) {
            return Ok(Verdict::Unsure);
        }
        if is_copy_of(packed)
            && OpenFile::open(&other_path).is_ok_and(|it| self.starts_with(&it, file))
        {
            return Ok(Verdict::Covered(None));
        }
        Ok(Verdict::New(self.plan.frames(file), Some(first)))
    }

    /// What is written to a path after a rotation or an overwrite is new, even if it repeats what was there.
    fn may_take(&mut self, file: &OpenFile, id: Id) -> bool {
        let (entry, identity) = (&self.known[id], Some(file.stamp.identity));
        if entry.path != file.path {
            return true;
        }
        if entry.is_replaced {
            let successor = self.known.at(&file.path).and_then(|it| self.known[it].identity);
            return entry.identity == identity && successor != identity;
        }
        let moved = entry.identity.filter(|it| Some(*it) != identity);
        let moved = moved.and_then(|it| self.folders.find(&entry.path, it));
        !moved.is_some_and(|it| {
            generation(&it.path, &entry.path).is_some() && self.resume(&it, entry).is_ok()
        })
    }

    /// The file that an entry was loaded from, if it still has those records.
    fn holder(&mut self, id: Id) -> Option<OpenFile> {
        let entry = &self.known[id];
        let moved = entry.identity.and_then(|it| self.folders.find(&entry.path, it));
        let in_place = Stamp::at(&entry.path)
            .filter(|it| !entry.is_replaced && Some(it.identity) != entry.identity);
        let in_place = in_place.and_then(|_| OpenFile::open(&entry.path).ok());
        moved.into_iter().chain(in_place).find(|file| self.resume(file, entry).is_ok())
    }

    pub fn resume(&self, file: &OpenFile, entry: &Entry) -> Result<Frames, Fault> {
        self.plan.resume(file, entry.position, entry.first())
    }

    /// Whether a file starts with all the whole records of another.
    pub fn starts_with(&self, file: &OpenFile, other: &OpenFile) -> bool {
        let mut frames = self.plan.frames(other);
        frames.input.grows = true;
        let first = frames.peek().ok().flatten();
        let is_alike = first.is_none() || self.plan.frames(file).peek().ok().flatten() == first;
        is_alike
            && frames.skip(u64::MAX).is_ok()
            && self.plan.resume(file, frames.position, first).is_ok()
    }

    /// The first of these files that goes on from an entry, or else an earlier copy of its file.
    pub fn successor(
        &mut self,
        id: Id,
        files: impl Iterator<Item = OpenFile>,
    ) -> Option<(OpenFile, Verdict)> {
        let mut covered = None;
        for file in files {
            match self.identify(&file, true) {
                Ok(Verdict::Same(same, frames)) if same == id => {
                    return Some((file, Verdict::Same(id, frames)));
                }
                Ok(verdict @ Verdict::Covered(Some(_))) => {
                    covered = covered.or(Some((file, verdict)))
                }
                _ => {}
            }
        }
        covered
    }
}
