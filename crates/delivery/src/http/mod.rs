//! Delivery over HTTP and HTTPS.

mod exchange;

use std::time::Duration;

use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Uri, header};
use http_body_util::Full;
use onceward_config::Secrets;
use onceward_net::client::{self, Client};
use onceward_signature::Keys;
use percent_encoding::percent_decode_str;
use url::Url;

use crate::{Target, message::Stamp, target::Transport};

pub(crate) struct Http {
    uri: Uri,
    client: Client<Full<Bytes>>,
    hidden: Secrets,
}

impl Target {
    pub fn http(
        mut url: Url,
        mut headers: HeaderMap,
        keys: Keys,
        secrets: &[String],
        timeout: Duration,
    ) -> Result<Self, String> {
        if !url.username().is_empty() || url.password().is_some() {
            let pair = format!("{}:{}", url.username(), url.password().unwrap_or_default());
            let basic = format!("Basic {}", STANDARD.encode(percent_decode_str(&pair).collect::<Vec<_>>()));
            headers
                .entry(header::AUTHORIZATION)
                .or_insert(HeaderValue::try_from(basic).expect("base64 fits in a header"));
        }
        let mut hidden = Secrets::default();
        hidden.add_url(&url);
        headers.values().filter_map(|value| value.to_str().ok()).for_each(|value| hidden.add_words(value));
        secrets.iter().for_each(|secret| hidden.add(secret));
        _ = url.set_password(None).and(url.set_username(""));
        url.set_fragment(None);
        let uri = url
            .as_str()
            .parse()
            .map_err(|error| format!("the URL cannot be used ({error}); percent-encode it"))?;
        let transport =
            Transport::Http(Http { uri, client: client::build(url.scheme() == "https")?, hidden }.into());
        Ok(Self {
            origin: url.origin().ascii_serialization(),
            stamp: Stamp { headers, keys: Some(keys) },
            timeout,
            transport,
        })
    }
}
