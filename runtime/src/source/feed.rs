//! The one way by which sources commit. Files have their own, in `positions`.

use std::collections::BTreeMap;
use std::mem;

use semel_client::Offsets;
use tokio::sync::MutexGuard;

use super::ledger::{ByName, Ledger, StoredPosition, topics_of};
use super::positions::{Ledgers, Positions};
use crate::job::Deployment;
use crate::job::arrivals::Arriving;
use crate::job::topics::Writes;
use crate::{Error, ErrorKind};

/// One source's transactions. A job's sources take turns, each for a whole transaction.
pub(super) struct Feed<'a> {
    job: &'a Deployment,
    positions: &'a Positions,
    /// Whether its transactions may take as long as the broker allows.
    is_long: bool,
    /// The positions that it goes by, as it last saw them.
    known: BTreeMap<Vec<u8>, Option<StoredPosition>>,
    /// Dropping it aborts the transaction.
    open: Option<Turn<'a>>,
}

struct Turn<'a> {
    /// It ends before the next source has its turn.
    arriving: Arriving<'a>,
    ledgers: MutexGuard<'a, Ledgers>,
    ledger: Ledger,
    has_begun: bool,
    /// The offsets after the transaction's records so far.
    ends: Offsets,
}

/// A part of a transaction.
enum Step {
    /// It only learns the positions.
    Look,
    Write(Writes),
    Commit(Writes, ByName),
}

impl<'a> Feed<'a> {
    /// Reads the positions with these keys, after fencing whoever else could change them.
    pub async fn open(
        (job, positions): (&'a Deployment, &'a Positions),
        keys: impl IntoIterator<Item = Vec<u8>>,
        is_long: bool,
    ) -> Result<Self, Error> {
        if is_long {
            // Such a source moves between instances, so a ledger that is open here may be out of date.
            positions.open.lock().await.remove(&None);
        }
        let known = keys.into_iter().map(|key| (key, None)).collect();
        let mut feed = Self { job, positions, is_long, known, open: None };
        feed.step(Step::Look).await?;
        Ok(feed)
    }

    pub fn stored(&self, key: &[u8]) -> Option<&StoredPosition> {
        self.known.get(key)?.as_ref()
    }

    /// Adds records to the transaction, which stays open. An error aborts all of it.
    #[cfg_attr(not(feature = "postgres"), allow(dead_code))]
    pub async fn write(&mut self, writes: Writes) -> Result<(), Error> {
        self.step(Step::Write(writes)).await
    }

    /// Ends the transaction with these records, and the positions after them.
    pub async fn commit(&mut self, writes: Writes, positions: ByName) -> Result<(), Error> {
        self.step(Step::Commit(writes, positions)).await
    }

    /// The timeout of the transaction that is open.
    #[cfg(feature = "postgres")]
    pub fn timeout(&self) -> Option<std::time::Duration> {
        self.open.as_ref()?.ledger.long_timeout
    }

