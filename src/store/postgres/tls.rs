//! What each `sslmode` encrypts and checks, as in psql.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, ring, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::config::{PostgresConfig, invalid};
use crate::error;
use crate::error::Result;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

const MODES: [(&str, Mode); 6] = [
    ("disable", Mode::Disable),
    ("allow", Mode::Allow),
    ("prefer", Mode::Prefer),
    ("require", Mode::Require),
    ("verify-ca", Mode::VerifyCa),
    ("verify-full", Mode::VerifyFull),
];

pub struct Tls {
    pub first: SslMode,
    /// What to try if the handshake fails, or the server's rules turn the first attempt away.
    pub fallback: Option<SslMode>,
    pub connector: MakeRustlsConnect,
}

impl Tls {
    /// Reads the certificate files anew, so that a later connection sees renewed ones.
    pub fn new(config: &PostgresConfig, over_tcp: bool) -> Result<Self> {
        let system_roots = config.get("sslrootcert") == Some("system");
        let mode =
            config.choice("sslmode", &MODES)?.unwrap_or(if system_roots { Mode::VerifyFull } else { Mode::Prefer });
        if system_roots && mode != Mode::VerifyFull {
            return Err(invalid("sslrootcert=system needs sslmode=verify-full"));
        }
        let mode = if over_tcp { mode } else { Mode::Disable };
        let file = |key, default| if mode == Mode::Disable { None } else { named_or_default(config, key, default) };

        let trusted = match file("sslrootcert", "root.crt").filter(|_| !system_roots) {
            Some(path) => Some(Trusted::from_file(&path)?),
            None if mode == Mode::VerifyFull => Some(Trusted::from_system()),
            // Anyone can get a certificate from a public authority, for some name.
            None if mode == Mode::VerifyCa => return Err(invalid("sslmode=verify-ca needs an sslrootcert file")),
            None => None,
        };
        #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds in a fraction of the time")]
        let provider = Arc::new(ring::default_provider());
        let algorithms = provider.signature_verification_algorithms;
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|cause| error!(Io, "cannot set up TLS: {cause}"))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier {
                trusted,
                check_name: mode == Mode::VerifyFull,
                algorithms,
            }));
        let client = match file("sslcert", "postgresql.crt") {
            None => builder.with_no_client_auth(),
            Some(path) => {
                let key = file("sslkey", "postgresql.key").ok_or_else(|| invalid("sslcert needs an sslkey"))?;
                // A parser's message could quote the key.
                let key = PrivateKeyDer::from_pem_file(&key).map_err(|_| {
                    error!(Io, "cannot read an unencrypted PEM key from the sslkey '{}'", key.display())
                })?;
                let chain = read_certificates("sslcert", &path)?;
                builder
                    .with_client_auth_cert(chain, key)
                    .map_err(|cause| error!(Io, "cannot use sslcert and sslkey: {cause}"))?
            }
        };
        let (first, fallback) = match mode {
            Mode::Disable => (SslMode::Disable, None),
            Mode::Allow => (SslMode::Disable, Some(SslMode::Require)),
            Mode::Prefer => (SslMode::Prefer, Some(SslMode::Disable)),
            Mode::Require | Mode::VerifyCa | Mode::VerifyFull => (SslMode::Require, None),
        };
        Ok(Self { first, fallback, connector: MakeRustlsConnect::new(client) })
    }
}

fn named_or_default(config: &PostgresConfig, key: &str, default: &str) -> Option<PathBuf> {
    let default = || Some(std::env::home_dir()?.join(".postgresql").join(default)).filter(|path| path.exists());
    config.get(key).map(PathBuf::from).or_else(default)
}

fn read_certificates(key: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let shown = path.display();
    let pem = std::fs::read(path).map_err(|cause| error!(Io, "cannot read the {key} '{shown}': {cause}"))?;
    let certificates = CertificateDer::pem_slice_iter(&pem).collect::<Result<Vec<_>, _>>().ok();
    certificates.filter(|all| !all.is_empty()).ok_or_else(|| error!(Io, "the {key} '{shown}' holds no PEM certificate"))
}

#[derive(Debug)]
struct Trusted {
    roots: RootCertStore,
    /// Those of the user's file, one of which may be the server's own.
    listed: Vec<CertificateDer<'static>>,
}

impl Trusted {
    fn from_file(path: &Path) -> Result<Self> {
        let listed = read_certificates("sslrootcert", path)?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(listed.iter().cloned());
        Ok(Self { roots, listed })
    }

    /// The operating system's authorities, or Mozilla's on a machine that has none.
    fn from_system() -> Self {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        if roots.is_empty() {
            roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned());
        }
        Self { roots, listed: Vec::new() }
    }
}

/// Checks as much of the certificate as the mode asks for, and always that the server holds its key.
#[derive(Debug)]
struct Verifier {
    trusted: Option<Trusted>,
    check_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(Trusted { roots, listed }) = &self.trusted {
            let parsed = ParsedCertificate::try_from(certificate)?;
            match verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, self.algorithms.all) {
                // `openssl req -x509` marks a self-signed certificate as an authority, which the web's rules refuse
                // from a server. The user trusts these very bytes, and expiry is a different error.
                Err(rustls::Error::InvalidCertificate(CertificateError::Other(_))) if listed.contains(certificate) => {}
                checked => checked?,
            }
            if self.check_name {
                verify_server_name(&parsed, name)?;
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
