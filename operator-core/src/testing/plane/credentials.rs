//! The keys, the certificate and the token of one control plane.

use std::net::SocketAddr;

use base64::{Engine, engine::general_purpose::STANDARD};
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair};
use ring::rand::{SystemRandom, generate};
use serde_json::json;

use super::folder::Folder;
use crate::{
    error::{OperatorError, fatal},
    object::digest::hex,
};

pub(super) const KUBECONFIG: &str = "kubeconfig";
pub(super) const SERVING_CERTIFICATE: &str = "serving.crt";
pub(super) const SERVING_KEY: &str = "serving.key";
pub(super) const SERVICE_ACCOUNT_KEY: &str = "service-account.key";
pub(super) const SERVICE_ACCOUNT_PUBLIC_KEY: &str = "service-account.pub";
pub(super) const TOKENS: &str = "tokens.csv";

/// Writes the files named above, and returns the administrator's way to an API server at `address`.
pub(super) fn issue(folder: &Folder, address: SocketAddr) -> Result<kube::Config, OperatorError> {
    let keys = Keys::generate(address).map_err(|error| fatal!("cannot make the control plane's keys: {error}"))?;
    let token = generate::<[u8; 16]>(&SystemRandom::new())
        .map(|random| hex(&random.expose()))
        .map_err(|_| fatal!("cannot make the control plane's token: the system gives no random numbers"))?;
    let url = format!("https://{address}");
    let kubeconfig = json!({
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "local",
        "clusters": [{
            "name": "local",
            "cluster": { "server": url, "certificate-authority-data": STANDARD.encode(keys.authority.pem()) },
        }],
        "users": [{ "name": "admin", "user": { "token": token } }],
        "contexts": [{ "name": "local", "context": { "cluster": "local", "user": "admin", "namespace": "default" } }],
    });
    folder.write(KUBECONFIG, &format!("{kubeconfig:#}\n"))?;
    folder.write(SERVING_CERTIFICATE, &keys.certificate.pem())?;
    folder.write(SERVING_KEY, &keys.serving.serialize_pem())?;
    folder.write(SERVICE_ACCOUNT_KEY, &keys.service_account.serialize_pem())?;
    folder.write(SERVICE_ACCOUNT_PUBLIC_KEY, &keys.service_account.public_key_pem())?;
    folder.write(TOKENS, &format!("{token},admin,admin,system:masters\n"))?;

    // Not loaded from the file, because kube's loader would send even loopback through `HTTPS_PROXY`.
    let mut config = kube::Config::new(url.parse().map_err(|error| fatal!("{url} is no URL: {error}"))?);
    config.root_cert = Some(vec![keys.authority.der().to_vec()]);
    config.auth_info.token = Some(token.into());
    Ok(config)
}

struct Keys {
    authority: CertifiedIssuer<'static, KeyPair>,
    certificate: rcgen::Certificate,
    serving: KeyPair,
    service_account: KeyPair,
}

impl Keys {
    fn generate(address: SocketAddr) -> Result<Self, rcgen::Error> {
        let mut authority = CertificateParams::default();
        authority.distinguished_name.push(DnType::CommonName, "local control plane");
        authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

        let mut server = CertificateParams::new([address.ip().to_string(), "localhost".to_owned()])?;
        server.distinguished_name.push(DnType::CommonName, "kube-apiserver");
        server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        server.use_authority_key_identifier_extension = true;
        let serving = KeyPair::generate()?;
        let certificate = server.signed_by(&serving, &authority)?;
        Ok(Self { authority, certificate, serving, service_account: KeyPair::generate()? })
    }
}
