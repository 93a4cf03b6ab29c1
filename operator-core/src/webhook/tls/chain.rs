//! The certificates that replicas share, and when one follows another. It is all a function of the time.
//!
//! Each has a CA of its own, whose key is dropped once it has signed. A third into its lifetime the next one is made. That
//! is used only after every bundle has held its CA for a while, and a CA stays in the bundles until it expires.

use crate::time;
use jiff::Timestamp;
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};
use std::time::Duration;

/// Certificates are valid from this long before they are made, for API servers whose clocks are behind.
const SKEW: Duration = Duration::from_secs(3600);

/// From the oldest to the newest.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Chain(pub(super) Vec<Link>);

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Link {
    authority: String,
    pub(super) certificate: String,
    pub(super) key: String,
    host: String,
    made: Timestamp,
    expires: Timestamp,
    /// Since when every bundle holds `authority`.
    trusted: Option<Timestamp>,
}

impl Chain {
    /// Drops what has expired, and adds a certificate if one is due.
    pub(super) fn renew(&mut self, host: &str, lifetime: Duration, now: Timestamp) -> Result<(), rcgen::Error> {
        self.0.retain(|link| now < link.expires);
        let is_fresh =
            |link: &Link| link.host == host && time::between(link.made, now) < link.lifetime().min(lifetime) / 3;
        if !self.0.iter().any(is_fresh) {
            self.0.push(Link::issue(host, now, time::later(now, lifetime))?);
        }
        Ok(())
    }

    pub(super) fn bundle(&self) -> String {
        self.0.iter().map(|link| link.authority.as_str()).collect()
    }

    pub(super) fn mark_trusted(&mut self, now: Timestamp) {
        for link in &mut self.0 {
            link.trusted.get_or_insert(now);
        }
    }

    /// The newest that every API server has had time to learn of, or else the oldest.
    pub(super) fn in_use(&self, host: &str, now: Timestamp) -> Option<&Link> {
        let valid = || self.0.iter().filter(|link| link.host == host && now < link.expires);
        let has_spread = |link: &&Link| {
            let enough = (link.lifetime() / 4).min(Duration::from_secs(300));
            link.trusted.is_some_and(|since| time::between(since, now) >= enough)
        };
        valid().rfind(has_spread).or_else(|| valid().next())
    }
}

impl Link {
    fn lifetime(&self) -> Duration {
        time::between(self.made, self.expires)
    }

    fn issue(host: &str, made: Timestamp, expires: Timestamp) -> Result<Self, rcgen::Error> {
        let dated = |mut params: CertificateParams, name: String| {
            let at = |time| rcgen::date_time_ymd(1970, 1, 1) + time::between(Timestamp::UNIX_EPOCH, time);
            (params.not_before, params.not_after) = (at(made) - SKEW, at(expires));
            params.distinguished_name.push(DnType::CommonName, name);
            params
        };
        let mut authority = dated(CertificateParams::default(), format!("webhook authority of {made}"));
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;

        let mut server = dated(CertificateParams::new([host.to_owned()])?, "webhooks".into());
        server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
        server.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let certificate = server.signed_by(&key, &authority)?.pem();
        let (authority, key, host) = (authority.pem(), key.serialize_pem(), host.to_owned());
        Ok(Self { authority, certificate, key, host, made, expires, trusted: None })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_secs(86_400);

    fn day(number: u32) -> Timestamp {
        time::later(Timestamp::UNIX_EPOCH, DAY * (20_000 + number))
    }

    #[test]
    fn a_certificate_is_used_only_after_it_has_been_trusted_for_a_while() {
        let mut chain = Chain::default();
        let made = |chain: &Chain, now| chain.in_use("a", now).map(|link| link.made);
        chain.renew("a", DAY * 90, day(0)).unwrap();
        chain.mark_trusted(day(0));
        chain.renew("a", DAY * 90, day(29)).unwrap();
        assert_eq!(chain.0.len(), 1);
        chain.renew("a", DAY * 90, day(30)).unwrap();
        assert_eq!(made(&chain, day(40)), Some(day(0)));
        chain.mark_trusted(day(40));
        assert_eq!([made(&chain, day(40)), made(&chain, day(41))], [Some(day(0)), Some(day(30))]);
        assert_eq!(chain.bundle().matches("BEGIN").count(), 2);
    }

    #[test]
    fn an_expired_certificate_or_another_host_gets_a_new_one_at_once() {
        let mut chain = Chain::default();
        chain.renew("a", DAY, day(0)).unwrap();
        chain.renew("a", DAY, day(2)).unwrap();
        chain.renew("b", DAY, day(2)).unwrap();
        assert_eq!(
            chain.0.iter().map(|link| (&*link.host, link.made)).collect::<Vec<_>>(),
            [("a", day(2)), ("b", day(2))]
        );
        assert!(chain.in_use("b", day(2)).is_some_and(|link| link.host == "b"));
    }
}
