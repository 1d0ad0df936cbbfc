use std::collections::BTreeMap;
use std::sync::Arc;

use fastrand::Rng;
use parking_lot::Mutex;
use semel_broker::api::Request;

use super::simulation::embedded;
use super::transport::inflict;
use super::{Fault, Target};
use crate::client::Client;
use crate::embedded::{Reply, Transport};
use crate::error::Result;

/// Decides what goes wrong between some clients and their broker. Clones share one plan.
#[derive(Clone, Debug, Default)]
pub struct Faults {
    plan: Arc<Mutex<Plan>>,
}

#[derive(Debug, Default)]
struct Plan {
    script: Vec<(Target, Fault)>,
    random: Option<(Rng, f64)>,
    seen: BTreeMap<Target, u64>,
    injected: u64,
}

impl Faults {
    /// No faults yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// A client of the same broker whose requests meet these faults. `client` is not affected.
    pub fn wrap(&self, client: &Client) -> Result<Client> {
        let faulty = |inner| Arc::new(FaultyTransport { inner, faults: self.clone() }) as _;
        Ok(Client::new(embedded(client)?.through(faulty)))
    }

    /// Scripts one fault, for the next such request that no earlier scripted fault takes.
    pub fn inject(&self, target: Target, fault: Fault) {
        self.plan.lock().script.push((target, fault));
    }

    /// From now on, loses, repeats, delays or turns away this share of the other requests, from
    /// 0 to 1. Retries can get over each of these faults. Delays are under half a second.
    pub fn randomize(&self, seed: u64, share: f64) {
        self.plan.lock().random = Some((Rng::with_seed(seed), share));
    }

    /// Ends the random faults and forgets the script. What is held up still arrives.
    pub fn clear(&self) {
        let mut plan = self.plan.lock();
        plan.script.clear();
        plan.random = None;
    }

    /// How many such requests the clients have made.
    pub fn seen(&self, target: Target) -> u64 {
        self.plan.lock().seen.get(&target).copied().unwrap_or(0)
    }

    /// How many faults have happened.
    pub fn injected(&self) -> u64 {
        self.plan.lock().injected
    }
}

impl Plan {
    fn decide(&mut self, target: Target) -> Fault {
        let names = [target, Target::Any];
        for name in names {
            *self.seen.entry(name).or_default() += 1;
        }
        let scripted = self.script.iter().position(|(wanted, _)| names.contains(wanted));
        let fault = match (scripted, &mut self.random) {
            (Some(index), _) => self.script.remove(index).1,
            (None, Some((rng, share))) => match rng.f64() < *share {
                true => Fault::random(rng, target),
                false => Fault::None,
            },
            (None, None) => Fault::None,
        };
        self.injected += u64::from(fault != Fault::None);
        fault
    }
}

struct FaultyTransport {
    inner: Arc<dyn Transport>,
    faults: Faults,
}

impl Transport for FaultyTransport {
    fn submit(&self, request: Request) -> Reply {
        let fault = self.faults.plan.lock().decide(Target::of(&request));
        inflict(fault, &self.inner, request)
    }
}
