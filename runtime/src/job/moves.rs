//! The two ways in which a job's group can move the job. No I/O.

use semel_client::Offsets;

use crate::{Error, ErrorKind};

/// The metadata of an offset that `semel group reset --force` has given a job's group.
pub const MOVED_BY_FORCE: &str = "moved by semel group reset";

/// Takes the job's `places` in some partitions to where its group has been moved on purpose. A watermark stays.
pub(super) fn follow(
    places: &mut Offsets,
    (group, starts): (&Offsets, &Offsets),
    is_input: impl Fn(&str) -> bool,
) {
    for (at, start) in starts.iter() {
        let Some(moved) = group.get(at) else { continue };
        let is_forced = group.metadata(at) == Some(MOVED_BY_FORCE) && is_input(at.topic());
        // Other tools can accept a loss too, but skip nothing that is still there.
        let accepts_loss = moved == start && places.get(at).is_some_and(|own| own < start);
        if is_forced || accepts_loss {
            let watermark = places.metadata(at).filter(|it| *it != MOVED_BY_FORCE);
            let watermark = watermark.unwrap_or_default().to_owned();
            places.insert_with_metadata(at.clone(), moved, watermark);
        }
    }
}

/// Where a job goes on: as [`follow`] says, unless records were deleted before it read them. `starts` must
/// be no newer than `own`, or another instance's progress could look like such a loss.
pub(crate) fn go_on(
    job: &str,
    own: &Offsets,
    (group, starts): (&Offsets, &Offsets),
    is_input: impl Fn(&str) -> bool,
) -> Result<Offsets, Error> {
    let mut places = own.clone();
    follow(&mut places, (group, starts), is_input);
    for (at, offset) in places.iter() {
        if let Some(start) = starts.get(at).filter(|&start| offset < start) {
            let message = format!(
                "offsets {offset} to {} of {at} were deleted before job `{job}` read them. To go on \
                 without them, stop every instance and run `semel group reset {job} --topic {} \
                 --partition {} --to earliest --force`",
                start - 1,
                at.topic(),
                at.partition()
            );
            return Err(Error::new(ErrorKind::Broker, message));
        }
        if let Some(own) = own.get(at).filter(|&own| own != offset) {
            tracing::warn!("going on from offset {offset} of {at} and not {own}, as told");
        }
    }
    Ok(places)
}
