//! The client's side of TLS. The broker's certificate and name are always verified.

use std::path::Path;
use std::sync::Arc;

use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use super::Stream;
use crate::kafka::settings::TlsFiles;
use crate::kafka::{Error, Result};

pub struct Tls(TlsConnector);

impl Tls {
    pub fn load(files: &TlsFiles) -> Result<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(match &files.authorities {
            Some(path) => certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        });
        let unusable = |cause| Error::new(format!("cannot use the TLS settings: {cause}"));
        // The other provider adds post-quantum key exchange, and a far heavier C build.
        #[allow(deprecated)]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(unusable)?
            .with_root_certificates(roots);
        let config = match &files.identity {
            Some((chain, key)) => {
                let key = PrivateKeyDer::from_pem_file(key)
                    .map_err(|cause| unreadable("private key", key, cause))?;
                builder.with_client_auth_cert(certificates(chain)?, key).map_err(unusable)?
            }
            None => builder.with_no_client_auth(),
        };
        Ok(Self(Arc::new(config).into()))
    }

    pub(super) async fn secure(&self, socket: TcpStream, address: &str) -> Result<Box<dyn Stream>> {
        let host = address.rsplit_once(':').map_or(address, |(host, _)| host);
        let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned())
            .map_err(|_| Error::new(format!("{host} is no name that a certificate can hold")))?;
        let cause = match self.0.connect(name, socket).await {
            Ok(stream) => return Ok(Box::new(stream)),
            Err(cause) => cause,
        };
        Err(match cause.get_ref().and_then(|it| it.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(_)) => Error::new(format!(
                "cannot trust {address}: {cause}; give its authority with -X ssl.ca.location=FILE, \
                 and use a name that its certificate holds"
            )),
            _ => Error::passing(format!("TLS with {address} failed: {cause}")),
        })
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .and_then(|all| if all.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(all) })
        .map_err(|cause| unreadable("certificate", path, cause))
}

fn unreadable(what: &str, path: &Path, cause: pem::Error) -> Error {
    let cause = match cause {
        pem::Error::Io(cause) => cause.to_string(),
        // The other errors quote the file.
        _ => "it holds none in unencrypted PEM".into(),
    };
    Error::new(format!("cannot read a {what} from {}: {cause}", path.display()))
}
