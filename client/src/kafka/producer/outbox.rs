//! Handing records to librdkafka, and hearing what became of them.

use std::collections::HashMap;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use semel_storage::batch::{BatchError, RecordRef};
use tokio::sync::Notify;

use super::ledger::{Fate, Ledger, Room};
use crate::backend::Writes;
use crate::error::{Action, Error, ErrorKind, Result};
use crate::kafka::cluster::{Cluster, KnownTopics, no_thread, open};
use crate::kafka::fault::{Code, Fault};
use crate::kafka::native::{Handle, Notice, Outgoing, Report, Topic};
use crate::kafka::settings::Settings;
use crate::topic::TopicPartition;
use crate::writing::{ProducerSettings, RecordBuffer};

type Job = Box<dyn FnOnce() + Send>;

pub(super) struct Outbox {
    pub client: Arc<Handle>,
    pub settings: ProducerSettings,
    /// The one in force, which the cluster's settings may override.
    pub transaction_timeout: std::time::Duration,
    pub deliveries: Arc<Deliveries>,
    known: KnownTopics,
    topics: Mutex<HashMap<Arc<str>, Arc<Topic>>>,
    /// To the thread that makes the calls that block, in order.
    jobs: mpsc::Sender<Job>,
}

/// The records under way. The client's own thread reports on them.
pub(super) struct Deliveries {
    pub cluster: Arc<Cluster>,
    pub ledger: Mutex<Ledger>,
    pub reported: Notify,
    is_transactional: bool,
}

/// Encoded records that have a ticket and are yet to be handed over.
pub(super) struct Parcel {
    pub ticket: usize,
    pub partition: TopicPartition,
    pub records: RecordBuffer,
}

impl Deliveries {
    fn take(&self, reports: Vec<Report>) {
        let mut ledger = self.ledger.lock();
        for Report { ticket, records, last_offset, fault, may_be_written } in reports {
            let failure = fault.map(|fault| self.failure(&fault, may_be_written));
            ledger.report(ticket, records, failure.map_or(Ok(last_offset), Err));
        }
        drop(ledger);
        self.reported.notify_waiters();
    }

    pub fn failure(&self, fault: &Fault, may_be_written: bool) -> Error {
        let error = self.cluster.explain(fault.error());
        match error.kind() {
            ErrorKind::Fenced => error,
            _ if self.is_transactional => error.with_action(Action::Abort),
            _ if may_be_written => error.with_action(Action::OutcomeUnknown),
            ErrorKind::Aborted => error.with_action(Action::Fatal),
            _ => error,
        }
    }
}

impl Outbox {
    pub async fn start(cluster: Arc<Cluster>, mut settings: ProducerSettings) -> Result<Self> {
        let deliveries = Arc::new(Deliveries {
            cluster: cluster.clone(),
            ledger: Mutex::new(Ledger::new(settings.transactional_id.is_some())),
            reported: Notify::new(),
            is_transactional: settings.transactional_id.is_some(),
        });
        let theirs = deliveries.clone();
        let listen = move |notice| {
            if let Notice::Delivered(reports) = notice {
                theirs.take(reports);
            }
        };
        let native = Settings::for_producer(&cluster.config, &settings);
        let transaction_timeout =
            native.in_force("transaction.timeout.ms", settings.transaction_timeout);
        settings.batch_bytes = native.number("batch.size").unwrap_or(settings.batch_bytes);
        let client = open(&cluster.opener, native, listen).await?;
        let (jobs, queue) = mpsc::channel::<Job>();
        let thread = thread::Builder::new().name("semel-producer".into());
        thread.spawn(move || queue.into_iter().for_each(|job| job())).map_err(|_| no_thread())?;
        let (known, topics) = Default::default();
        Ok(Self { client, settings, transaction_timeout, deliveries, known, topics, jobs })
    }

    /// Runs `job` on the producer's thread, after those before it.
    pub fn later(&self, job: impl FnOnce() + Send + 'static) {
        // If the thread has died, whoever waits for the job finds its promise broken.
        let _ = self.jobs.send(Box::new(job));
    }

