//! Reads a range of a store in steps between rounds, and merges what the shards give.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use semel_client::Offsets;
use semel_operators::engine::{
    EncodedEntry, KeyRange, ScanStep, Scanner, Selection, StoreId, StoreReader,
};

use super::{App, Cursor, Page};
use crate::job::cluster::Status;
use crate::job::{POLL_INTERVAL, group_offsets, misread};
use crate::stored::entries::{Entries, PASS_BYTES};
use crate::{Error, ErrorKind};

/// How many entries all scans together read or sort between two rounds.
pub(super) const STEP_ENTRIES: usize = 32 << 10;
/// Keys are not dealt out evenly, so each shard reads so many more than its share.
const SPARE_ENTRIES: usize = 16;

pub(crate) struct Scan<'a, V> {
    pub store: StoreId,
    pub scanner: Scanner<V>,
    pub selection: &'a Selection,
    pub cursor: Option<&'a Cursor>,
    pub is_local: bool,
    pub after: &'a Offsets,
    pub limit: usize,
}

/// What has been read from one shard, or from the changelog, and is not in the answer yet.
struct Lane<V> {
    read: VecDeque<(Vec<u8>, V)>,
    next: Option<Vec<u8>>,
}

impl<V> Lane<V> {
    fn at(start: Option<Vec<u8>>) -> Self {
        Self { read: VecDeque::new(), next: start }
    }

    fn add(&mut self, entries: Vec<(Vec<u8>, V)>, append: fn(&mut V, V)) {
        for (key, value) in entries {
            match self.read.back_mut().filter(|(last, _)| *last == key) {
                Some((_, last)) => append(last, value),
                None => self.read.push_back((key, value)),
            }
        }
    }

    /// Where to read on, unless it has enough for now.
    fn hungry_at(&self, batch: usize) -> Option<&Vec<u8>> {
        self.next.as_ref().filter(|_| self.read.len() <= batch)
    }
}

/// One try at a scan.
struct Merge<'a, V> {
    app: &'a App,
    scan: &'a Scan<'a, V>,
    end: Option<Vec<u8>>,
    /// The slices keep what they held at the first step for as long as this lives.
    token: Arc<()>,
    is_first: bool,
    is_sorting: bool,
    own: BTreeMap<u32, Lane<V>>,
    /// The shards of other instances, and what their changelog has given that is not decoded yet.
    others: (Vec<u32>, Lane<V>),
    stored: VecDeque<EncodedEntry>,
    stored_next: Option<Vec<u8>>,
}

impl App {
    pub(crate) async fn scan<K, V: Send + 'static>(
        &self,
        scan: Scan<'_, V>,
        decode: impl Fn(Vec<u8>) -> Result<K, Error>,
    ) -> Result<Page<K, V>, Error> {
        let job = &self.0.control.job;
        let spec = &job.plan.stores()[scan.store.index()];
        let invalid = |message| Error::new(ErrorKind::Invalid, message);
        let mut range = scan.selection.range(&spec.key_shape).map_err(|cause| {
            invalid(format!("the keys of `{}` are {}: {cause}", spec.name, spec.key_shape))
        })?;
        if scan.limit == 0 {
            return Err(invalid("the limit of a page must be at least 1".into()));
        }
        let only = scan.scanner.only_shard(&range, job.shards);
        let only = only.filter(|_| !scan.selection.is_everything());
        scan.cursor.iter().for_each(|cursor| range.skip_to(&cursor.0));
        if range.is_empty() {
            return Ok(Page { entries: Vec::new(), next: None });
        }
        self.while_running(async {
            self.processed(scan.after).await?;
            loop {
                let merge = self.begin_merge(&scan, &range, only).await?;
                match merge.run(&decode).await? {
                    Some(page) => return Ok(page),
                    // A shard has moved or been restored, and has forgotten what it held.
                    None => tokio::time::sleep(POLL_INTERVAL).await,
                }
            }
        })
        .await
    }

    async fn begin_merge<'a, V>(
        &'a self,
        scan: &'a Scan<'a, V>,
        range: &KeyRange,
        only: Option<u32>,
    ) -> Result<Merge<'a, V>, Error> {
        let job = &self.0.control.job;
        let mut own = BTreeSet::from_iter(only.map_or(0..job.shards, |shard| shard..shard + 1));
        let mut others = Vec::new();
        match (&job.cluster, only) {
            (None, _) => {}
            (Some(_), Some(shard)) if !scan.is_local => {
                self.read_shard((scan.store, shard), scan.after, |_| ()).await?;
            }
            (Some(cluster), _) => {
                // An instance that the group has dropped may not know yet.
                let owners = Status::of_shards(cluster, &group_offsets(job).await?);
                let is_other = |shard: &u32| {
                    owners[*shard as usize].as_ref().is_none_or(|it| it.id != cluster.instance.id)
                };
                others.extend(own.extract_if(.., is_other));
                if !own.is_empty() {
                    let here =
                        self.ask(scan.store, None, Arc::new(|_, _: StoreReader<'_>| ())).await?;
                    others.extend(own.extract_if(.., |shard| !here.contains(&(*shard, ()))));
                }
                others.retain(|_| !scan.is_local);
            }
        }
        let start = Some(range.start.clone());
        let stored_next = start.clone().filter(|_| !others.is_empty());
        Ok(Merge {
            app: self,
            scan,
            end: range.end.clone(),
            token: Arc::new(()),
            is_first: true,
            is_sorting: false,
            own: own.into_iter().map(|shard| (shard, Lane::at(start.clone()))).collect(),
            others: (others, Lane::at(stored_next.clone())),
            stored: VecDeque::new(),
            stored_next,
        })
    }
}

