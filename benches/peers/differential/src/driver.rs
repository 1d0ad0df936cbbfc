//! Feeds a dataflow on two workers, one batch of records for each timestamp.

use std::sync::Barrier;

use differential_dataflow::input::Input;
use timely::Config;

use crate::flow::{Diff, Lines, Time};
use crate::output::Output;

const WORKERS: usize = 2;
/// The most input that a round of Semel takes by default.
const BATCH_BYTES: usize = 16 << 20;
/// Few enough that what is parsed is still in the CPU's cache for the next operator.
const RECORDS_PER_STEP: usize = 512;

pub type Build = fn(Lines<'_>, &Output);
type Batch = Vec<&'static [u8]>;

/// Finds the records before the clock starts, since a broker would know where each one ends.
pub fn batches(text: &'static str) -> Vec<Batch> {
    let (mut batches, mut batch, mut bytes) = (Vec::new(), Vec::new(), 0);
    for line in text.lines() {
        if bytes >= BATCH_BYTES {
            batches.push(std::mem::take(&mut batch));
            bytes = 0;
        }
        batch.push(line.as_bytes());
        bytes += line.len();
    }
    batches.push(batch);
    batches
}

/// Calls `stop` when the last row is written, and gives the chunks of every worker's output.
pub fn run(
    build: Build,
    batches: Vec<Batch>,
    stop: impl Fn() + Send + Sync + 'static,
) -> Result<Vec<Vec<u8>>, String> {
    let finished = Barrier::new(WORKERS);
    let workers = timely::execute(Config::process(WORKERS), move |worker| {
        let output = Output::default();
        let mut input = worker.dataflow::<Time, _, _>(|scope| {
            let (input, lines) = scope.new_collection::<_, Diff>();
            build(lines, &output);
            input
        });
        for (time, batch) in (0..).zip(&batches) {
            let start = |index| batch.len() * index / WORKERS;
            let share = &batch[start(worker.index())..start(worker.index() + 1)];
            for lines in share.chunks(RECORDS_PER_STEP) {
                lines.iter().for_each(|line| input.update(*line, 1));
                input.flush();
                worker.step();
            }
            input.advance_to(time + 1);
            input.flush();
            // This batch may still be under way during the next, so that no worker has to idle.
            worker.step_or_park_while(None, || output.probe.less_than(&time));
        }
        worker.step_or_park_while(None, || output.probe.less_than(input.time()));
        // The input is still open, so no time has gone to freeing the state, which Semel is spared too.
        if finished.wait().is_leader() {
            stop();
        }
        finished.wait();
        output.take()
    })?;
    let outputs = workers.join().into_iter().collect::<Result<Vec<_>, _>>()?;
    Ok(outputs.into_iter().flatten().collect())
}
