//! The topics that a job does not name: outputs that records choose, and inputs that match a pattern.

mod destinations;
mod matching;
mod names;
mod places;
mod survey;

pub(crate) use destinations::{Destinations, Unrouted};
pub(crate) use matching::{Match, Matcher, stored_matches, stored_outputs};
pub(crate) use places::{Places, floor_at, has_places, places_topic};

use semel_client::ErrorKind as ClientErrorKind;

use super::Deployment;
use crate::Error;

pub(crate) fn is_unknown_topic(error: &Error) -> bool {
    error.client_error().is_some_and(|error| error.kind() == ClientErrorKind::UnknownTopic)
}

impl Deployment {
    pub fn has_patterns(&self) -> bool {
        !self.plan.patterns().is_empty()
    }

    /// Whether some of its topics may come and go while it runs.
    pub fn has_changing_topics(&self) -> bool {
        self.has_patterns() || !self.plan.routes().is_empty()
    }

    /// Fails if one of the topics that it cannot do without has been deleted.
    pub async fn check_fixed_topics(&self) -> Result<(), Error> {
        let cluster = self.cluster.iter().flat_map(|it| [&it.shards, &it.positions]);
        let own = self.changelogs.iter().chain(&self.positions).chain(&self.places).chain(cluster);
        for topic in self.sources().chain(&self.outputs).chain(self.set_aside()).chain(own) {
            self.check_same(topic).await?;
        }
        Ok(())
    }
}
