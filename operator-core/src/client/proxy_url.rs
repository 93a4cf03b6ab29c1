//! Which proxy leads to a server, by kubectl's rules.

use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;

/// It names where the URL is from, and does not quote it, as it may have a password.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(super) enum BadProxyUrl {
    #[error("{0} is no proxy URL like \"http://user:password@host:3128\", with the scheme http, https or socks5")]
    Malformed(&'static str),
    #[error("{0} has a user, and the client cannot log in to a SOCKS proxy. Use an HTTP proxy, or one without a login")]
    SocksLogin(&'static str),
}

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
    let (scheme, rest) = url.trim().split_once("://").unwrap_or(("http", url.trim()));
    let login = rest.rsplit_once('@');
    if login.is_some() && scheme.starts_with("socks") {
        return Err(BadProxyUrl::SocksLogin(source));
    }
    // A password may have what would end it early, and its start would then be taken for the host and be shown.
    let encode = |byte: u8| match byte {
        b'%' | b':' | b'0'..=b'9' | b'A'..=b'Z' | b'a'..=b'z' => char::from(byte).to_string(),
        _ => format!("%{byte:02X}"),
    };
    let rest =
        login.map_or(rest.into(), |(login, host)| format!("{}@{host}", String::from_iter(login.bytes().map(encode))));
    let is_supported = |url: &Uri| matches!(url.scheme_str(), Some("http" | "https" | "socks5" | "socks5h"));
    format!("{scheme}://{rest}").parse().ok().filter(is_supported).ok_or(BadProxyUrl::Malformed(source))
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
        assert_eq!(
            chosen("https://a", None, &[("HTTPS_PROXY", "ftp://me:secret@b")]),
            Err(BadProxyUrl::Malformed("HTTPS_PROXY"))
        );
    }

    #[test]
    fn a_password_is_never_taken_for_the_host() {
        let url = parse("http://me:a@b#c/d%20@proxy:3128", "").unwrap();
        assert_eq!(
            (&*url.to_string(), without_credentials(&url)),
            ("http://me:a%40b%23c%2Fd%20@proxy:3128/", "proxy:3128")
        );
        assert_eq!(parse("socks5://me:a@proxy", ""), Err(BadProxyUrl::SocksLogin("")));
    }
}
