//! Turns a request into one that stores nothing.

use super::error::ApiError;
use http::{Request, Uri, header};

/// The server passes these on to a pod or a node, and ignores `dryRun` on them.
const PASSED_ON: [&str; 4] = ["exec", "attach", "portforward", "proxy"];

pub(super) fn dry_run<B>(mut request: Request<B>) -> Result<Request<B>, ApiError> {
    let (path, query) = (request.uri().path(), request.uri().query().unwrap_or_default());
    if request.headers().contains_key(header::UPGRADE)
        || subresource(path).is_some_and(|name| PASSED_ON.contains(&name))
    {
        return Err(ApiError::NoDryRun);
    }
    if !request.method().is_safe() {
        let kept = query.split('&').filter(|pair| !pair.is_empty() && !pair.starts_with("dryRun="));
        let query = kept.chain(["dryRun=All"]).collect::<Vec<_>>().join("&");
        *request.uri_mut() = format!("{path}?{query}").parse::<Uri>().map_err(|_| ApiError::NoDryRun)?;
    }
    Ok(request)
}

/// Of a kind in the core group.
fn subresource(path: &str) -> Option<&str> {
    let segments: Vec<_> = path.strip_prefix("/api/v1/")?.split('/').collect();
    segments.get(if segments[0] == "namespaces" { 4 } else { 2 }).copied()
}

/// The server reads the options of a deletion from the body, if there is one.
pub(super) fn dry_run_options(body: &[u8]) -> Result<Vec<u8>, ApiError> {
    if body.is_empty() {
        return Ok(Vec::new());
    }
    let mut options: serde_json::Map<_, _> =
        serde_json::from_str(&String::from_utf8_lossy(body)).map_err(|_| ApiError::NoDryRun)?;
    options.insert("dryRun".into(), ["All"].into());
    Ok(serde_json::to_vec(&options)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn writes_become_dry_runs_and_what_cannot_is_refused() {
        for (method, url, expected) in [
            ("GET", "/api/v1/namespaces/a/pods/proxy?watch=1", Some("/api/v1/namespaces/a/pods/proxy?watch=1")),
            ("POST", "/api/v1/namespaces/a/pods?", Some("/api/v1/namespaces/a/pods?dryRun=All")),
            ("PATCH", "/apis/a/v1/bs/c?&dryRun=&force=true", Some("/apis/a/v1/bs/c?force=true&dryRun=All")),
            ("GET", "/api/v1/namespaces/a/pods/b/exec?command=rm", None),
            ("POST", "/api/v1/namespaces/a/services/b/proxy/reset", None),
            ("GET", "/api/v1/nodes/a/proxy/stats", None),
        ] {
            let sent = dry_run(Request::builder().method(method).uri(url).body(()).unwrap());
            assert_eq!(sent.ok().map(|request| request.uri().to_string()).as_deref(), expected, "{url}");
        }
    }
}
