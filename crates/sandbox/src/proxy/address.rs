//! Which addresses the proxy may connect to.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use url::Host;

const fn v4(a: u8, b: u8, c: u8, bits: u8) -> Ipv4Net {
    Ipv4Net::new_assert(Ipv4Addr::new(a, b, c, 0), bits)
}

const fn v6(a: u16, b: u16, bits: u8) -> Ipv6Net {
    Ipv6Net::new_assert(Ipv6Addr::new(a, b, 0, 0, 0, 0, 0, 0), bits)
}

/// The ranges that are not on the public internet.
const NOT_PUBLIC_V4: [Ipv4Net; 13] = [
    v4(0, 0, 0, 8),
    v4(10, 0, 0, 8),
    // Shared address space, which VPNs and some clouds' metadata services use.
    v4(100, 64, 0, 10),
    v4(127, 0, 0, 8),
    v4(169, 254, 0, 16),
    v4(172, 16, 0, 12),
    v4(192, 0, 0, 24),
    v4(192, 0, 2, 24),
    v4(192, 168, 0, 16),
    v4(198, 18, 0, 15),
    v4(198, 51, 100, 24),
    v4(203, 0, 113, 24),
    // Multicast, reserved and broadcast.
    v4(224, 0, 0, 3),
];
const GLOBAL_UNICAST: Ipv6Net = v6(0x2000, 0, 3);
/// Teredo and 6to4, which tunnel to any IPv4 address, and the range for documentation.
const NOT_PUBLIC_V6: [Ipv6Net; 3] = [v6(0x2001, 0, 32), v6(0x2002, 0, 16), v6(0x2001, 0xdb8, 32)];
/// A NAT64 gateway takes the last 32 bits for the IPv4 address.
const NAT64: Ipv6Net = v6(0x64, 0xff9b, 96);

/// The addresses that the user has named. Any other must be public.
#[derive(Clone, Debug, Default)]
pub struct AddressRules {
    pub allowed: Vec<IpNet>,
    pub denied: Vec<IpNet>,
}

impl AddressRules {
    /// The error says why the address may not be reached.
    pub fn check(&self, address: IpAddr) -> Result<(), String> {
        let address = match address.to_canonical() {
            IpAddr::V6(address) if NAT64.contains(&address) => {
                Ipv4Addr::from(address.to_bits() as u32).into()
            }
            address => address,
        };
        let is_in = |ranges: &[IpNet]| ranges.iter().any(|range| range.contains(&address));
        if is_in(&self.denied) {
            return Err(format!("The user's rules deny {address}."));
        }
        if is_public(address) || is_in(&self.allowed) {
            return Ok(());
        }
        Err(format!(
            "{address} is not a public address. The user can name it by running `threadkeep permissions allow {address}` in the project."
        ))
    }

    /// Checks what is known of a host without looking it up.
    pub fn check_host(&self, host: &Host) -> Result<(), String> {
        known_addresses(host).map_or(Ok(()), |addresses| self.select(addresses).map(drop))
    }

    /// Those of a host's addresses that may be reached. If there is none, the error is the first one's.
    pub(super) fn select(&self, mut addresses: Vec<IpAddr>) -> Result<Vec<IpAddr>, String> {
        let first = self.check(*addresses.first().ok_or("It has no address.")?);
        addresses.retain(|address| self.check(*address).is_ok());
        if addresses.is_empty() { first.map(|()| addresses) } else { Ok(addresses) }
    }
}

/// The addresses of a host that needs no look-up.
pub(super) fn known_addresses(host: &Host) -> Option<Vec<IpAddr>> {
    match host {
        Host::Ipv4(address) => Some(vec![(*address).into()]),
        Host::Ipv6(address) => Some(vec![(*address).into()]),
        Host::Domain(name) if name == "localhost" || name.ends_with(".localhost") => {
            Some(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()])
        }
        Host::Domain(_) => None,
    }
}

fn is_public(address: IpAddr) -> bool {
    match address {
        IpAddr::V4(address) => !NOT_PUBLIC_V4.iter().any(|range| range.contains(&address)),
        IpAddr::V6(address) => {
            GLOBAL_UNICAST.contains(&address) && !NOT_PUBLIC_V6.iter().any(|range| range.contains(&address))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::super::{Protocol, Target};
    use super::*;

    fn rules(allowed: &[&str], denied: &[&str]) -> AddressRules {
        let parse = |ranges: &[&str]| ranges.iter().map(|range| range.parse().unwrap()).collect();
        AddressRules { allowed: parse(allowed), denied: parse(denied) }
    }

    fn addresses(list: &str) -> Vec<IpAddr> {
        list.split_whitespace().map(|address| address.parse().unwrap()).collect()
    }

    #[test]
    fn only_public_addresses_pass_unnamed() {
        let not_public = "0.0.0.0 10.1.2.3 100.100.100.200 127.0.0.1 127.9.9.9 169.254.169.254 172.16.0.1 \
            172.31.255.255 192.168.1.1 224.0.0.1 255.255.255.255 :: ::1 ::127.0.0.1 ::ffff:10.0.0.1 \
            64:ff9b::7f00:1 64:ff9b:1::1 2002:7f00:1:: 2001::1 fd00:ec2::254 fe80::1 fec0::1 ff02::1";
        for address in addresses(not_public) {
            assert!(AddressRules::default().check(address).is_err(), "{address}");
        }
        for address in
            addresses("1.1.1.1 100.128.0.1 172.32.0.1 2606:4700::1 ::ffff:1.1.1.1 64:ff9b::101:101")
        {
            assert_eq!(AddressRules::default().check(address), Ok(()), "{address}");
        }
    }

    #[test]
    fn a_name_keeps_only_the_addresses_that_pass_and_a_denial_wins() {
        let named = rules(&["10.0.0.0/8"], &["10.0.0.9/32", "1.1.1.1/32"]);
        let found = addresses("127.0.0.1 10.0.0.1 10.0.0.9 1.1.1.1 8.8.8.8");
        assert_eq!(named.select(found), Ok(addresses("10.0.0.1 8.8.8.8")));
        assert!(named.select(addresses("192.168.0.1 ::1")).unwrap_err().starts_with("192.168.0.1 is not"));
        assert!(named.select(Vec::new()).is_err());
    }

    #[test]
    fn no_spelling_of_the_loopback_passes_for_a_name() {
        let spellings = "2130706433 0x7f.1 0177.0.0.1 127.1 127.0.0.1. １２７.0.0.1 0 [::ffff:7f00:1] ::1 \
            LOCALHOST. app.localhost";
        for spelling in spellings.split_whitespace() {
            let target = Target::new(spelling, 80, Protocol::Http).unwrap();
            assert!(AddressRules::default().check_host(&target.host).is_err(), "{spelling}");
        }
    }

    #[test]
    fn a_name_has_one_spelling_and_no_special_character() {
        let host = |text: &str| Target::new(text, 80, Protocol::Http).map(|target| target.host.to_string());
        assert_eq!(host("PyPI.org.").unwrap(), "pypi.org");
        assert_eq!(host("bücher.test").unwrap(), "xn--bcher-kva.test");
        for bad in
            ["", "*", "*.a.test", "a..test", "a.test..", "a`b", "a b", "a\0b", "--all", &"a.".repeat(200)]
        {
            assert_eq!(host(bad), None, "{bad:?}");
        }
    }
}
