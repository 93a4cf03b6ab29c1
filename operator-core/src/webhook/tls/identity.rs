//! The certificate that the server shows.

use crate::client::tls::choose_tls_provider;
use parking_lot::RwLock;
use rustls::{
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use std::sync::Arc;

/// The parser's errors quote lines of the key, so they are left out.
#[derive(Debug, thiserror::Error)]
pub(super) enum CertificateError {
    #[error("cannot read {name}: {error}")]
    Unreadable { name: &'static str, error: std::io::Error },
    #[error("the {0} is not PEM")]
    NotPem(&'static str),
    #[error("the key does not fit the certificate ({0})")]
    Mismatch(rustls::Error),
}

/// The certificate for the next handshake. Open connections keep the one that they began with.
#[derive(Debug)]
pub(in crate::webhook) struct Identity {
    pub(in crate::webhook) provider: Arc<CryptoProvider>,
    current: RwLock<Option<Arc<CertifiedKey>>>,
}

impl Identity {
    pub(in crate::webhook) fn new() -> Option<Self> {
        choose_tls_provider();
        Some(Self { provider: CryptoProvider::get_default()?.clone(), current: RwLock::default() })
    }

    pub(super) fn is_set(&self) -> bool {
        self.current.read().is_some()
    }

    /// Takes PEM. What is unfit leaves the current certificate in use.
    pub(super) fn set(&self, certificates: &[u8], key: &[u8]) -> Result<(), CertificateError> {
        let next = certified(certificates, key, &self.provider)?;
        let mut current = self.current.write();
        if current.as_ref().is_some_and(|current| current.cert != next.cert) {
            tracing::info!("the webhooks have a new certificate");
        }
        *current = Some(Arc::new(next));
        Ok(())
    }
}

impl ResolvesServerCert for Identity {
    fn resolve(&self, _: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        self.current.read().clone()
    }
}

pub(super) fn certified(
    certificates: &[u8],
    key: &[u8],
    provider: &CryptoProvider,
) -> Result<CertifiedKey, CertificateError> {
    let chain = CertificateDer::pem_slice_iter(certificates).collect::<Result<Vec<_>, _>>().ok();
    let chain = chain.filter(|chain| !chain.is_empty()).ok_or(CertificateError::NotPem("certificate"))?;
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| CertificateError::NotPem("key"))?;
    CertifiedKey::from_der(chain, key, provider).map_err(CertificateError::Mismatch)
}
