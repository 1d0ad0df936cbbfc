//! Inputs and their digests in files, since ten million events take minutes to generate and to query.
//!
//! A file's name has a hash of what made it, so a change to a generator or to the oracle makes a new file.

use std::cell::LazyCell;
use std::fs;
use std::path::{Path, PathBuf};

use crate::digest::hash;
use crate::expected::Oracle;
use crate::workloads::Workload;

/// Enough to reach every branch of every generator.
const SAMPLE_RECORDS: usize = 20_000;

const ORACLE: [&str; 4] = [
    include_str!("digest.rs"),
    include_str!("expected.rs"),
    include_str!("lines.rs"),
    include_str!("../../tests/nexmark/sql.rs"),
];

pub fn input(directory: &Path, workload: Workload, records: usize, vocabulary: usize) -> PathBuf {
    let sample = hash(workload.generate(records.min(SAMPLE_RECORDS), vocabulary));
    let file = directory.join(format!("{}-{records}-{sample:016x}", workload.inputs()[0]));
    fs::create_dir_all(directory).unwrap();
    make(&file, || workload.generate(records, vocabulary));
    file
}

/// The digest of each workload's right output.
pub fn digests(input: &Path, workloads: &[Workload]) -> Vec<String> {
    let oracle = LazyCell::new(|| Oracle::new(fs::read_to_string(input).unwrap()));
    let digest = |&workload: &Workload| {
        let file = input.with_extension(format!("{}-{:016x}", workload.outputs()[0], hash(ORACLE)));
        make(&file, || oracle.digest(workload).to_string());
        fs::read_to_string(file).unwrap()
    };
    workloads.iter().map(digest).collect()
}

/// A file gets its name only once it is whole.
fn make(file: &Path, text: impl FnOnce() -> String) {
    if !file.exists() {
        let partial = file.with_added_extension("partial");
        fs::write(&partial, text()).and_then(|()| fs::rename(&partial, file)).unwrap();
    }
}
