//! The addresses that an ACL applies to.

use std::net::IpAddr;

#[cfg_attr(not(feature = "listen"), allow(dead_code))]
pub(crate) enum Hosts {
    All,
    /// The addresses of its family that start with this many of its bits.
    Range(IpAddr, u32),
}

impl Hosts {
    pub fn parse(text: &str) -> Option<Self> {
        if text == "*" {
            return Some(Self::All);
        }
        let (address, bits) = text.split_once('/').map_or((text, None), |it| (it.0, Some(it.1)));
        let written: IpAddr = address.parse().ok()?;
        let bits = bits.map_or(Some(width(written)), |bits| bits.parse().ok())?;
        // A client's address is never an IPv4 one in IPv6's form.
        let address = written.to_canonical();
        let bits = u32::checked_sub(bits, width(written) - width(address))?;
        (bits <= width(address) && text.len() <= 64).then_some(Self::Range(address, bits))
    }

    #[cfg(feature = "listen")]
    pub fn contain(&self, peer: IpAddr) -> bool {
        let Self::Range(address, bits) = *self else { return true };
        let alike_bits = match (address, peer) {
            (IpAddr::V4(ours), IpAddr::V4(peer)) => {
                (ours.to_bits() ^ peer.to_bits()).leading_zeros()
            }
            (IpAddr::V6(ours), IpAddr::V6(peer)) => {
                (ours.to_bits() ^ peer.to_bits()).leading_zeros()
            }
            _ => return false,
        };
        alike_bits >= bits
    }
}

fn width(address: IpAddr) -> u32 {
    if address.is_ipv4() { 32 } else { 128 }
}

#[cfg(all(test, feature = "listen"))]
mod tests {
    use super::*;

    #[test]
    fn an_address_or_a_range_contains_exactly_its_addresses() {
        for (hosts, inside, outside) in [
            ("10.0.0.1", "10.0.0.1", "10.0.0.0"),
            ("10.0.0.0/23", "10.0.1.255", "10.0.2.0"),
            ("0.0.0.0/0", "255.0.0.1", "::1"),
            ("0:0:0:0:0:0:0:1", "::1", "0.0.0.1"),
            ("fd00::/8", "fdff::1", "fc00::"),
            ("::ffff:10.0.0.0/104", "10.9.9.9", "11.0.0.0"),
        ] {
            let parsed = Hosts::parse(hosts).unwrap();
            assert!(parsed.contain(inside.parse().unwrap()), "{hosts}");
            assert!(!parsed.contain(outside.parse().unwrap()), "{hosts}");
        }
        for wrong in ["", "localhost", "10.0.0.*", "10.0.0.0/33", "::/129", "::ffff:0:0/95", "::1/"]
        {
            assert!(Hosts::parse(wrong).is_none(), "{wrong}");
        }
    }
}