    async fn step(&mut self, step: Step) -> Result<(), Error> {
        let Turn { mut ledgers, arriving, mut ledger, has_begun, mut ends } =
            self.take_turn().await?;
        if mem::take(&mut ledger.is_new) || matches!(step, Step::Look) {
            // What an earlier producer left open is aborted by now, and all that it committed is whole.
            let topics = topics_of(ledger.stored.keys().chain(self.known.keys()));
            self.job.expect_arrivals(&topics).await?;
        }
        let (mut writes, positions) = match step {
            Step::Look => {
                self.known.iter_mut().for_each(|(key, it)| *it = ledger.stored.get(key).cloned());
                ledgers.insert(None, ledger);
                return Ok(());
            }
            Step::Write(writes) => (writes, None),
            Step::Commit(writes, positions) => (writes, Some(positions)),
        };
        if !has_begun && self.known.iter().any(|(key, it)| it.as_ref() != ledger.stored.get(key)) {
            ledgers.insert(None, ledger);
            return Err(Error::new(
                ErrorKind::Fenced,
                "another run of the source has overtaken this one",
            ));
        }

        arriving.writes_to(writes.iter().map(|(partition, _)| partition));
        writes.extend(ledger.note(
            &self.job.client,
            positions.iter().flatten().map(|(key, it)| (key.clone(), it.clone())),
        )?);
        let producer = &ledger.producer;
        if positions.is_some() && !has_begun {
            ends.extend(producer.transact(writes, None).await?);
        } else {
            if !has_begun {
                producer.begin_transaction()?;
            }
            ends.extend(producer.write_all(writes).await?);
            if positions.is_some() {
                producer.commit_transaction().await?;
            }
        }
        let Some(positions) = positions else {
            self.open = Some(Turn { arriving, ledgers, ledger, has_begun: true, ends });
            return Ok(());
        };

        arriving.committed(ends);
        self.known.extend(positions.into_iter().map(|(key, it)| (key, Some(it))));
        ledgers.insert(None, ledger);
        Ok(())
    }

    /// The ledger goes back only after a step that ended well. Otherwise the log has to say what was committed.
    async fn take_turn(&mut self) -> Result<Turn<'a>, Error> {
        if let Some(turn) = self.open.take() {
            return Ok(turn);
        }
        let (client, id) = (&self.job.client, &self.job.id);
        let mut ledgers = self.positions.open.lock().await;
        let fits = |it: &Ledger| !it.is_spent() && (it.long_timeout.is_some() || !self.is_long);
        let ledger = match ledgers.remove(&None).filter(fits) {
            Some(ledger) => ledger,
            None if self.is_long => Ledger::for_long_transactions(client, id).await?,
            None => Ledger::of_job(client, id).await?,
        };
        let arriving = self.job.arrivals.begin();
        Ok(Turn { arriving, ledgers, ledger, has_begun: false, ends: Offsets::new() })
    }
}

#[cfg(all(test, feature = "testing"))]
mod tests {
    use std::time::Duration;

    use semel_client::{Client, testing};

    use super::*;
    use crate::job::topics::{JobTopic, read_to_end};
    use crate::source::fed_topics;
    use crate::{Job, Runtime, Text, Topic};

    #[tokio::test(start_paused = true)]
    async fn a_long_transaction_outlasts_any_timeout_and_not_a_restart() {
        let (client, job, input) =
            (Client::in_memory(), Job::new("job"), Topic::<(), Text>::text("in"));
        job.read(&input).write(&Topic::text("out"));
        let app = Runtime::on(&client).threads(0).start(&job).await.unwrap();
        let topic = JobTopic::ensure(&client, input.spec()).await.unwrap();
        let one = || {
            let mut buffer = topic.new_buffer();
            buffer.push(client.now_ms(), None, Some(b"x"), &[]).unwrap();
            vec![(topic.partitions[0].clone(), buffer)]
        };
        let positions = Positions::default();
        let mut feed = Feed::open((app.deployment(), &positions), [], true).await.unwrap();
        feed.write(one()).await.unwrap();
        tokio::time::sleep(Duration::from_mins(20)).await;
        let position = StoredPosition { topic: 0, position: Vec::new() };
        let keys = ["in:source:a", "in:source:b", ":source:a", "files:file:a"];
        feed.commit(one(), keys.map(|key| (key.into(), position.clone())).into()).await.unwrap();
        assert_eq!(fed_topics(&client, "job").await.unwrap(), ["in"]);

        feed.write(one()).await.unwrap();
        let client = testing::power_cut(&client).unwrap();
        tokio::time::sleep(Duration::from_secs(1)).await;
        let producer = client.producer(Default::default()).await.unwrap();
        producer.write_all(one()).await.unwrap();
        let mut count = 0;
        let counting = read_to_end(&client, &topic, |_| {
            count += 1;
            Ok(())
        });
        counting.await.unwrap();
        assert_eq!(count, 3);
    }
}
