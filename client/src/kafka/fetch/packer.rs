//! The thread that moves records from librdkafka's queues into lanes, packed as batches.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};
use std::{mem, thread};

use semel_storage::batch::BatchBuilder;

use super::ReadAhead;
use super::lane::News;
use crate::kafka::fault::{Code, Fault};
use crate::kafka::native::{Handle, Item, PartitionQueue};
use crate::kafka::settings::Settings;
use crate::reading::FetchedBatch;
use crate::topic::TopicPartition;

const BATCH_BYTES: usize = 256 << 10;

/// A partition that nobody has asked for in this long is given up, with what was fetched ahead.
const IDLE: Duration = Duration::from_secs(60);

/// What the thread needs to know of a lane.
struct Order {
    id: u64,
    next: i64,
    /// 0 if it is full or has stopped.
    room: usize,
}

pub(super) fn run(ahead: &ReadAhead, settings: Settings) {
    let opened = ahead.cluster.opener.open(settings, drop).blocking_recv();
    let client = opened.unwrap_or_else(|_| Err(Fault::new(Code::Fail, "cannot start a thread")));
    let mut queues = BTreeMap::<TopicPartition, (u64, PartitionQueue)>::new();
    while !ahead.is_abandoned.load(Ordering::Acquire) {
        let orders = orders(ahead);
        queues.retain(|at, (id, _)| orders.get(at).is_some_and(|order| order.id == *id));
        let (mut described, mut has_news) = (None, false);
        for (at, order) in orders.iter().filter(|(_, order)| order.room > 0) {
            let news = match queues.get_mut(at) {
                Some((_, queue)) => pack(queue, at, order, ahead.limits.1.min(BATCH_BYTES)),
                None => match client.clone().and_then(|it| open(&it, at, order, &mut described)) {
                    Ok(queue) => {
                        queues.insert(at.clone(), (order.id, queue));
                        continue;
                    }
                    Err(fault) => News { fault: Some(fault), ..News::default() },
                },
            };
            if news.next > order.next || news.is_at_end || news.fault.is_some() {
                let mut lanes = ahead.lanes.lock();
                if let Some(lane) = lanes.get_mut(at).filter(|lane| lane.id == order.id) {
                    lane.add(news, Instant::now());
                    has_news = true;
                }
            }
        }
        if has_news {
            ahead.changed.notify_waiters();
        } else {
            thread::park_timeout(IDLE);
        }
    }
}

fn orders(ahead: &ReadAhead) -> BTreeMap<TopicPartition, Order> {
    let (mut lanes, now) = (ahead.lanes.lock(), Instant::now());
    lanes.retain(|_, lane| now.saturating_duration_since(lane.asked_at) < IDLE);
    let orders = lanes.iter().map(|(at, lane)| {
        let room =
            if lane.fault.is_some() { 0 } else { ahead.capacity().saturating_sub(lane.bytes) };
        (at.clone(), Order { id: lane.id, next: lane.next, room })
    });
    orders.collect()
}

fn open<'a>(
    client: &Arc<Handle>,
    at: &'a TopicPartition,
    order: &Order,
    described: &mut Option<&'a str>,
) -> Result<PartitionQueue, Fault> {
    let queue = PartitionQueue::open(client, at, order.next)?;
    // Otherwise librdkafka would take minutes to hear of a partition that is new.
    if described.replace(at.topic()) != Some(at.topic()) {
        client.shape(at.topic(), Duration::from_secs(30))?;
    }
    Ok(queue)
}

fn pack(
    queue: &mut PartitionQueue,
    at: &TopicPartition,
    order: &Order,
    batch_bytes: usize,
) -> News {
    let news = News { next: order.next, ..News::default() };
    let mut packer = Packer { at, batch_bytes, open: None, bytes: 0, end: -1, news };
    while queue.drain(|item| packer.take(item)) && packer.bytes < order.room {}
    packer.seal();
    let mut news = packer.news;
    // librdkafka reads on past a batch that it cannot decode.
    if news.fault.is_none() {
        news.next = news.next.max(queue.position());
    }
    news.is_at_end = packer.end == news.next;
    news.high_watermark = queue.high_watermark();
    news
}

struct Packer<'a> {
    at: &'a TopicPartition,
    batch_bytes: usize,
    /// The batch being filled, with its first offset and the one after its last.
    open: Option<(BatchBuilder, i64, i64)>,
    bytes: usize,
    end: i64,
    news: News,
}

impl Packer<'_> {
    #[inline]
    fn take(&mut self, item: Item<'_>) {
        match item {
            _ if self.news.fault.is_some() => {}
            Item::Record { offset, .. } if offset < self.news.next => {}
            Item::Record { offset, timestamp, key, value, headers } => {
                self.news.next = offset.saturating_add(1);
                if let Some((batch, first, next)) = &mut self.open
                    && let Ok(delta) = i32::try_from(offset - *first)
                    && batch.push_at(delta, self.batch_bytes, timestamp, key, value, headers)
                {
                    *next = self.news.next;
                    return;
                }
                self.seal();
                // One batch that is full will probably be followed by another.
                let expected = if self.bytes > 0 { self.batch_bytes } else { 256 };
                let mut batch = BatchBuilder::with_capacity(expected);
                batch.push(timestamp, key, value, headers);
                self.open = Some((batch, offset, self.news.next));
            }
            Item::End(end) => (self.end, self.news.next) = (end, self.news.next.max(end)),
            Item::Failure(fault) => self.news.fault = Some(fault),
        }
    }

    fn seal(&mut self) {
        if let Some((batch, first, next)) = mem::take(&mut self.open) {
            self.bytes += batch.size();
            let records = batch.into_records(first);
            self.news.batches.push(FetchedBatch::whole(self.at.clone(), records, first..next));
        }
    }
}
