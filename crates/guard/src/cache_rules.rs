//! What a shared cache may keep and hand to another caller, after RFC 9111.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderName, StatusCode, header, response::Parts};

use crate::proxy::FALLBACK;

/// A header with one of these in its name tends to say who is asking, and services seldom list it in `Vary`.
const IDENTIFYING: [&str; 11] =
    ["account", "auth", "customer", "host", "key", "org", "secret", "session", "tenant", "token", "user"];

/// The names in a header that holds a list, in lower case, each with its value.
fn list(headers: &HeaderMap, name: HeaderName) -> Vec<(String, String)> {
    let text = headers
        .get_all(name)
        .iter()
        .map(|value| String::from_utf8_lossy(value.as_bytes()).to_lowercase())
        .collect::<Vec<_>>()
        .join(",");
    let items = text.split(',').map(|item| item.split_once('=').unwrap_or((item, "")));
    items
        .map(|(name, value)| (name.trim().to_owned(), value.trim().trim_matches('"').to_owned()))
        .filter(|(name, _)| !name.is_empty())
        .collect()
}

pub fn is_shareable_request(headers: &HeaderMap) -> bool {
    !headers.contains_key(header::AUTHORIZATION)
        && !headers.contains_key(header::COOKIE)
        && list(headers, header::CACHE_CONTROL).iter().all(|(name, _)| name != "no-store")
}

pub fn identifies_caller(name: &HeaderName) -> bool {
    // Some of the words hide in harmless names.
    let is_harmless = ["host", "user-agent", "idempotency-key"].contains(&name.as_str());
    !is_harmless && IDENTIFYING.iter().any(|word| name.as_str().contains(word))
}

/// How old the answer is already.
pub fn age(headers: &HeaderMap) -> Duration {
    Duration::from_secs(
        headers
            .get(header::AGE)
            .and_then(|value| value.to_str().ok()?.parse::<u32>().ok())
            .unwrap_or(0)
            .into(),
    )
}

/// The age up to which it may be served, and the request headers that it depends on. `None` if it must not be kept.
pub fn terms(answer: &Parts) -> Option<(Duration, Vec<HeaderName>)> {
    let (headers, directives) = (&answer.headers, list(&answer.headers, header::CACHE_CONTROL));
    let find =
        |names: &[&str]| names.iter().find_map(|name| directives.iter().find(|(known, _)| known == name));
    if answer.status != StatusCode::OK
        || headers.contains_key(header::SET_COOKIE)
        || headers.contains_key(FALLBACK)
        || find(&["private", "no-store", "no-cache"]).is_some()
    {
        return None;
    }
    let fresh_for = || match find(&["s-maxage", "max-age"]) {
        Some((_, seconds)) => seconds.parse().ok().map(Duration::from_secs),
        None => httpdate::parse_http_date(headers.get(header::EXPIRES)?.to_str().ok()?)
            .ok()?
            .duration_since(SystemTime::now())
            .ok(),
    };
    let usable_for =
        match (find(&["must-revalidate", "proxy-revalidate", "s-maxage"]), find(&["stale-if-error"])) {
            (Some(_), _) => fresh_for()?,
            (None, Some((_, seconds))) => {
                fresh_for().unwrap_or_default().saturating_add(Duration::from_secs(seconds.parse().ok()?))
            }
            (None, None) => Duration::MAX,
        };
    let varies =
        list(headers, header::VARY).into_iter().map(|(name, _)| name.parse().ok().filter(|_| name != "*"));
    let encoding = headers.contains_key(header::CONTENT_ENCODING).then_some(Some(header::ACCEPT_ENCODING));
    Some((usable_for, varies.chain(encoding).collect::<Option<_>>()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_answer_is_kept_only_as_far_as_it_allows() {
        let forever = Some(u64::MAX);
        for (name, value, seconds) in [
            ("cache-control", "public, max-age=5", forever),
            ("cache-control", "max-age=5, Private", None),
            ("cache-control", r#"private="x-user, x-plan""#, None),
            ("cache-control", "no-store", None),
            ("cache-control", "no-cache", None),
            ("cache-control", "max-age=5, must-revalidate", Some(5)),
            ("cache-control", "must-revalidate", None),
            ("cache-control", "max-age=5, s-maxage=9", Some(9)),
            ("cache-control", "max-age=5, stale-if-error=60", Some(65)),
            ("set-cookie", "a=b", None),
            ("vary", "accept, *", None),
            ("vary", "Accept-Language", forever),
        ] {
            let (head, ()) = http::Response::builder().header(name, value).body(()).unwrap().into_parts();
            assert_eq!(terms(&head).map(|(usable_for, _)| usable_for.as_secs()), seconds, "{name}: {value}");
        }
    }
}