    /// Fails unless every partition exists.
    pub async fn check(&self, partitions: &[TopicPartition]) -> Result<()> {
        let cluster = &self.deliveries.cluster;
        cluster.check_open()?;
        self.known.check(cluster, &self.client, partitions).await
    }

    pub fn send(
        &self,
        partition: &TopicPartition,
        record: &Outgoing<'_>,
        room: Room,
    ) -> Result<Fate> {
        let (ticket, fate) = self.deliveries.ledger.lock().issue(partition.clone(), 1, Some(room));
        let sent = self.topic(partition).and_then(|topic| topic.produce(record, ticket));
        match sent.err().and_then(|fault| self.refuse(ticket, 1, fault)) {
            Some(error) => Err(error),
            None => Ok(fate),
        }
    }

    /// Gives each buffer that is not empty a ticket. Every parcel must go to [`post`](Self::post).
    pub fn wrap(&self, writes: Writes) -> (Vec<Parcel>, Vec<(TopicPartition, Fate)>) {
        let mut ledger = self.deliveries.ledger.lock();
        let writes = writes.into_iter().filter(|(_, records)| !records.is_empty());
        let wrapped = writes.map(|(partition, records)| {
            let (ticket, fate) = ledger.issue(partition.clone(), records.len(), None);
            (Parcel { ticket, partition: partition.clone(), records }, (partition, fate))
        });
        wrapped.unzip()
    }

    /// Copies every record and may block, so it belongs on the producer's thread.
    pub fn post(&self, mut parcels: Vec<Parcel>) {
        let narrow = self.take_narrow(&mut parcels);
        for Parcel { ticket, partition, records } in parcels {
            let mut unsent = records.len();
            if let Err(fault) = self.post_one(ticket, &partition, records, &mut unsent) {
                self.refuse(ticket, unsent, fault);
            }
        }
        self.post_in_turns(narrow);
    }

    fn post_one(
        &self,
        ticket: usize,
        at: &TopicPartition,
        records: RecordBuffer,
        unsent: &mut usize,
    ) -> std::result::Result<(), Fault> {
        let (topic, partition) = (self.topic(at)?, at.partition());
        for batch in records.into_batches() {
            let (records, mut headers) = (batch.into_records(0), Vec::new());
            for record in records.iter() {
                let record = outgoing(record.map_err(corrupt)?, partition, &mut headers)?;
                topic.produce(&record, ticket)?;
                *unsent -= 1;
            }
        }
        Ok(())
    }

    /// Sends without lingering until the tickets up to `mark` are settled, which the delivery
    /// timeout bounds. It blocks.
    pub fn hurry(&self, mark: usize) {
        while !self.deliveries.ledger.lock().is_settled_through(mark) {
            self.client.flush(Duration::from_millis(10));
        }
    }

    pub fn refuse(&self, ticket: usize, records: usize, fault: Fault) -> Option<Error> {
        let error = self.deliveries.failure(&self.client.fatal_fault().unwrap_or(fault), false);
        let error = self.deliveries.ledger.lock().report(ticket, records, Err(error));
        self.deliveries.reported.notify_waiters();
        error
    }

    pub fn topic(&self, at: &TopicPartition) -> std::result::Result<Arc<Topic>, Fault> {
        let mut topics = self.topics.lock();
        if let Some(topic) = topics.get(at.topic()) {
            return Ok(topic.clone());
        }
        let topic = Arc::new(Topic::new(&self.client, at.topic())?);
        topics.insert(at.topic.clone(), topic.clone());
        Ok(topic)
    }
}

/// `headers` is a place for the record's.
#[inline]
pub(super) fn outgoing<'a: 'b, 'b>(
    record: RecordRef<'a>,
    partition: u32,
    headers: &'b mut Vec<(&'a str, Option<&'a [u8]>)>,
) -> std::result::Result<Outgoing<'b>, Fault> {
    headers.clear();
    for header in record.headers() {
        headers.push(header.map_err(corrupt)?);
    }
    let (timestamp, key, value) = (record.timestamp, record.key, record.value);
    Ok(Outgoing { partition, timestamp, key, value, headers })
}

pub(super) fn corrupt(error: BatchError) -> Fault {
    Fault::new(Code::BadMessage, error.to_string())
}
