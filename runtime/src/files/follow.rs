//! Follows one path as its file grows and is rotated.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::frames::Fault;
use super::input::CUT_BACK;
use super::paths::{generations, identity, is_deleted};
use super::plan::Plan;
use super::position::FilePosition;
use super::records::{Emit, Flow, Records};

/// How much of what was read last is checked again with each read.
const WITNESS_BYTES: usize = 256;

/// A file whose end is only its end for now, and which may be cut back and written again at any time.
struct Growing {
    file: Arc<File>,
    offset: u64,
    /// The bytes just before `offset`.
    witness: Vec<u8>,
    is_complete: Arc<AtomicBool>,
}

impl Read for Growing {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.file.seek(SeekFrom::Start(self.offset))?;
        let count = self.file.read(buffer)?;
        let mut found = Vec::new();
        self.file.seek(SeekFrom::Start(self.offset - self.witness.len() as u64))?;
        (&*self.file).take(self.witness.len() as u64).read_to_end(&mut found)?;
        if found != self.witness {
            return Err(CUT_BACK.into());
        }
        if count == 0 && !self.is_complete.load(Ordering::Relaxed) {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        self.offset += count as u64;
        self.witness.extend(&buffer[count.saturating_sub(WITNESS_BYTES)..count]);
        self.witness.drain(..self.witness.len().saturating_sub(WITNESS_BYTES));
        Ok(count)
    }
}

struct Generation {
    file: Arc<File>,
    records: Records,
    is_complete: Arc<AtomicBool>,
}

pub(super) struct Follower {
    plan: Plan,
    /// Canonical.
    path: PathBuf,
    /// After the last record emitted, in whichever generation that was.
    pub position: FilePosition,
    current: Option<Generation>,
    /// The generations after the current one, oldest first.
    later: VecDeque<Arc<File>>,
    /// The generation of `position` was read to its end, so nothing is lost if it is gone.
    is_drained: bool,
}

impl Follower {
    pub fn new(plan: Plan, path: PathBuf, position: FilePosition) -> Self {
        Self { plan, path, position, current: None, later: VecDeque::new(), is_drained: false }
    }

    pub fn is_open(&self) -> bool {
        self.current.is_some()
    }

    /// Emits what is new. Returns true if there may be more at once.
    pub fn poll(&mut self, emit: &mut Emit<'_>) -> Result<bool, Fault> {
        loop {
            let Some(current) = &mut self.current else {
                if self.locate()? {
                    continue;
                }
                return Ok(false);
            };
            let flow = current.records.drain(emit);
            if current.records.position.records > 0 {
                self.position = current.records.position;
            }
            match flow? {
                Flow::Full => return Ok(true),
                Flow::Ended => {
                    self.current = self.later.pop_front().map(|file| self.open(file));
                    self.is_drained = self.current.is_none();
                }
                Flow::Hungry => match current.records.frames.fill() {
                    Ok(true) => {}
                    Ok(false) => {
                        // The writer may go on with the renamed file until it has begun the new one.
                        let ours = current.file.metadata()?;
                        let is_over = match self.path.metadata() {
                            Ok(newest) => identity(&newest) != identity(&ours) && newest.len() > 0,
                            Err(_) => is_deleted(&ours),
                        };
                        // A rotated file that has a successor is over even if the path's is empty.
                        if !is_over && self.later.len() < 2 {
                            return Ok(false);
                        }
                        current.is_complete.store(true, Ordering::Relaxed);
                    }
                    Err(Fault::Truncated) => self.current = None,
                    Err(fault) => return Err(fault),
                },
            }
        }
    }

    /// Finds the generation that the position lies in. Returns false while the path names no file.
    fn locate(&mut self) -> Result<bool, Fault> {
        if !self.path.exists() {
            return Ok(false);
        }
        let mut files = match generations(&self.path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(false),
            files => VecDeque::from(files?),
        };
        let is_drained = std::mem::take(&mut self.is_drained);
        let (mut newest_fault, searched) = (None, files.len() - usize::from(is_drained));
        for place in (0..searched).rev() {
            let mut generation = self.open(files[place].clone());
            match generation.records.resume(self.position) {
                Ok(()) if is_drained && self.position.records == 0 => break,
                Ok(()) => {
                    (self.current, self.later) = (Some(generation), files.split_off(place + 1));
                    return Ok(true);
                }
                Err(fault) => newest_fault = newest_fault.or(Some(fault)),
            }
        }
        match newest_fault {
            Some(fault) if !is_drained && !self.plan.options.reloads_changed => Err(fault),
            _ => {
                self.later.clear();
                self.current = files.pop_back().map(|file| self.open(file));
                Ok(true)
            }
        }
    }

    fn open(&self, file: Arc<File>) -> Generation {
        let is_complete = Arc::new(AtomicBool::new(false));
        let reader = Growing {
            file: file.clone(),
            offset: 0,
            witness: Vec::new(),
            is_complete: is_complete.clone(),
        };
        Generation { file, records: self.plan.records(Box::new(reader), &self.path), is_complete }
    }
}
