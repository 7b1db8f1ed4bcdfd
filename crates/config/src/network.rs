//! The hosts that confined commands may reach through the proxy.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Host;
use wildmatch::WildMatch;

use crate::layers::place_in;
use crate::restrictions::switch;
use crate::{Config, ConfigError};

/// The `[network]` table. A host that is in neither list takes a question, and one in both is denied.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Network {
    pub allow: Vec<HostPattern>,
    pub deny: Vec<HostPattern>,
}

/// A name with wildcards, an address or a range of addresses, and perhaps one port.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct HostPattern {
    text: String,
    hosts: Hosts,
    port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq)]
enum Hosts {
    Names(String),
    Addresses(IpNet),
}

impl HostPattern {
    pub fn matches(&self, host: &Host, port: u16) -> bool {
        let is_meant = match (&self.hosts, host) {
            (Hosts::Names(pattern), Host::Domain(name)) => {
                pattern.strip_prefix("**.") == Some(name) || WildMatch::new(pattern).matches(name)
            }
            (Hosts::Names(pattern), _) => pattern == "*",
            (Hosts::Addresses(range), Host::Ipv4(address)) => range.contains(&IpAddr::V4(*address)),
            (Hosts::Addresses(range), Host::Ipv6(address)) => range.contains(&IpAddr::V6(*address)),
            (Hosts::Addresses(_), Host::Domain(_)) => false,
        };
        is_meant && self.has_port(port)
    }

    /// The addresses that it names for this port. No name but `localhost` stands for any.
    pub fn addresses(&self, port: u16) -> Vec<IpNet> {
        match &self.hosts {
            _ if !self.has_port(port) => Vec::new(),
            Hosts::Addresses(range) => vec![*range],
            Hosts::Names(name) if name == "localhost" => {
                vec![IpAddr::V4(Ipv4Addr::LOCALHOST).into(), IpAddr::V6(Ipv6Addr::LOCALHOST).into()]
            }
            Hosts::Names(_) => Vec::new(),
        }
    }

    fn has_port(&self, port: u16) -> bool {
        self.port.is_none_or(|only| only == port)
    }
}

impl FromStr for HostPattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        // The text is not quoted, since an address that was pasted whole may hold a password.
        parse(text).map(|(hosts, port)| Self { text: text.to_owned(), hosts, port }).ok_or_else(|| {
            "write a host as example.com, *.example.com, localhost:8080 or 10.0.0.0/8, with no scheme or path"
                .to_owned()
        })
    }
}

fn parse(text: &str) -> Option<(Hosts, Option<u16>)> {
    if let Ok(range) = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from)) {
        return Some((Hosts::Addresses(range), None));
    }
    let (host, port) = match text.rsplit_once(':') {
        Some((host, port)) if !text.ends_with(']') => (host, Some(port.parse().ok()?)),
        _ => (text, None),
    };
    // No host has a `?`, so the parser would refuse that wildcard.
    let hosts = match Host::parse(&host.replace('?', "$")).ok()? {
        Host::Domain(name) if name.starts_with('.') => return None,
        Host::Domain(name) => Hosts::Names(name.trim_end_matches('.').replace('$', "?")),
        Host::Ipv4(address) => Hosts::Addresses(IpAddr::V4(address).into()),
        Host::Ipv6(address) => Hosts::Addresses(address.to_canonical().into()),
    };
    Some((hosts, port))
}

impl TryFrom<String> for HostPattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<HostPattern> for String {
    fn from(pattern: HostPattern) -> Self {
        pattern.text
    }
}

/// Adds the hosts in Codex's keys. An open network has no proxy in its way, so it is closed where hosts are limited.
pub(crate) fn apply(config: &mut Config, merged: &Value) -> Result<(), ConfigError> {
    let is_codex_proxy_on = switch(&merged["features"]["network_proxy"]) == Some(true);
    let is_open = config.sandbox_workspace_write.network_access;
    if is_open && (is_codex_proxy_on || !config.network.deny.is_empty()) {
        config.sandbox_workspace_write.network_access = false;
        if !is_codex_proxy_on {
            config.network.allow.extend("*".parse());
        }
    }
    let profile = merged["default_permissions"].as_str().unwrap_or_default();
    if !is_codex_proxy_on {
        if merged["permissions"][profile]["network"]["domains"].is_object() {
            let path = ["permissions", profile, "network", "domains"];
            config.warn_of(&path, "`domains` has no effect without `features.network_proxy = true`");
        }
        return Ok(());
    }
    for path in [&["features", "network_proxy"][..], &["permissions", profile, "network"]] {
        let table = path.iter().fold(merged, |table, key| &table[key]);
        // In that mode Codex lets only reading requests through, which a proxy that decrypts nothing cannot tell.
        let may_allow = table["mode"] != "limited" && table["enabled"] != false;
        for (host, action) in table["domains"].as_object().into_iter().flatten() {
            let entry = [path, &["domains", host]].concat();
            let refuse = |config: &Config, why: &str| {
                let place = place_in(&config.layers, &entry);
                ConfigError(format!("{place}: this entry of `domains` is not valid: {why}"))
            };
            match (action.as_str(), host.parse::<HostPattern>()) {
                (Some("allow"), Ok(pattern)) if may_allow => config.network.allow.push(pattern),
                (Some("allow"), Err(why)) => {
                    config.warn_of(&entry, &format!("this entry of `domains` has no effect: {why}"))
                }
                (Some("allow" | "none"), _) => {}
                (Some("deny"), Ok(pattern)) => config.network.deny.push(pattern),
                (Some("deny"), Err(why)) => return Err(refuse(config, &why)),
                _ => return Err(refuse(config, "write \"allow\" or \"deny\"")),
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pattern(text: &str) -> HostPattern {
        text.parse().unwrap()
    }

    #[test]
    fn a_pattern_matches_its_hosts_and_no_lookalike() {
        let cases = [
            (" PyPI.org. ", "pypi.org", "a.pypi.org notpypi.org pypi.org.test"),
            ("*.a.test", "b.a.test c.b.a.test", "a.test ba.test"),
            ("**.a.test", "a.test b.a.test", "ba.test"),
            ("api?.a.test", "api1.a.test", "api.a.test"),
            ("bücher.test", "xn--bcher-kva.test", "bucher.test"),
            ("*", "a.test 1.1.1.1", ""),
            ("10.0.0.0/8", "10.9.9.9", "11.0.0.1 a.test"),
            ("::1", "[::1]", "127.0.0.1"),
            ("[::1]", "[::1]", ""),
            ("[::1]:443", "[::1]", ""),
            ("a.test:443", "a.test", ""),
            ("a.test:80", "", "a.test"),
        ];
        for (text, matched, others) in cases {
            let matches = |host: &str| pattern(text).matches(&Host::parse(host).unwrap(), 443);
            assert!(matched.split_whitespace().all(matches), "{text}");
            assert!(!others.split_whitespace().any(matches), "{text}");
        }
        for bad in ["", "https://a.test", "a.test/x", "a.test:x", ".a.test", "10.0.0.0/99", "a b"] {
            assert!(bad.parse::<HostPattern>().is_err(), "{bad:?}");
        }
    }

    #[test]
    fn only_an_address_or_localhost_names_an_address() {
        for text in ["*", "*.internal", "local*", "127.0.0.1:81"] {
            assert_eq!(pattern(text).addresses(80), [], "{text}");
        }
        assert_eq!(pattern("localhost:80").addresses(80).len(), 2);
        assert_eq!(pattern("10.0.0.1").addresses(80), ["10.0.0.1/32".parse::<IpNet>().unwrap()]);
    }
}
