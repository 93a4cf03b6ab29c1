//! Finds the cluster as kubectl does.

use super::proxy_url::choose_proxy;
use crate::error::{OperatorError, describe, fatal};
use kube::{
    Config,
    config::{ExecAuthCluster, Kubeconfig, KubeconfigError},
};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use std::{env, io::ErrorKind, path::PathBuf};

/// From the kubeconfig, or if there is none, from the pod's service account.
pub(super) fn infer(context: Option<&str>) -> Result<Config, OperatorError> {
    let paths = paths();
    let unusable = |problem| match context {
        Some(context) => {
            fatal!("the context {context:?} cannot be used: {problem}. Choose one of `kubectl config get-contexts`")
        }
        None => fatal!("the kubeconfig cannot be used: {problem}. Correct the file, or point KUBECONFIG at another"),
    };
    // A broken kubeconfig must not send the operator to the cluster that it happens to run in.
    if let Some(kubeconfig) = read(&paths).map_err(unusable)? {
        return config_of(kubeconfig, context).map_err(unusable);
    }
    let problem = format!("there is no kubeconfig at {paths:?}");
    if context.is_some() {
        return Err(unusable(problem));
    }
    Config::incluster().map_err(|_| {
        fatal!(
            "no cluster is configured: {problem}. Point KUBECONFIG at a kubeconfig, or use the `dev` command for a \
             local cluster"
        )
    })
}

fn paths() -> Vec<PathBuf> {
    let list = env::var_os("KUBECONFIG").unwrap_or_default();
    let listed: Vec<_> = env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect();
    if listed.is_empty() { Vec::from_iter(env::home_dir().map(|home| home.join(".kube/config"))) } else { listed }
}

/// The files that exist, merged. kube would fail at one that is missing.
fn read(paths: &[PathBuf]) -> Result<Option<Kubeconfig>, String> {
    let mut merged: Option<Kubeconfig> = None;
    for path in paths {
        let mut next = match Kubeconfig::read_from(path) {
            Err(KubeconfigError::ReadConfig(error, _)) if error.kind() == ErrorKind::NotFound => continue,
            read => read.map_err(|error| format!("{}: {}", path.display(), first_line(&error)))?,
        };
        // kubectl writes an empty one, which must not hide that of a later file.
        next.current_context.take_if(|name| name.is_empty());
        merged = Some(merged.unwrap_or_default().merge(next).map_err(|error| first_line(&error))?);
    }
    Ok(merged)
}

/// The later lines of a YAML error quote the file, tokens and all.
fn first_line(error: &KubeconfigError) -> String {
    describe(error).lines().next().unwrap_or_default().to_owned()
}

/// kube has this too, but it chooses a proxy by other rules than kubectl, and fails on a usual `NO_PROXY`.
fn config_of(kubeconfig: Kubeconfig, context: Option<&str>) -> Result<Config, String> {
    let Kubeconfig { clusters, contexts, auth_infos, current_context, .. } = kubeconfig;
    let name = context.or(current_context.as_deref()).ok_or("it has no current-context")?;
    let context = contexts.into_iter().find(|named| named.name == name).and_then(|named| named.context);
    let context = context.ok_or_else(|| format!("it has no context {name:?}"))?;
    let cluster = clusters.into_iter().find(|named| named.name == context.cluster).and_then(|named| named.cluster);
    let cluster = cluster.ok_or_else(|| format!("it has no cluster {:?}", context.cluster))?;
    let user = auth_infos.into_iter().find(|named| Some(&named.name) == context.user.as_ref());

    let server = cluster.server.as_deref().ok_or_else(|| format!("the cluster {:?} has no server", context.cluster))?;
    let server = if server.contains("://") { server.to_owned() } else { format!("https://{server}") };
    let mut config = Config::new(server.parse().map_err(|error| format!("its server is no URL: {error}"))?);
    let loaded = ExecAuthCluster::try_from(&cluster).map_err(|error| first_line(&error))?;
    if let Some(bundle) = &loaded.certificate_authority_data {
        let certificates = CertificateDer::pem_slice_iter(bundle).map(|der| der.map(|der| der.to_vec()));
        let certificates = certificates.collect::<Result<_, _>>();
        config.root_cert =
            Some(certificates.map_err(|error| format!("its certificate authority is not PEM: {error}"))?);
    }
    let variable = |name: &str| env::var(name).ok();
    config.proxy_url = choose_proxy(&config.cluster_url, cluster.proxy_url.as_deref(), variable)
        .map_err(|problem| problem.to_string())?;
    config.auth_info = user.and_then(|named| named.auth_info).unwrap_or_default();
    if let Some(plugin) = config.auth_info.exec.as_mut().filter(|plugin| plugin.provide_cluster_info) {
        plugin.cluster = Some(loaded);
    }
    config.default_namespace = context.namespace.filter(|name| !name.is_empty()).unwrap_or(config.default_namespace);
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify == Some(true);
    config.disable_compression = cluster.disable_compression == Some(true);
    config.tls_server_name = cluster.tls_server_name;
    Ok(config)
}
