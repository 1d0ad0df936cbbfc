//! Checks that a store's type can read all that its changelog holds.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::LazyLock;

use semel_client::{Client, TopicPartition};
use semel_operators::StepError;
use semel_operators::engine::StoreSpec;

use crate::job::topics::{JobTopic, read_batches, unreadable};
use crate::{Error, ErrorKind};

/// Tells this build of the program from others, or else this run.
static BUILD: LazyLock<u64> = LazyLock::new(|| {
    let file = std::env::current_exe().and_then(std::fs::metadata);
    let Ok(stamp) = file.and_then(|file| Ok((file.len(), file.modified()?))) else {
        return fastrand::u64(..);
    };
    let mut hasher = DefaultHasher::new();
    stamp.hash(&mut hasher);
    hasher.finish()
});

/// Changes whenever the store's type may have. A type that hides part of itself may change with any build.
pub(super) fn print(store: &StoreSpec) -> u64 {
    let print = store.type_print();
    if print.is_complete { print.digest() } else { print.digest() ^ *BUILD }
}

/// Reads every value, also of a store that is on disk and so is not read in full when the job starts.
pub(super) async fn check_values(
    client: &Client,
    job: &str,
    store: &StoreSpec,
    changelog: &JobTopic,
) -> Result<(), Error> {
    read_batches(client, changelog, |batch| {
        for record in batch.records_from(batch.start()) {
            let record = record.map_err(|error| unreadable(batch.partition(), error))?;
            let checked = record.value.map_or(Ok(()), |value| store.check(value));
            checked.map_err(|error| misread(job, batch.partition(), &error))?;
        }
        Ok(())
    })
    .await
}

/// A changelog holds a value that its store's type cannot take.
pub(crate) fn misread(job: &str, changelog: &TopicPartition, cause: &StepError) -> Error {
    let message = format!(
        "job `{job}` does not fit its stored state in {changelog}: {cause}. Undo the change, convert \
         the values with `upgrade_store`, or let them lose a field with `drop_field` or \
         --drop-field STORE:FIELD"
    );
    Error::new(ErrorKind::Incompatible, message)
}
