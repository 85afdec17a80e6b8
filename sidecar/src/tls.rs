//! TLS settings for both sides of the proxy.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, ensure};
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::client::WebPkiServerVerifier;
use tokio_rustls::rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use tokio_rustls::rustls::crypto::{self, CryptoProvider};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use tokio_rustls::rustls::{ClientConfig, DigitallySignedStruct, Error, RootCertStore, ServerConfig, SignatureScheme};

use crate::text;

/// The pair of settings that names a certificate chain and its key.
#[derive(Clone, Copy)]
pub struct Files<'a> {
    /// What the names of the settings have before `cert_file` and `key_file`.
    pub prefix: &'static str,
    pub chain: &'a Option<PathBuf>,
    pub key: &'a Option<PathBuf>,
}

/// A certificate chain and its key.
pub struct Credentials {
    chain: Vec<CertificateDer<'static>>,
    key: PrivateKeyDer<'static>,
}

pub struct Server {
    pub acceptor: TlsAcceptor,
    /// The one that clients are shown.
    pub certificate: CertificateDer<'static>,
}

impl Files<'_> {
    fn names(self) -> String {
        format!("`{0}cert_file` and `{0}key_file`", self.prefix)
    }

    pub fn check(self) -> anyhow::Result<()> {
        ensure!(self.chain.is_some() == self.key.is_some(), "expected both {}, or neither", self.names());
        Ok(())
    }

    /// The chain and the key.
    pub fn pem(self) -> anyhow::Result<Option<[Vec<u8>; 2]>> {
        let read = |file| text::bytes(file).with_context(|| self.names());
        Ok(read(self.chain)?.zip(read(self.key)?).map(Into::into))
    }

    pub fn credentials(self) -> anyhow::Result<Option<Credentials>> {
        let parse = |[chain, key]: [Vec<u8>; 2]| {
            let chain = certificates(&chain)?;
            anyhow::Ok(Credentials { chain, key: PrivateKeyDer::from_pem_slice(&key).context("expected a PEM key")? })
        };
        self.pem()?.map(parse).transpose().with_context(|| self.names())
    }

    /// `protocol` is the name that ALPN gives it.
    pub fn server(self, protocol: &[u8]) -> anyhow::Result<Option<Server>> {
        let Some(Credentials { chain, key }) = self.credentials()? else { return Ok(None) };
        let certificate = chain[0].clone();
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let mut config = builder.with_no_client_auth().with_single_cert(chain, key).with_context(|| self.names())?;
        config.alpn_protocols = vec![protocol.into()];
        Ok(Some(Server { acceptor: Arc::new(config).into(), certificate }))
    }
}

/// At least one.
fn certificates(pem: &[u8]) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let certificates = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>()?;
    ensure!(!certificates.is_empty(), "expected PEM certificates");
    Ok(certificates)
}

fn provider() -> Arc<CryptoProvider> {
    Arc::new(crypto::aws_lc_rs::default_provider())
}

pub fn client(verifier: Arc<dyn ServerCertVerifier>, own: Option<Credentials>) -> anyhow::Result<ClientConfig> {
    let builder = ClientConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
    let builder = builder.dangerous().with_custom_certificate_verifier(verifier);
    Ok(match own {
        Some(own) => builder.with_client_auth_cert(own.chain, own.key)?,
        None => builder.with_no_client_auth(),
    })
}

pub fn verifier(must_verify: bool, authorities: Option<&[u8]>) -> anyhow::Result<Arc<dyn ServerCertVerifier>> {
    Ok(match authorities {
        Some(pem) => {
            let mut roots = RootCertStore::empty();
            certificates(pem)?.into_iter().try_for_each(|authority| roots.add(authority))?;
            WebPkiServerVerifier::builder_with_provider(roots.into(), provider()).build()?
        }
        None if must_verify => Arc::new(rustls_platform_verifier::Verifier::new(provider())?),
        None => Arc::new(AnyCertificate(provider())),
    })
}

/// What `sslmode=require` means in libpq: the store must hold its certificate's key, whoever signed that.
#[derive(Debug)]
struct AnyCertificate(Arc<CryptoProvider>);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0.signature_verification_algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0.signature_verification_algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.signature_verification_algorithms.supported_schemes()
    }
}
