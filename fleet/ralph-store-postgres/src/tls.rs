//! What `sslmode` and `sslrootcert` mean.

use std::sync::Arc;

use ralph_core::BoxError;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

pub(crate) fn choose(
    mode: Option<&str>,
    root_file: Option<&str>,
) -> Result<(SslMode, MakeRustlsConnect), BoxError> {
    let (mode, is_verified) = match mode {
        Some("disable") => (SslMode::Disable, false),
        None | Some("allow" | "prefer") if root_file.is_none() => (SslMode::Prefer, false),
        None | Some("allow" | "prefer" | "require") => (SslMode::Require, root_file.is_some()),
        Some("verify-ca" | "verify-full") => (SslMode::Require, true),
        Some(other) => {
            let known = "disable, prefer, require or verify-full";
            return Err(format!("`{other}` is no sslmode; use {known}").into());
        }
    };
    #[allow(
        deprecated,
        reason = "Temporal's client uses ring too, and the other provider is slow to build"
    )]
    let provider = Arc::new(crypto::ring::default_provider());
    let algorithms = provider.signature_verification_algorithms;
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let builder = if is_verified {
        builder.with_root_certificates(roots(root_file)?)
    } else {
        builder.dangerous().with_custom_certificate_verifier(Arc::new(AnyCertificate(algorithms)))
    };
    Ok((mode, MakeRustlsConnect::new(builder.with_no_client_auth())))
}

fn roots(file: Option<&str>) -> Result<RootCertStore, BoxError> {
    let certificates: Vec<CertificateDer<'_>> = match file {
        None | Some("system") => rustls_native_certs::load_native_certs().certs,
        Some(file) => CertificateDer::pem_file_iter(file)
            .and_then(Iterator::collect)
            .map_err(|error| format!("cannot read the sslrootcert {file}: {error}"))?,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    if roots.is_empty() {
        return Err("there is no certificate to trust; name a PEM file as sslrootcert".into());
    }
    Ok(roots)
}

/// Encrypts without asking who the server is, as `psql` does by default. A new server's certificate is
/// one that it has signed itself, and refusing that would make people switch TLS off.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _certificate: &CertificateDer<'_>,
        _intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp_response: &[u8],
        _now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
