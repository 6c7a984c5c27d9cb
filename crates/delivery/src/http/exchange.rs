//! Posts a message, reads the answer within bounds, and says what it means.

use std::time::{Duration, SystemTime};

use http::{HeaderMap, HeaderValue, Method, Request, StatusCode, header};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use onceward_core::scheduler::Reply;
use onceward_net::client::explain;
use tokio::time::{Instant, timeout_at};

use super::Http;
use crate::{Target, message::Message};

/// A longer body is not read to its end, which costs its connection and nothing else.
const MAX_BODY_BYTES: usize = 64 << 10;

const USER_AGENT: &str = concat!("Onceward/", env!("CARGO_PKG_VERSION"));

impl Http {
    pub async fn post(
        &self,
        target: &Target,
        Message { mut headers, body, query, .. }: Message,
        deadline: Instant,
    ) -> (Option<u16>, Reply) {
        headers.entry(header::USER_AGENT).or_insert(const { HeaderValue::from_static(USER_AGENT) });
        // An empty POST would otherwise go without one, which some servers answer with 411.
        headers.insert(header::CONTENT_LENGTH, body.len().into());
        let signature = target
            .stamp
            .keys
            .as_ref()
            .and_then(|keys| headers.get(keys.scheme().signature_header()?))
            .cloned();
        let uri = query
            .and_then(|query| format!("{}?{query}", self.uri.to_string().split('?').next()?).parse().ok());
        let mut request = Request::new(Full::new(body));
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) =
            (Method::POST, uri.unwrap_or_else(|| self.uri.clone()), headers);
        let failed = |cause| (None, Reply::Failed { cause, retry_after: None });
        let (head, body) = match timeout_at(deadline, self.client.request(request)).await {
            Ok(Ok(response)) => response.into_parts(),
            Ok(Err(error)) => return failed(explain(&error)),
            Err(_) => return (None, target.timed_out()),
        };
        // The status is the answer. A body that breaks off or never ends changes nothing.
        let mut start = Vec::new();
        _ = timeout_at(deadline, read_bounded(body, (!head.status.is_success()).then_some(&mut start))).await;
        let status = Some(head.status.as_u16());
        if head.status.is_success() {
            return (status, Reply::Accepted);
        }

        let mut cause = format!("status {}", head.status.as_u16());
        if head.status.is_redirection() {
            cause += " (redirects are not followed; set `url` to the final address)";
        }
        let mut hidden = self.hidden.clone();
        hidden.add_words(signature.as_ref().and_then(|value| value.to_str().ok()).unwrap_or_default());
        let excerpt = hidden.excerpt(&start);
        if !excerpt.is_empty() {
            cause = format!("{cause}: {excerpt}");
        }
        match head.status {
            StatusCode::GONE => (status, Reply::Gone { cause }),
            _ => {
                (status, Reply::Failed { cause, retry_after: retry_after(&head.headers, SystemTime::now()) })
            }
        }
    }
}

async fn read_bounded(mut body: Incoming, mut keep: Option<&mut Vec<u8>>) {
    let mut length = 0;
    while length < MAX_BODY_BYTES
        && let Some(Ok(frame)) = body.frame().await
    {
        let data = frame.into_data().unwrap_or_default();
        length += data.len();
        if let Some(kept) = &mut keep {
            kept.extend_from_slice(&data);
        }
    }
}

fn retry_after(headers: &HeaderMap, now: SystemTime) -> Option<Duration> {
    let text = headers.get(header::RETRY_AFTER)?.to_str().ok()?.trim();
    match text.parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(now).ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = httpdate::parse_http_date("Fri, 15 Jan 2027 08:00:00 GMT").unwrap();
        for (text, seconds) in [
            ("120", Some(120)),
            ("Fri, 15 Jan 2027 08:01:30 GMT", Some(90)),
            ("Fri, 15 Jan 2027 07:00:00 GMT", None),
            ("-1", None),
            ("NaN", None),
            ("soon", None),
        ] {
            let headers = HeaderMap::from_iter([(header::RETRY_AFTER, text.parse().unwrap())]);
            assert_eq!(retry_after(&headers, now), seconds.map(Duration::from_secs), "{text}");
        }
    }
}
