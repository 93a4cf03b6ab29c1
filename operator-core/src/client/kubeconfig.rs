//! Finds the cluster, and builds a client for it.

use super::error::ApiError;
use crate::{
    error::{OperatorError, describe, fatal},
    object::names::Names,
};
use http::{HeaderValue, header};
use kube::{Client, Config};

pub(super) async fn infer(context: Option<String>) -> Result<Config, OperatorError> {
    let options = kube::config::KubeConfigOptions { context, ..Default::default() };
    let problem = match Config::from_kubeconfig(&options).await {
        Ok(config) => return Ok(config),
        Err(problem) => problem,
    };
    // A broken kubeconfig must not send the operator to the cluster that it happens to run in.
    let is_absent = match &problem {
        kube::config::KubeconfigError::FindPath => true,
        kube::config::KubeconfigError::ReadConfig(error, _) => error.kind() == std::io::ErrorKind::NotFound,
        _ => false,
    };
    // The later lines of a YAML error quote the file, tokens and all.
    let problem = describe(&problem).lines().next().unwrap_or_default().to_owned();
    if let Some(context) = &options.context {
        return Err(fatal!(
            "the context {context:?} cannot be used: {problem}. Choose one of `kubectl config get-contexts`"
        ));
    }
    if !is_absent {
        return Err(fatal!(
            "the kubeconfig cannot be used: {problem}. Correct the file, or point KUBECONFIG at another"
        ));
    }
    Config::incluster().map_err(|_| {
        fatal!(
            "no cluster is configured: {problem}. Point KUBECONFIG at a kubeconfig, or use the `dev` command for a \
             local cluster"
        )
    })
}

pub(super) async fn configure(mut config: Config, names: &Names) -> Result<(Client, Option<Config>), OperatorError> {
    // kube would repeat a POST after a 504, and could block one call for minutes.
    config.default_retry = false;
    let agent = format!("{} operator-core/{}", names.operator, env!("CARGO_PKG_VERSION"));
    config.headers.extend(HeaderValue::try_from(agent).map(|agent| (header::USER_AGENT, agent)));
    Ok((build(config.clone()).await?, Some(config)))
}

pub(super) async fn build(config: Config) -> Result<Client, OperatorError> {
    choose_tls_provider();
    // Exec plugins run synchronously.
    let built = tokio::task::spawn_blocking(|| Client::try_from(config)).await;
    let problem = match built {
        Ok(Ok(client)) => return Ok(client),
        Ok(Err(error)) => match ApiError::unanswered(&error) {
            ApiError::Unanswered(reason) => reason,
            refused => refused.to_string(),
        },
        Err(error) => error.to_string(),
    };
    Err(fatal!("the kubeconfig cannot be used: {problem}. Check its certificates and credentials"))
}

/// With two providers compiled in, rustls panics unless one is chosen. An earlier choice stands.
#[allow(deprecated, reason = "ring is what kube builds with")]
pub(crate) fn choose_tls_provider() {
    let _ = rustls::crypto::ring::default_provider().install_default();
}
