//! The files that a path stands for, and what a file's name suggests about where it came from.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use super::fault::{Fault, failure};
use crate::Error;

const MAX_FILES: usize = 100_000;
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
    name.trim_end_matches(".gz")
}

/// For `a.txt` the path of `a.txt.gz`, and the reverse.
pub(super) fn other_form(path: &Path) -> PathBuf {
    match path.extension() {
        Some(extension) if extension == "gz" => path.with_extension(""),
        _ => path.with_added_extension("gz"),
    }
}

/// For `app.log.2.gz` or `app.log-20260304`: the path of `app.log`, and a number that is greater for a
/// newer file.
pub(super) fn rotated_from(path: &Path) -> Option<(PathBuf, i128)> {
    let name = unpacked_name(path.file_name()?.to_str()?);
    let mut marks = name.match_indices(['.', '-', '_']);
    let is_suffix = |text: &str| text.bytes().all(|it| it.is_ascii_digit() || b"-_".contains(&it));
    let (at, mark) = marks.find(|&(at, _)| is_suffix(&name[at + 1..]))?;
    let digits = name[at + 1..].replace(['-', '_'], "");
    let number: i128 = digits.parse().ok()?;
    let age = if digits.len() >= 6 { number } else { (mark == ".").then_some(-number)? };
    Some((path.with_file_name(&name[..at]), age))
}

/// That number, if `path` is named as a rotated form of `base`.
pub(super) fn generation(path: &Path, base: &Path) -> Option<i128> {
    rotated_from(path).filter(|it| it.0 == base).map(|it| it.1)
}

/// The name that a rotated or unfinished file is named after.
pub(super) fn original_of(path: &Path) -> Option<PathBuf> {
    rotated_from(path).map(|it| it.0).or_else(|| finished(path))
}
