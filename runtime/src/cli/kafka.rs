use std::path::PathBuf;
use std::process::exit;

use clap::builder::TypedValueParser;
use clap::{ArgGroup, Args, value_parser};

use super::process::{WRONG_USAGE, print_and_exit, say};
use crate::{Error, Runtime, Setup};

/// Holds the SASL password, which other users of the machine could read in the arguments.
pub const PASSWORD_VARIABLE: &str = "SEMEL_SASL_PASSWORD";

/// The flags that put a job on Kafka.
#[derive(Args, Clone, Debug)]
#[command(about = None, long_about = None, next_help_heading = "Kafka options")]
#[command(group(ArgGroup::new("cluster").args(["brokers", "print_setup"]).multiple(true)))]
pub(super) struct KafkaArgs {
    /// Run on this cluster, sharing the shards with the job's other instances
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',', value_parser = usable_broker)]
    brokers: Vec<String>,

    /// One of librdkafka's settings, such as security.protocol=ssl
    #[arg(short = 'X', value_name = "KEY=VALUE", requires = "brokers", value_parser = SettingParser)]
    client_setting: Vec<Setting>,

    /// The replicas of each topic that the job creates [default: the cluster's]
    #[arg(long, value_name = "N", requires = "cluster", value_parser = value_parser!(u16).range(1..=32_767))]
    replication_factor: Option<u16>,

    /// What other instances call this one when it has a queried key [default: a random id]
    #[arg(long, value_name = "NAME", requires = "brokers")]
    instance_name: Option<String>,

    /// Print the commands that create the job's topics and ACLs on Kafka, and exit
    #[arg(long)]
    print_setup: bool,
}

impl KafkaArgs {
    pub fn runtime(&self, data_dir: PathBuf) -> Runtime {
        #[cfg(feature = "kafka")]
        if !self.brokers.is_empty() {
            let runtime = Runtime::kafka(self.config()).state_dir(data_dir.join("state"));
            return self.instance_name.iter().fold(runtime, Runtime::instance_name);
        }
        Runtime::embedded(data_dir)
    }

    #[cfg(feature = "kafka")]
    fn config(&self) -> semel_client::KafkaConfig {
        let mut config = semel_client::KafkaConfig::new(self.brokers.join(","));
        if self.client_setting.iter().any(|setting| setting.key == "sasl.username")
            && let Ok(password) = std::env::var(PASSWORD_VARIABLE)
        {
            config = config.set("sasl.password", password);
        }
        for Setting { key, value } in &self.client_setting {
            config = config.set(key, value);
        }
        self.replication_factor
            .into_iter()
            .fold(config, semel_client::KafkaConfig::replication_factor)
    }

    /// `setups` says what each of the program's jobs needs.
    pub fn exit_if_printing(&self, setups: impl FnOnce() -> Result<Vec<Setup>, Error>) {
        if !self.print_setup {
            return;
        }
        let setups = setups().unwrap_or_else(|error| {
            say(&format!("error: {error}"));
            exit(WRONG_USAGE.into())
        });
        let script = |setup| {
            self.replication_factor.into_iter().fold(setup, Setup::replication_factor).to_string()
        };
        print_and_exit("the setup", &String::from_iter(setups.into_iter().map(script)))
    }
}

/// Checks the form of one broker's address.
pub fn broker_address(text: &str) -> Result<String, &'static str> {
    match text.trim().rsplit_once(':') {
        Some((host, port))
            if !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok() =>
        {
            Ok(text.trim().into())
        }
        _ => Err("use HOST:PORT, such as 127.0.0.1:9092"),
    }
}

fn usable_broker(text: &str) -> Result<String, &'static str> {
    if cfg!(feature = "kafka") {
        return broker_address(text);
    }
    Err("this program was built without Kafka; build it with semel's feature `kafka`, \
         as in `cargo build --features semel/kafka`")
}

#[derive(Clone)]
struct Setting {
    key: String,
    #[cfg_attr(not(feature = "kafka"), expect(dead_code))]
    value: String,
}

/// The value may be a secret.
impl std::fmt::Debug for Setting {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}=..", self.key)
    }
}

/// Unlike a function as a parser, it keeps a mistyped secret out of the error.
#[derive(Clone)]
struct SettingParser;

impl TypedValueParser for SettingParser {
    type Value = Setting;

    fn parse_ref(
        &self,
        _: &clap::Command,
        _: Option<&clap::Arg>,
        text: &std::ffi::OsStr,
    ) -> Result<Setting, clap::Error> {
        let is_name =
            |key: &str| key.chars().all(|c| c.is_ascii_alphanumeric() || "._".contains(c));
        match text.to_str().and_then(|text| text.split_once('=')) {
            Some((key, value)) if !key.is_empty() && is_name(key) => {
                Ok(Setting { key: key.into(), value: value.into() })
            }
            _ => Err(clap::Error::raw(
                clap::error::ErrorKind::InvalidValue,
                "-X needs the form KEY=VALUE\n",
            )),
        }
    }
}
