//! The chain: numbered objects, each a *claim* or a *commit*.
//!
//! Whoever creates a claim owns the replica until the next claim. Three rules fence the owner
//! before it, and none of them needs a clock:
//!
//! 1. A commit counts once it and all before it are stored. The claim takes the name of one that
//!    the old owner has not stored, so nothing from there on ever counts for it.
//! 2. An owner sends no further than [`WINDOW`] ahead of what counts, and the chain goes on that
//!    far behind a claim. So whatever the old owner still has on its way lands where nobody reads.
//! 3. A claim is never deleted, so its name stays taken however long the old owner sleeps.

mod claim;
mod object;
mod uploads;
mod walk;

pub use claim::Owner;
pub use object::Origin;
pub(super) use object::{CLAIM_BYTES, FOLDER, name, number};
pub use uploads::Uploads;
pub use walk::{Commit, Walk};

/// The most objects that an owner has on their way. It is part of the format.
const WINDOW: u64 = 8;
