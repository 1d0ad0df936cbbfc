use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, Args, value_parser};
use semel_client::ListenConfig;

use super::parse_duration;

/// Holds the text of a users file, for where secrets come through the environment.
const USERS_VARIABLE: &str = "SEMEL_USERS";

/// The flags that serve the built-in broker to Kafka clients. [`JobArgs`](super::JobArgs) has them.
#[derive(Args, Clone, Debug)]
#[command(about = None, long_about = None, next_help_heading = "Listener options")]
pub struct ListenArgs {
    /// Serve the built-in broker to Kafka clients here; port 0 picks a free one
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,

    /// The address that clients are told to use [default: the one that they reached]
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<String>,

    /// Accept only TLS, with this certificate chain (PEM)
    #[cfg(feature = "tls")]
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,

    /// The certificate's private key (PEM)
    #[cfg(feature = "tls")]
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,

    /// Accept only these users, by SASL: a NAME:PASSWORD on each line, and admins=NAME to hold the others to ACLs [default: the text of $SEMEL_USERS]
    #[arg(long, value_name = "FILE")]
    users_file: Option<PathBuf>,

    /// Listen beyond loopback even with no users, so that anyone who can connect can read and write
    #[arg(long)]
    allow_unauthenticated: bool,

    /// Whether a client's first use of a topic creates it [default: true]
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, hide_possible_values = true)]
    auto_create_topics: Option<bool>,

    /// The partitions of a topic whose creator does not say [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i64::from(i32::MAX)))]
    default_partitions: Option<u32>,

    /// How long a consumer with group.protocol=consumer may be silent and keep its partitions [default: 45s]
    #[arg(long, value_name = "TIME", value_parser = parse_duration)]
    group_session_timeout: Option<Duration>,
}

impl ListenArgs {
    /// The listener that the flags and `SEMEL_USERS` describe, if `--listen` was given.
    pub fn config(&self) -> Option<ListenConfig> {
        let mut config = ListenConfig::new(self.listen.as_ref()?);
        if let Some(address) = &self.advertise {
            config = config.advertise(address);
        }
        #[cfg(feature = "tls")]
        if let Some((cert, key)) = self.tls_cert.as_ref().zip(self.tls_key.as_ref()) {
            config = config.tls(cert, key);
        }
        if let Some(path) = &self.users_file {
            config = config.users_file(path);
        } else if let Some(users) = std::env::var_os(USERS_VARIABLE) {
            // Text that is not UTF-8 must not count as no users. The listener refuses an empty list.
            config = config.users(users.into_string().unwrap_or_default());
        }
        if self.allow_unauthenticated {
            config = config.allow_unauthenticated();
        }
        if let Some(creates) = self.auto_create_topics {
            config = config.auto_create_topics(creates);
        }
        if let Some(partitions) = self.default_partitions {
            config = config.default_partitions(partitions);
        }
        if let Some(timeout) = self.group_session_timeout {
            config = config.group_session_timeout(timeout);
        }
        Some(config)
    }
}

#[test]
fn a_default_count_of_partitions_must_be_one_that_kafka_can_express() {
    use clap::{Command, FromArgMatches};

    let parse = |count| {
        let command = ListenArgs::augment_args(Command::new("job"));
        let matches = command.try_get_matches_from(["job", "--default-partitions", count]).ok()?;
        ListenArgs::from_arg_matches(&matches).unwrap().default_partitions
    };
    let parsed = ["6", "2147483647", "0", "2147483648"].map(parse);
    assert_eq!(parsed, [Some(6), Some(2_147_483_647), None, None]);
}
