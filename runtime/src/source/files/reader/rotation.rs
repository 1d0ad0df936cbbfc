//! Before a new file is read, finds what has become of the one that had its path, and reads the rest of that.

use super::{Output, Reader};
use crate::source::files::disk::{Generation, OpenFile};
use crate::source::files::fault::{Fault, name};
use crate::source::files::identify::Verdict;
use crate::source::files::known::Id;
use crate::source::files::paths::{
    finished, generation, is_named_as_backup, is_scratch, rotated_from,
};
use crate::source::files::text::Plan;

/// How many records of two files are compared to tell an edit from a rotation.
const COMPARED_RECORDS: usize = 1000;

impl<O: Output> Reader<O> {
    /// Returns whether it found the old file. `first` is the hash of the new one's first record.
    pub(super) fn catch_up(
        &mut self,
        file: &OpenFile,
        first: Option<u64>,
        is_settled: bool,
    ) -> Result<bool, Fault> {
        let Some(id) = self.predecessor(file, first) else { return Ok(false) };
        let (entry, options) = (self.judge.known[id].clone(), self.judge.plan.options.clone());
        // The writer may go on with the old file until it has begun the new one.
        let is_complete = first.is_some() || !options.follows;
        // Then the new file may well be the old one, edited, and the old one its backup.
        let starts_alike = first.is_some() && entry.first().is_none_or(|it| Some(it) == first);
        let mut generations = self.judge.folders.generations(&entry.path);
        generations.retain(|it| it.identity != file.stamp.identity);
        let moved = entry.identity.filter(|it| *it != file.stamp.identity);
        let moved = moved.and_then(|it| self.judge.folders.find(&entry.path, it));
        let plan = self.judge.plan.clone();
        let is_original = |old: &OpenFile| {
            generation(&old.path, &entry.path).is_none()
                && is_edit_of(&plan, file, old, starts_alike)
        };
        let is_backup = moved.as_ref().is_some_and(is_original);

        let tail = self.tails.iter().position(|it| it.id == Some(id));
        // A file that was followed to its end may be gone.
        let is_drained =
            !starts_alike && !is_backup && (tail.is_some() || self.drained.contains(&id));
        let refuses = is_complete
            && !is_drained
            && !options.reloads_changed
            && !self.has_shifted(file, starts_alike);
        let (found, verdict) = match tail.map(|place| &self.tails[place].file) {
            Some(open) if !is_backup && !open.is_deleted() => (moved.or(Some(open.clone())), None),
            _ => {
                let moved = moved.filter(|it| !starts_alike && !is_scratch(&it.path));
                // Too slow for each of many files, so only in place of a refusal.
                let listed = self.listed.iter().take_while(|_| refuses);
                let listed = listed.filter_map(|it| OpenFile::open(it).ok());
                let listed = listed.filter(|it| it.stamp.identity != file.stamp.identity);
                let rotated = generations.iter().rev().map(Generation::open);
                let files = moved.into_iter().map(Ok).chain(rotated).chain(listed.map(Ok));
                self.judge.successor(id, files)?.filter(|(old, _)| !is_original(old)).unzip()
            }
        };
        let Some(found) = found else {
            if refuses {
                // If it fits after all, it has changed again.
                return Err(self.judge.resume(file, &entry).err().unwrap_or(Fault::Moved));
            }
            if let Some(place) = tail.filter(|_| is_complete) {
                let tail = self.tails.remove(place);
                self.advance(tail, true)?;
            }
            return Ok(false);
        };

        // Only their names tell of files that came and went between two looks.
        let age = generation(&found.path, &entry.path);
        generations.retain(|it| {
            age.is_some_and(|age| it.age > age) && it.stamp().is_none_or(|it| it.length > 0)
        });
        if let Some(newest) = generations.last().filter(|_| !is_settled)
            && self.judge.starts_with(file, &newest.open()?, true)
        {
            // It may be a copy of the new file, which is about to be truncated.
            return Err(Fault::Moved);
        }
        let is_last = generations.is_empty();
        self.pass_over_older(id, &found)?;
        let read = match (verdict, tail) {
            (Some(verdict), _) => {
                self.begin(found.clone(), verdict, &found.path, is_complete || !is_last)
            }
            (None, Some(place)) => {
                let tail = self.tails.remove(place);
                self.advance(tail, is_complete || !is_last)
            }
            (None, None) => Ok(()),
        };
        read.map_err(|fault| within(&found, fault))?;
        while !generations.is_empty() {
            let later = generations.remove(0).open()?;
            let is_complete = is_complete || !generations.is_empty();
            let verdict = self.judge.identify(&later, true);
            let read =
                verdict.and_then(|it| self.begin(later.clone(), it, &entry.path, is_complete));
            read.map_err(|fault| within(&later, fault))?;
        }
        Ok(true)
    }

