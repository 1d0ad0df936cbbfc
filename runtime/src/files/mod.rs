//! Loads the lines of files into topics, each line once.

mod lines;
mod loader;
mod position;
mod text;

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

pub(crate) use loader::Loader;
pub use text::split_lines;

use crate::{Error, ErrorKind};

/// A file whose lines become records; see [`App::load`](crate::App::load).
///
/// Lines end with LF or CRLF, and a UTF-8 byte-order mark is dropped. The file is known by its
/// canonical path. The path `-` is standard input, which, like any pipe, is loaded whole every time.
#[derive(Clone, Debug)]
pub struct FileSource {
    path: PathBuf,
    skips_blank_lines: bool,
    shows_progress: bool,
}

/// What loading a file added.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Loaded {
    /// The records written now.
    pub records: u64,
    /// The lines that earlier loads had covered.
    pub earlier_lines: u64,
}

/// An open file.
struct Opened {
    reader: Box<dyn Read + Send>,
    /// The canonical path and the length, if it is a regular file and so can be resumed.
    regular: Option<(PathBuf, u64)>,
}

impl FileSource {
    /// A text file: every line is a record, even an empty one.
    pub fn text(path: impl AsRef<Path>) -> Self {
        Self { path: path.as_ref().into(), skips_blank_lines: false, shows_progress: false }
    }

    /// A JSON Lines file: every line that is not blank is a record. The job's codec parses it.
    pub fn json_lines(path: impl AsRef<Path>) -> Self {
        Self { skips_blank_lines: true, ..Self::text(path) }
    }

    /// Draws a progress bar on standard error while loading, if that is a terminal.
    #[must_use]
    pub fn show_progress(self) -> Self {
        Self { shows_progress: true, ..self }
    }

    fn is_stdin(&self) -> bool {
        self.path.as_os_str() == "-"
    }

    /// Fails as loading would for a file that is missing or is a directory.
    pub(crate) fn check(&self) -> Result<(), Error> {
        if !self.is_stdin() && self.path.metadata().map_err(|e| self.io_error(&e))?.is_dir() {
            return Err(self.error("it is a directory; name the files in it"));
        }
        Ok(())
    }

    fn open(&self) -> Result<Opened, Error> {
        self.check()?;
        if self.is_stdin() {
            return Ok(Opened { reader: Box::new(io::stdin()), regular: None });
        }
        let open = || {
            let file = File::open(&self.path)?;
            let metadata = file.metadata()?;
            let path = metadata.is_file().then(|| self.path.canonicalize()).transpose()?;
            Ok(Opened { reader: Box::new(file), regular: path.map(|path| (path, metadata.len())) })
        };
        open().map_err(|error| self.io_error(&error))
    }

    fn io_error(&self, error: &io::Error) -> Error {
        match error.kind() {
            io::ErrorKind::NotFound => self.error("there is no such file; check the path"),
            _ => self.error(error),
        }
    }

    fn error(&self, cause: impl fmt::Display) -> Error {
        Error::new(ErrorKind::File, format!("cannot load {self}: {cause}"))
    }
}

impl fmt::Display for FileSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_stdin() { f.write_str("standard input") } else { self.path.display().fmt(f) }
    }
}
