//! Word count, which splits a line as the example `word-count` does for ASCII.

use compact_str::CompactString;
use differential_dataflow::Hashable;
use differential_dataflow::operators::CountTotal;

use crate::flow::{Diff, Lines, text};
use crate::output::Output;

pub fn counts(lines: Lines<'_>, output: &Output) {
    let words = lines.flat_map(|line| {
        let runs = text(line).split(|c: char| !c.is_ascii_alphanumeric());
        runs.filter(|run| !run.is_empty()).map(|run| {
            let mut word = CompactString::from(run);
            word.make_ascii_lowercase();
            // Batches are sorted, and a number is quicker to compare than text.
            (word.hashed(), word)
        })
    });
    output.write(words.count_total_core::<Diff>(), |((_, word), count), change| {
        change.line(|out| {
            out.extend_from_slice(word.as_bytes());
            out.push(b' ');
            out.extend_from_slice(itoa::Buffer::new().format(*count).as_bytes());
        });
    });
}
