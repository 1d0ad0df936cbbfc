//! How the files of one load are read.

use std::io::Read;
use std::path::Path;
use std::sync::Arc;

use super::frames::Frames;
use super::input::Input;
use super::layout::format_by_name;
use super::position::Position;
use super::typed::Typed;
use crate::source::files::disk::OpenFile;
use crate::source::files::fault::Fault;
use crate::source::files::options::{Encoding, Options};
use crate::source::files::paths::original_of;

#[derive(Clone)]
pub struct Plan {
    pub options: Arc<Options>,
    pub typed: Option<Arc<dyn Typed>>,
    pub max_record_bytes: usize,
}

impl Plan {
    pub fn frames_of(&self, reader: Box<dyn Read + Send>, name: &Path) -> Frames {
        // Without a type only the name makes a file more than text, so only the name as it is counts.
        let original = original_of(name).filter(|_| self.options.is_typed);
        let format = format_by_name(original.as_deref().unwrap_or(name));
        let input = Input::new(reader, self.options.encoding);
        Frames::new(input, format, self.options.clone(), self.max_record_bytes)
    }

    pub fn frames(&self, file: &OpenFile) -> Frames {
        let mut frames = self.frames_of(file.reader(), &file.name);
        frames.input.grows = self.options.follows;
        frames
    }

    /// The frames after a position, if the file starts with what lies before it.
    pub fn resume(
        &self,
        file: &OpenFile,
        at: Position,
        first: Option<u64>,
    ) -> Result<Frames, Fault> {
        let mut frames = self.frames(file);
        let Err(fault) = frames.resume(at, first) else { return Ok(frames) };
        // The records may have been loaded, and hashed, before their encoding was named.
        let encoding = Some(Encoding(encoding_rs::UTF_8));
        let options = Arc::new(Options { encoding, ..Options::clone(&self.options) });
        let mut bytes = Self { options, ..self.clone() }.frames(file);
        if bytes.resume(at, first).is_err() {
            return Err(fault);
        }
        let mut frames = self.frames(file);
        match frames.skip(at.records) {
            Ok(()) if frames.loaded.records == at.records => Ok(frames),
            // The last line that was loaded still lacks its end.
            Ok(()) if frames.loaded.records + 1 == at.records && !frames.input.at_end => {
                frames.loaded = frames.position_with_rest();
                Ok(frames)
            }
            Ok(()) => Err(fault),
            // With nothing to add, it needs no decoding.
            Err(_) if bytes.peek()?.is_none() && !self.options.follows => Ok(bytes),
            Err(fault) => Err(fault),
        }
    }
}