impl<V: Send + 'static> Merge<'_, V> {
    /// `None` if it must start again.
    async fn run<K>(
        mut self,
        decode: &impl Fn(Vec<u8>) -> Result<K, Error>,
    ) -> Result<Option<Page<K, V>>, Error> {
        let (mut entries, mut step_entries) = (Vec::new(), 0usize);
        loop {
            let wanted = self.scan.limit - entries.len();
            // Each step takes a round of a busy job, so they grow if the first were too short.
            step_entries = wanted.max(2 * step_entries).min(STEP_ENTRIES);
            if !self.read_own(step_entries).await? {
                return Ok(None);
            }
            self.read_others(step_entries).await?;

            let mut lanes = Vec::from_iter(self.own.values_mut().chain([&mut self.others.1]));
            let frontier = lanes.iter().filter_map(|lane| lane.next.clone()).min();
            // The values of a list lie under its key.
            let is_whole = |key: &Vec<u8>| {
                frontier.as_ref().is_none_or(|next| key < next && !next.starts_with(key))
            };
            let mut whole = Vec::new();
            for lane in &mut lanes {
                let count = lane.read.partition_point(|(key, _)| is_whole(key));
                whole.extend(lane.read.drain(..count));
            }
            whole.sort_by(|a, b| a.0.cmp(&b.0));
            let mut whole = whole.into_iter();
            for (key, value) in whole.by_ref().take(wanted) {
                entries.push((decode(key)?, value));
            }
            if entries.len() == self.scan.limit || frontier.is_none() {
                let waiting = lanes.iter().filter_map(|lane| Some(lane.read.front()?.0.clone()));
                let next = waiting.chain(whole.next().map(|(key, _)| key)).chain(frontier).min();
                return Ok(Some(Page { entries, next: next.map(Cursor) }));
            }
        }
    }

    /// Takes a step in the shards of this instance, and says whether all could.
    async fn read_own(&mut self, step_entries: usize) -> Result<bool, Error> {
        let step_entries = if self.is_sorting { STEP_ENTRIES } else { step_entries };
        let unfinished = self.own.values().filter(|lane| lane.next.is_some()).count();
        let limit = step_entries / unfinished.max(1) + SPARE_ENTRIES;
        let start = |(&shard, lane): (_, &Lane<V>)| Some((shard, lane.hungry_at(limit)?.clone()));
        let starts = BTreeMap::from_iter(self.own.iter().filter_map(start));
        let (asked, only) =
            (starts.len(), starts.keys().next().copied().filter(|_| starts.len() == 1));
        if asked == 0 {
            return Ok(true);
        }
        let (Scanner { read, append, .. }, is_first) = (self.scan.scanner, self.is_first);
        let (token, end) = (self.token.clone(), self.end.clone());
        let read = move |shard: u32, store: StoreReader<'_>| {
            let (token, start, end) = (&token, starts.get(&shard)?, end.as_deref());
            read(store, &ScanStep { token, is_first, start, end, limit })
        };
        let turn = self.app.0.scans.acquire_many((asked * limit).min(STEP_ENTRIES) as u32).await;
        let answers = self.app.ask(self.scan.store, only, Arc::new(read)).await?;
        drop(turn);

        (self.is_first, self.is_sorting) = (false, false);
        let mut answered = 0;
        for (shard, stretch) in answers {
            let Some((lane, stretch)) = self.own.get_mut(&shard).zip(stretch) else { continue };
            lane.add(stretch.entries, append);
            (lane.next, answered) = (stretch.next, answered + 1);
            self.is_sorting |= stretch.is_sorting;
        }
        Ok(answered == asked)
    }

    /// Instances do not talk to each other, so this reads their changelog partitions.
    async fn read_others(&mut self, step_entries: usize) -> Result<(), Error> {
        let (job, store) = (&self.app.0.control.job, self.scan.store.index());
        let ((shards, lane), changelog) = (&mut self.others, &job.changelogs[store]);
        if lane.hungry_at(step_entries).is_none() {
            return Ok(());
        }
        if let Some(start) = self.stored_next.take_if(|_| self.stored.is_empty()) {
            let partitions =
                shards.iter().map(|&shard| changelog.partitions[shard as usize].clone());
            let partitions = Vec::from_iter(partitions);
            // An answer without a limit must fit in memory anyway, and one pass sees one commit.
            let max_bytes = if self.scan.limit == usize::MAX { usize::MAX } else { PASS_BYTES };
            let range = KeyRange { start, end: self.end.clone() };
            let found = Entries::read(&job.client, (&partitions, true), range, max_bytes).await?;
            job.client.confirmed().await?;
            self.stored_next = found.next();
            self.stored = found.into_iter().collect();
        }
        let count = self.stored.len().min(step_entries + SPARE_ENTRIES);
        let stored = Vec::from_iter(self.stored.drain(..count));
        let decoded = self.scan.scanner.decode(&job.plan.stores()[store], &stored);
        let decoded = decoded
            .map_err(|error| misread(&job.id, &changelog.partitions[shards[0] as usize], &error))?;
        lane.add(decoded, self.scan.scanner.append);
        lane.next = self.stored.front().map(|(key, _)| key).or(self.stored_next.as_ref()).cloned();
        // The driver may be on this thread.
        tokio::task::yield_now().await;
        Ok(())
    }
}
