//! What `sslmode`, `sslrootcert`, `sslcert` and `sslkey` mean.

use std::sync::Arc;

use ralph_core::BoxError;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::verify_server_cert_signed_by_trust_anchor;
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::url::Parameters;

/// Takes its parameters out of `parameters`, since the driver leaves certificates to us.
pub(crate) fn choose(
    parameters: &mut Parameters,
) -> Result<(SslMode, MakeRustlsConnect), BoxError> {
    let [mode, root_file, certificate, key] =
        ["sslmode", "sslrootcert", "sslcert", "sslkey"].map(|name| parameters.remove(name));
    let root_file = root_file.as_deref();
    // Anyone can get a certificate that the system trusts, so with those the name is always checked.
    let has_own_roots = root_file.is_some_and(|file| file != "system");
    let checks_name = mode.as_deref() == Some("verify-full") || !has_own_roots;
    let (mode, is_verified) = match mode.as_deref() {
        Some("disable") => (SslMode::Disable, false),
        None | Some("allow" | "prefer") if root_file.is_none() => (SslMode::Prefer, false),
        None | Some("allow" | "prefer" | "require") => (SslMode::Require, root_file.is_some()),
        Some("verify-ca" | "verify-full") => (SslMode::Require, true),
        Some(other) => {
            let known = "disable, prefer, require, verify-ca or verify-full";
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
    let builder = match is_verified.then(|| roots(root_file)).transpose()? {
        Some(roots) if checks_name => builder.with_root_certificates(roots),
        roots => builder
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(AnyName { roots, algorithms })),
    };
    let config = match (certificate, key) {
        (None, None) => builder.with_no_client_auth(),
        (Some(certificate), Some(key)) => {
            let key = PrivateKeyDer::from_pem_file(&key)
                .map_err(|error| format!("cannot read the sslkey {key}: {error}"))?;
            builder.with_client_auth_cert(certificates("sslcert", &certificate)?, key)?
        }
        _ => return Err("give both sslcert and sslkey, or neither".into()),
    };
    Ok((mode, MakeRustlsConnect::new(config)))
}

fn certificates(parameter: &str, file: &str) -> Result<Vec<CertificateDer<'static>>, String> {
    CertificateDer::pem_file_iter(file)
        .and_then(Iterator::collect)
        .map_err(|error| format!("cannot read the {parameter} {file}: {error}"))
}

fn roots(file: Option<&str>) -> Result<RootCertStore, BoxError> {
    let certificates: Vec<CertificateDer<'_>> = match file {
        None | Some("system") => rustls_native_certs::load_native_certs().certs,
        Some(file) => certificates("sslrootcert", file)?,
    };
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(certificates);
    if roots.is_empty() {
        return Err("there is no certificate to trust; name a PEM file as sslrootcert".into());
    }
    Ok(roots)
}

/// Checks who has signed the certificate, and not whose it is. Without roots it checks nothing, as `psql`
/// by default: a new server has signed its own, and refusing that would make people switch TLS off.
#[derive(Debug)]
struct AnyName {
    roots: Option<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        _name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        if let Some(roots) = &self.roots {
            let (parsed, all) = (ParsedCertificate::try_from(certificate)?, self.algorithms.all);
            verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, all)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
