//! The jobs that test Semel, with seeded inputs and what must come of them.

mod chains;
mod events;
mod joins;
mod operations;
mod repeats;
mod tables;
mod views;
mod windows;

use std::ops::Range;

use fastrand::Rng;
use semel::testing::{Failure, Report};

/// This many seeds in a row share a job and its input, and so a clean run.
pub const BLOCK: u64 = 10;

/// Runs seeds of one block. Most are short, since a fault's harm shows soon or never.
pub fn run(seeds: Range<u64>) -> Result<Report, Failure> {
    let block = seeds.start / BLOCK;
    let count = if block % 21 == 20 {
        48
    } else if block % 10 == 5 {
        20
    } else {
        12
    };
    let events = events::random_events(&mut Rng::with_seed(block), count);
    match block % 10 {
        1 => windows::simulation(events).thorough().clusters(70).seeds(seeds).run(),
        2 | 7 => joins::simulation(events).thorough().clusters(90).seeds(seeds).run(),
        3 => repeats::simulation(events).seeds(seeds).run(),
        4 => tables::simulation(events).thorough().clusters(90).seeds(seeds).run(),
        5 => {
            let dir = tempfile::tempdir().unwrap();
            let simulation = operations::simulation(events, block / 10, dir.path());
            simulation.thorough().clusters(40).seeds(seeds).run()
        }
        9 => views::simulation(events).thorough().clusters(70).seeds(seeds).run(),
        _ => chains::simulation(events).thorough().clusters(30).seeds(seeds).run(),
    }
}
