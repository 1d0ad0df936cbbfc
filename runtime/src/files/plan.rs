//! How the files of one load are read.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use super::frames::Frames;
use super::name;
use super::options::Options;
use super::records::Records;
use super::typed::Typed;

/// How to read each file of a load.
#[derive(Clone)]
pub(super) struct Plan {
    pub options: Arc<Options>,
    pub typed: Option<Arc<dyn Typed>>,
    pub max_record_bytes: usize,
}

impl Plan {
    pub fn records(&self, reader: Box<dyn Read + Send>, path: &Path) -> Records {
        let frames = Frames::new(reader, path, self.options.clone(), self.max_record_bytes);
        Records::new(frames, name(path), self.typed.clone())
    }
}
