use std::path::PathBuf;

use clap::Args;

/// The flags for a schema registry. Flatten them into a program's arguments.
///
/// A login comes from `SEMEL_REGISTRY_USER` and `SEMEL_REGISTRY_PASSWORD`, or from `SEMEL_REGISTRY_TOKEN`.
#[derive(Args, Clone)]
#[command(about = None, long_about = None, next_help_heading = "Schema registry options")]
#[cfg_attr(not(feature = "registry"), allow(dead_code))]
pub struct RegistryArgs {
    /// A Confluent-compatible schema registry; log in with $SEMEL_REGISTRY_USER and $SEMEL_REGISTRY_PASSWORD, or $SEMEL_REGISTRY_TOKEN
    #[arg(long, value_name = "URL")]
    registry: Option<String>,

    /// Log in with the bearer token in this file, which may be renewed
    #[arg(long, value_name = "FILE", requires = "registry")]
    registry_token_file: Option<PathBuf>,

    /// Trust the certificates in this PEM file [default: the system's]
    #[arg(long, value_name = "FILE", requires = "registry")]
    registry_ca: Option<PathBuf>,

    /// Show the registry the certificate in this PEM file
    #[arg(long, value_name = "FILE", requires_all = ["registry", "registry_key"])]
    registry_cert: Option<PathBuf>,

    /// That certificate's key
    #[arg(long, value_name = "FILE", requires = "registry_cert")]
    registry_key: Option<PathBuf>,
}

impl RegistryArgs {
    /// Whether `--registry` was given.
    pub fn is_given(&self) -> bool {
        self.registry.is_some()
    }

    /// The registry that the flags and the environment describe, if `--registry` was given.
    #[cfg(feature = "registry")]
    pub fn registry(&self) -> Result<Option<crate::registry::Registry>, crate::Error> {
        let invalid = |cause: String| crate::Error::new(crate::ErrorKind::Invalid, cause);
        let Some(url) = &self.registry else { return Ok(None) };
        let variable = |name| {
            let value = std::env::var_os(format!("SEMEL_REGISTRY_{name}"));
            value.filter(|it| !it.is_empty()).map(|it| it.to_string_lossy().into_owned())
        };
        let mut config = crate::registry::RegistryConfig::new(url);
        let basic = (variable("USER"), variable("PASSWORD"));
        config = match (&self.registry_token_file, variable("TOKEN"), basic) {
            (Some(path), ..) => config.bearer_token_file(path),
            (None, None, (None, None)) => config,
            (None, Some(token), (None, None)) => config.bearer_token(token),
            (None, None, (Some(user), Some(password))) => config.basic_auth(user, password),
            _ => {
                let cause = "set either SEMEL_REGISTRY_USER and SEMEL_REGISTRY_PASSWORD, or \
                             SEMEL_REGISTRY_TOKEN";
                return Err(invalid(cause.into()));
            }
        };
        if let Some(path) = &self.registry_ca {
            config = config.ca_file(path);
        }
        if let (Some(chain), Some(key)) = (&self.registry_cert, &self.registry_key) {
            config = config.client_certificate(chain, key);
        }
        crate::registry::Registry::new(config).map(Some).map_err(|it| invalid(it.to_string()))
    }
}

/// Leaves out the URL, which may hold a password.
impl std::fmt::Debug for RegistryArgs {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("RegistryArgs").finish_non_exhaustive()
    }
}
