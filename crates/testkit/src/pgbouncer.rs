//! PgBouncer in transaction mode.

use std::fs;

use tempfile::TempDir;

use crate::{Postgres, Server, free_port, process::system_program};

pub struct PgBouncer {
    pub url: String,
    _server: Server,
    _folder: TempDir,
}

impl PgBouncer {
    /// It hands its connections round, so that whatever relies on a session fails.
    pub fn before(postgres: &Postgres) -> Self {
        let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
        let config = format!(
            "[databases]\n* = host=127.0.0.1 port={} user=postgres\n[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\n\
             unix_socket_dir =\nauth_type = any\npool_mode = transaction\nserver_round_robin = 1\nserver_login_retry = 1\n",
            postgres.port
        );
        fs::write(folder.path().join("pgbouncer.ini"), config).unwrap();
        let server = Server::start(&[&system_program("pgbouncer"), "pgbouncer.ini"], folder.path(), "TERM");
        server.wait_for_port(folder.path(), port);
        Self {
            url: postgres.url.replace(&postgres.port.to_string(), &port.to_string()),
            _server: server,
            _folder: folder,
        }
    }
}
