//! One call, its errors, and when to make it again.

use std::time::Duration;

use reqwest::{Method, RequestBuilder, Response};
use serde::{Deserialize, de::DeserializeOwned};
use tokio::time::{Instant, sleep};

use super::Client;

const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(15);
const FIRST_WAIT: Duration = Duration::from_millis(50);
const MAX_WAIT: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    #[error("{}", .0.detail)]
    Refused(Problem),
    #[error("no answer from Onceward: {0}")]
    Unreachable(String),
    #[error("{0}")]
    Invalid(String),
}

#[derive(Debug, Clone, PartialEq, Eq, Deserialize)]
pub struct Problem {
    pub status: u16,
    /// Such as `wrong_seq`, `closed` or `wrong_epoch`.
    pub code: String,
    pub detail: String,
    /// In a conflict, where the stream is.
    pub last_seq: Option<u64>,
}

impl Error {
    pub fn code(&self) -> Option<&str> {
        if let Self::Refused(problem) = self { Some(&problem.code) } else { None }
    }
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        let innermost =
            std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source()).last();
        let cause = innermost.map(ToString::to_string).unwrap_or_default();
        if error.is_builder() { Self::Invalid(cause) } else { Self::Unreachable(cause) }
    }
}

/// Jittered, so that the readers of a restarted server do not all come back at once.
pub(super) fn backoff(failures: u32) -> Duration {
    MAX_WAIT.min(FIRST_WAIT * (1 << failures.min(16))).mul_f64(0.5 + fastrand::f64() / 2.0)
}

/// Whatever may go better another time is [`Error::Unreachable`].
pub(super) async fn send(request: RequestBuilder) -> Result<Response, Error> {
    let response = request.send().await?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let problem = serde_json::from_slice(&response.bytes().await?).unwrap_or_else(|_| Problem {
        status: status.as_u16(),
        code: "unknown".into(),
        detail: format!("the server answered {status}; check that the URL is Onceward's"),
        last_seq: None,
    });
    Err(if crate::breaker::is_failure_status(problem.status) {
        Error::Unreachable(problem.detail)
    } else {
        Error::Refused(problem)
    })
}

impl Client {
    pub(super) fn request(&self, method: Method, path: &[&str]) -> Result<RequestBuilder, Error> {
        // A URL would drop these, and so name something else.
        if path.iter().any(|segment| ["", ".", ".."].contains(segment)) {
            return Err(Error::Invalid(
                "a URL cannot name that stream; choose a name with a letter or digit in it".into(),
            ));
        }
        let mut url = self.base.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().push("v1").extend(path);
        Ok(self.http.request(method, url).bearer_auth(&self.token))
    }

    pub(super) async fn call<T: DeserializeOwned>(&self, request: RequestBuilder) -> Result<T, Error> {
        let (began, request) = (Instant::now(), request.timeout(ATTEMPT_TIMEOUT).build()?);
        let mut failures = 0;
        loop {
            let copy = RequestBuilder::from_parts(
                self.http.clone(),
                request.try_clone().expect("its body is in memory"),
            );
            match async { Ok(send(copy).await?.bytes().await?) }.await {
                Err(Error::Unreachable(_)) if began.elapsed() < self.patience => {
                    sleep(backoff(failures)).await
                }
                body => {
                    return serde_json::from_slice(&body?)
                        .map_err(|error| Error::Invalid(format!("the answer is not Onceward's: {error}")));
                }
            }
            failures += 1;
        }
    }
}
