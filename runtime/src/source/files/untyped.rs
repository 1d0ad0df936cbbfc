//! Files for `semel produce`, which has no type to read into and keeps no position.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use super::disk::{OpenFile, is_pipe, open_pipe};
use super::fault::{Fault, failure, name};
use super::options::{Column, Options};
use super::table::Habits;
use super::text::{Flow, Plan, Records};
use crate::Error;

const BLOCK_BYTES: usize = 128 << 10;

/// One file or pipe.
#[derive(Clone)]
pub struct UntypedFile {
    path: PathBuf,
    options: Arc<Options>,
    /// What a check has gathered.
    habits: Option<Habits>,
}

impl UntypedFile {
    pub(super) fn new(path: PathBuf, options: Arc<Options>) -> Self {
        Self { path, options, habits: None }
    }

    /// Says for some names whether a column holds numbers or text, unless the user has said so.
    pub fn declare(&mut self, columns: &[(String, bool)]) {
        let column = |(name, is_number): &(String, bool)| Column {
            is_number: Some(*is_number),
            ..Column::named(name)
        };
        Arc::make_mut(&mut self.options).declared = columns.iter().map(column).collect();
    }

    /// An error about this file.
    pub fn error(&self, cause: impl fmt::Display) -> Error {
        failure(&self.path, cause)
    }

    /// Fails as reading would, or if `check` refuses a value. A pipe passes, since it can be read only once.
    pub fn check(
        &mut self,
        max_record_bytes: usize,
        check: impl Fn(&[u8]) -> Result<(), String>,
    ) -> Result<(), Error> {
        if is_pipe(&self.path) {
            return Ok(());
        }
        let mut records = self.records(max_record_bytes).map_err(|fault| self.error(fault))?;
        let read = records.read(&mut |line, value, _| {
            check(value).map(|()| true).map_err(|cause| format!("line {line} {cause}"))
        });
        self.habits = records.habits;
        read.map(drop).map_err(|fault| self.error(fault))
    }

    /// Hands over the line numbers and values that each read brings, until `take` returns false.
    pub fn read(
        &self,
        max_record_bytes: usize,
        mut take: impl FnMut(Vec<(u64, Vec<u8>)>) -> bool,
    ) -> Result<(), Error> {
        let mut records = self.records(max_record_bytes).map_err(|fault| self.error(fault))?;
        loop {
            let (mut block, mut bytes) = (Vec::new(), 0);
            let flow = records.read(&mut |line, value, _| {
                block.push((line, value.to_vec()));
                bytes += value.len() + size_of::<(u64, Vec<u8>)>();
                Ok(bytes < BLOCK_BYTES)
            });
            let is_wanted = block.is_empty() || take(block);
            if !is_wanted || flow.map_err(|fault| self.error(fault))? == Flow::Ended {
                return Ok(());
            }
        }
    }

    fn records(&self, max_record_bytes: usize) -> Result<Records, Fault> {
        let plan = Plan { options: self.options.clone(), typed: None, max_record_bytes };
        let file = (!is_pipe(&self.path)).then(|| OpenFile::open(&self.path)).transpose()?;
        let frames = match &file {
            Some(file) => plan.frames(file),
            None => plan.frames_of(open_pipe(&self.path)?, &self.path),
        };
        let mut records = Records::new(&plan, frames, name(&self.path), file);
        records.checks_json = true;
        records.habits = self.habits.clone().or(records.habits);
        Ok(records)
    }
}
