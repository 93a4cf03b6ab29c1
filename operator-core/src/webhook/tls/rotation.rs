//! Keeps the certificate and the CA bundles current. Every replica does the same, and the API server settles races.

use super::{
    chain::Chain,
    identity::{CertificateError, Identity, certified},
};
use crate::{
    client::{connection::Connection, log_throttle::LogThrottle},
    error::{OperatorError, fatal},
    object::json,
    time,
    webhook::{
        catalog::Catalog,
        configuration::Route,
        remote::{Failure, Remote},
        trust::{CaBundleHolder, holders},
    },
};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use std::{path::Path, sync::Arc, time::Duration};
use tokio::time::sleep;

const SECRET_KEY: &str = "certificates.json";

pub(in crate::webhook) struct Rotation {
    catalog: Arc<Catalog>,
    connection: Arc<Connection>,
    identity: Arc<Identity>,
    route: Route,
    holders: Vec<CaBundleHolder>,
    /// As it was last seen in the Secret.
    chain: Chain,
    throttle: LogThrottle,
    /// What the log last said about webhooks that are not called.
    gaps: Vec<String>,
}

impl Rotation {
    pub(in crate::webhook) fn new(
        catalog: Arc<Catalog>,
        connection: Arc<Connection>,
        identity: Arc<Identity>,
        route: Route,
    ) -> Self {
        // With files behind a Service, whoever provides them also provides the bundles.
        let has_bundles = catalog.options.cert_dir.is_none() || route.url.is_some();
        let holders = if has_bundles { holders(&catalog, &route) } else { Vec::new() };
        let (chain, throttle) = Default::default();
        Self { catalog, connection, identity, route, holders, chain, throttle, gaps: Vec::new() }
    }

    /// Returns once there is a certificate that the API server has been told to trust.
    pub(in crate::webhook) async fn begin(&mut self) -> Result<(), OperatorError> {
        loop {
            match self.round().await {
                Ok(()) => return Ok(()),
                Err(failure) if failure.is_lasting => {
                    return Err(fatal!("cannot serve webhooks: {}", failure.message));
                }
                Err(failure) => self.recover(&failure).await,
            }
        }
    }

    pub(in crate::webhook) async fn run(mut self) {
        let options = &self.catalog.options;
        let longest = Duration::from_secs(if options.cert_dir.is_some() { 1 } else { 10 });
        let period = (options.lifetime() / 40).min(longest);
        loop {
            sleep(period).await;
            while let Err(failure) = self.round().await {
                self.recover(&failure).await;
            }
            self.throttle.recover();
        }
    }

    async fn recover(&mut self, failure: &Failure) {
        if failure.is_conflict() {
            return sleep(Duration::from_millis(fastrand::u64(10..100))).await;
        }
        if self.throttle.should_log(failure.code) {
            let meanwhile = if self.identity.is_set() { "keep their certificate" } else { "wait for a certificate" };
            tracing::warn!("the webhooks {meanwhile}: {}", failure.message);
        }
        sleep(Duration::from_secs(if failure.is_lasting { 2 } else { 1 })).await;
    }

    async fn round(&mut self) -> Result<(), Failure> {
        // The bundles are read before the Secret, and written only if unchanged since. So a replica with an old view
        // of the Secret cannot take a newer CA out of them.
        let mut seen = Vec::new();
        for holder in &self.holders {
            seen.push(holder.remote.get(&self.connection).await);
        }
        if let Some(folder) = self.catalog.options.cert_dir.clone() {
            let bundle = self.load(&folder).await.map_err(|problem| {
                let folder = folder.display();
                Failure::permanent(format!("{problem}. Put a matching tls.crt and tls.key into {folder}"))
            })?;
            return self.publish(seen, &bundle).await;
        }
        let remote = Remote::secret(&self.route.namespace, self.catalog.service_name());
        let (mut secret, host) = (remote.get(&self.connection).await?, self.route.host(&self.catalog));
        // A Secret that someone has wiped is restored from memory, because its CAs are the ones that are trusted.
        let mut chain = self.read(&secret).unwrap_or_else(|| self.chain.clone());
        chain
            .renew(&host, self.catalog.options.lifetime(), time::now())
            .map_err(|error| Failure::permanent(format!("cannot make a certificate for {host}: {error}")))?;
        self.store(&remote, &mut secret, &chain).await?;
        if let Some(link) = chain.in_use(&host, time::now()) {
            self.identity.set(link.certificate.as_bytes(), link.key.as_bytes()).map_err(Failure::permanent)?;
        }
        self.publish(seen, &chain.bundle()).await?;
        chain.mark_trusted(time::now());
        self.store(&remote, &mut secret, &chain).await
    }

    /// Takes the certificate from files, and returns their CA bundle, which is empty if they have none.
    async fn load(&self, folder: &Path) -> Result<String, CertificateError> {
        let read = async |name: &'static str| {
            tokio::fs::read(folder.join(name)).await.map_err(|error| CertificateError::Unreadable { name, error })
        };
        self.identity.set(&read("tls.crt").await?, &read("tls.key").await?)?;
        Ok(String::from_utf8_lossy(&read("ca.crt").await.unwrap_or_default()).into_owned())
    }

    fn read(&self, secret: &Value) -> Option<Chain> {
        let text = BASE64_STANDARD.decode(json::text(&secret["data"][SECRET_KEY])).ok()?;
        let mut chain: Chain = serde_json::from_slice(&text).ok()?;
        let provider = &self.identity.provider;
        chain.0.retain(|link| certified(link.certificate.as_bytes(), link.key.as_bytes(), provider).is_ok());
        Some(chain).filter(|chain| !chain.0.is_empty())
    }

    async fn store(&mut self, remote: &Remote, secret: &mut Value, chain: &Chain) -> Result<(), Failure> {
        if self.read(secret).as_ref() != Some(chain) {
            let data = json!({SECRET_KEY: BASE64_STANDARD.encode(json!(chain).to_string())});
            let body = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": remote.name}, "data": data});
            *secret = remote.write(&self.connection, secret, body).await?;
        }
        self.chain.clone_from(chain);
        Ok(())
    }

    /// One object that cannot be written does not keep the bundle from the others.
    async fn publish(&mut self, seen: Vec<Result<Value, Failure>>, bundle: &str) -> Result<(), Failure> {
        let (mut gaps, mut outcome) = (Vec::new(), Ok(()));
        for (holder, seen) in self.holders.iter().zip(seen) {
            match async { holder.update(&self.connection, &self.route, &seen?, bundle).await }.await {
                Ok(gap) => gaps.extend(gap),
                Err(failure) => outcome = Err(failure),
            }
        }
        gaps.iter().filter(|gap| !self.gaps.contains(gap)).for_each(|gap| tracing::warn!("{gap}"));
        self.gaps = gaps;
        outcome
    }
}
