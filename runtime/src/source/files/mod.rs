//! Loads the records of files into topics, each record once.
//!
//! `loader` commits what `reader` reads. `identify` tells from `known` which file a name stands for, and `text`
//! turns that file's bytes into records.

mod disk;
mod fault;
mod identify;
mod known;
mod loader;
#[cfg(test)]
mod model;
mod options;
mod paths;
mod reader;
mod table;
mod text;
mod untyped;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use semel_operators::Topic;
use semel_operators::codec::struct_fields;
use serde::de::DeserializeOwned;

pub(crate) use loader::Load;
pub use options::{Column, DateOrder, DecimalMark, Encoding, FileFormat, Zone};
pub use untyped::UntypedFile;

use self::options::Options;
use self::text::{Parsers, Typed, TypedTopic};
use crate::Error;

/// Files whose records go to a topic with values of type `V`; see [`App::load`](crate::App::load).
///
/// The path names a file, a directory or a glob. A file stays the same one when it grows, is renamed or is
/// compressed. The path `-` is standard input, which, like any pipe, is loaded whole every time. Gzip,
/// byte-order marks and all line ends are recognised.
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
        let columns = fields.map(|&name| Column::named(name)).collect();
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

    /// The encoding of a file that has no byte-order mark, if it is not UTF-8.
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
        // Without a type, the file's bytes are written as they are.
        let preparation =
            if typed.is_some() { topic.preparation(false) } else { Arc::new(|| Ok(())) };
        let (topic, options) = (topic.spec().clone(), self.options.into());
        Load { topic, path: self.path, options, typed, preparation }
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

    /// Each file that the path stands for.
    pub fn each_file(&self) -> Result<Vec<UntypedFile>, Error> {
        let (files, options) = (paths::checked(&self.path, false)?, Arc::new(self.options.clone()));
        Ok(files.into_iter().map(|path| UntypedFile::new(path, options.clone())).collect())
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
