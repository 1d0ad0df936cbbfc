//! Looks at the files of a path, and reads what is new in them. Loading is one look, and following is many.

mod rotation;
mod tail;

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use semel_operators::Header;

use self::tail::Tail;
use super::disk::{Folders, OpenFile, Stamp};
use super::fault::{Fault, failure, name};
use super::identify::{Judge, Verdict};
use super::known::{Entry, Id, Known};
use super::paths;
use super::text::{Flow, Plan};
use crate::Error;

/// How long a copy stays unchanged beside its original before it is a file of its own.
pub(super) const SETTLE: Duration = Duration::from_secs(3);
/// The same for one that keeps changing.
const LONGEST_DOUBT: Duration = Duration::from_secs(600);
/// How long a deleted file stays open, and takes up space, in case an edited form of it comes to its path.
const KEEP_DELETED: Duration = Duration::from_secs(60);
/// Beyond this the files that have been quiet longest are closed, and read again if they change.
const MAX_OPEN: usize = 500;
/// Up to this length, a followed file is compared with what was loaded each time that it grows.
const SHORT_BYTES: u64 = 16 << 10;

pub(super) trait Output {
    /// Adds a record, and says whether there is room for more.
    fn push(&mut self, line: u64, value: &[u8], headers: &[Header<'_>]) -> Result<bool, String>;
    /// Commits the records with these entries, of which the first is their file's.
    fn commit(&mut self, entries: Vec<Entry>, file: &OpenFile) -> Result<(), String>;
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Outlook {
    /// There is more to read at once.
    Busy,
    /// A file needs another look, after a pause.
    Waiting,
    Done,
}

/// A file that could not be told yet.
struct Doubt {
    stamp: Stamp,
    since: Instant,
    changed_at: Instant,
    /// A look reads the file, so the looks get rarer.
    due_at: Instant,
}

pub(super) struct Reader<O> {
    pub output: O,
    /// How many records of each file were loaded before.
    pub earlier: HashMap<Id, u64>,
    judge: Judge,
    source: PathBuf,
    listed: Vec<PathBuf>,
    /// The files that are followed.
    tails: Vec<Tail>,
    /// Files that were followed to their end, so that nothing is lost if they are gone.
    drained: HashSet<Id>,
    /// Those of them that were deleted a short while ago.
    deleted: HashMap<Id, (OpenFile, Instant)>,
    /// The files that have been dealt with, as they were then.
    seen: HashMap<PathBuf, Stamp>,
    /// The same for rotated files that go on from no entry. If they are listed, they are still to be loaded.
    passed: HashMap<PathBuf, Stamp>,
    doubts: HashMap<PathBuf, Doubt>,
    is_busy: bool,
    now: Instant,
}

impl<O: Output> Reader<O> {
    pub fn new(source: &Path, plan: Plan, known: Known, output: O) -> Self {
        Self {
            output,
            earlier: HashMap::new(),
            judge: Judge { plan, known, folders: Folders::default(), recent: HashMap::new() },
            source: source.into(),
            listed: Vec::new(),
            tails: Vec::new(),
            drained: HashSet::new(),
            deleted: HashMap::new(),
            seen: HashMap::new(),
            passed: HashMap::new(),
            doubts: HashMap::new(),
            is_busy: false,
            now: Instant::now(),
        }
    }

    pub fn look(&mut self, now: Instant) -> Result<Outlook, Error> {
        (self.now, self.is_busy) = (now, false);
        self.judge.known.reveal_all();
        self.deleted.retain(|_, (_, at)| now < *at + KEEP_DELETED);
        // A deleted file's last line is complete only if no file in the list after this goes on with it.
        let deleted = self.tails.iter().filter(|it| it.file.is_deleted());
        let deleted = Vec::from_iter(deleted.map(|it| it.file.stamp.identity));
        self.read_tails(|_| false)?;

        self.listed = match paths::expand(&self.source) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            listed => listed.map_err(|error| failure(&self.source, error))?,
        };
        let (mut present, mut former, mut folders) = (HashSet::new(), Vec::new(), HashSet::new());
        // A directory's rotated files are all in the list.
        let lists_rotated = self.source.is_dir();
        for name in self.listed.clone() {
            let Some(stamp) = Stamp::at(&name) else {
                // The next list has its new name.
                self.is_busy |= !name.exists();
                continue;
            };
            let path = name.canonicalize().unwrap_or_else(|_| name.clone());
            // Links may give one file several names.
            if !present.insert(path.clone()) {
                continue;
            }
            let targets = self.former_targets(&name, &path);
            self.read_former(&targets, &path)?;
            former.extend(targets);
            self.consider(&name, path.clone(), stamp).map_err(|fault| failure(&name, fault))?;
            if !lists_rotated && !self.doubts.contains_key(&path) {
                let rotated = self.judge.folders.listed_generations(&path, &mut folders);
                let rotated = Vec::from_iter(rotated.into_iter().map(|it| it.path));
                self.read_former(&rotated, &path)?;
                former.extend(rotated);
            }
        }
        self.doubts.retain(|path, _| present.contains(path));
        present.extend(former);
        self.seen.retain(|path, _| present.contains(path));
        self.passed.retain(|path, _| present.contains(path));
        self.read_tails(|tail| deleted.contains(&tail.file.stamp.identity))?;
        Ok(match (self.is_busy, self.doubts.is_empty()) {
            (true, _) => Outlook::Busy,
            (false, false) => Outlook::Waiting,
            (false, true) => Outlook::Done,
        })
    }

    fn consider(&mut self, name: &Path, path: PathBuf, stamp: Stamp) -> Result<(), Fault> {
        // The doubt also ends if the file has been read on the way to another.
        let doubt = self.doubts.remove(&path).filter(|it| it.stamp.identity == stamp.identity);
        if let Some(tail) =
            self.tails.iter_mut().find(|it| it.file.stamp.identity == stamp.identity)
        {
            tail.notice(name, path);
            return Ok(());
        }
        // A load takes each file as it finds it, or it might never end.
        let follows = self.judge.plan.options.follows;
        if self
            .seen
            .get(&path)
            .is_some_and(|seen| *seen == stamp || !follows && seen.identity == stamp.identity)
        {
            return Ok(());
        }
        let now = self.now;
        let mut doubt = doubt.unwrap_or(Doubt { stamp, since: now, changed_at: now, due_at: now });
        if doubt.stamp != stamp {
            (doubt.stamp, doubt.changed_at) = (stamp, now);
        }
        if now >= doubt.due_at {
            let is_quiet = now >= doubt.changed_at + SETTLE;
            match self.visit(name, is_quiet || now >= doubt.since + LONGEST_DOUBT) {
                Ok(true) => return Ok(()),
                Ok(false) | Err(Fault::Moved) => {}
                Err(Fault::CutShort) if follows && is_quiet => {
                    tracing::warn!(
                        "{}: a gzip is cut short; waiting for its rest",
                        self::name(name)
                    );
                }
                Err(Fault::CutShort) if follows => {}
                Err(fault) => return Err(fault),
            }
            doubt.due_at = now + (now - doubt.since) / 4;
        }
        self.doubts.insert(path, doubt);
        Ok(())
    }

    /// Returns false if the file cannot be told yet.
    fn visit(&mut self, name: &Path, is_settled: bool) -> Result<bool, Fault> {
        let file = match OpenFile::open(name) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
            file => file?,
        };
        let verdict = self.judge.identify(&file, is_settled)?;
        let mut is_rotated = false;
        match verdict {
            Verdict::Unsure => return Ok(false),
            // Its other form is being followed, and has the same records.
            Verdict::Same(id, _) if self.tails.iter().any(|it| it.is_beside(id, &file)) => {
                return Ok(false);
            }
            Verdict::Same(id, _) => {
                self.tell_of_guess(id, &file);
                self.pass_over_older(id, &file)?;
            }
            Verdict::New(_, first) => {
                let before = self.judge.known.at(&file.path);
                self.recall_blank(&file, first)?;
                is_rotated = self.catch_up(&file, first, is_settled)?;
                // The file itself may have been rotated meanwhile, and be among those that were just read.
                if self.judge.known.at(&file.path) != before {
                    return self.visit(name, is_settled);
                }
            }
            Verdict::Covered(_) | Verdict::Scratch => {}
        }
        let (path, follows) = (file.path.clone(), self.judge.plan.options.follows);
        let is_blank = matches!(verdict, Verdict::New(_, None));
        if is_blank && (follows || is_rotated) {
            self.seen.insert(path, file.stamp);
        } else {
            self.begin(file.clone(), verdict, &path, !follows)?;
        }
        if is_blank && let Some(entry) = self.judge.known.put_blank(&file) {
            self.output.commit(vec![entry], &file)?;
        }
        Ok(true)
    }

    /// Content alone cannot tell a moved file from a new one with the same records.
    fn tell_of_guess(&self, id: Id, file: &OpenFile) {
        let Entry { path, identity, position, .. } = &self.judge.known[id];
        let is_named_alike = file.path.file_prefix() == path.file_prefix();
        if !is_named_alike && *identity != Some(file.stamp.identity) {
            let (new, old, count) = (name(&file.name), name(path), position.records);
            tracing::warn!(
                "{new} is taken for {old}, which is gone: its first {count} records are loaded already"
            );
        }
    }

    /// Reads a file that stands for `path`: to its end if it is complete, and else as it grows.
    fn begin(
        &mut self,
        file: OpenFile,
        verdict: Verdict,
        path: &Path,
        is_complete: bool,
    ) -> Result<(), Fault> {
        let (id, frames) = match verdict {
            Verdict::Same(id, frames) => (Some(id), frames),
            Verdict::New(frames, _) => (None, frames),
            Verdict::Covered(id) => {
                let mut frames = self.judge.plan.frames(&file);
                // Half a line at the end of a copy is not shown to be loaded.
                frames.input.grows &= id.is_some();
                frames.skip(u64::MAX)?;
                (id, frames)
            }
            Verdict::Unsure | Verdict::Scratch => {
                self.seen.insert(file.path, file.stamp);
                return Ok(());
            }
        };
        self.tails.retain(|it| id.is_none() || it.id != id);
        if let Some(id) = id {
            self.earlier.entry(id).or_insert(frames.loaded.records);
            self.drained.remove(&id);
            self.judge.recent.remove(&id);
        }
        self.advance(Tail::new(&self.judge.plan, file, frames, id, path, self.now), is_complete)
    }

    /// Reads on in the followed files, and ends those that are over.
    fn read_tails(&mut self, is_over: impl Fn(&Tail) -> bool) -> Result<(), Error> {
        let mut listed = HashSet::new();
        for mut tail in std::mem::take(&mut self.tails) {
            let (name, is_over) = (tail.file.name.clone(), is_over(&tail));
            let checked =
                self.check(&mut tail, &mut listed).inspect_err(|_| self.remember(&mut tail));
            match checked.and_then(|()| self.advance(tail, is_over)) {
                // It is closed, and the next look finds out what has become of it.
                Ok(()) | Err(Fault::Moved | Fault::Changed(_) | Fault::CutShort) => {}
                Err(fault) => return Err(failure(&name, fault)),
            }
        }
        Ok(())
    }

    /// Fails if a followed file was overwritten. Reading on would notice that only near its end.
    fn check(&mut self, tail: &mut Tail, listed: &mut HashSet<PathBuf>) -> Result<(), Fault> {
        let Some(id) = tail.id.filter(|_| tail.is_idle) else { return Ok(()) };
        let now = tail.file.stamp_now();
        let before = std::mem::replace(&mut tail.checked, now);
        if now == before || now.length > before.length && before.length > SHORT_BYTES {
            return Ok(());
        }
        let entry = &self.judge.known[id];
        self.judge.resume(&tail.file, entry)?;
        let is_rotated = !self.judge.folders.listed_generations(&entry.path, listed).is_empty()
            && self.judge.heir(id, Some(&tail.file))?.is_some();
        if is_rotated { Err(Fault::Moved) } else { Ok(()) }
    }

    /// A file that was cut back may have left a copy, which lacks the last lines that were loaded.
    fn remember(&mut self, tail: &mut Tail) {
        if self.judge.recent.len() >= MAX_OPEN {
            self.judge.recent.clear();
        }
        self.judge.recent.extend(tail.id.zip(tail.records.frames.recent.take()));
    }

    /// Reads what a file has, and keeps it open if more may come.
    fn advance(&mut self, mut tail: Tail, is_complete: bool) -> Result<(), Fault> {
        self.seen.remove(&tail.file.path);
        tail.records.frames.input.grows &= !is_complete;
        let flow = loop {
            let flow = tail.read(&mut self.judge.known, &mut self.output, self.now);
            let flow = flow.inspect_err(|_| self.remember(&mut tail))?;
            // Growing files take turns.
            if flow != Flow::Full || !is_complete && !tail.file.is_deleted() {
                break flow;
            }
        };
        self.is_busy |= flow == Flow::Full;
        self.earlier.extend(tail.id.filter(|id| !self.earlier.contains_key(id)).map(|id| (id, 0)));
        if flow == Flow::Ended {
            self.drained.extend(tail.id.filter(|_| self.judge.plan.options.follows));
            if tail.file.is_deleted() && self.deleted.len() + self.tails.len() < MAX_OPEN {
                self.deleted.extend(tail.id.map(|id| (id, (tail.file.clone(), self.now))));
            }
            self.seen.insert(tail.file.path, tail.file.stamp);
            return Ok(());
        }
        tail.is_idle = flow == Flow::Hungry;
        self.tails.push(tail);
        let idle = self.tails.iter().enumerate().filter(|(_, it)| it.is_idle);
        if self.tails.len() > MAX_OPEN {
            let place = idle.min_by_key(|(_, it)| it.read_at).map_or(MAX_OPEN, |(place, _)| place);
            let closed = self.tails.remove(place);
            self.seen.extend(closed.is_idle.then_some((closed.file.path, closed.file.stamp)));
        }
        Ok(())
    }
}
