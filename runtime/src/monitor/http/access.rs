//! Who gets an answer.

use std::fs::File;
use std::io::Read;
use std::net::{IpAddr, SocketAddr};
use std::ops::RangeInclusive;

use subtle::ConstantTimeEq;

use super::config::{HttpConfig, Token};
use crate::{Error, ErrorKind};

const TOKEN_BYTES: RangeInclusive<usize> = 16..=1024;

pub(super) struct Access {
    token: Option<String>,
    hosts: Vec<String>,
}

impl Access {
    /// Refuses to serve `addresses` beyond loopback without a token.
    pub fn new(config: &HttpConfig, addresses: &[SocketAddr]) -> Result<Self, Error> {
        let invalid = |message: String| Error::new(ErrorKind::Invalid, message);
        let token = config.token.as_ref().map(read).transpose().map_err(invalid)?;
        if token.is_none() && !addresses.iter().all(|address| is_loopback(address.ip())) {
            return Err(invalid(format!(
                "the console shows records and state, so on {} it needs a token: give \
                 --http-token-file or SEMEL_HTTP_TOKEN, or listen on 127.0.0.1",
                config.address
            )));
        }
        let mut hosts = vec!["localhost".to_owned()];
        for given in config.hosts.iter().chain([&config.address]) {
            let host = host_of(given).ok_or_else(|| format!("{given:?} is not a host's name"));
            hosts.push(host.map_err(invalid)?.into());
        }
        Ok(Self { token, hosts })
    }

    /// A page of any site can point its own name at this address, and would then be let in by the
    /// browser. It cannot do so under an IP address, or under a name that it does not own.
    pub fn knows(&self, host_header: &str) -> bool {
        host_of(host_header).is_some_and(|host| {
            self.hosts.iter().any(|known| known.eq_ignore_ascii_case(host))
                || host.parse().is_ok_and(|ip| self.token.is_some() || is_loopback(ip))
        })
    }

    pub fn admits(&self, authorization: Option<&str>) -> bool {
        let Some(token) = &self.token else { return true };
        authorization.and_then(|it| it.split_once(' ')).is_some_and(|(scheme, given)| {
            scheme.eq_ignore_ascii_case("bearer")
                && bool::from(given.trim().as_bytes().ct_eq(token.as_bytes()))
        })
    }
}

fn read(token: &Token) -> Result<String, String> {
    let mut text = String::new();
    match token {
        Token::Text(given) => text.clone_from(given),
        Token::File(path) => {
            let limit = 2 * *TOKEN_BYTES.end() as u64;
            let read = File::open(path).and_then(|it| it.take(limit).read_to_string(&mut text));
            read.map_err(|cause| format!("cannot read a token from {}: {cause}", path.display()))?;
        }
    }
    let token = text.trim();
    if TOKEN_BYTES.contains(&token.len()) && token.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Ok(token.into());
    }
    Err("the console's token must be 16 to 1,024 visible ASCII characters; \
         `openssl rand -hex 16` makes one"
        .into())
}

fn is_loopback(ip: IpAddr) -> bool {
    ip.to_canonical().is_loopback()
}

/// The host of `HOST` or `HOST:PORT`, without brackets. The port is not compared: a tunnel changes it.
fn host_of(text: &str) -> Option<&str> {
    let (host, port) = match text.strip_prefix('[') {
        Some(rest) => rest.split_once(']')?,
        None => text.split_at(text.find(':').unwrap_or(text.len())),
    };
    let is_port = port.is_empty() || port.strip_prefix(':')?.parse::<u16>().is_ok();
    let is_legal = |c: char| c.is_ascii_alphanumeric() || "-._:%".contains(c);
    (is_port && !host.is_empty() && host.chars().all(is_legal)).then_some(host)
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOKEN: &str = "0123456789abcdef";

    fn access(config: HttpConfig) -> Result<Access, Error> {
        Access::new(&config, &[config.address.parse().unwrap()])
    }

    #[test]
    fn only_its_own_hosts_are_known() {
        let config = HttpConfig::new("127.0.0.1:80").allow_host("Jobs.example");
        let (open, guarded) =
            (access(config.clone()).unwrap(), access(config.token(TOKEN)).unwrap());
        for own in ["localhost", "LOCALHOST:9", "127.0.0.2:80", "[::1]:80", "jobs.example:443"] {
            assert!(open.knows(own) && guarded.knows(own), "{own}");
        }
        let foreign = ["", "other.example", "localhost.other.example", "127.0.0.1.other.example"];
        let malformed = ["localhost:80@other.example", "localhost:x", "[::1", "[::1]x", "::1"];
        for host in foreign.into_iter().chain(malformed) {
            assert!(!open.knows(host) && !guarded.knows(host), "{host}");
        }
        assert!(!open.knows("192.0.2.1:80") && guarded.knows("192.0.2.1:80"));
    }

    #[test]
    fn beyond_loopback_it_needs_a_token_that_is_long_enough() {
        for address in ["0.0.0.0:0", "[::]:0", "192.0.2.1:80"] {
            let config = HttpConfig::new(address);
            assert!(access(config.clone()).err().unwrap().to_string().contains("needs a token"));
            assert!(access(config.clone().token("")).is_err());
            assert!(access(config.clone().token(&TOKEN[1..])).is_err());
            assert!(access(config.token(TOKEN)).is_ok());
        }
    }

    #[test]
    fn only_the_whole_token_admits() {
        let config = HttpConfig::new("127.0.0.1:0").token(format!("{TOKEN}\n"));
        assert!(!format!("{config:?}").contains(TOKEN));
        let access = access(config).unwrap();
        assert!(access.admits(Some(&format!("bearer {TOKEN}"))) && !access.admits(None));
        let near = [format!("Bearer {TOKEN}0"), format!("Bearer {}", &TOKEN[..15])];
        for wrong in near.into_iter().chain([format!("Basic {TOKEN}"), "Bearer ".into()]) {
            assert!(!access.admits(Some(&wrong)), "{wrong}");
        }
    }
}
