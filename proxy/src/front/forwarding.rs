//! The headers that tell a site who its client is. Only a trusted proxy may have a say in them.

use std::io::Write;
use std::net::IpAddr;

use crate::clicks::TrustedProxies;

const CLAIMS: [&str; 11] = [
    "forwarded",
    "x-real-ip",
    "x-client-ip",
    "true-client-ip",
    "cf-connecting-ip",
    "x-original-url",
    "x-rewrite-url",
    "client-ip",
    "x-cluster-client-ip",
    "x-url-scheme",
    "proxy",
];
const OUR_OWN: &str = "shortstop-";
const FOR: &str = "X-Forwarded-For";
const REAL_IP: &str = "X-Real-IP";
const PROTO: &str = "X-Forwarded-Proto";
const HOST: &str = "X-Forwarded-Host";

/// CGI and its heirs read an underscore as a hyphen.
fn starts_like(name: &str, start: &str) -> bool {
    let plain = |byte: u8| if byte == b'_' { b'-' } else { byte.to_ascii_lowercase() };
    name.len() >= start.len() && name.bytes().zip(start.bytes()).all(|(sent, wanted)| plain(sent) == wanted)
}

pub(super) fn is_claim(name: &str) -> bool {
    starts_like(name, "x-forwarded-")
        || starts_like(name, OUR_OWN)
        || CLAIMS.iter().any(|claim| claim.len() == name.len() && starts_like(name, claim))
}

/// Is shown each header of a request, and then gives those to add.
pub(super) struct Forwarding {
    peer: IpAddr,
    is_tls: bool,
    is_trusted: bool,
    chain: Vec<u8>,
    has_proto: bool,
    has_host: bool,
}

impl Forwarding {
    pub(super) fn new(trusted: &TrustedProxies, peer: IpAddr, is_tls: bool) -> Self {
        Self { peer, is_tls, is_trusted: trusted.contain(peer), chain: Vec::new(), has_proto: false, has_host: false }
    }

    /// Whether the header goes on as it is.
    pub(super) fn keeps(&mut self, name: &str, value: &[u8]) -> bool {
        if !self.is_trusted {
            return !is_claim(name);
        }
        let is = |wanted: &str| name.eq_ignore_ascii_case(wanted);
        self.has_proto |= is(PROTO);
        self.has_host |= is(HOST);
        if is(FOR) {
            self.chain.extend([value, b", "].concat());
        }
        !is(FOR) && !is(REAL_IP) && !starts_like(name, OUR_OWN)
    }

    pub(super) fn finish<E>(
        mut self,
        client: IpAddr,
        host: Option<&[u8]>,
        mut add: impl FnMut(&'static str, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let peer_starts = self.chain.len();
        write!(self.chain, "{}", self.peer).expect("writing to memory cannot fail");
        add(FOR, &self.chain)?;
        match client == self.peer {
            true => add(REAL_IP, &self.chain[peer_starts..])?,
            false => add(REAL_IP, client.to_string().as_bytes())?,
        }
        if !self.has_proto {
            add(PROTO, if self.is_tls { b"https" } else { b"http" })?;
        }
        host.filter(|_| !self.has_host).map_or(Ok(()), |host| add(HOST, host))
    }
}
