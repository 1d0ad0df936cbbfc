//! Answers queries with committed state, though the stores run ahead of the commits.
//!
//! A query is read between rounds, and its answer is held until the round that it saw has committed.

use std::any::Any;
use std::sync::Arc;

use semel_operators::engine::{StoreId, StoreReader};
use tokio::sync::{mpsc, oneshot};

use crate::driver::shards::Shards;
use crate::shard::Setback;

/// How many queries wait in the channel, and again in the driver. Callers beyond that wait for room.
pub(crate) const MAX_QUESTIONS: usize = 1024;

/// What one shard read.
pub(crate) type Answer = Box<dyn Any + Send>;

/// Those of the asked shards that this instance has.
pub(crate) type Answers = Vec<(u32, Answer)>;

/// It is told the shard.
type Read = Arc<dyn Fn(u32, StoreReader<'_>) -> Answer + Send + Sync>;

pub(crate) struct Question {
    pub store: StoreId,
    /// The one shard to ask, or else all.
    pub shard: Option<u32>,
    pub read: Read,
    pub reply: oneshot::Sender<Answers>,
}

#[derive(Default)]
pub(crate) struct Queries {
    waiting: Vec<Question>,
    answered: Vec<(Question, Answers)>,
}

impl Queries {
    pub fn has_room(&self) -> bool {
        self.waiting.len() < MAX_QUESTIONS
    }

    pub fn add(&mut self, question: Question) {
        self.waiting.push(question);
    }

    pub fn take_from(&mut self, channel: &mut mpsc::Receiver<Question>) {
        while self.has_room()
            && let Ok(question) = channel.try_recv()
        {
            self.add(question);
        }
    }

    /// Reads the answers to the waiting questions, but for those that need a shard which is still coming.
    /// Says whether there were any. The open round must be empty.
    pub async fn ask(
        &mut self,
        shards: &mut Shards,
        is_coming: impl Fn(Option<u32>) -> bool,
    ) -> Result<bool, Setback> {
        self.waiting.retain(|question| !question.reply.is_closed());
        self.waiting.sort_by_key(|question| is_coming(question.shard));
        let ready = self.waiting.partition_point(|question| !is_coming(question.shard));
        if ready == 0 {
            return Ok(false);
        }
        let mut tasks = vec![None::<Vec<_>>; shards.job().shards as usize];
        for (index, question) in self.waiting[..ready].iter().enumerate() {
            let asked =
                question.shard.map_or(0..tasks.len(), |shard| shard as usize..shard as usize + 1);
            for task in &mut tasks[asked] {
                task.get_or_insert_default().push((index, question.store, question.read.clone()));
            }
        }
        let by_shard = shards.run(tasks, |shard, reads| {
            let ask = |(index, store, read): (usize, _, Read)| {
                let at = shard.index;
                Ok((index, (at, shard.query(store, |store| read(at, store))?)))
            };
            reads.into_iter().map(ask).collect::<Result<Vec<_>, Setback>>()
        });
        let by_shard = by_shard.await?;

        let first = self.answered.len();
        self.answered.extend(self.waiting.drain(..ready).map(|question| (question, Vec::new())));
        for (index, answer) in by_shard.into_iter().flatten() {
            self.answered[first + index].1.push(answer);
        }
        Ok(true)
    }

    /// Sends the answers: what they saw is committed.
    pub fn release(&mut self) {
        for (question, answers) in self.answered.drain(..) {
            // The caller may have stopped waiting.
            let _ = question.reply.send(answers);
        }
    }

    /// Drops the answers, to ask again: what they saw was not committed.
    pub fn retract(&mut self) {
        self.waiting.extend(self.answered.drain(..).map(|(question, _)| question));
    }
}
