//! The flusher's steps when there is a replica.

use semel_storage::store::Store;

use super::Shipping;
use super::outbox::Outbox;
use super::queue::{Checkpoint, Sent};
use crate::engine::flush::Release;
use crate::engine::{Engine, Front};

impl Engine {
    /// Takes what is pending if its turn has come, and commits the groups that need wait no longer.
    pub(in crate::engine) fn ship(
        &self,
        shipping: &Shipping,
        store: &mut Store,
        release: &mut Release,
    ) {
        // First, which makes room for the next.
        self.land(shipping, store, release);
        if shipping.fatal_error().is_none() {
            self.take(shipping, store, release);
        }
        self.land(shipping, store, release);
        self.upload(shipping);
        self.land(shipping, store, release);
        self.check_replica(shipping, release);

        // With nothing on its way, the state is the disk's, and a checkpoint need not wait for a group.
        let front = self.front.lock();
        let is_quiet = front.is_settled() && front.sent.is_empty() && front.refusal().is_none();
        if is_quiet && store.checkpoint_is_due() {
            let checkpoint = Checkpoint { saved: front.state.save(), is_base: false };
            drop(front);
            self.save(shipping, store, checkpoint, release);
        }
    }

    fn take(&self, shipping: &Shipping, store: &Store, release: &mut Release) {
        let (mut front, now_ms) = (self.front.lock(), self.clock.now_ms());
        let is_turn =
            |front: &Front| shipping.wait_to_take(front, now_ms).is_some_and(|it| it.is_zero());
        if !front.is_working() || !front.has_work() || !is_turn(&front) {
            return;
        }
        release.fetches.extend(self.view.preview(front.state.take_fresh()));
        let (mut changes, replies) = (front.state.take_changes(), front.take_replies());
        let writes = !changes.group.is_empty();
        let may_save = writes && front.sent.groups.iter().all(|it| it.checkpoint.is_none());
        let is_base = may_save && shipping.bases.is_due(&shipping.uploads.sent(), now_ms);
        let is_due = store.checkpoint_is_due()
            || front.sent.outbox.as_ref().is_some_and(Outbox::wants_checkpoint);
        let checkpoint = (is_base || may_save && is_due)
            .then(|| Checkpoint { saved: front.state.save(), is_base });
        front.sent.taken += u64::from(writes);
        if !changes.topics.is_empty() {
            front.sent.topics = front.sent.taken;
        }
        front.room.take();
        front.flushing = true;
        drop(front);

        let waits = writes && shipping.lag.is_none();
        let link = waits.then(|| shipping.uploads.add(&changes.group, now_ms, false));
        if let Some(link) = link {
            changes.group.link(link);
            shipping.pace.lock().spend(now_ms);
        }
        let mut front = self.front.lock();
        match front.sent.groups.back_mut().filter(|_| !writes) {
            // So that reads cannot make the queue grow while the replica is away.
            Some(last) => last.replies.extend(replies),
            None => front.sent.groups.push_back(Sent { changes, replies, link, checkpoint }),
        }
    }

    /// Sends the outbox if its turn has come, and gets every upload going.
    fn upload(&self, shipping: &Shipping) {
        let (mut front, now_ms) = (self.front.lock(), self.clock.now_ms());
        let is_turn = shipping.wait_to_upload(&front, now_ms).is_some_and(|it| it.is_zero());
        let unsent = front.sent.outbox.as_mut().filter(|_| is_turn).and_then(Outbox::take_unsent);
        drop(front);
        if let Some(group) = unsent {
            let link = shipping.uploads.add(&group, now_ms, true);
            shipping.pace.lock().spend(now_ms);
            self.front.lock().sent.outbox.iter_mut().for_each(|outbox| outbox.note_sent(link));
        }
        shipping.uploads.push();
    }

    fn land(&self, shipping: &Shipping, store: &mut Store, release: &mut Release) {
        while let Some(Sent { changes, mut replies, checkpoint, .. }) = self.next_to_land(shipping)
        {
            if let Err((changes, error)) = self.write(store, changes, release) {
                self.front.lock().waiting.append(&mut replies);
                return self.stall_or_fail(Some(*changes), error, release);
            }
            release.replies.append(&mut replies);
            let Some(checkpoint) = checkpoint else { continue };
            let mut front = self.front.lock();
            match &mut front.sent.outbox {
                Some(outbox) => outbox.hold_checkpoint(checkpoint),
                None => {
                    drop(front);
                    self.save(shipping, store, checkpoint, release);
                }
            }
        }
        let mut front = self.front.lock();
        let is_working = front.is_working();
        let Some(outbox) = &mut front.sent.outbox else { return };
        release.replicated.extend(outbox.settle(|link| shipping.uploads.has_stored(link)));
        if let Some(checkpoint) = outbox.take_checkpoint().filter(|_| is_working) {
            drop(front);
            self.save(shipping, store, checkpoint, release);
        }
    }

    fn next_to_land(&self, shipping: &Shipping) -> Option<Sent> {
        let mut front = self.front.lock();
        let is_working = front.is_working();
        let is_stored = |sent: &Sent| sent.link.is_none_or(|it| shipping.uploads.has_stored(&it));
        front.sent.groups.pop_front_if(|sent| is_working && is_stored(sent))
    }

    /// The replica must have all that the disk has.
    fn save(
        &self,
        shipping: &Shipping,
        store: &mut Store,
        checkpoint: Checkpoint,
        release: &mut Release,
    ) {
        if shipping.lag.is_some() {
            store.set_link(Some(shipping.uploads.sent().as_ahead(true)));
        }
        let Checkpoint { saved, is_base } = checkpoint;
        let mut outcome = store.checkpoint(saved.clone());
        if outcome.as_ref().is_err_and(|error| error.is_full()) && store.spend_reserve() {
            outcome = store.checkpoint(saved.clone());
        }
        match outcome {
            Err(error) => self.stall_or_fail(None, error, release),
            Ok(()) if is_base => shipping.bases.start(store.image(saved), self.clock.now_ms()),
            Ok(()) => {}
        }
    }

    fn check_replica(&self, shipping: &Shipping, release: &mut Release) {
        let is_first = self.front.lock().failure.is_none();
        if let Some(error) = shipping.fatal_error().filter(|_| is_first) {
            self.fail_with(error, release);
        }
    }
}
