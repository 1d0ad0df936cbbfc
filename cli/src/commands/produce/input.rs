//! A file's lines, as they arrive.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::thread;

use semel::cli::process::Failure;
use tokio::sync::mpsc;

/// What a pipe holds.
const BLOCK_BYTES: usize = 64 << 10;
/// How far reading runs ahead. What arrives during one write goes out together in the next.
const BLOCKS_AHEAD: usize = 64;

pub struct Input {
    path: PathBuf,
    /// An empty block is the end.
    blocks: mpsc::Receiver<io::Result<Vec<u8>>>,
    /// Starts with line `lines + 1`.
    buffer: Vec<u8>,
    lines: u64,
    is_at_end: bool,
    /// Whether whole lines may be left in the buffer.
    is_paused: bool,
}

impl Input {
    /// Finds a mistyped name before anything is written.
    pub fn check(path: &Path) -> Result<(), Failure> {
        if is_stdin(path) {
            return Ok(());
        }
        match path.metadata() {
            Ok(it) if it.is_dir() => {
                Err(unreadable(path, "it is a directory; name the files in it"))
            }
            // Opening a named pipe would use up its writer.
            Ok(it) if !it.is_file() => Ok(()),
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => {
                Err(unreadable(path, "there is no such file; check the path"))
            }
            _ => File::open(path).map(drop).map_err(|cause| unreadable(path, cause)),
        }
    }

    pub fn open(path: &Path) -> Result<Self, Failure> {
        let (sender, blocks) = mpsc::channel(BLOCKS_AHEAD);
        let file = path.to_owned();
        let read = move || {
            if let Err(cause) = read_blocks(&file, &sender) {
                let _ = sender.blocking_send(Err(cause));
            }
        };
        thread::Builder::new().spawn(read).map_err(|cause| unreadable(path, cause))?;
        Ok(Self {
            path: path.into(),
            blocks,
            buffer: Vec::new(),
            lines: 0,
            is_at_end: false,
            is_paused: false,
        })
    }

    pub fn is_spent(&self) -> bool {
        self.is_at_end && !self.is_paused
    }

    /// Waits for more bytes or the end, unless lines are waiting. Nothing is lost if it is cancelled.
    pub async fn fill(&mut self) -> Result<(), Failure> {
        if self.is_paused {
            return Ok(());
        }
        let mut blocks = Vec::new();
        if self.blocks.recv_many(&mut blocks, BLOCKS_AHEAD).await == 0 {
            return Err(unreadable(&self.path, "its reader stopped"));
        }
        for block in blocks {
            let block = block.map_err(|cause| unreadable(&self.path, cause))?;
            self.is_at_end = block.is_empty();
            self.buffer.extend(block);
        }
        Ok(())
    }

    /// Hands over the whole lines that have arrived, while `take` says that it has room for more. It may
    /// refuse a line, with the reason, and must refuse one of over `max_bytes`, which may be unfinished.
    pub fn take_lines(
        &mut self,
        max_bytes: usize,
        mut take: impl FnMut(&[u8]) -> Result<bool, String>,
    ) -> Result<(), Failure> {
        let lines = semel::split_lines(&self.buffer, self.lines == 0, self.is_at_end)
            .map_err(|cause| unreadable(&self.path, cause))?;
        let refused = |number, reason| unreadable(&self.path, format!("line {number} {reason}"));
        let mut taken = 0;
        self.is_paused = false;
        for (line, end) in lines {
            self.lines += 1;
            self.is_paused = !take(line).map_err(|reason| refused(self.lines, reason))?;
            taken = self.buffer.len().min(end + 1);
            if self.is_paused {
                break;
            }
        }
        self.buffer.drain(..taken);
        if !self.is_paused && self.buffer.len() > max_bytes {
            take(&self.buffer).map_err(|reason| refused(self.lines + 1, reason))?;
        }
        Ok(())
    }
}

fn read_blocks(path: &Path, blocks: &mpsc::Sender<io::Result<Vec<u8>>>) -> io::Result<()> {
    let mut reader: Box<dyn Read> =
        if is_stdin(path) { Box::new(io::stdin()) } else { Box::new(File::open(path)?) };
    let mut block = vec![0; BLOCK_BYTES];
    loop {
        let count = match reader.read(&mut block) {
            Err(cause) if cause.kind() == io::ErrorKind::Interrupted => continue,
            count => count?,
        };
        if blocks.blocking_send(Ok(block[..count].to_vec())).is_err() || count == 0 {
            return Ok(());
        }
    }
}

fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

fn unreadable(path: &Path, cause: impl Display) -> Failure {
    let name = if is_stdin(path) { Path::new("standard input") } else { path };
    format!("cannot load {}: {cause}", name.display()).into()
}
