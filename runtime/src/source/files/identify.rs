//! Tells which known file a file is, if any.
//!
//! A file goes on from a position if it starts with all the records before it, unless another file has a better
//! claim. Names only break ties.

use std::cmp::Reverse;
use std::collections::{HashMap, VecDeque};

use super::disk::{Folders, OpenFile, Stamp};
use super::fault::{Fault, name};
use super::known::{Entry, Id, Known};
use super::paths::{counted_from, extends, finished, generation, original_of, other_form};
use super::text::{Frames, Plan, Position};

pub(super) enum Verdict {
    /// With its frames after what was loaded.
    Same(Id, Frames),
    /// With the hash of its first record, if it has one.
    New(Frames, Option<u64>),
    /// All its records were loaded from a longer file. If that one is gone, this has its entry.
    Covered(Option<Id>),
    /// It may be a copy that is about to take the place of its original.
    Unsure,
    /// An unfinished copy, or the gzip of a file that keeps the entry.
    Scratch,
}

pub(super) struct Judge {
    pub plan: Plan,
    pub known: Known,
    pub folders: Folders,
    /// The last fingerprints of followed files that were cut back.
    pub recent: HashMap<Id, VecDeque<u64>>,
}

impl Judge {
    /// `is_settled` says that the file has not changed for a while.
    pub fn identify(&mut self, file: &OpenFile, is_settled: bool) -> Result<Verdict, Fault> {
        // A name such as `app.log.1` says little: the entry that had it may hold only a banner.
        let named = self
            .known
            .at(&file.path)
            .filter(|&id| self.known[id].identity.is_none() || counted_from(&file.path).is_none());
        let mut own = vec![self.known.with_identity(file.stamp.identity), named];
        own.dedup();
        if let Some(verdict) = self.beside_plain(file, &own)? {
            return Ok(verdict);
        }
        for id in own.into_iter().flatten() {
            if self.may_take(file, id)? {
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

    /// A gzip leaves the entry with its plain form, so that an edit of that one is noticed.
    fn beside_plain(
        &mut self,
        file: &OpenFile,
        own: &[Option<Id>],
    ) -> Result<Option<Verdict>, Fault> {
        let plain = other_form(&file.path);
        let is_packed = file.path.extension().is_some_and(|it| it == "gz");
        let Some(id) = self.known.at(&plain).filter(|_| is_packed) else { return Ok(None) };
        let records = |id: Id| self.known[id].position.records;
        if own.iter().flatten().any(|&it| records(it) >= records(id)) {
            return Ok(None);
        }
        let Ok(mut frames) = self.resume(file, &self.known[id]) else { return Ok(None) };
        if self.holder(id)?.is_none_or(|it| it.path != plain) {
            return Ok(None);
        }
        // A follower looks again, since the plain form may be about to go.
        let adds_nothing = !self.plan.options.follows && frames.peek()?.is_none();
        Ok(Some(if adds_nothing { Verdict::Scratch } else { Verdict::Same(id, frames) }))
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
        let is_behind = |entry: &Entry| {
            has_ended
                && frames.position.records < entry.position.records
                && entry.marks.starts_with(&frames.marks)
        };
        related.retain(|&id| is_behind(&self.known[id]));
        // Lines that were written between copying and truncating are loaded, and are not in the copy.
        let longer = match original {
            Some(id) if related.contains(&id) && self.holder(id)?.is_none() => Some(id),
            _ => None,
        };
        let is_covered = longer.is_some_and(|id| self.has_passed(id, frames.position));
        // That says more than an entry with fewer records, which may be only a banner.
        continued.retain(|&id| {
            !is_covered || self.known[id].position.records >= frames.position.records
        });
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
            if !self.may_take(file, id)? {
                continue;
            }
            match self.holder(id)? {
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

        let is_copy_of =
            |id: Option<Id>| id.is_some_and(|id| twins.contains(&id) || related.contains(&id));
        if finished(&file.path).is_some() && is_copy_of(original) {
            return Ok(Verdict::Scratch);
        }
        if is_covered {
            return Ok(Verdict::Covered(longer));
        }
        if !is_settled && (is_copy_of(original) || follows && twins.len() + related.len() > 0) {
            return Ok(Verdict::Unsure);
        }
        if let Some(id) = longer.filter(|_| !self.plan.options.reloads_changed) {
            return Err(Fault::Undecided(format!(
                "{} begins like the longer {} that was loaded and is gone, so its records may or may not \
                 be loaded. If it is a copy of that file, move it away. To add all of it, give it a name of its own",
                name(&file.name),
                name(&self.known[id].path)
            )));
        }
        if is_copy_of(packed)
            && OpenFile::open(&other_path).is_ok_and(|it| self.starts_with(&it, file, false))
        {
            return Ok(Verdict::Covered(None));
        }
        Ok(Verdict::New(self.plan.frames(file), Some(first)))
    }

    /// Whether an entry's file is known to have had this earlier position.
    fn has_passed(&self, id: Id, at: Position) -> bool {
        let entry = &self.known[id];
        let recent = self.recent.get(&id).into_iter().flatten();
        entry
            .marks
            .iter()
            .chain([&entry.position.before_last])
            .chain(recent)
            .any(|it| *it == at.fingerprint)
    }

    /// What is written to a path after a rotation or an overwrite is new, even if it repeats what was there.
    fn may_take(&mut self, file: &OpenFile, id: Id) -> Result<bool, Fault> {
        let (entry, identity) = (&self.known[id], Some(file.stamp.identity));
        if entry.path != file.path {
            return Ok(entry.identity != identity || self.heir(id, Some(file))?.is_none());
        }
        if entry.is_replaced {
            let successor = self.known.at(&file.path).and_then(|it| self.known[it].identity);
            return Ok(entry.identity == identity && successor != identity);
        }
        let moved = entry.identity.filter(|it| Some(*it) != identity);
        let moved = moved.and_then(|it| self.folders.find(&entry.path, it));
        // Under a name such as `export-20260304.csv`, it may be the last export, which the new one goes on from.
        let is_rotated = moved.filter(|it| extends(&it.path, &entry.path)).is_some_and(|it| {
            generation(&it.path, &entry.path).is_some() && self.resume(&it, entry).is_ok()
        });
        Ok(!is_rotated && self.heir(id, Some(file))?.is_none())
    }

    /// The file that an entry was loaded from, if it still has those records.
    fn holder(&mut self, id: Id) -> Result<Option<OpenFile>, Fault> {
        let entry = &self.known[id];
        let moved = entry.identity.and_then(|it| self.folders.find(&entry.path, it));
        let in_place = Stamp::at(&entry.path)
            .filter(|it| !entry.is_replaced && Some(it.identity) != entry.identity);
        let in_place = in_place.and_then(|_| OpenFile::open(&entry.path).ok());
        let file = moved.into_iter().chain(in_place).find(|file| self.resume(file, entry).is_ok());
        Ok(self.heir(id, file.as_ref())?.or(file))
    }

    /// The rotated file that an entry's records went to, where no identity shows it: the oldest since then that
    /// starts with them and has no entry. It must be older than the `current` file that has them too,
    /// and have records which that one lacks.
    pub fn heir(&mut self, id: Id, current: Option<&OpenFile>) -> Result<Option<OpenFile>, Fault> {
        let entry = &self.known[id];
        if entry.is_replaced || current.is_some_and(|it| entry.is_untouched(it.stamp_now())) {
            return Ok(None);
        }
        let mut heir: Option<OpenFile> = None;
        let mut older = self.folders.generations(&entry.path);
        if let Some(Stamp { identity, .. }) = current.map(|it| it.stamp)
            && Stamp::at(&entry.path).is_none_or(|it| it.identity != identity)
        {
            older.truncate(older.iter().position(|it| it.identity == identity).unwrap_or(0));
        }
        for rotated in older {
            if self.known.with_identity(rotated.identity).is_some_and(|it| it != id)
                || rotated.stamp().is_some_and(|it| it.modified_ns < entry.modified_ns)
            {
                continue;
            }
            let file = rotated.open()?;
            let Ok(mut frames) = self.resume(&file, entry) else { continue };
            frames.input.grows = false;
            // Compressing a file takes its identity, but not its entry.
            let has_entry = frames.skip(u64::MAX).is_ok()
                && self.known.ending_at(frames.position).filter(|it| *it != id).any(|other| {
                    let Entry { path, identity, .. } = &self.known[other];
                    identity.and_then(|it| self.folders.find(path, it)).is_none()
                });
            if has_entry || current.is_some_and(|it| self.starts_with(it, &file, true)) {
                continue;
            }
            if entry.modified_ns.is_some() || self.plan.options.reloads_changed {
                return Ok(Some(file));
            }
            // Format 1 has no time to tell them apart by.
            if let Some(older) = heir.replace(file.clone()) {
                return Err(Fault::Undecided(format!(
                    "both {} and {} start with what was loaded from it; move away the rotated files that were loaded in full",
                    name(&older.name),
                    name(&file.name)
                )));
            }
        }
        Ok(heir)
    }

    pub fn resume(&self, file: &OpenFile, entry: &Entry) -> Result<Frames, Fault> {
        self.plan.resume(file, entry.position, entry.first())
    }

    /// Whether a file starts with all the records of another. If that one `grows`, half a line is no record.
    pub fn starts_with(&self, file: &OpenFile, other: &OpenFile, grows: bool) -> bool {
        let mut frames = self.plan.frames(other);
        frames.input.grows = grows;
        let first = frames.peek().ok().flatten();
        let is_alike = first.is_none() || self.plan.frames(file).peek().ok().flatten() == first;
        is_alike
            && frames.skip(u64::MAX).is_ok()
            && self.plan.resume(file, frames.position, first).is_ok()
    }

    /// The first of these files that goes on from an entry, or else the longest earlier copy of its file.
    pub fn successor(
        &mut self,
        id: Id,
        files: impl Iterator<Item = Result<OpenFile, Fault>>,
    ) -> Result<Option<(OpenFile, Verdict)>, Fault> {
        let (mut covered, mut most, mut doubt) = (None, 0, None);
        for file in files {
            let file = file?;
            match self.identify(&file, true) {
                Ok(Verdict::Same(same, frames)) if same == id => {
                    return Ok(Some((file, Verdict::Same(id, frames))));
                }
                Err(fault @ (Fault::Moved | Fault::Undecided(_))) => doubt = doubt.or(Some(fault)),
                Ok(verdict @ Verdict::Covered(Some(_))) => {
                    let records = self.plan.frames(&file).hashes().count();
                    if covered.is_none() || records > most {
                        (covered, most) = (Some((file, verdict)), records);
                    }
                }
                _ => {}
            }
        }
        doubt.map_or(Ok(covered), Err)
    }
}
