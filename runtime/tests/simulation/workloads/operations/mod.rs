//! A job in its second week: it is deployed again, moved, reset, and gets its dead letters back.

mod model;
mod versions;

use std::path::Path;

use fastrand::Rng;
use semel::testing::{Operation, Simulation};
use semel::{Text, Topic};

use super::events::{Event, inputs};
use model::Model;
use versions::{ReadStores, Version, payments, ticks};

/// The operations of a run, with input before, between and after them. `D` deploys the next version, `M`
/// moves the job to other shards, `R` resets it and `L` sends its dead letters back. The default
/// seeds have only the first.
const PLANS: [&str; 10] =
    ["RDDDLMD", "DDLD", "MDLR", "DDML", "DRDL", "LMDL", "DDDM", "MRMD", "DDRL", "DLDM"];

/// Exports go to `dir`.
pub fn simulation(mut sent: Vec<Event>, plan: u64, dir: &Path) -> Simulation<ReadStores> {
    // Users come and go, so that no later record makes up for a row that an operation has lost.
    sent.iter_mut().for_each(|event| event.user += event.number / 4);
    let (mut rng, plan) = (Rng::with_seed(plan), PLANS[plan as usize % PLANS.len()]);
    let first = Simulation::with_state(|| Version::First.build());
    let mut simulation = Version::IN_TURN[1..]
        .iter()
        .fold(first, |all, &version| all.version(move || version.build()));
    let mut operations = plan.chars().enumerate().map(|(index, letter)| match letter {
        'D' => Operation::Deploy,
        'M' => Operation::Move(dir.join(index.to_string())),
        'R' => Operation::Reset,
        _ => Operation::Resend,
    });
    let (mut model, parts) = (Model::default(), plan.len() + 1);
    for part in 0..parts {
        let events = &sent[part * sent.len() / parts..(part + 1) * sent.len() / parts];
        model.send(events);
        simulation = simulation.send_all(&payments(), inputs(events)).hurry();
        simulation = simulation.send_all(&ticks(), inputs(events));
        let Some(operation) = operations.next() else { break };
        // The results of the others depend on how far the job has read.
        if matches!(operation, Operation::Move(_)) && rng.bool() {
            simulation = simulation.hurry();
        }
        model.operate(&operation);
        simulation = simulation.operate(operation);
    }
    model.finish();
    simulation
        .finish()
        .ignore(&Topic::<Text, Text>::text("ledger-dead-letters"))
        .check(move |outcome, stores| model.check(outcome, &stores(outcome)?))
}
