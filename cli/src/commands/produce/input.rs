//! A file's records, as they arrive.

use std::collections::VecDeque;
use std::thread;

use semel::cli::process::Failure;
use semel::internal::UntypedFile;
use tokio::sync::mpsc;

/// How far reading runs ahead. What arrives during one write goes out together in the next.
const BLOCKS_AHEAD: usize = 32;

/// A line number and a value.
type Record = (u64, Vec<u8>);

enum Message {
    Block(Vec<Record>),
    End(Result<(), semel::Error>),
}

pub struct Input {
    source: UntypedFile,
    messages: mpsc::Receiver<Message>,
    records: VecDeque<Record>,
    /// It counts only once the records before it are taken.
    end: Option<Result<(), semel::Error>>,
}

impl Input {
    pub fn open(source: &UntypedFile, max_record_bytes: usize) -> Result<Self, Failure> {
        let (sender, messages) = mpsc::channel(BLOCKS_AHEAD);
        let file = source.clone();
        let read = move || {
            let send = |block| sender.blocking_send(Message::Block(block)).is_ok();
            let _ = sender.blocking_send(Message::End(file.read(max_record_bytes, send)));
        };
        thread::Builder::new().spawn(read).map_err(|cause| source.error(cause))?;
        Ok(Self { source: source.clone(), messages, records: VecDeque::new(), end: None })
    }

    pub fn is_spent(&self) -> bool {
        self.records.is_empty() && matches!(self.end, Some(Ok(())))
    }

    /// Waits for more records or the end, unless some are waiting. Nothing is lost if it is cancelled.
    pub async fn fill(&mut self) -> Result<(), Failure> {
        if !self.records.is_empty() {
            return Ok(());
        }
        if let Some(end) = &self.end {
            return Ok(end.clone()?);
        }
        let mut messages = Vec::new();
        if self.messages.recv_many(&mut messages, BLOCKS_AHEAD).await == 0 {
            return Err(self.source.error("its reader stopped").into());
        }
        for message in messages {
            match message {
                Message::Block(block) => self.records.extend(block),
                Message::End(end) => self.end = Some(end),
            }
        }
        Ok(())
    }

    /// Hands over the records that have arrived, while `take` says that it has room for more. It may
    /// refuse one, with the reason.
    pub fn take_records(
        &mut self,
        mut take: impl FnMut(&[u8]) -> Result<bool, String>,
    ) -> Result<(), Failure> {
        while let Some((line, value)) = self.records.pop_front() {
            if !take(&value).map_err(|reason| self.source.error(format!("line {line} {reason}")))? {
                break;
            }
        }
        Ok(())
    }
}
