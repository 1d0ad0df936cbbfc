//! The files that a path stands for, and what a file's name suggests about where it came from.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::fault::{Fault, failure};
use crate::Error;

const MAX_FILES: usize = 100_000;
const PACKED_ENDINGS: [&str; 6] = [".gz", ".xz", ".zst", ".bz2", ".lz4", ".zip"];
const SCRATCH_ENDINGS: [&str; 3] = ["~", ".tmp", ".part"];

/// The path itself, the files directly in a directory, or those that match a glob, in order of name.
pub(super) fn expand(path: &Path) -> io::Result<Vec<PathBuf>> {
    let pattern = path.to_str().filter(|text| text.contains(['*', '?', '[']));
    let found: Box<dyn Iterator<Item = io::Result<PathBuf>>> = match (path.metadata(), pattern) {
        _ if path.as_os_str() == "-" => return Ok(vec![path.into()]),
        (Ok(it), _) if it.is_dir() => {
            let files = fs::read_dir(path)?.map(|entry| Ok(entry?.path()));
            Box::new(files.filter(|file| !file.as_ref().is_ok_and(|file| is_scratch(file))))
        }
        (Ok(_), _) => return Ok(vec![path.into()]),
        (Err(_), Some(pattern)) => {
            let options = glob::MatchOptions {
                require_literal_leading_dot: true,
                ..glob::MatchOptions::new()
            };
            let files = glob::glob_with(pattern, options).map_err(io::Error::other)?;
            Box::new(files.map(|file| file.map_err(io::Error::other)))
        }
        (Err(error), None) => return Err(error),
    };
    let files = found.filter(|file| file.as_ref().map_or(true, |file| file.is_file()));
    let mut files = files.take(MAX_FILES + 1).collect::<io::Result<Vec<_>>>()?;
    if files.len() > MAX_FILES {
        return Err(io::Error::other(format!("it has over {MAX_FILES} files; name fewer")));
    }
    files.sort();
    Ok(files)
}

/// As [`expand`], and fails unless each file can be opened.
pub(super) fn checked(path: &Path, may_be_none: bool) -> Result<Vec<PathBuf>, Error> {
    let files = expand(path).map_err(|error| failure(path, Fault::from(error)))?;
    if files.is_empty() && !may_be_none {
        let cause = match path.is_dir() {
            true => "it is a directory with no files in it",
            false => "there is no such file, and none matches it; check the path",
        };
        return Err(failure(path, cause));
    }
    // Opening a named pipe would use up its writer.
    for file in files.iter().filter(|file| file.is_file()) {
        match File::open(file) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                return Err(failure(file, error));
            }
            _ => {}
        }
    }
    Ok(files)
}

/// Hidden files, editors' locks and backups, markers such as `_SUCCESS`, and unfinished downloads.
pub(super) fn is_scratch(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with(['.', '_', '~']) || finished(path).is_some()
}

/// What editors, `sed -i` and `gzip -k` leave beside `original`.
pub(super) fn is_named_as_backup(path: &Path, original: &Path) -> bool {
    is_scratch(path)
        || path == other_form(original)
        || path.extension().is_some_and(|it| it == "bak" || it == "orig")
}

/// For `a.txt.tmp`: the path of `a.txt`.
pub(super) fn finished(path: &Path) -> Option<PathBuf> {
    let name = path.file_name()?.to_str()?;
    SCRATCH_ENDINGS.iter().find_map(|it| name.strip_suffix(it)).map(|it| path.with_file_name(it))
}

pub(super) fn unpacked_name(name: &str) -> &str {
    PACKED_ENDINGS.iter().find_map(|it| name.strip_suffix(it)).unwrap_or(name)
}

/// For `a.txt` the path of `a.txt.gz`, and the reverse.
pub(super) fn other_form(path: &Path) -> PathBuf {
    match path.extension() {
        Some(extension) if extension == "gz" => path.with_extension(""),
        _ => path.with_added_extension("gz"),
    }
}

/// The numbers in a rotated file's name, greater for a newer file.
pub(super) type Age = Vec<i128>;

/// For `app.log.2.gz`, `app.log-20260304` or `app-2026-03-04.log`: the path of `app.log`, and the age.
pub(super) fn rotated_from(path: &Path) -> Option<(PathBuf, Age)> {
    const MARKS: [char; 4] = ['.', '-', '_', 'T'];
    let name = unpacked_name(path.file_name()?.to_str()?);
    let ending = name.rfind('.').filter(|&at| name[at + 1..].starts_with(char::is_alphabetic));
    let ending = ending.filter(|_| !name.ends_with(|c: char| c.is_ascii_digit()));
    let (name, ending) = name.split_at(ending.unwrap_or(name.len()));
    // At a name's end, a dot starts the count: `host-10.0.0.1.2` is named after `host-10.0.0.1`.
    let marks = if ending.is_empty() { &MARKS[1..] } else { &MARKS[..] };
    let (at, numbers) = name.match_indices(&MARKS[..3]).find_map(|(at, _)| {
        let numbers = name[at + 1..].split(marks).map(|it| it.parse().ok());
        Some((at, numbers.collect::<Option<Age>>()?))
    })?;
    let is_date = name[at..].bytes().filter(u8::is_ascii_digit).count() >= 6;
    let age = match numbers[..] {
        _ if is_date => numbers,
        [count] if name[at..].starts_with('.') => vec![-count],
        _ => return None,
    };
    Some((path.with_file_name([&name[..at], ending].concat()), age))
}

/// That age, if `path` is named as a rotated form of `base`.
pub(super) fn generation(path: &Path, base: &Path) -> Option<Age> {
    rotated_from(path).filter(|it| it.0 == base).map(|it| it.1)
}

/// For a name such as `app.log.1`, which one file after another takes: the path of `app.log`.
pub(super) fn counted_from(path: &Path) -> Option<PathBuf> {
    rotated_from(path).filter(|(base, age)| age[0] <= 0 && extends(path, base)).map(|it| it.0)
}

/// What the names of one series of rotated files have in common.
pub(super) fn series(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    unpacked_name(&name).replace(|c: char| c.is_ascii_digit(), "")
}

/// Whether a path's text begins with that of another.
pub(super) fn extends(path: &Path, start: &Path) -> bool {
    path.as_os_str().as_encoded_bytes().starts_with(start.as_os_str().as_encoded_bytes())
}

/// The name that a rotated or unfinished file is named after.
pub(super) fn original_of(path: &Path) -> Option<PathBuf> {
    rotated_from(path).map(|it| it.0).or_else(|| finished(path))
}
