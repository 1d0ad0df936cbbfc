use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use semel::client::{Client, ConsumerConfig, ConsumerRecord, Isolation, TopicPartition};
use semel::sink::{Batch, Commit, Sink};
use semel::{App, Job, Runtime, StepError, Topic};

pub fn input() -> Topic<(), u64> {
    Topic::text("in").partitions(1)
}

pub fn output() -> Topic<(), u64> {
    Topic::text("out").partitions(1)
}

pub fn copier() -> Job {
    let job = Job::new("copier");
    job.read(&input()).write(&output());
    job
}

pub async fn start(client: &Client) -> App {
    Runtime::on(client).threads(0).start(&copier()).await.unwrap()
}

pub async fn start_with(client: &Client, database: &Database) -> App {
    let app = start(client).await;
    app.sink("db", &output(), database.clone()).await.unwrap();
    app
}

pub async fn send(app: &App, numbers: std::ops::Range<u64>) {
    app.send_all(&input(), numbers.map(|number| ((), number))).await.unwrap();
}

/// A database in memory that can fail in each way that a real one does.
#[derive(Clone, Default)]
pub struct Database(Arc<Mutex<Contents>>);

#[derive(Default)]
pub struct Contents {
    pub rows: Vec<u64>,
    pub position: Option<String>,
    pub is_down: bool,
    pub refuses: Option<u64>,
    /// Chooses commits that are lost, whose replies are lost, or that take effect long after.
    pub chaos: Option<fastrand::Rng>,
    pub calls: usize,
    pub conflicts: usize,
    pub largest_batch: usize,
}

impl Database {
    pub fn lock(&self) -> MutexGuard<'_, Contents> {
        self.0.lock().unwrap()
    }

    pub fn assert_holds(&self, count: u64) {
        let rows = self.lock().rows.clone();
        assert!(rows.iter().copied().eq(0..count), "{} rows in place of {count}", rows.len());
    }

    fn reach(&self) -> Result<(), StepError> {
        let mut contents = self.lock();
        contents.calls += 1;
        if contents.is_down { Err(StepError::try_again("down")) } else { Ok(()) }
    }

    fn apply(&self, batch: &Batch<(), u64>) -> Result<Commit, StepError> {
        let mut contents = self.lock();
        if contents.position.as_deref() != batch.expected() {
            contents.conflicts += 1;
            return Ok(Commit::Conflict);
        }
        if batch.iter().any(|record| Some(record.value) == contents.refuses) {
            return Err("it breaks a constraint".into());
        }
        contents.largest_batch = contents.largest_batch.max(batch.len());
        contents.rows.extend(batch.iter().map(|record| record.value));
        contents.position = Some(batch.position().into());
        Ok(Commit::Stored)
    }
}

impl Sink<(), u64> for Database {
    async fn position(&mut self, _: &str) -> Result<Option<String>, StepError> {
        self.reach()?;
        Ok(self.lock().position.clone())
    }

    async fn commit(&mut self, batch: Batch<(), u64>) -> Result<Commit, StepError> {
        self.reach()?;
        tokio::time::sleep(Duration::from_millis(5)).await;
        let fate = self.lock().chaos.as_mut().map(|rng| (rng.u8(..8), rng.u64(..200)));
        match fate {
            Some((0, _)) => {}
            Some((1, _)) => drop(self.apply(&batch)),
            Some((2, delay_ms)) => {
                let database = self.clone();
                tokio::spawn(async move {
                    tokio::time::sleep(Duration::from_millis(delay_ms)).await;
                    drop(database.apply(&batch));
                });
            }
            Some((3, ..20)) => std::future::pending().await,
            _ => return self.apply(&batch),
        }
        Err(StepError::try_again("the connection broke"))
    }
}

pub async fn letters(app: &App) -> Vec<ConsumerRecord> {
    let config = ConsumerConfig::new().isolation(Isolation::ReadCommitted);
    let mut consumer = app.client().consumer(config).await.unwrap();
    let partitions = [TopicPartition::new(format!("{}-dead-letters", app.job_id()), 0)];
    consumer.assign(&partitions).await.unwrap();
    let (ends, mut letters) = (consumer.end_offsets(&partitions).await.unwrap(), Vec::new());
    while let Some(letter) = consumer.recv_until(&ends).await.unwrap() {
        letters.push(letter);
    }
    letters
}

pub fn value(letter: &ConsumerRecord) -> String {
    String::from_utf8(letter.value.as_deref().unwrap().into()).unwrap()
}

pub fn header(letter: &ConsumerRecord, name: &str) -> String {
    let header = letter.headers.iter().find(|it| it.name == format!("semel.{name}")).unwrap();
    String::from_utf8(header.value.as_deref().unwrap().into()).unwrap()
}
