//! TLS, or its absence from the build.

#[cfg(not(feature = "tls"))]
pub(super) use absent::Tls;
#[cfg(feature = "tls")]
pub(super) use present::Tls;

#[cfg(feature = "tls")]
mod present {
    use std::fmt::Display;
    use std::io::ErrorKind;
    use std::path::Path;
    use std::sync::Arc;

    use rustls::ServerConfig;
    use rustls::pki_types::pem::{self, PemObject};
    use rustls::pki_types::{CertificateDer, PrivateKeyDer};
    use tokio_rustls::TlsAcceptor;

    use crate::wire::ListenError;
    use crate::wire::connection::Stream;
    use crate::wire::error::Hangup;

    #[derive(Clone)]
    pub struct Tls(TlsAcceptor);

    impl Tls {
        pub fn load(chain_path: &Path, key_path: &Path) -> Result<Self, ListenError> {
            let chain = CertificateDer::pem_file_iter(chain_path)
                .and_then(Iterator::collect::<Result<Vec<_>, _>>)
                .and_then(|it| if it.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(it) })
                .map_err(|error| unreadable("certificate", chain_path, error))?;
            let key = PrivateKeyDer::from_pem_file(key_path)
                .map_err(|error| unreadable("private key", key_path, error))?;
            // The other provider adds post-quantum key exchange, and a far heavier C build.
            #[allow(deprecated)]
            let provider = Arc::new(rustls::crypto::ring::default_provider());
            let config = ServerConfig::builder_with_provider(provider)
                .with_safe_default_protocol_versions()
                .and_then(|builder| builder.with_no_client_auth().with_single_cert(chain, key))
                .map_err(|error| {
                    ListenError::Config(format!(
                        "cannot serve TLS with the certificate {} and the key {}: {error}; give \
                         a certificate and its own RSA, ECDSA or Ed25519 key",
                        chain_path.display(),
                        key_path.display()
                    ))
                })?;
            Ok(Self(Arc::new(config).into()))
        }

        pub async fn accept(self, stream: Box<dyn Stream>) -> Result<Box<dyn Stream>, Hangup> {
            match self.0.accept(stream).await {
                Ok(stream) => Ok(Box::new(stream)),
                Err(error) if error.kind() == ErrorKind::InvalidData => {
                    Err(Hangup::refused(format!("this port needs TLS, which failed: {error}")))
                }
                Err(error) => Err(error.into()),
            }
        }
    }

    fn unreadable(what: &str, path: &Path, error: pem::Error) -> ListenError {
        let cause: &dyn Display = match &error {
            pem::Error::Io(cause) => cause,
            // The other errors quote the file.
            _ => &"it holds none in PEM form, unencrypted",
        };
        ListenError::Config(format!("cannot read a TLS {what} from {}: {cause}", path.display()))
    }
}

#[cfg(not(feature = "tls"))]
mod absent {
    use std::path::Path;

    use crate::wire::ListenError;
    use crate::wire::connection::Stream;
    use crate::wire::error::Hangup;

    #[derive(Clone)]
    pub enum Tls {}

    impl Tls {
        pub fn load(_: &Path, _: &Path) -> Result<Self, ListenError> {
            let message = "this program was built without TLS; enable the cargo feature `tls`";
            Err(ListenError::Config(message.into()))
        }

        pub async fn accept(self, _: Box<dyn Stream>) -> Result<Box<dyn Stream>, Hangup> {
            match self {}
        }
    }
}
