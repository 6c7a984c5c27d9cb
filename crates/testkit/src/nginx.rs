//! nginx as a proxy, from a temporary folder.

use std::{fs, net::SocketAddr};

use tempfile::TempDir;

use crate::{Server, free_port, process::system_program};

pub struct Nginx {
    pub address: SocketAddr,
    _server: Server,
    _folder: TempDir,
}

impl Nginx {
    /// `location` holds the directives for every path, and `upstream` those beside the upstream's address.
    pub fn proxy(to: SocketAddr, upstream: &str, location: &str) -> Self {
        let (folder, address) =
            (tempfile::tempdir().unwrap(), SocketAddr::from(([127, 0, 0, 1], free_port())));
        let scratch = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {kind};"))
            .concat();
        let config = format!(
            "daemon off; pid nginx.pid; worker_processes auto; events {{ worker_connections 4096; }}
             http {{ access_log off; keepalive_requests 100000000; {scratch}
                     upstream behind {{ server {to}; {upstream} }}
                     server {{ listen {address} reuseport; location / {{ proxy_pass http://behind; {location} }} }} }}"
        );
        fs::write(folder.path().join("nginx.conf"), config).unwrap();
        let program = &system_program("nginx");
        let server = Server::start(
            &[&**program, "-p", ".", "-e", "stderr", "-c", "nginx.conf"],
            folder.path(),
            "TERM",
        );
        server.wait_for_port(folder.path(), address.port());
        Self { address, _server: server, _folder: folder }
    }
}
