//! Builds kube's client from a configuration.

use super::{
    error::ApiError,
    tls::{self, choose_tls_provider},
};
use crate::{
    error::{OperatorError, fatal},
    object::names::Names,
};
use http::{HeaderValue, header};
use kube::{Client, Config};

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
    let built = tokio::task::spawn_blocking(|| Client::try_from(with_trimmed_token(config))).await;
    let problem = match built {
        Ok(Ok(client)) => return Ok(client),
        Ok(Err(error)) => match ApiError::unanswered(&error) {
            ApiError::Unanswered(reason) => reason,
            refused => return Err(fatal!("the kubeconfig cannot be used: {refused}")),
        },
        Err(error) => error.to_string(),
    };
    let advice = tls::advice(&problem).unwrap_or("Check its certificates and credentials");
    Err(fatal!("the kubeconfig cannot be used: {problem}. {advice}"))
}

/// kube would put a token file's last line break into the header. Such a file is read again after a 401.
fn with_trimmed_token(mut config: Config) -> Config {
    let token = config.auth_info.token_file.as_ref().and_then(|path| std::fs::read_to_string(path).ok());
    if let Some(token) = token.filter(|token| token.trim() != token) {
        (config.auth_info.token, config.auth_info.token_file) = (Some(token.trim().into()), None);
    }
    config
}
