//! The choice of rustls' crypto provider, and what to say when a handshake fails.

use http::Uri;
use kube::{Client, Config};
use rustls::crypto::CryptoProvider;

/// With two providers compiled in, rustls panics unless one is chosen. The user's choice stands, whether it was
/// installed or made by kube's cargo feature `aws-lc-rs`.
#[allow(deprecated, reason = "ring is what kube builds with")]
pub(crate) fn choose_tls_provider() {
    if CryptoProvider::get_default().is_some() {
        return;
    }
    // kube acts on that feature when it begins to build a client. This one fails right after, at its proxy.
    let mut unusable = Config::new(Uri::default());
    unusable.proxy_url = Some(Uri::default());
    drop(Client::try_from(unusable));
    let _ = rustls::crypto::ring::default_provider().install_default();
}

/// The cure for a `problem` that rustls has reported. Its error reaches us only as text.
pub(super) fn advice(problem: &str) -> Option<&'static str> {
    let has = |words: &[&str]| words.iter().any(|word| problem.contains(word));
    if has(&["UnsupportedSignatureAlgorithm", "HandshakeFailure", "invalid private key"]) {
        Some(
            "A certificate may have a key that this build cannot use, such as P-521. For those, enable the cargo \
             feature `aws-lc-rs` of kube",
        )
    } else {
        has(&["invalid peer certificate"]).then_some("Check the kubeconfig's certificate authority and server name")
    }
}
