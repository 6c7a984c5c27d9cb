//! A RabbitMQ node in a temporary folder.

use std::{fs, net::TcpStream, path::PathBuf, sync::Mutex, thread};

use tempfile::TempDir;

use crate::{
    Server, certificate, free_port,
    process::{system_program, unprivileged},
};

pub struct RabbitMq {
    pub url: String,
    pub tls_url: String,
    pub authority: PathBuf,
    server: Mutex<Option<Server>>,
    _names: Server,
    /// For AMQP, AMQPS, Erlang's distribution and its name server.
    ports: [u16; 4],
    folder: TempDir,
}

impl RabbitMq {
    pub fn start() -> Self {
        let (folder, ports) = (tempfile::tempdir().unwrap(), [(); 4].map(|()| free_port()));
        // This gives the folder to the user that the server runs as.
        unprivileged("true", folder.path());
        let ([plain, tls, _, names], path) = (ports, folder.path().display());
        let config = format!(
            "listeners.tcp.default = 127.0.0.1:{plain}\nlisteners.ssl.default = 127.0.0.1:{tls}\nssl_options.certfile = {path}/server.crt\n\
             ssl_options.keyfile = {path}/server.key\ndefault_user = tests\ndefault_pass = password-for-the-tests\n\
             distribution.listener.interface = 127.0.0.1\nlog.console = true\n"
        );
        fs::write(folder.path().join("rabbitmq.conf"), config).unwrap();
        // Left to itself, Erlang starts one that outlives the test.
        let epmd = Server::start(
            &["epmd", "-address", "127.0.0.1", "-port", &names.to_string()],
            folder.path(),
            "TERM",
        );
        epmd.wait_for_port(folder.path(), names);
        let rabbit = Self {
            url: format!("amqp://tests:password-for-the-tests@127.0.0.1:{plain}"),
            tls_url: format!("amqps://tests:password-for-the-tests@localhost:{tls}"),
            authority: certificate::write(folder.path()),
            server: None.into(),
            _names: epmd,
            ports,
            folder,
        };
        rabbit.restart();
        rabbit
    }

    /// Kills it first, if it runs.
    pub fn restart(&self) {
        *self.server.lock().unwrap() = None;
        let ([_, tls, distribution, names], path) = (self.ports, self.folder.path().display());
        while TcpStream::connect(("127.0.0.1", tls)).is_ok() {
            thread::yield_now();
        }
        let settings = [
            format!("RABBITMQ_CONFIG_FILE={path}/rabbitmq.conf"),
            format!("RABBITMQ_MNESIA_BASE={path}/data"),
            format!("RABBITMQ_LOG_BASE={path}/log"),
            format!("RABBITMQ_ENABLED_PLUGINS_FILE={path}/plugins"),
            format!("RABBITMQ_CONF_ENV_FILE={path}/none"),
            format!("RABBITMQ_DIST_PORT={distribution}"),
            format!("ERL_EPMD_PORT={names}"),
            "RABBITMQ_NODENAME=rabbit@localhost".into(),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS=-start_epmd false +sbwt none +sbwtdcpu none +sbwtdio none"
                .into(),
            // So that the script becomes the server, and does not start it in a process group of its own.
            "RUNNING_UNDER_SYSTEMD=true".into(),
            system_program("rabbitmq-server"),
        ];
        let server = Server::start(
            &Vec::from_iter(["env"].into_iter().chain(settings.iter().map(String::as_str))),
            self.folder.path(),
            "KILL",
        );
        server.wait_for_port(self.folder.path(), tls);
        *self.server.lock().unwrap() = Some(server);
    }
}
