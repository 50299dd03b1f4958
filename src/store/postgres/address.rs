//! `store.url`, with libpq's meaning of `sslmode` and `sslrootcert`.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature,
};
use rustls::pki_types::pem::PemObject as _;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use rustls_platform_verifier::BuilderVerifierExt as _;
use tokio_postgres::Config;
use tokio_postgres::config::{Host, SslMode, TargetSessionAttrs};
use tokio_postgres_rustls::MakeRustlsConnect;

const USUAL_PORT: u16 = 5432;

pub struct Address {
    pub config: Config,
    verifies: bool,
    root_file: Option<String>,
}

impl Address {
    /// The error never quotes the URL, which may hold a password.
    pub fn parse(url: &str) -> Result<Self, String> {
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let mut verifies = false;
        let mut root_file = None;
        let mut passed_on = Vec::new();
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            match pair.split_once('=') {
                Some(("sslmode", "verify-ca" | "verify-full")) => verifies = true,
                Some(("sslrootcert", "system")) => verifies = true,
                Some(("sslrootcert", path)) => {
                    root_file = Some(percent_decode_str(path).decode_utf8_lossy().into_owned())
                }
                _ => passed_on.push(pair),
            }
        }
        let is_url = ["postgres://", "postgresql://"].iter().any(|scheme| url.starts_with(scheme));
        let parsed = format!("{base}?{}", passed_on.join("&")).parse::<Config>();
        let mut config = match parsed {
            Ok(config) if is_url => config,
            _ => return Err("must be a URL such as postgres://user:password@host/database".into()),
        };
        if verifies {
            config.ssl_mode(SslMode::Require);
        }
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(Duration::from_secs(5));
        }
        // With several hosts, this finds the primary.
        config
            .target_session_attrs(TargetSessionAttrs::ReadWrite)
            .keepalives_idle(Duration::from_secs(30));
        Ok(Self { config, verifies, root_file })
    }

    pub fn sockets(&self) -> Vec<PathBuf> {
        let ports = self.config.get_ports();
        let socket = |(position, host): (usize, &Host)| {
            let Host::Unix(folder) = host else { return None };
            let port = ports.get(position).or(ports.first()).unwrap_or(&USUAL_PORT);
            Some(folder.join(format!(".s.PGSQL.{port}")))
        };
        self.config.get_hosts().iter().enumerate().filter_map(socket).collect()
    }

    pub fn tls(&self) -> Result<MakeRustlsConnect, String> {
        let provider = CryptoProvider::get_default().ok_or("TLS is not set up")?.clone();
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(|error| error.to_string())?;
        let builder = match &self.root_file {
            Some(path) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(
                    CertificateDer::pem_file_iter(path).into_iter().flatten().flatten(),
                );
                if roots.is_empty() {
                    return Err(format!("there is no PEM certificate in {path} (sslrootcert)"));
                }
                builder.with_root_certificates(roots)
            }
            None if self.verifies => {
                builder.with_platform_verifier().map_err(|error| error.to_string())?
            }
            None => {
                let verifier = Arc::new(AnyCertificate(
                    builder.crypto_provider().signature_verification_algorithms,
                ));
                builder.dangerous().with_custom_certificate_verifier(verifier)
            }
        };
        Ok(MakeRustlsConnect::new(builder.with_no_client_auth()))
    }
}

/// `prefer` and `require` encrypt without asking who the server is.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
