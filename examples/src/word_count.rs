//! Counts the words in lines of text.

use semel::{Emitter, Job, OnError, Table, Text, Topic};
use unicode_normalization::UnicodeNormalization;
use unicode_normalization::char::is_combining_mark;

/// The topic that the job reads.
pub fn lines() -> Topic<(), Text> {
    Topic::text("lines")
}

/// The job, and its table of counts.
pub fn job() -> (Job, Table<Text, u64>) {
    let job = Job::new("word-count").on_error(OnError::DeadLetter);
    let counts = job.read(&lines()).flat_map(words).key_by(Text::clone).count("counts");
    counts.write(&Topic::text("word-counts"));
    (job, counts)
}

/// A word is a run of letters, digits and combining marks, in lower case and in NFC.
fn words(mut line: Text, out: &mut Emitter<'_, Text>) {
    if line.is_ascii() {
        line.make_ascii_lowercase();
        let runs = line.split(|c: char| !c.is_ascii_alphanumeric());
        out.extend(runs.filter(|run| !run.is_empty()).map(Text::from));
    } else {
        // Composed first too, so that a decomposed symbol such as `≠` leaves no stray mark behind.
        let line: String = line.nfc().collect();
        let runs = line.split(|c: char| !c.is_alphanumeric() && !is_combining_mark(c));
        out.extend(
            runs.filter(|run| !run.is_empty()).map(|run| run.to_lowercase().nfc().collect()),
        );
    }
}
