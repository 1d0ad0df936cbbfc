//! Runs one workload of `benches/peers` on differential dataflow, from memory to memory.
//!
//! It prints the seconds, CPU seconds and peak KiB, and then saves the output's changes for the check.

mod driver;
#[path = "../../../src/nexmark/event.rs"]
mod event;
mod firsts;
mod flow;
mod joins;
mod output;
mod ranks;
#[path = "../../../src/nexmark/rows.rs"]
mod rows;
mod stopwatch;
mod windows;
mod word_count;

use std::error::Error;
use std::fs::{self, File};
use std::io::Write;

use stopwatch::Stopwatch;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [workload, input, output] = &arguments[..] else {
        return Err("usage: differential-peer WORKLOAD INPUT OUTPUT".into());
    };
    let build: driver::Build = match &**workload {
        "word-count" => word_count::counts,
        "q3" => joins::local_items,
        "q4" => ranks::average_price,
        "q5" => windows::hot_items,
        "q7" => windows::highest_bids,
        "q8" => windows::new_sellers,
        "q9" => ranks::winning_bids,
        "q11" => windows::bidder_sessions,
        "q19" => ranks::top_bids,
        "q20" => joins::expanded_bids,
        _ => return Err(format!("there is no workload named {workload}").into()),
    };
    let batches = driver::batches(fs::read_to_string(input)?.leak());

    let stopwatch = Stopwatch::start();
    let chunks = driver::run(build, batches, move || println!("{}", stopwatch.read()))?;

    let mut file = File::create(output)?;
    Ok(chunks.iter().try_for_each(|chunk| file.write_all(chunk))?)
}