    /// The entry that a file should have gone on from: that of its path, or its own from before it was renamed.
    fn predecessor(&self, file: &OpenFile, first: Option<u64>) -> Option<Id> {
        let known = &self.judge.known;
        known.at(&file.path).or_else(|| {
            let id =
                known.with_identity(file.stamp.identity).filter(|&id| !known[id].is_replaced)?;
            let had_half_a_line =
                known[id].position.records == 1 && finished(&known[id].path).is_some();
            (first.is_some() && known[id].first() == first || had_half_a_line).then_some(id)
        })
    }

    /// Under a name such as `app.log.1`, one file after another is to be expected.
    fn has_shifted(&self, file: &OpenFile, starts_alike: bool) -> bool {
        let is_log = |base: &std::path::Path| self.judge.known.at(base).is_some() || base.exists();
        !starts_alike && rotated_from(&file.path).is_some_and(|(base, _)| is_log(&base))
    }

    /// Reads the file that had this one's path while it had no record, if it has got any since.
    pub(super) fn recall_blank(&mut self, file: &OpenFile) -> Result<(), Fault> {
        let Some(old) = self.blank.remove(&file.path) else { return Ok(()) };
        let moved = self.judge.folders.find(&file.path, old.stamp.identity);
        let Some(old) = moved.filter(|it| generation(&it.path, &file.path).is_some()) else {
            return Ok(());
        };
        match self.judge.identify(&old, true)? {
            verdict @ Verdict::New(..) if old.stamp.length > 0 => {
                self.begin(old, verdict, &file.path, file.stamp.length > 0)
            }
            _ => Ok(()),
        }
    }

    /// Format 1 kept one position for a followed file and all its rotated forms. Those that are older than the one
    /// with the position have no entry, and must not be loaded again.
    pub(super) fn pass_over_older(&mut self, id: Id, file: &OpenFile) -> Result<(), Fault> {
        let entry = &self.judge.known[id];
        if entry.identity.is_some() || !self.judge.plan.options.follows {
            return Ok(());
        }
        let age = generation(&file.path, &entry.path).unwrap_or(i128::MAX);
        for older in self.judge.folders.generations(&entry.path).iter().filter(|it| it.age < age) {
            let older = older.open()?;
            if let Ok(Verdict::New(_, Some(_))) = self.judge.identify(&older, true) {
                tracing::info!(
                    "{} is older than what was loaded, and is left out",
                    name(&older.name)
                );
                let path = older.path.clone();
                self.begin(older, Verdict::Covered(None), &path, true)?;
            }
        }
        Ok(())
    }
}

/// Whether `old` is a backup from before an edit, and not a rotated file.
fn is_edit_of(plan: &Plan, file: &OpenFile, old: &OpenFile, starts_alike: bool) -> bool {
    let is_named = is_named_as_backup(&old.path, &file.path);
    let [before, after] = [old, file].map(|it| plan.frames(it).hashes(COMPARED_RECORDS));
    let shared = before.intersection(&after).count();
    // Two logs may well share one line.
    let is_alike = shared * 2 >= before.len() && shared > usize::from(!is_named);
    starts_alike && is_named || is_alike && !plan.options.reloads_changed
}

fn within(file: &OpenFile, fault: Fault) -> Fault {
    match fault {
        Fault::Other(cause) => {
            Fault::Other(format!("in {}, which came before it, {cause}", name(&file.name)))
        }
        fault => fault,
    }
}
