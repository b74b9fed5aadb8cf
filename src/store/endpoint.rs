//! Where a Postgres server was reached, and whether it has stopped listening there.

use std::io::ErrorKind;
use std::net::{IpAddr, TcpStream, ToSocketAddrs};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::site::MACHINE;

const PATIENCE: Duration = Duration::from_millis(500);

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endpoint {
    /// A name, an address or the folder of a socket.
    host: String,
    port: u16,
    /// Present if `host` means another server on another machine.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    machine: Option<String>,
}

impl Endpoint {
    pub(super) fn new(host: String, port: &str) -> Self {
        let is_loopback = host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
        let is_local = is_loopback || host.eq_ignore_ascii_case("localhost") || host.starts_with(['/', '@']);
        Self { host, port: port.trim().parse().unwrap_or(5432), machine: is_local.then(|| MACHINE.clone()) }
    }

    /// Whether a server that was reached in these ways is known to have stopped.
    pub fn all_refuse(endpoints: &[Self]) -> bool {
        let mut usable =
            endpoints.iter().filter(|it| it.machine.as_ref().is_none_or(|its| *its == *MACHINE)).peekable();
        usable.peek().is_some() && usable.all(Self::refuses_connections)
    }

    /// Whether the server's machine says that nothing listens there. Silence is no proof, as a firewall may cause it.
    fn refuses_connections(&self) -> bool {
        if self.host.starts_with('/') {
            let failure = UnixStream::connect(format!("{}/.s.PGSQL.{}", self.host, self.port)).err();
            return failure.is_some_and(|it| matches!(it.kind(), ErrorKind::ConnectionRefused | ErrorKind::NotFound));
        }
        let refuses = |address| {
            TcpStream::connect_timeout(&address, PATIENCE).is_err_and(|it| it.kind() == ErrorKind::ConnectionRefused)
        };
        (self.host.as_str(), self.port).to_socket_addrs().is_ok_and(|mut addresses| addresses.all(refuses))
    }
}
