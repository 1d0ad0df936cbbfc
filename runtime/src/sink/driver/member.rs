//! One sink of a driver's.

use std::sync::Arc;

use semel_operators::OnError;
use tokio::sync::watch;

use super::letters::Letters;
use super::pace::Pace;
use crate::job::Deployment;
use crate::sink::link::Link;
use crate::sink::outlet::Decode;
use crate::sink::parting::Parting;
use crate::sink::position::covers;
use crate::sink::raw::Raw;
use crate::sink::reader::Reader;
use crate::sink::setback::Setback;
use crate::{Error, ErrorKind};

pub(super) struct Member {
    pub link: Arc<Link>,
    pub reader: Reader,
    pub decode: Decode,
    /// Its position in the store.
    pub stored: Option<String>,
    /// What a drain wanted when the driver last looked for work.
    pub wanted: Vec<i64>,
    drains: watch::Receiver<Vec<i64>>,
    pub pace: Pace,
    pub on_error: OnError,
    pub letters: Letters,
}

impl Member {
    pub async fn new(
        job: &Arc<Deployment>,
        link: Arc<Link>,
        decode: Decode,
    ) -> Result<Self, Error> {
        Ok(Self {
            reader: Reader::new(job.outer_client.clone(), link.topic.clone()).await?,
            decode,
            stored: None,
            wanted: Vec::new(),
            drains: link.wanted.subscribe(),
            pace: Pace::default(),
            on_error: job.plan.job_on_error(),
            letters: Letters::new(job.clone(), &link.name),
            link,
        })
    }

    pub async fn resume(
        &mut self,
        stored: Option<String>,
        moves: &[String],
    ) -> Result<Option<Parting>, Setback> {
        self.stored = stored;
        self.reader.resume(self.stored.as_deref(), &self.link.name, moves).await
    }

    /// The store has all that the reader has handed out.
    pub fn publish(&mut self) {
        self.letters.go_on_from(self.reader.position());
        self.link.stored.send_replace(Some(self.reader.position().offsets.clone()));
    }

    pub fn note_wanted(&mut self) {
        self.wanted.clone_from(&self.drains.borrow_and_update());
    }

    pub fn excuse(&self) {
        self.link.excused.send_replace(Some(self.wanted.clone()));
    }

    pub fn is_awaited(&self) -> bool {
        !covers(&self.reader.position().offsets, &self.wanted)
    }

    /// Ends when a drain waits for more than it has.
    pub async fn awaited(&mut self) {
        let offsets = &self.reader.position().offsets;
        let _ = self.drains.wait_for(|ends| !covers(offsets, ends)).await;
    }

    /// Waits for records or a drain. Dropping the call loses nothing.
    pub async fn news(&mut self) -> Result<(), Setback> {
        tokio::select! {
            biased;
            fetched = self.reader.fetch() => fetched,
            _ = self.drains.changed() => Ok(()),
        }
    }

    /// Follows the job's `OnError`. After `Ok` the record is to be left out.
    pub fn refuse(&mut self, record: &Raw, cause: String, said: String) -> Result<(), Setback> {
        match self.on_error {
            OnError::DeadLetter => {
                self.letters.add(record, cause);
                Ok(())
            }
            OnError::Retry => Err(Setback::TryAgain(said)),
            _ => {
                let said = format!(
                    "{said}. Nothing is lost: fix the cause, or give the job `OnError::DeadLetter`, \
                     and start it again"
                );
                Err(Setback::Stop(ErrorKind::Sink, said).of(&self.link.name))
            }
        }
    }
}
