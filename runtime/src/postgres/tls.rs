//! What `sslmode`, `sslrootcert`, `sslcert` and `sslkey` ask for.
//!
//! They mean what they do to psql, but for two cases without `sslrootcert`, which both check the certificate
//! and its name against the system's authorities: `require`, where psql checks nothing, and `verify-full`
//! with no `~/.postgresql/root.crt`, which psql refuses.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::{self, PemObject};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SslMode {
    Disable,
    /// Plain text, or TLS if the server refuses that.
    Allow,
    /// TLS, or plain text if the server lacks or refuses that.
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Default)]
pub(super) struct Options {
    mode: Option<String>,
    root: Option<String>,
    certificate: Option<String>,
    key: Option<String>,
}

impl Options {
    pub fn named(&mut self, key: &str) -> Option<&mut Option<String>> {
        match key {
            "sslmode" => Some(&mut self.mode),
            "sslrootcert" => Some(&mut self.root),
            "sslcert" => Some(&mut self.certificate),
            "sslkey" => Some(&mut self.key),
            _ => None,
        }
    }

    /// Errors quote no value, which in a mistyped URL can be a part of the password.
    pub fn resolve(&self) -> Result<(SslMode, ClientConfig), String> {
        let mode = self.mode()?;
        // The other provider adds post-quantum key exchange, and a far heavier C build.
        #[allow(deprecated)]
        let provider = rustls::crypto::ring::default_provider();
        let verifier = self.verifier(mode, provider.signature_verification_algorithms)?;
        let builder = ClientConfig::builder_with_provider(provider.into())
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match given(&self.certificate).filter(|_| mode != SslMode::Disable) {
            None => builder.with_no_client_auth(),
            Some(path) => {
                let chain = certificates("sslcert", path.as_ref())?;
                let key = given(&self.key).map_or_else(|| in_home("postgresql.key"), PathBuf::from);
                let key = PrivateKeyDer::from_pem_file(key).map_err(|it| unread("sslkey", &it))?;
                let config = builder.with_client_auth_cert(chain, key);
                config.map_err(|error| format!("sslcert and sslkey cannot be used: {error}"))?
            }
        };
        // `sslnegotiation=direct` needs it.
        config.alpn_protocols = vec![b"postgresql".into()];
        Ok((mode, config))
    }

    fn mode(&self) -> Result<SslMode, &'static str> {
        match (self.mode.as_deref(), given(&self.root)) {
            (Some("verify-full"), _) | (None, Some("system")) => Ok(SslMode::VerifyFull),
            (_, Some("system")) => Err("sslrootcert=system needs sslmode=verify-full"),
            (Some("disable"), _) => Ok(SslMode::Disable),
            (Some("allow"), _) => Ok(SslMode::Allow),
            (Some("prefer") | None, _) => Ok(SslMode::Prefer),
            (Some("require"), _) => Ok(SslMode::Require),
            (Some("verify-ca"), _) => Ok(SslMode::VerifyCa),
            _ => {
                Err("sslmode is one of disable, allow, prefer, require, verify-ca and verify-full")
            }
        }
    }

    fn verifier(
        &self,
        mode: SslMode,
        algorithms: WebPkiSupportedAlgorithms,
    ) -> Result<Verifier, String> {
        let system = || rustls_native_certs::load_native_certs().certs;
        let file = |path: &Path| certificates("sslrootcert", path);
        let (usual, is_full) = (in_home("root.crt"), mode == SslMode::VerifyFull);
        let (trusted, checks_name) = match (mode, given(&self.root)) {
            (SslMode::Disable, _) | (SslMode::Allow | SslMode::Prefer, None) => (None, false),
            (_, Some("system")) | (SslMode::Require, None) => (Some(system()), true),
            (_, Some(path)) => (Some(file(path.as_ref())?), is_full),
            (_, None) if usual.is_file() => (Some(file(&usual)?), is_full),
            (SslMode::VerifyFull, None) => (Some(system()), true),
            // Anyone can get a certificate for some name from a public authority.
            (SslMode::VerifyCa, None) => return Err("sslmode=verify-ca needs sslrootcert".into()),
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().flatten().cloned());
        Ok(Verifier { trusted, roots, checks_name, algorithms })
    }
}

fn given(option: &Option<String>) -> Option<&str> {
    option.as_deref().filter(|value| !value.is_empty())
}

fn in_home(name: &str) -> PathBuf {
    std::env::home_dir().map(|home| home.join(".postgresql").join(name)).unwrap_or_default()
}

fn certificates(option: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, String> {
    CertificateDer::pem_file_iter(path)
        .and_then(Iterator::collect::<Result<Vec<_>, _>>)
        .and_then(|all| if all.is_empty() { Err(pem::Error::NoItemsFound) } else { Ok(all) })
        .map_err(|error| unread(option, &error))
}

fn unread(option: &str, error: &pem::Error) -> String {
    match error {
        pem::Error::Io(error) => format!("the file of {option} cannot be read: {error}"),
        _ => format!("the file of {option} is not in PEM format, or is encrypted"),
    }
}

#[derive(Debug)]
struct Verifier {
    /// `None` takes any certificate.
    trusted: Option<Vec<CertificateDer<'static>>>,
    roots: RootCertStore,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        chain: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(trusted) = &self.trusted else { return Ok(ServerCertVerified::assertion()) };
        let (parsed, all) = (ParsedCertificate::try_from(certificate)?, self.algorithms.all);
        match verify_server_cert_signed_by_trust_anchor(&parsed, &self.roots, chain, now, all) {
            // A self-signed certificate that is itself trusted. rustls objects that it is an authority's,
            // after it has checked the dates.
            Err(Error::InvalidCertificate(CertificateError::Other(_)))
                if trusted.iter().any(|it| it == certificate) => {}
            outcome => outcome?,
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
