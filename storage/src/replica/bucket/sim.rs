//! An object store in memory that loses, delays and repeats requests, as a seed decides.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use bytes::Bytes;
use fastrand::Rng;
use parking_lot::Mutex;

use super::Bucket;

/// A simulated object store. Clones share it.
#[derive(Clone)]
pub struct SimBucket(Arc<Mutex<State>>);

/// How a [`SimBucket`] misbehaves. Each number is a percentage of its requests.
#[derive(Clone, Copy, Debug, Default)]
pub struct BucketFaults {
    /// They fail without effect.
    pub lost_requests: u8,
    /// They take effect, and fail.
    pub lost_replies: u8,
    /// They fail, and take effect some time later.
    pub delayed: u8,
    /// They work, and arrive once more some time later.
    pub repeated: u8,
    /// It overwrites an object when it is asked to create one.
    pub ignores_conditions: bool,
}

type Interlude = (Box<dyn FnMut(&str) -> bool + Send>, Box<dyn FnOnce() + Send>);

#[derive(Clone)]
enum Write {
    Create(Bytes),
    Put(Bytes),
    Delete,
}

struct State {
    rng: Rng,
    faults: BucketFaults,
    objects: BTreeMap<String, Bytes>,
    /// Writes that are still on their way.
    late: Vec<(String, Write)>,
    requests: Vec<String>,
    /// Requests that fail without effect, by a part of their description.
    blocked: Option<String>,
    interlude: Option<Interlude>,
}

impl SimBucket {
    /// An empty store without faults.
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            rng: Rng::with_seed(seed),
            faults: BucketFaults::default(),
            objects: BTreeMap::new(),
            late: Vec::new(),
            requests: Vec::new(),
            blocked: None,
            interlude: None,
        })))
    }

    /// Sets how it misbehaves from now on.
    pub fn set_faults(&self, faults: BucketFaults) {
        self.0.lock().faults = faults;
    }

    /// Loses every request whose [description](Self::take_requests) holds this text.
    pub fn block(&self, text: Option<&str>) {
        self.0.lock().blocked = text.map(String::from);
    }

    /// Runs `action` before the next request whose description is accepted, as if its sender froze.
    /// A standby's pause is described as `sleep`.
    pub fn before(
        &self,
        accepts: impl FnMut(&str) -> bool + Send + 'static,
        action: impl FnOnce() + Send + 'static,
    ) {
        self.0.lock().interlude = Some((Box::new(accepts), Box::new(action)));
    }

    /// The requests since the last call, each such as `create chain/…`.
    pub fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.0.lock().requests)
    }

    /// Every object.
    pub fn objects(&self) -> BTreeMap<String, Bytes> {
        self.0.lock().objects.clone()
    }

    /// Replaces or deletes an object behind its users' backs.
    pub fn tamper(&self, name: &str, bytes: Option<Bytes>) {
        let objects = &mut self.0.lock().objects;
        objects.remove(name);
        objects.extend(bytes.map(|bytes| (name.into(), bytes)));
    }

    fn give_way(&self, description: &str) {
        let interlude = self.0.lock().interlude.take_if(|(accepts, _)| accepts(description));
        interlude.into_iter().for_each(|(_, action)| action());
    }

    fn request<T>(
        &self,
        description: String,
        writes: Vec<(String, Write)>,
        answer: impl FnOnce(&State) -> T,
    ) -> io::Result<T> {
        self.give_way(&description);
        let state = &mut *self.0.lock();
        if !state.late.is_empty() && state.happens(5) {
            let write = state.late.swap_remove(state.rng.usize(..state.late.len()));
            state.write(write);
        }
        let is_blocked = state.blocked.as_ref().is_some_and(|text| description.contains(text));
        state.requests.push(description);
        let (faults, timed_out) = (state.faults, || Err(io::ErrorKind::TimedOut.into()));
        if is_blocked || state.happens(faults.lost_requests) {
            return timed_out();
        }
        if state.happens(faults.delayed) {
            state.late.extend(writes);
            return timed_out();
        }
        if state.happens(faults.repeated) {
            state.late.extend(writes.clone());
        }
        let answer = answer(state);
        writes.into_iter().for_each(|write| state.write(write));
        if state.happens(faults.lost_replies) { timed_out() } else { Ok(answer) }
    }
}

impl State {
    fn happens(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    fn may_create(&self, name: &str) -> bool {
        self.faults.ignores_conditions || !self.objects.contains_key(name)
    }

    fn write(&mut self, (name, write): (String, Write)) {
        match write {
            Write::Create(_) if !self.may_create(&name) => {}
            Write::Create(bytes) | Write::Put(bytes) => drop(self.objects.insert(name, bytes)),
            Write::Delete => drop(self.objects.remove(&name)),
        }
    }
}

impl Bucket for SimBucket {
    fn url(&self) -> &str {
        "simulated://bucket"
    }

    fn create(&self, name: &str, bytes: Bytes) -> io::Result<bool> {
        let writes = vec![(name.into(), Write::Create(bytes))];
        self.request(format!("create {name}"), writes, |state| state.may_create(name))
    }

    fn put(&self, name: &str, bytes: Bytes) -> io::Result<()> {
        self.request(format!("put {name}"), vec![(name.into(), Write::Put(bytes))], |_| ())
    }

    fn get(&self, name: &str) -> io::Result<Option<Bytes>> {
        self.request(format!("get {name}"), Vec::new(), |state| state.objects.get(name).cloned())
    }

    fn list(&self, folder: &str, after: &str, limit: usize) -> io::Result<Vec<(String, u64)>> {
        self.request(format!("list {folder}"), Vec::new(), |state| {
            let objects = state.objects.iter();
            let found = objects.filter(|(name, _)| name.starts_with(folder) && ***name > *after);
            found.take(limit).map(|(name, bytes)| (name.clone(), bytes.len() as u64)).collect()
        })
    }

    fn delete(&self, names: &[String]) -> io::Result<()> {
        let writes = names.iter().map(|name| (name.clone(), Write::Delete)).collect();
        self.request(format!("delete {}", names.join(" ")), writes, |_| ())
    }

    fn sleep(&self, _: Duration) {
        self.give_way("sleep");
    }

    fn is_simulated(&self) -> bool {
        true
    }
}

impl fmt::Debug for SimBucket {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SimBucket").finish_non_exhaustive()
    }
}
