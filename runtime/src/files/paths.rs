//! The files that a path stands for, and the older files that rotation has made of one.

use std::fs::{self, File, Metadata};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

const MAX_FILES: usize = 100_000;
/// Only this many of the newest rotated files are looked at.
const MAX_GENERATIONS: usize = 100;

pub(super) fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// The path itself, the files directly in a directory, or those that match a glob, in order of name.
pub(super) fn expand(path: &Path) -> io::Result<Vec<PathBuf>> {
    let pattern = path.to_str().filter(|text| text.contains(['*', '?', '[']));
    let found: Box<dyn Iterator<Item = io::Result<PathBuf>>> = match (path.metadata(), pattern) {
        _ if is_stdin(path) => return Ok(vec![path.into()]),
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

/// Hidden files, editors' locks and backups, markers such as `_SUCCESS`, and unfinished downloads.
fn is_scratch(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with(['.', '_', '~']) || ["~", ".tmp", ".part"].iter().any(|it| name.ends_with(it))
}

/// For `app.log.2.gz` or `app.log-20260304`: the path of `app.log`, and a number that is greater for a
/// newer file.
pub(super) fn rotated_from(path: &Path) -> Option<(PathBuf, i128)> {
    let name = path.file_name()?.to_str()?.trim_end_matches(".gz");
    let mut marks = name.match_indices(['.', '-', '_']).map(|(at, _)| at);
    let is_suffix = |text: &str| text.bytes().all(|it| it.is_ascii_digit() || b"-_".contains(&it));
    let at = marks.find(|&at| is_suffix(&name[at + 1..]))?;
    let digits = name[at + 1..].replace(['-', '_'], "");
    let number: i128 = digits.parse().ok()?;
    Some((path.with_file_name(&name[..at]), if digits.len() < 6 { -number } else { number }))
}

/// A file's rotated forms, oldest first, and last the file itself.
pub(super) fn generations(path: &Path) -> io::Result<Vec<Arc<File>>> {
    let list = || -> io::Result<Vec<(PathBuf, Identity)>> {
        let mut rotated = Vec::new();
        for entry in fs::read_dir(path.parent().unwrap_or(path))? {
            let file = entry?.path();
            let age = rotated_from(&file).filter(|(base, _)| base == path);
            rotated.extend(age.map(|(_, age)| (age, file)));
        }
        // While a file is being compressed both forms exist, and the plain one sorts first.
        rotated.sort();
        rotated.dedup_by_key(|(age, _)| *age);
        let newest = rotated.drain(rotated.len().saturating_sub(MAX_GENERATIONS)..);
        let files = newest.map(|(_, file)| file).chain([path.into()]);
        files.map(|file| Ok((file.clone(), identity(&file.metadata()?)))).collect()
    };
    let listed = list()?;
    let files = listed.iter().map(|(file, _)| File::open(file).map(Arc::new));
    let files = files.collect::<io::Result<_>>()?;
    // A rotation that is under way looks like a file that is missing: the caller tries again.
    if list()? == listed { Ok(files) } else { Err(io::ErrorKind::NotFound.into()) }
}

#[cfg(unix)]
type Identity = (u64, u64);
#[cfg(not(unix))]
type Identity = Option<std::time::SystemTime>;

/// What stays the same when a file is renamed.
pub(super) fn identity(metadata: &Metadata) -> Identity {
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        (metadata.dev(), metadata.ino())
    }
    #[cfg(not(unix))]
    metadata.created().ok()
}

/// Whether an open file has no name any more.
pub(super) fn is_deleted(metadata: &Metadata) -> bool {
    #[cfg(unix)]
    {
        std::os::unix::fs::MetadataExt::nlink(metadata) == 0
    }
    #[cfg(not(unix))]
    !metadata.is_file()
}
