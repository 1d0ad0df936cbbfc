//! The store that a URL names, with its settings from the environment.

use std::sync::Arc;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::azure::{AzureConfigKey, MicrosoftAzureBuilder};
use object_store::gcp::{GoogleCloudStorageBuilder, GoogleConfigKey};
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{ClientConfigKey, ObjectStore, RetryConfig};

use super::redact::without_secrets;

type Opened = Result<Arc<dyn ObjectStore>, String>;

const USAGE: &str = "its URL must be s3://BUCKET/PREFIX, gs://BUCKET/PREFIX, az://CONTAINER/PREFIX \
                     or file:///PATH";

/// Timeouts and retries are ours: they depend on the object, and are counted.
const NO_TIMEOUT: &str = "1day";

/// Sends no request. An error never quotes the URL, which a user may have put a key into.
pub(super) fn open(url: &str) -> Opened {
    let (scheme, place) = url.split_once("://").ok_or(USAGE)?;
    let open_bucket = match scheme {
        "s3" => s3,
        "gs" => google,
        "az" => azure,
        "file" if std::path::Path::new(place).is_absolute() => {
            let prefix = Path::from_absolute_path(place).map_err(|error| error.to_string())?;
            return Ok(Arc::new(PrefixStore::new(LocalFileSystem::new().with_fsync(true), prefix)));
        }
        _ => return Err(USAGE.into()),
    };
    let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
    let is_plain = |it: char| it.is_ascii_alphanumeric() || ".-_".contains(it);
    if bucket.is_empty() || !bucket.chars().all(is_plain) || prefix.contains(['?', '#']) {
        return Err(format!("{USAGE}, with keys and options in environment variables"));
    }
    let prefix = Path::parse(prefix).map_err(|_| USAGE)?;
    // An error means that the program has chosen a provider itself.
    #[allow(deprecated, reason = "the other provider needs a far heavier C build")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let no_retries = RetryConfig { max_retries: 0, ..RetryConfig::default() };
    Ok(Arc::new(PrefixStore::new(open_bucket(bucket, no_retries)?, prefix)))
}

fn s3(bucket: &str, retries: RetryConfig) -> Opened {
    use AmazonS3ConfigKey::{Client, Endpoint, S3Endpoint};
    let builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retries);
    for endpoint in [Endpoint, S3Endpoint].iter().filter_map(|key| builder.get_config_value(key)) {
        let allows_http = builder.get_config_value(&Client(ClientConfigKey::AllowHttp));
        check_endpoint(("AWS", "ENDPOINT"), &endpoint, allows_http)?;
    }
    built(builder.with_config(Client(ClientConfigKey::Timeout), NO_TIMEOUT).build())
}

fn google(bucket: &str, retries: RetryConfig) -> Opened {
    use GoogleConfigKey::{BaseUrl, Client};
    let builder =
        GoogleCloudStorageBuilder::from_env().with_bucket_name(bucket).with_retry(retries);
    if let Some(endpoint) = builder.get_config_value(&BaseUrl) {
        let allows_http = builder.get_config_value(&Client(ClientConfigKey::AllowHttp));
        check_endpoint(("GOOGLE", "BASE_URL"), &endpoint, allows_http)?;
    }
    // Its error would quote a key that stands where a path should, or that is not a JSON object.
    let store = builder.with_config(Client(ClientConfigKey::Timeout), NO_TIMEOUT).build().map_err(|_| {
        "cannot use the GOOGLE_* settings: GOOGLE_APPLICATION_CREDENTIALS or GOOGLE_SERVICE_ACCOUNT \
         must name a readable key file, or GOOGLE_SERVICE_ACCOUNT_KEY must hold that file's JSON"
    })?;
    Ok(Arc::new(store))
}

fn azure(container: &str, retries: RetryConfig) -> Opened {
    use AzureConfigKey::{Client, Endpoint};
    let builder =
        MicrosoftAzureBuilder::from_env().with_container_name(container).with_retry(retries);
    if let Some(endpoint) = builder.get_config_value(&Endpoint) {
        let allows_http = builder.get_config_value(&Client(ClientConfigKey::AllowHttp));
        check_endpoint(("AZURE", "ENDPOINT"), &endpoint, allows_http)?;
    }
    built(builder.with_config(Client(ClientConfigKey::Timeout), NO_TIMEOUT).build())
}

fn built(store: object_store::Result<impl ObjectStore>) -> Opened {
    Ok(Arc::new(store.map_err(|error| without_secrets(&error.to_string()))?))
}

/// Errors quote the endpoint, so it must hold no key.
fn check_endpoint(
    (cloud, setting): (&str, &str),
    endpoint: &str,
    allows_http: Option<String>,
) -> Result<(), String> {
    let parsed = reqwest::Url::parse(endpoint).ok().filter(|it| it.has_host());
    if parsed.is_none() || endpoint.contains(['@', '?', ' ']) {
        Err(format!("{cloud}_{setting} must be a URL without keys, such as https://host:9000"))
    } else if endpoint.starts_with("http:") && allows_http.is_none_or(|it| it == "false") {
        Err(format!(
            "{cloud}_{setting} is not encrypted; set {cloud}_ALLOW_HTTP=true to accept that"
        ))
    } else {
        Ok(())
    }
}
