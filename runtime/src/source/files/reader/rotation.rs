//! Before a new file is read, finds what has become of the one that had its path, and reads the rest of that.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::{Output, Reader};
use crate::Error;
use crate::source::files::disk::{Generation, OpenFile, Stamp};
use crate::source::files::fault::{Fault, failure, name};
use crate::source::files::identify::Verdict;
use crate::source::files::known::{Entry, Id};
use crate::source::files::paths::{
    counted_from, extends, finished, generation, is_named_as_backup, is_scratch, other_form, series,
};
use crate::source::files::text::Plan;

/// How many of a new file's records are looked for in the old one, to tell an edit from a rotation.
const COMPARED_RECORDS: usize = 1000;
/// The files of one log of text may all start with so many lines.
const MAX_BANNER: usize = 16;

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
        let is_original = |old: &OpenFile| is_edit_of(&plan, file, old, &entry, starts_alike);
        let tail = self.tails.iter().position(|it| it.id == Some(id));
        // A followed file can be read even if it has no name left.
        let open = tail.map(|place| &self.tails[place].file);
        let open = open.or(self.deleted.get(&id).map(|it| &it.0));
        let open = open.filter(|it| it.stamp.identity != file.stamp.identity);
        let is_backup = moved.as_ref().or(open).is_some_and(is_original);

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
            age.as_ref().is_some_and(|age| it.age > *age)
                && series(&it.path) == series(&found.path)
                && it.stamp().is_none_or(|it| it.length > 0)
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
        if is_complete {
            self.tell_of_left_out(&entry, &found, file);
        }
        Ok(true)
    }

    /// Names the files that may have come between `old` and `new`, although their names do not show it.
    fn tell_of_left_out(&mut self, entry: &Entry, old: &OpenFile, new: &OpenFile) {
        let (stem, like) = (entry.path.with_extension(""), series(&old.path));
        let beside = self.judge.folders.beside(&entry.path);
        let alike =
            beside.filter(|it| extends(it, &stem) && series(it) == like && **it != new.path);
        for path in Vec::from_iter(alike.cloned()) {
            let Ok(file) = OpenFile::open(&path) else { continue };
            if file.stamp.modified_ns > entry.modified_ns.or(old.stamp.modified_ns)
                && self.judge.known.with_identity(file.stamp.identity).is_none()
                && !self.listed.iter().any(|it| it.file_name() == path.file_name())
                && let Ok(Verdict::New(_, Some(_))) | Err(Fault::Other(_)) =
                    self.judge.identify(&file, true)
            {
                let (path, new) = (name(&path), name(&new.name));
                tracing::warn!(
                    "{path} is left out; if it was rotated from {new}, load it by its name"
                );
            }
        }
    }

    /// The loaded files that `name` has pointed to before `path`, where they are now.
    pub(super) fn former_targets(&mut self, name: &Path, path: &Path) -> Vec<PathBuf> {
        let link = std::path::absolute(name).unwrap_or_default();
        let former = self.judge.known.linked_from(&link).filter(|it| it.path != path);
        let now = |it: &Entry| {
            let in_place =
                [it.path.clone(), other_form(&it.path)].into_iter().find(|it| it.exists());
            in_place.or_else(|| Some(self.judge.folders.find(&it.path, it.identity?)?.path))
        };
        former.filter_map(now).collect()
    }

    /// Reads what a writer has added to loaded files after the one at `live` took their place.
    pub(super) fn read_former(&mut self, paths: &[PathBuf], live: &Path) -> Result<(), Error> {
        for path in paths {
            let Some(stamp) = Stamp::at(path) else { continue };
            let known = &self.judge.known;
            let (own, current) = (known.with_identity(stamp.identity), known.at(live));
            if [&self.seen, &self.passed].iter().any(|it| it.get(path) == Some(&stamp))
                || own.is_some_and(|id| Some(id) == current || known[id].is_untouched(stamp))
                || self.tails.iter().any(|it| it.file.stamp.identity == stamp.identity)
            {
                continue;
            }
            let Ok(file) = OpenFile::open(path) else { continue };
            let read = match self.judge.identify(&file, true) {
                Ok(Verdict::Same(id, _)) if Some(id) == current => continue,
                Ok(Verdict::Same(id, frames)) if own == Some(id) || self.is_surely(id, &file) => {
                    let is_complete = !self.judge.plan.options.follows;
                    self.begin(file, Verdict::Same(id, frames), path, is_complete)
                }
                Err(Fault::Moved) => continue,
                verdict => {
                    if own.is_some() && matches!(verdict, Ok(Verdict::New(_, Some(_)))) {
                        tracing::warn!(
                            "{} has changed since it was loaded, and is left out",
                            name(path)
                        );
                    }
                    self.passed.insert(path.clone(), stamp);
                    continue;
                }
            };
            match read {
                Ok(()) | Err(Fault::Moved | Fault::Changed(_) | Fault::CutShort) => {}
                Err(fault) => return Err(failure(path, fault)),
            }
        }
        Ok(())
    }

    /// Whether a file that starts with an entry's records shares more than a banner with it.
    fn is_surely(&self, id: Id, file: &OpenFile) -> bool {
        let (known, entry) = (&self.judge.known, &self.judge.known[id]);
        let is_alone = entry.first().is_some_and(|it| known.starting_with(it).count() == 1);
        file.stamp.modified_ns >= entry.modified_ns
            && (is_alone || entry.position.records > MAX_BANNER as u64)
    }

    /// The entry that a file should have gone on from: that of its path, its own from before it was renamed, or
    /// that of its plain or compressed form, if that is gone.
    fn predecessor(&self, file: &OpenFile, first: Option<u64>) -> Option<Id> {
        let known = &self.judge.known;
        let other = other_form(&file.path);
        let repacked = || {
            let is_changed =
                |id: &Id| matches!(self.judge.resume(file, &known[*id]), Err(Fault::Changed(_)));
            known.at(&other).filter(|_| first.is_some() && !other.exists()).filter(is_changed)
        };
        let renamed = || {
            let id =
                known.with_identity(file.stamp.identity).filter(|&id| !known[id].is_replaced)?;
            let had_half_a_line =
                known[id].position.records == 1 && finished(&known[id].path).is_some();
            (first.is_some() && known[id].first() == first || had_half_a_line).then_some(id)
        };
        known.at(&file.path).or_else(renamed).or_else(repacked)
    }

    /// Under a name such as `app.log.1`, one file after another is to be expected.
    fn has_shifted(&self, file: &OpenFile, starts_alike: bool) -> bool {
        let is_log = |base: PathBuf| self.judge.known.at(&base).is_some() || base.exists();
        !starts_alike && counted_from(&file.path).is_some_and(is_log)
    }

    /// If this path's file had no record at the last look, reads the first file that has been rotated since.
    pub(super) fn recall_blank(
        &mut self,
        file: &OpenFile,
        first: Option<u64>,
    ) -> Result<(), Fault> {
        let known = &self.judge.known;
        let blank = known.blank.get(&file.path).filter(|_| known.at(&file.path).is_none());
        let Some(Entry { identity, modified_ns, .. }) = blank.cloned() else { return Ok(()) };
        for old in self.judge.folders.generations(&file.path) {
            let is_same = Some(old.identity) == identity;
            // Copying and truncating leaves no other sign, and adds to the end of the name.
            let may_be_rotated =
                Some(file.stamp.identity) != identity || extends(&old.path, &file.path);
            let is_later =
                may_be_rotated && old.stamp().is_none_or(|it| it.modified_ns > modified_ns);
            if !is_same && !is_later {
                continue;
            }
            let old = old.open()?;
            let verdict = self.judge.identify(&old, true).map_err(|fault| within(&old, fault))?;
            if matches!(verdict, Verdict::New(..))
                && old.stamp.length > 0
                && (is_same || !self.judge.starts_with(file, &old, true))
            {
                let is_complete = first.is_some() || !self.judge.plan.options.follows;
                let read = self.begin(old.clone(), verdict, &file.path, is_complete);
                read.map_err(|fault| within(&old, fault))?;
            }
            if self.judge.known.at(&file.path).is_some() {
                break;
            }
        }
        Ok(())
    }

    /// Format 1 kept one position for a followed file and all its rotated forms. Those that are older than the one
    /// with the position have no entry, and must not be loaded again.
    pub(super) fn pass_over_older(&mut self, id: Id, file: &OpenFile) -> Result<(), Fault> {
        let entry = &self.judge.known[id];
        if entry.identity.is_some() || !self.judge.plan.options.follows {
            return Ok(());
        }
        let (age, path) = (generation(&file.path, &entry.path), entry.path.clone());
        // It knew only of names that add to the end.
        let is_older = |it: &&Generation| {
            extends(&it.path, &path) && age.as_ref().is_none_or(|age| it.age < *age)
        };
        for older in self.judge.folders.generations(&path).iter().filter(is_older) {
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

/// Whether `file` is an edited form of `old`, which has the records of `entry`, and not the next file of a log.
/// The more `old` looks like a rotated file, the more records the two may share by chance.
fn is_edit_of(
    plan: &Plan,
    file: &OpenFile,
    old: &OpenFile,
    entry: &Entry,
    starts_alike: bool,
) -> bool {
    let is_rotated = generation(&old.path, &entry.path).is_some();
    let may_have_banner = is_rotated && plan.typed.is_none();
    let by_chance = match is_rotated {
        true if may_have_banner && Some(old.stamp.identity) == entry.identity => MAX_BANNER,
        false if old.is_deleted() || is_named_as_backup(&old.path, &file.path) => 0,
        _ => 1,
    };
    if starts_alike && by_chance == 0 {
        return true;
    }
    let new = Vec::from_iter(plan.frames(file).hashes().take(COMPARED_RECORDS));
    if new.len() <= by_chance || plan.options.reloads_changed {
        return false;
    }
    let mut counts: HashMap<_, _> = new.iter().map(|it| (*it, 0_u64)).collect();
    let (mut records, mut start) = (0, 0);
    for hash in plan.frames(old).hashes() {
        start += usize::from(start == records && new.get(start) == Some(&hash));
        records += 1;
        counts.entry(hash).and_modify(|count| *count += 1);
    }
    // A log's banner, and a line that it repeats, are to be expected in its next file too.
    let banner = if may_have_banner && start <= MAX_BANNER { start } else { 0 };
    let is_shared = |hash: &&u64| counts[*hash] == 1 || counts[*hash] > 1 && !is_rotated;
    let shared = new[banner..].iter().filter(is_shared).count();
    let compared = new.len().min(records) - banner;
    banner + shared > by_chance && shared * 2 >= compared + usize::from(may_have_banner)
}

fn within(file: &OpenFile, fault: Fault) -> Fault {
    match fault {
        Fault::Other(cause) => {
            Fault::Other(format!("in {}, which came before it, {cause}", name(&file.name)))
        }
        fault => fault,
    }
}
