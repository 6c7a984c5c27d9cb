//! A connection URL, read as libpq reads it.

use std::{fmt, path::PathBuf, time::Duration};

use percent_encoding::percent_decode_str;
use tokio_postgres::{Client, Config, config};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::{Error, tls};

const CONNECT_TIME: Duration = Duration::from_secs(5);
/// A connection to a host that has vanished is given up after about this long.
const SILENCE: Duration = Duration::from_secs(20);
const FORM: &str =
    "write postgres://USER:PASSWORD@HOST/DATABASE, and percent-encode any @ : / ? in the password";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum SslMode {
    Disable,
    #[default]
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TlsFiles {
    /// Without it, the system's certificates are trusted.
    pub root: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub key: Option<PathBuf>,
}

/// It prints without its credentials.
#[derive(Clone)]
pub struct Address {
    pub config: Config,
    pub ssl_mode: SslMode,
    pub tls_files: TlsFiles,
    connector: MakeRustlsConnect,
}

impl Address {
    pub fn is_url(text: &str) -> bool {
        text.starts_with("postgres://") || text.starts_with("postgresql://")
    }

    /// The error never quotes the URL.
    pub fn parse(url: &str) -> Result<Self, String> {
        let (base, query) = url.split_once('?').unwrap_or((url, ""));
        let (mut mode, mut files, mut rest) = (SslMode::default(), TlsFiles::default(), Vec::new());
        let mut trusts_system = false;
        // The driver knows neither the modes that verify nor the files.
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            let path = || Some(PathBuf::from(&*percent_decode_str(value).decode_utf8_lossy()));
            match (key, value) {
                ("sslmode", "disable") => mode = SslMode::Disable,
                ("sslmode", "allow" | "prefer") => mode = SslMode::Prefer,
                ("sslmode", "require") => mode = SslMode::Require,
                ("sslmode", "verify-ca") => mode = SslMode::VerifyCa,
                ("sslmode", "verify-full") => mode = SslMode::VerifyFull,
                ("sslmode", _) => {
                    return Err("sslmode is disable, prefer, require, verify-ca or verify-full".into());
                }
                ("sslrootcert", "system") => trusts_system = true,
                ("sslrootcert", _) => files.root = path(),
                ("sslcert", _) => files.certificate = path(),
                ("sslkey", _) => files.key = path(),
                // The driver takes all before an @ for credentials, and would show the rest as a host.
                _ if key == "password" || key == "user" => rest.push(pair.replace('@', "%40")),
                _ if pair.contains('@') => return Err(format!("this is not a PostgreSQL URL; {FORM}")),
                _ => rest.push(pair.into()),
            }
        }
        if trusts_system {
            mode = SslMode::VerifyFull;
        } else if files.root.is_some() && matches!(mode, SslMode::Prefer | SslMode::Require) {
            mode = SslMode::VerifyCa;
        }
        let is_whole = |config: &Config| !config.get_hosts().is_empty() && base.matches('@').count() < 2;
        let url = if rest.is_empty() { base.to_owned() } else { format!("{base}?{}", rest.join("&")) };
        let mut config = url.parse().ok().filter(is_whole).ok_or_else(|| match base.parse::<Config>() {
            Ok(config) if is_whole(&config) && !query.contains('@') => {
                "a parameter after the ? is not one that PostgreSQL takes; remove it".into()
            }
            _ => format!("this is not a PostgreSQL URL; {FORM}"),
        })?;
        config.application_name("onceward").keepalives_idle(SILENCE / 2).tcp_user_timeout(SILENCE);
        match mode {
            SslMode::Prefer => &mut config,
            SslMode::Disable => config.ssl_mode(config::SslMode::Disable),
            _ => config.ssl_mode(config::SslMode::Require),
        };
        let connector = MakeRustlsConnect::new(tls::configure(mode, &files)?);
        Ok(Self { config, ssl_mode: mode, tls_files: files, connector })
    }

    /// The first host, or the folder of its socket, and its port.
    pub fn host(&self) -> (String, u16) {
        let host = match &self.config.get_hosts()[0] {
            config::Host::Tcp(name) => name.clone(),
            #[cfg(unix)]
            config::Host::Unix(folder) => folder.display().to_string(),
        };
        (host, self.config.get_ports().first().copied().unwrap_or(5432))
    }

    pub fn database(&self) -> &str {
        self.config.get_dbname().or(self.config.get_user()).unwrap_or_default()
    }

    pub async fn connect(&self) -> Result<Client, Error> {
        let connected = tokio::time::timeout(CONNECT_TIME, self.config.connect(self.connector.clone())).await;
        let connected = connected.map_err(|_| Error::silence()).and_then(|connected| Ok(connected?));
        let (client, connection) =
            connected.map_err(|error| Error::outage(format!("cannot connect to {self}: {error}")))?;
        tokio::spawn(connection);
        Ok(client)
    }
}

impl PartialEq for Address {
    fn eq(&self, other: &Self) -> bool {
        (&self.config, self.ssl_mode, &self.tls_files) == (&other.config, other.ssl_mode, &other.tls_files)
    }
}

impl fmt::Display for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        let (host, port) = self.host();
        write!(formatter, "postgres://{host}:{port}/{}", self.database())
    }
}

impl fmt::Debug for Address {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neither_an_address_nor_its_error_shows_the_password() {
        let address =
            Address::parse("postgresql://app:hunter2@db:6432/shop?sslmode=require&connect_timeout=3")
                .unwrap();
        assert_eq!(
            (format!("{address:?}"), address.ssl_mode),
            ("postgres://db:6432/shop".into(), SslMode::Require)
        );
        let odd = Address::parse("postgres://db/shop?password=hun@ter2&sslrootcert=system&sslmode=require")
            .unwrap();
        assert_eq!((odd.to_string(), odd.ssl_mode), ("postgres://db:5432/shop".into(), SslMode::VerifyFull));
        for wrong in [
            "postgres://app:a@hunter2@db/shop",
            "postgres://app:hunter2@db:x",
            "postgres://app:hunter2@db?schema=public",
            "mysql://a:hunter2@db",
        ] {
            assert!(!Address::parse(wrong).unwrap_err().contains("hunter2"), "{wrong}");
        }
    }
}
