//! The certificate that the server shows, and where it comes from.

mod chain;
pub(super) mod rotation;

use crate::client::connection::choose_tls_provider;
use parking_lot::RwLock;
use rustls::{
    crypto::CryptoProvider,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
    server::{ClientHello, ResolvesServerCert},
    sign::CertifiedKey,
};
use std::sync::Arc;

/// The certificate for the next handshake. Open connections keep the one that they began with.
#[derive(Debug)]
pub(super) struct Identity {
    pub(super) provider: Arc<CryptoProvider>,
    current: RwLock<Option<Arc<CertifiedKey>>>,
}

impl Identity {
    pub(super) fn new() -> Option<Self> {
        choose_tls_provider();
        Some(Self { provider: CryptoProvider::get_default()?.clone(), current: RwLock::default() })
    }

    fn is_set(&self) -> bool {
        self.current.read().is_some()
    }

    /// Takes PEM. What is unfit leaves the current certificate in use.
    fn set(&self, certificates: &[u8], key: &[u8]) -> Result<(), String> {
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

// The parser's errors quote lines of the key, so they are left out.
fn certified(certificates: &[u8], key: &[u8], provider: &CryptoProvider) -> Result<CertifiedKey, String> {
    let chain = CertificateDer::pem_slice_iter(certificates).collect::<Result<Vec<_>, _>>().ok();
    let chain = chain.filter(|chain| !chain.is_empty()).ok_or("the certificate is not PEM")?;
    let key = PrivateKeyDer::from_pem_slice(key).map_err(|_| "the key is not PEM")?;
    CertifiedKey::from_der(chain, key, provider)
        .map_err(|error| format!("the key does not fit the certificate ({error})"))
}
