//! Running a produce request: inspecting its batches, then appending them.

use super::Engine;
use super::room::sizes;
use crate::Reply;
use crate::api::{ProduceRequest, Response};
use crate::inspect::{Allowance, Inspected, check_request_size, inspect};
use crate::state::{Destination, Joining};
use crate::view::Sight;

/// A produce request that has been applied.
#[cfg_attr(not(feature = "listen"), allow(dead_code))]
pub(crate) struct Appended {
    pub reply: Reply,
    /// One for each batch, or none if the request is refused as a whole.
    pub destinations: Vec<Destination>,
}

impl Engine {
    /// `None`, with nothing done, if `allowance` is a trial and its batches need more.
    pub fn produce(
        &self,
        request: &ProduceRequest,
        (joining, sight): (Joining, Sight),
        mut allowance: Allowance,
    ) -> Option<Appended> {
        let mut destinations = Vec::new();
        if let Err(refusal) = check_request_size(&request.batches) {
            return Some(Appended { reply: Reply::ready(Err(refusal)), destinations });
        }
        let mut batches = Vec::<Inspected>::with_capacity(request.batches.len());
        for sent in &request.batches {
            let id = request.transactional_id.as_deref();
            let demands = self.demands(&sent.partition, request.validation, id);
            batches.push(inspect(sent.clone(), request.validation, demands, &mut allowance));
            if allowance.is_failed_trial() {
                return None;
            }
        }
        let reply = self.apply_if_room(&sizes(&request.batches), false, sight, |state, room| {
            destinations.extend(batches.iter().map(|it| state.destination(&it.partition)));
            let id = request.transactional_id.as_ref();
            Ok(Response::Produce(state.produce(id, (joining, request.validation), batches, room)))
        });
        Some(Appended { reply, destinations })
    }
}
