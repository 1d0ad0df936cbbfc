use std::path::PathBuf;

use clap::Args;

/// Holds the token, for where secrets come through the environment.
#[cfg(feature = "http")]
const TOKEN_VARIABLE: &str = "SEMEL_HTTP_TOKEN";

/// The flags for the console, metrics and health. [`JobArgs`](super::JobArgs) has them.
#[derive(Args, Clone, Debug)]
#[command(about = None, long_about = None, next_help_heading = "Console options")]
#[cfg_attr(not(feature = "http"), allow(dead_code))]
pub struct HttpArgs {
    /// Serve the console, /metrics, /healthz, /readyz and /state here; port 0 picks a free one
    #[arg(long, value_name = "HOST:PORT", value_parser = usable_address)]
    http: Option<String>,

    /// Ask for the token in this file, which allows addresses beyond loopback [default: $SEMEL_HTTP_TOKEN]
    #[arg(long, value_name = "FILE", requires = "http")]
    http_token_file: Option<PathBuf>,

    /// Also answer to this host name; may be repeated
    #[arg(long, value_name = "NAME", requires = "http")]
    http_host: Vec<String>,
}

#[cfg(feature = "http")]
impl HttpArgs {
    /// The server that the flags and `SEMEL_HTTP_TOKEN` describe, if `--http` was given.
    pub fn config(&self) -> Option<crate::HttpConfig> {
        let announce = |address| super::process::say(&format!("console on http://{address}/"));
        let config = crate::HttpConfig::new(self.http.as_ref()?).announce(announce);
        let config = self.http_host.iter().fold(config, crate::HttpConfig::allow_host);
        Some(match (&self.http_token_file, std::env::var_os(TOKEN_VARIABLE)) {
            (Some(path), _) => config.token_file(path),
            // Text that is not UTF-8 must not count as no token. An empty one is refused.
            (None, Some(token)) => config.token(token.into_string().unwrap_or_default()),
            (None, None) => config,
        })
    }
}

fn usable_address(text: &str) -> Result<String, &'static str> {
    if !cfg!(feature = "http") {
        return Err("this program was built without semel's feature `http`");
    }
    super::broker_address(text).map_err(|_| "use HOST:PORT, such as 127.0.0.1:8080")
}
