//! Loads the records of files into topics, each record once.

mod follow;
mod frames;
mod input;
mod json;
mod loader;
mod options;
mod paths;
mod plan;
mod position;
mod records;
mod table;
mod typed;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use semel_operators::Topic;
use semel_operators::codec::struct_fields;
use semel_operators::engine::TopicSpec;
use serde::de::DeserializeOwned;

pub use options::{Column, DateOrder, DecimalMark, Encoding, FileFormat, Zone};

use self::frames::Fault;
use self::options::Options;
use self::records::Flow;
use self::typed::{Parsers, Typed, TypedTopic};
use crate::{Error, ErrorKind};

/// Files whose records go to a topic with values of type `V`; see [`App::load`](crate::App::load).
///
/// The path names a file, a directory or a glob. A file is known by its canonical path. The path `-` is
/// standard input, which, like any pipe, is loaded whole every time. Gzip, byte-order marks, UTF-16,
/// Windows-1252 and all line ends are recognised.
///
/// Messages name a setting by its flag: `--date-order` is [`date_order`](Self::date_order).
#[must_use]
pub struct FileSource<V> {
    path: PathBuf,
    options: Options,
    parsers: Option<Parsers<V>>,
}

impl<V: DeserializeOwned> FileSource<V> {
    /// JSON Lines, a JSON array, CSV or TSV, told apart by content and name, and read into `V`.
    pub fn records(path: impl AsRef<Path>) -> Self {
        let fields = struct_fields::<V>().unwrap_or_default().iter();
        let columns = fields.map(|&name| Column { name: name.into(), is_number: None }).collect();
        let options = Options { columns, is_typed: true, ..Options::default() };
        Self { path: path.as_ref().into(), options, parsers: Some(Parsers::new()) }
    }
}

impl<V> FileSource<V> {
    /// Text: every line is a record, even an empty one. The job's codec parses it.
    pub fn text(path: impl AsRef<Path>) -> Self {
        let options = Options { format: Some(FileFormat::Text), ..Options::default() };
        Self { path: path.as_ref().into(), options, parsers: None }
    }

    /// Settles the format, whatever the content and the name suggest.
    pub fn format(mut self, format: FileFormat) -> Self {
        self.options.format = Some(format);
        self
    }

    /// The encoding of a file that has no byte-order mark.
    pub fn encoding(mut self, encoding: Encoding) -> Self {
        self.options.encoding = Some(encoding);
        self
    }

    /// The ASCII character between a table's cells.
    pub fn delimiter(mut self, delimiter: char) -> Self {
        self.options.delimiter = Some(delimiter);
        self
    }

    /// Settles numbers such as `1.250` in a table.
    pub fn decimal(mut self, mark: DecimalMark) -> Self {
        self.options.decimal = Some(mark);
        self
    }

    /// Settles dates such as `03/04/2026` in a table.
    pub fn date_order(mut self, order: DateOrder) -> Self {
        self.options.date_order = Some(order);
        self
    }

    /// The zone of a table's times that name none.
    pub fn time_zone(mut self, zone: Zone) -> Self {
        self.options.zone = Some(zone);
        self
    }

    /// Goes on as the files grow, are rotated and are added to, until the load's future is dropped. A
    /// last line waits for its line end.
    pub fn follow(mut self) -> Self {
        self.options.follows = true;
        self
    }

    /// Loads all of a file that no longer starts with what was loaded, rather than refusing it.
    pub fn reload_changed(mut self) -> Self {
        self.options.reloads_changed = true;
        self
    }

    /// Draws a progress bar on standard error while loading, if that is a terminal.
    pub fn show_progress(mut self) -> Self {
        self.options.shows_progress = true;
        self
    }
}

impl<V: 'static> FileSource<V> {
    pub(crate) fn bind<K: 'static>(self, topic: &Topic<K, V>) -> Load {
        let typed =
            self.parsers.map(|it| Arc::new(TypedTopic(topic.clone(), it)) as Arc<dyn Typed>);
        Load { topic: topic.spec().clone(), path: self.path, options: self.options.into(), typed }
    }
}

