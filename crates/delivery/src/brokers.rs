//! The settings that only a broker's destination has.

use std::time::Duration;

use lapin::types::ShortString;
use onceward_config::{ConfigError, File, Text, read_text};
use percent_encoding::percent_decode_str;

use crate::{
    DestinationConfig,
    amqp::Amqp,
    target::{Route, Transport},
};

/// What an AMQP connection has room for, at RabbitMQ's defaults.
pub(crate) const MAX_CHANNELS: usize = 2000;

impl DestinationConfig {
    /// With the origin. `None` if the URL is not a broker's.
    pub(crate) fn broker(
        &self,
        url: &str,
        timeout: Duration,
        file: &File,
    ) -> Result<Option<(String, Transport)>, ConfigError> {
        let (scheme, rest) = url.split_once("://").unwrap_or_default();
        let (is_amqp, is_kafka) = (matches!(scheme, "amqp" | "amqps"), matches!(scheme, "kafka" | "kafkas"));
        for (key, given, fits, kinds) in [
            ("exchange", &self.exchange, is_amqp, "amqp:// or amqps://"),
            ("routing_key", &self.routing_key, is_amqp, "amqp:// or amqps://"),
            ("topic", &self.topic, is_kafka, "kafka:// or kafkas://"),
            ("sasl", &self.sasl, is_kafka, "kafka:// or kafkas://"),
            ("ca_file", &self.ca_file, matches!(scheme, "amqps" | "kafkas"), "amqps:// or kafkas://"),
        ] {
            if let Some(given) = given.as_ref().filter(|_| !fits) {
                return Err(file.error(
                    given.span(),
                    format!("`{key}` goes with a URL that starts with {kinds}; remove it, or change the URL"),
                ));
            }
        }
        let authority = rest.split(['/', '?']).next().unwrap_or_default();
        let (credentials, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        if (is_amqp || is_kafka) && (hosts.is_empty() || rest[authority.len()..].contains('@')) {
            return Err(file.error(
                self.url.span(),
                format!(
                    "write {scheme}://USER:PASSWORD@HOST:PORT, and percent-encode any / or ? in the password"
                ),
            ));
        }
        let transport = match (is_amqp, is_kafka) {
            (true, _) => self.amqp(url, file)?,
            (_, true) => self.kafka(scheme == "kafkas", credentials, hosts, timeout, file)?,
            _ => return Ok(None),
        };
        Ok(Some((format!("{scheme}://{hosts}"), transport)))
    }

    fn required<'a>(
        &self,
        value: &'a Option<Text>,
        mend: &str,
        file: &File,
    ) -> Result<&'a Text, ConfigError> {
        value.as_ref().ok_or_else(|| {
            file.error(self.url.span(), format!("it does not say where in the broker events go; add {mend}"))
        })
    }

    fn authority(&self, file: &File) -> Result<Option<String>, ConfigError> {
        let read = |path: &String| match read_text(&file.beside(path)) {
            Ok(pem) if pem.contains("-----BEGIN CERTIFICATE-----") => Ok(pem),
            Ok(_) => Err(format!("{path} holds no certificate; give a PEM file")),
            Err(error) => Err(format!("{path} cannot be read: {error}")),
        };
        self.ca_file.as_ref().map(|path| file.check(path, read)).transpose()
    }

    fn amqp(&self, url: &str, file: &File) -> Result<Transport, ConfigError> {
        // People end a URL with a slash, and no broker has a virtual host with no name.
        let uri = file.check(&self.url, |_| {
            url.trim_end_matches('/')
                .parse()
                .map_err(|_| "this is not an AMQP URL; write amqp://USER:PASSWORD@HOST:PORT/VHOST")
        })?;
        let exchange = self.required(
            &self.exchange,
            r#"exchange = "NAME", or exchange = "" with a queue's name as `routing_key`"#,
            file,
        )?;
        let exchange = file.check(exchange, |name| {
            ShortString::try_new(&**name).map_err(|_| "an exchange's name has up to 255 bytes; shorten it")
        })?;
        let routing_key =
            self.routing_key.as_ref().map(|key| file.check(key, |key| Route::new(key))).transpose()?;
        let routing_key = routing_key.unwrap_or_else(|| Route::new("{type}").expect("a fixed route"));
        Ok(Transport::Amqp(
            Amqp { uri, authority: self.authority(file)?, exchange, routing_key, link: None.into() }.into(),
        ))
    }

    #[cfg_attr(not(feature = "kafka"), expect(unused_variables))]
    fn kafka(
        &self,
        is_secure: bool,
        credentials: &str,
        hosts: &str,
        timeout: Duration,
        file: &File,
    ) -> Result<Transport, ConfigError> {
        let topic =
            file.check(self.required(&self.topic, r#"topic = "NAME""#, file)?, |topic| Route::new(topic))?;
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let protocol = ["plaintext", "ssl", "sasl_plaintext", "sasl_ssl"]
            [usize::from(is_secure) + 2 * usize::from(!user.is_empty())];
        let mut settings =
            vec![("bootstrap.servers", hosts.to_owned()), ("security.protocol", protocol.into())];
        let mechanism = |name: &String| match &*name.to_uppercase() {
            _ if user.is_empty() => Err("`sasl` needs credentials; write kafkas://USER:PASSWORD@HOST:PORT"),
            name @ ("PLAIN" | "SCRAM-SHA-256" | "SCRAM-SHA-512") => Ok(name.to_owned()),
            _ => Err("use plain, scram-sha-256 or scram-sha-512"),
        };
        let mechanism = self.sasl.as_ref().map(|name| file.check(name, mechanism)).transpose()?;
        if !user.is_empty() {
            let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
            settings.extend([
                ("sasl.mechanism", mechanism.unwrap_or("PLAIN".into())),
                ("sasl.username", decoded(user)),
                ("sasl.password", decoded(password)),
            ]);
        }
        settings.extend(self.authority(file)?.map(|pem| ("ssl.ca.pem", pem)));
        #[cfg(feature = "kafka")]
        return file.check(&self.url, |_| {
            crate::kafka::Kafka::new(settings, topic, timeout).map(|kafka| Transport::Kafka(kafka.into()))
        });
        #[cfg(not(feature = "kafka"))]
        Err(file.error(
            self.url.span(),
            "this build has no Kafka; install one with `cargo install --features kafka`",
        ))
    }
}
