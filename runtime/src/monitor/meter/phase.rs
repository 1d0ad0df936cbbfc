//! Where a job is in its life.

/// Where a job or a broker is in its life.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Phase {
    /// It opens its broker, checks its topics, or waits for its group to share out the shards.
    #[default]
    Starting,
    Restoring,
    Running,
    /// It commits its last round.
    Stopping,
    Stopped,
    Failed,
}

impl Phase {
    pub fn name(self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Restoring => "restoring",
            Self::Running => "running",
            Self::Stopping => "stopping",
            Self::Stopped => "stopped",
            Self::Failed => "failed",
        }
    }
}