/// For `semel produce`, which has no type to read into and keeps no position.
#[doc(hidden)]
impl FileSource<()> {
    /// Text, unless the name says otherwise. A table's rows become JSON objects.
    pub fn untyped(path: &Path, columns: Vec<Column>) -> Self {
        Self {
            path: path.into(),
            options: Options { columns, ..Options::default() },
            parsers: None,
        }
    }

    /// A source for each file that the path stands for.
    pub fn each_file(&self) -> Result<Vec<Self>, Error> {
        let files = files(&self.path, false)?.into_iter();
        Ok(files.map(|path| Self { path, ..self.clone() }).collect())
    }

    /// An error about this file.
    pub fn error(&self, cause: impl fmt::Display) -> Error {
        failure(&self.path, cause)
    }

    /// Hands over the line numbers and values that each read brings, until `take` returns false.
    pub fn read(
        &self,
        max_record_bytes: usize,
        mut take: impl FnMut(Vec<(u64, Vec<u8>)>) -> bool,
    ) -> Result<(), Error> {
        const BLOCK_BYTES: usize = 128 << 10;
        let plan =
            plan::Plan { options: self.options.clone().into(), typed: None, max_record_bytes };
        let reader = loader::open(&self.path).map_err(|it| self.error(Fault::from(it)))?;
        let mut records = plan.records(reader, &self.path);
        loop {
            let (mut block, mut bytes) = (Vec::new(), 0);
            let flow = records.drain(&mut |line, value, _| {
                block.push((line, value.to_vec()));
                bytes += value.len() + size_of::<(u64, Vec<u8>)>();
                Ok(bytes < BLOCK_BYTES)
            });
            if !block.is_empty() && !take(block) {
                return Ok(());
            }
            match flow.map_err(|fault| self.error(fault))? {
                Flow::Ended => return Ok(()),
                Flow::Hungry => _ = records.frames.fill().map_err(|fault| self.error(fault))?,
                Flow::Full => {}
            }
        }
    }
}

impl<V> Clone for FileSource<V> {
    fn clone(&self) -> Self {
        Self {
            path: self.path.clone(),
            options: self.options.clone(),
            parsers: self.parsers.clone(),
        }
    }
}

impl<V> fmt::Debug for FileSource<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FileSource").field(&self.path).finish()
    }
}

/// A source joined to its topic.
#[derive(Clone)]
pub(crate) struct Load {
    topic: TopicSpec,
    path: PathBuf,
    options: Arc<Options>,
    typed: Option<Arc<dyn Typed>>,
}

#[cfg(feature = "cli")]
impl Load {
    /// Fails as loading would for a path that names no file.
    pub fn check(&self) -> Result<(), Error> {
        files(&self.path, self.follows()).map(drop)
    }

    pub fn follows(&self) -> bool {
        self.options.follows
    }
}

impl fmt::Debug for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Load").field(&self.path).field(&self.topic.name).finish()
    }
}

fn files(path: &Path, may_be_none: bool) -> Result<Vec<PathBuf>, Error> {
    let files = paths::expand(path).map_err(|error| failure(path, Fault::from(error)))?;
    if files.is_empty() && !may_be_none {
        let cause = match path.is_dir() {
            true => "it is a directory with no files in it",
            false => "there is no such file, and none matches it; check the path",
        };
        return Err(failure(path, cause));
    }
    // Opening a named pipe would use up its writer.
    for file in files.iter().filter(|file| !paths::is_stdin(file) && file.is_file()) {
        loader::open(file).map_err(|error| failure(file, Fault::from(error)))?;
    }
    Ok(files)
}

fn name(path: &Path) -> String {
    if paths::is_stdin(path) { "standard input".into() } else { path.display().to_string() }
}

fn failure(path: &Path, cause: impl fmt::Display) -> Error {
    Error::new(ErrorKind::File, format!("cannot load {}: {cause}", name(path)))
}
