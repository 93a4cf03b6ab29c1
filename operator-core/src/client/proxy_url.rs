//! Which proxy leads to a server, by kubectl's rules.

use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;

/// It does not quote the URL, which may have a password.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{0} is no proxy URL like \"http://user:password@host:3128\", with the scheme http, https or socks5")]
pub(super) struct BadProxyUrl(&'static str);

/// `configured` is the kubeconfig's `proxy-url`, which holds whatever the environment says.
pub(super) fn choose_proxy(
    server: &Uri,
    configured: Option<&str>,
    variable: impl Fn(&str) -> Option<String>,
) -> Result<Option<Uri>, BadProxyUrl> {
    if let Some(url) = configured.filter(|url| !url.is_empty()) {
        return parse(url, "proxy-url").map(Some);
    }
    let read =
        |name: &str| [name, &name.to_lowercase()].into_iter().filter_map(&variable).find(|text| !text.is_empty());
    let name = if server.scheme_str() == Some("http") { "HTTP_PROXY" } else { "HTTPS_PROXY" };
    let url = read(name).filter(|_| !is_exempt(server, &read("NO_PROXY").unwrap_or_default()));
    url.map(|url| parse(&url, name)).transpose()
}

fn parse(url: &str, source: &'static str) -> Result<Uri, BadProxyUrl> {
    let url = if url.contains("://") { url.trim().to_owned() } else { format!("http://{}", url.trim()) };
    let is_supported = |url: &Uri| matches!(url.scheme_str(), Some("http" | "https" | "socks5" | "socks5h"));
    url.parse().ok().filter(is_supported).ok_or(BadProxyUrl(source))
}

fn is_exempt(server: &Uri, no_proxy: &str) -> bool {
    let port = format!(":{}", server.port_u16().unwrap_or(if server.scheme_str() == Some("http") { 80 } else { 443 }));
    // The matcher knows no ports and no "*.", and an entry with another port matches nothing.
    let entries = no_proxy.split(',').map(str::trim).chain(["localhost", "127.0.0.0/8", "::1"]);
    let entries = entries.map(|entry| entry.strip_suffix(&port).unwrap_or(entry).trim_matches(['[', ']']));
    let entries: Vec<_> = entries.map(|entry| entry.strip_prefix("*.").unwrap_or(entry)).collect();
    entries.contains(&"*")
        || Matcher::builder().all("http://proxy").no(entries.join(",")).build().intercept(server).is_none()
}

/// The proxy's host and port, without its password.
pub(super) fn without_credentials(proxy: &Uri) -> &str {
    proxy.authority().and_then(|authority| authority.as_str().rsplit('@').next()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(
        server: &str,
        configured: Option<&str>,
        variables: &[(&str, &str)],
    ) -> Result<Option<String>, BadProxyUrl> {
        let variable = |name: &str| variables.iter().find(|(key, _)| *key == name).map(|(_, text)| text.to_string());
        Ok(choose_proxy(&server.parse().unwrap(), configured, variable)?.map(|url| url.to_string()))
    }

    #[test]
    fn no_proxy_exempts_what_it_does_for_kubectl() {
        for (server, no_proxy, is_exempt) in [
            ("https://api.corp.test:6443", "", false),
            ("https://api.corp.test:6443", ",other, corp.test,", true),
            ("https://api.corp.test:6443", ".corp.test", true),
            ("https://api.corp.test:6443", "*.corp.test", true),
            ("https://api.corp.test:6443", "api.corp.test:6443", true),
            ("https://api.corp.test:6443", "api.corp.test:443,orp.test", false),
            ("https://10.1.2.3", "10.0.0.0/8", true),
            ("https://10.1.2.3", "10.1.2.3:443", true),
            ("https://10.1.2.3", "other,*", true),
            ("https://[fd00::1]:6443", "[fd00::1]:6443", true),
            ("https://127.0.0.1:6443", "", true),
            ("https://localhost:6443", "", true),
        ] {
            let proxy = chosen(server, None, &[("https_proxy", "proxy:3128"), ("NO_PROXY", no_proxy)]).unwrap();
            assert_eq!(proxy.as_deref(), (!is_exempt).then_some("http://proxy:3128/"), "{server} {no_proxy}");
        }
    }

    #[test]
    fn the_kubeconfig_overrules_the_environment_and_the_scheme_chooses_the_variable() {
        let variables = [("HTTPS_PROXY", "http://other"), ("NO_PROXY", "*")];
        assert_eq!(chosen("https://a", Some("socks5://own:1"), &variables).unwrap().unwrap(), "socks5://own:1/");
        assert_eq!(chosen("http://a", None, &variables[..1]), Ok(None));
        assert_eq!(chosen("https://a", None, &[("HTTPS_PROXY", "ftp://me:secret@b")]), Err(BadProxyUrl("HTTPS_PROXY")));
    }
}
