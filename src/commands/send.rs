//! `onceward send`

use std::{
    fs,
    io::{self, Read},
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Result, anyhow, ensure};
use clap::builder::PossibleValuesParser;
use http::{HeaderMap, HeaderName, HeaderValue, header};
use jiff::Timestamp;
use onceward_config::{File, Table, parse_http_url, without_byte_order_mark};
use onceward_signature::{Description, Keys, Message, SCHEMES, Scheme};
use uuid::Uuid;

use crate::{
    client::{http_client, root_cause},
    exit::Usage,
    output::{FAINT, printable, say},
};

#[derive(clap::Args)]
pub struct Send {
    /// Where to send it, such as http://127.0.0.1:7420/in/github
    url: String,
    /// The body, sent byte for byte, but for a byte order mark; - is standard input
    file: PathBuf,
    #[arg(long, value_parser = PossibleValuesParser::new(SCHEMES.iter().map(|it| it.name).chain(["hmac"])), ignore_case = true)]
    scheme: String,
    /// For the scheme hmac: its description, as in the configuration, such as '{ header = "X-Signature" }'
    #[arg(long, value_name = "TABLE", value_parser = description)]
    hmac: Option<Description>,
    /// For a scheme that signs the URL: the one to sign [default: URL]
    #[arg(long, value_name = "URL")]
    public_url: Option<String>,
    /// env:NAME, file:PATH, or the secret itself
    #[arg(long, default_value = "env:ONCEWARD_SECRET")]
    secret: String,
    /// The event's id, for schemes that put it in a header. Repeat one to send a duplicate [default: a fresh one]
    #[arg(long, value_parser = header_text)]
    id: Option<String>,
    /// The event's type, for schemes that put it in a header
    #[arg(long = "type", value_name = "TYPE", value_parser = header_text)]
    kind: Option<String>,
    /// The time to sign, in Unix seconds [default: now]
    #[arg(long, value_name = "SECONDS")]
    timestamp: Option<i64>,
    /// Another header; may be repeated
    #[arg(long, short = 'H', value_name = "NAME: VALUE")]
    header: Vec<String>,
}

impl Send {
    pub async fn run(self) -> Result<()> {
        let (mut url, scheme) = (
            parse_http_url(&self.url).map_err(Usage)?,
            Scheme::chosen(&self.scheme, self.hmac.as_ref()).map_err(Usage)?,
        );
        let secret = scheme
            .needs_secret()
            .then(|| File::from_flags(&Table::new()).resolve(&self.secret))
            .transpose()
            .map_err(Usage)?;
        let signed_url = match (&self.public_url, url.query()) {
            (Some(public), Some(query)) => {
                format!("{}?{query}", public.split('?').next().unwrap_or_default())
            }
            (public, _) => public.as_ref().unwrap_or(&self.url).clone(),
        };
        let keys =
            Keys::for_signing(scheme, secret).map_err(|error| Usage(error.to_string()))?.at(&signed_url);
        for (flag, given, has_header) in [
            ("id", self.id.is_some(), scheme.id_header().is_some()),
            ("type", self.kind.is_some(), scheme.type_header().is_some()),
        ] {
            let name = scheme.name;
            ensure!(
                !given || has_header,
                Usage(format!("{name} has the {flag} in the body; put it in the file, and drop --{flag}"))
            );
        }
        ensure!(
            self.timestamp.is_none() || scheme.signs_time(),
            Usage(format!("{} signs no time; drop --timestamp", scheme.name))
        );
        let body = read(&self.file)
            .map(without_byte_order_mark)
            .map_err(|error| Usage(format!("{} cannot be read: {error}", self.file.display())))?;

        let mut headers =
            self.header.iter().map(|line| parse_header(line)).collect::<Result<HeaderMap, _>>()?;
        let (id, timestamp) = (
            self.id.unwrap_or_else(|| Uuid::new_v4().to_string()),
            self.timestamp.unwrap_or_else(|| Timestamp::now().as_second()),
        );
        let (kind, body) = scheme.dress(body, timestamp);
        headers.entry(header::CONTENT_TYPE).or_insert(HeaderValue::from_static(kind));
        if let Some(query) = keys.sign(
            &Message { id: &id, kind: self.kind.as_deref().unwrap_or_default(), timestamp, body: &body },
            &mut headers,
        ) {
            url.set_query(Some(&query));
        }

        let origin = url.origin().ascii_serialization();
        let failed = |error| {
            anyhow!("no answer from {origin}: {}; check that something listens there", root_cause(&error))
        };
        let request = http_client(&url, Duration::from_secs(30))?.post(url).headers(headers).body(body);
        let response = request.send().await.map_err(failed)?;
        let status = response.status();
        // The status goes to standard error, so that the answer can be piped into jq.
        anstream::eprintln!("{FAINT}{status}{FAINT:#}");
        for line in response.text().await.map_err(failed)?.lines() {
            say!("{}", printable(line))?;
        }
        ensure!(status.is_success(), "{origin} did not accept it");
        Ok(())
    }
}

fn read(file: &Path) -> io::Result<Vec<u8>> {
    if file != Path::new("-") {
        return fs::read(file);
    }
    let mut body = Vec::new();
    io::stdin().read_to_end(&mut body).map(|_| body)
}

fn description(text: &str) -> Result<Description, String> {
    let table: Table = format!("hmac = {text}").parse().map_err(|_| "write a TOML table, with its braces")?;
    table["hmac"].clone().try_into::<Description>().map_err(|error| error.message().into())
}

fn header_text(text: &str) -> Result<String, &'static str> {
    let text = text.trim();
    HeaderValue::from_str(text)
        .map(|_| text.to_owned())
        .map_err(|_| "a header cannot carry a control character")
}

/// The error leaves the line out, since it may hold a credential.
fn parse_header(line: &str) -> Result<(HeaderName, HeaderValue), Usage> {
    let parsed = line
        .split_once(':')
        .and_then(|(name, value)| Some((name.trim().parse().ok()?, value.trim().parse().ok()?)));
    parsed.ok_or_else(|| Usage("a --header cannot be read; write it as 'Name: value'".into()))
}
