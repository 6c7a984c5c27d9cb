//! Values that several sections share. Errors give the cause and the mend.

use std::{
    net::{SocketAddr, ToSocketAddrs},
    time::Duration,
};

use url::Url;

const MAX_DURATION: Duration = Duration::from_hours(100 * 365 * 24);

pub fn parse_duration(text: &str) -> Result<Duration, String> {
    // The library reads a capital M as months, and whoever types one means minutes.
    let duration = humantime::parse_duration(&text.trim().to_lowercase()).ok();
    duration.filter(|duration| *duration <= MAX_DURATION).ok_or_else(|| {
        format!("{text:?} is not a duration; give a unit, as in \"300ms\", \"15s\", \"5m\", \"2h\" or \"3d\"")
    })
}

/// The error leaves the URL out, since it may hold a password or a token.
pub fn parse_http_url(text: &str) -> Result<Url, String> {
    const EXAMPLE: &str = "write it in full, as in http://127.0.0.1:3000/webhooks";
    match Url::parse(text) {
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        Ok(_) | Err(url::ParseError::RelativeUrlWithoutBase) => {
            Err(format!("the URL does not start with http:// or https://; {EXAMPLE}"))
        }
        Err(error) => Err(format!("the URL cannot be read ({error}); {EXAMPLE}")),
    }
}

pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
    let addresses = text.trim().to_socket_addrs().into_iter().flatten();
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| {
        format!("{text:?} is not an address; write HOST:PORT, as in \"127.0.0.1:7420\" or \"0.0.0.0:7420\"")
    })
}
