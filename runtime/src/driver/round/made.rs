//! What passes have made, gathered from their tasks in an order that does not depend on the threads.

use std::collections::BTreeMap;

use semel_operators::engine::{Failure, Held, Late, Request};

use crate::job::cluster::Marks;
use crate::job::routing::{Destinations, Unrouted};
use crate::job::topics::Writes;
use crate::shard::{Produced, Staged, Target, Written};

/// What a record that is set aside is taken to add to a round's output.
const SET_ASIDE_BYTES: usize = 256;

/// What passes have made for their round to commit.
#[derive(Default)]
pub(crate) struct Made {
    pub outputs: Writes,
    /// What the outputs lack.
    pub unrouted: Unrouted,
    pub changes: Writes,
    /// The failures that become dead letters.
    pub failures: Vec<Failure>,
    pub late: Vec<Late>,
    /// The calls to make once the round has committed.
    pub requests: Vec<Request>,
    pub records_read: u64,
    /// About the size of all that but the changes.
    pub bytes: usize,
    /// The size of the changes.
    pub sealed_bytes: usize,
}

/// That, and what the driver acts on when a pass has ended.
#[derive(Default)]
pub(crate) struct Gathered {
    pub made: Made,
    /// Those of the slots that it read.
    pub watermarks: BTreeMap<usize, i64>,
    /// Those that came through repartition slots.
    pub marks: Vec<(usize, Marks)>,
    pub diverted: Vec<Held>,
    /// The outputs that have yet to be interleaved.
    pub staged: BTreeMap<Target, Vec<Staged>>,
}

impl Made {
    pub fn append(&mut self, mut other: Self) {
        self.outputs.append(&mut other.outputs);
        self.unrouted.append(other.unrouted);
        self.changes.append(&mut other.changes);
        self.failures.append(&mut other.failures);
        self.late.append(&mut other.late);
        self.requests.append(&mut other.requests);
        self.records_read += other.records_read;
        self.bytes += other.bytes;
        self.sealed_bytes += other.sealed_bytes;
    }

    pub fn add_failure(&mut self, failure: Failure) {
        self.failures.push(failure);
        self.bytes += SET_ASIDE_BYTES;
    }

    pub fn add_outputs(&mut self, outputs: Writes) {
        for write in outputs.into_iter().filter(|(_, buffer)| !buffer.is_empty()) {
            self.bytes += write.1.size();
            self.outputs.push(write);
        }
    }
}

impl Gathered {
    /// Takes all of a task's results but those that are for later waves.
    pub fn add(&mut self, produced: Produced, outputs: &Destinations) {
        let made = &mut self.made;
        made.records_read += produced.records_read;
        for Written { target, buffer, staged } in produced.outputs {
            match staged {
                Some(staged) => self.staged.entry(target).or_default().push(staged),
                None => {
                    made.add_outputs(vec![(outputs[target.0].partitions[target.1].clone(), buffer)])
                }
            }
        }
        made.unrouted.append(produced.unrouted);
        made.add_outputs(produced.shuffled);
        made.sealed_bytes += produced.changes.iter().map(|(_, it)| it.size()).sum::<usize>();
        made.changes.extend(produced.changes);
        produced.aside.failures.into_iter().for_each(|it| made.add_failure(it.failure));
        made.bytes += produced.aside.late.len() * SET_ASIDE_BYTES;
        made.late.extend(produced.aside.late);
        made.requests.extend(produced.requests);
        self.diverted.extend(produced.aside.diverted);
        self.watermarks.extend(produced.watermarks);
        self.marks.extend(produced.marks);
    }

    /// Adds what later input has made.
    pub fn append(&mut self, mut later: Self) {
        self.made.append(later.made);
        self.watermarks.append(&mut later.watermarks);
        self.marks.append(&mut later.marks);
        self.diverted.append(&mut later.diverted);
    }
}
