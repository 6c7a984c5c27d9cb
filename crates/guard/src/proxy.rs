//! One call through a guard.

use std::{
    convert::Infallible,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use arc_swap::ArcSwap;
use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri, Version, header,
    request::Parts,
};
use http_body_util::{Either, Full};
use hyper::body::Incoming;
use onceward_core::breaker::{Breaker, History, is_failure_status};
use onceward_net::{PROBLEM_TYPE, client::explain, problem};
use onceward_sdk::breaker::{Call, CircuitBreaker};

use crate::{
    Settings,
    config::Fallback,
    last_good::{Asked, LastGood},
    relay::Relay,
    upload::{Stall, Upload},
};

pub(crate) const FALLBACK: HeaderName = HeaderName::from_static("onceward-fallback");
const CAUSE: HeaderName = HeaderName::from_static("onceward-cause");

/// These concern one connection, and a proxy does not pass them on.
const HOP_BY_HOP: [HeaderName; 9] = [
    header::CONNECTION,
    HeaderName::from_static("keep-alive"),
    HeaderName::from_static("proxy-connection"),
    header::PROXY_AUTHENTICATE,
    header::PROXY_AUTHORIZATION,
    header::TE,
    header::TRANSFER_ENCODING,
    header::UPGRADE,
    header::EXPECT,
];

type Answer = Response<Either<Relay, Full<Bytes>>>;

/// How a call ended, for the metrics and for `onceward-cause`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Ending {
    Passed,
    UpstreamFailed,
    Timeout,
    BreakerOpen,
    Overloaded,
}

impl Ending {
    pub const ALL: [Self; 5] =
        [Self::Passed, Self::UpstreamFailed, Self::Timeout, Self::BreakerOpen, Self::Overloaded];

    pub fn code(self) -> &'static str {
        ["passed", "upstream_failed", "upstream_timeout", "breaker_open", "overloaded"][self as usize]
    }
}

pub struct Guard {
    pub breaker: CircuitBreaker,
    pub(crate) last_good: LastGood,
    settings: ArcSwap<Settings>,
    in_flight: AtomicUsize,
    endings: [AtomicU64; Ending::ALL.len()],
    fallbacks: AtomicU64,
}

/// One of a guard's concurrent calls, until its body has been passed on.
pub(crate) struct Slot(pub Arc<Guard>);

impl Drop for Slot {
    fn drop(&mut self) {
        self.0.in_flight.fetch_sub(1, Relaxed);
    }
}

/// Why the upstream's answer is not the caller's.
struct Trouble {
    ending: Ending,
    detail: String,
    retry_after: Option<Duration>,
    /// Passed on if there is no fallback.
    answer: Option<Answer>,
}

impl Trouble {
    fn new(ending: Ending, detail: impl Into<String>) -> Box<Self> {
        Box::new(Self { ending, detail: detail.into(), retry_after: None, answer: None })
    }

    fn counted(self: Box<Self>, call: Call) -> Box<Self> {
        call.fail(&self.detail);
        self
    }
}

impl Guard {
    pub(crate) fn new(settings: Settings, history: History) -> Self {
        let (last_good, in_flight, endings, fallbacks) = Default::default();
        let breaker = Breaker::restore(settings.breaker, history).into();
        Self { breaker, last_good, settings: ArcSwap::from_pointee(settings), in_flight, endings, fallbacks }
    }

    pub(crate) fn reconfigured(self: Arc<Self>, settings: Settings) -> Arc<Self> {
        self.breaker.with(|breaker, now| {
            breaker.set_policy(settings.breaker);
            breaker.probe_soon(now);
        });
        if settings.upstream != self.settings.load().upstream
            || !matches!(settings.fallback, Fallback::LastGood { .. })
        {
            self.last_good.clear();
        }
        self.settings.store(Arc::new(settings));
        self
    }

    pub fn in_flight(&self) -> usize {
        self.in_flight.load(Relaxed)
    }

    pub fn count(&self, ending: Ending) -> u64 {
        self.endings[ending as usize].load(Relaxed)
    }

    pub fn fallbacks(&self) -> u64 {
        self.fallbacks.load(Relaxed)
    }

    pub(crate) async fn answer(self: Arc<Self>, request: Request<Incoming>) -> Result<Answer, Infallible> {
        let settings = self.settings.load_full();
        if request.method() == Method::CONNECT || !request.uri().path().starts_with('/') {
            return Ok(refusal(
                StatusCode::BAD_REQUEST,
                "invalid_target",
                "a guard stands in for one service; call it with that service's paths",
            ));
        }
        let asked = match settings.fallback {
            Fallback::LastGood { max_age, max_bytes } => Asked::of(&request, max_age, max_bytes),
            _ => None,
        };
        let is_write = !request.method().is_safe();
        let passed = self.pass_on(request, &settings, asked.as_ref()).await;
        self.endings[passed.as_ref().map_or_else(|trouble| trouble.ending, |_| Ending::Passed) as usize]
            .fetch_add(1, Relaxed);
        Ok(passed.unwrap_or_else(|trouble| self.fall_back(*trouble, &settings, asked.as_deref(), is_write)))
    }

    async fn pass_on(
        self: &Arc<Self>,
        request: Request<Incoming>,
        settings: &Settings,
        asked: Option<&Arc<Asked>>,
    ) -> Result<Answer, Box<Trouble>> {
        let call = self.breaker.admit().map_err(|open| Trouble {
            retry_after: open.retry_after,
            ..*Trouble::new(
                Ending::BreakerOpen,
                "the breaker is open, so the call was not made; `onceward breakers` says why",
            )
        })?;
        let (others, slot) = (self.in_flight.fetch_add(1, Relaxed), Slot(self.clone()));
        if others >= settings.concurrency {
            return Err(Trouble::new(
                Ending::Overloaded,
                format!(
                    "{others} calls are under way, so this one was not made; try again, or raise `concurrency`"
                ),
            ));
        }
        let (head, body) = request.into_parts();
        let Some(head) = for_upstream(head, settings) else {
            return Ok(refusal(StatusCode::URI_TOO_LONG, "too_large", "the URL is too long; shorten it"));
        };
        let upload = Upload::of(body);
        let exchange = settings.client.request(Request::from_parts(head, upload.clone()));
        let (mut head, body) = match upload.bound(exchange, settings.timeout).await {
            Ok(Ok(response)) => response.into_parts(),
            // The caller's faults say nothing of the upstream.
            Ok(Err(_)) if upload.is_broken() => {
                return Ok(refusal(
                    StatusCode::BAD_REQUEST,
                    "broken_body",
                    "the request's body broke off; send it again",
                ));
            }
            Err(Stall::Caller) => {
                return Ok(refusal(
                    StatusCode::REQUEST_TIMEOUT,
                    "too_slow",
                    "the request's body stopped coming; send it again",
                ));
            }
            Ok(Err(error)) => return Err(Trouble::new(Ending::UpstreamFailed, explain(&error)).counted(call)),
            Err(Stall::Upstream) => {
                return Err(Trouble::new(
                    Ending::Timeout,
                    format!("timeout: no answer within {:?}", settings.timeout),
                )
                .counted(call));
            }
        };
        strip_hop_by_hop(&mut head.headers);
        head.version = Version::HTTP_11;
        if is_failure_status(head.status.as_u16()) {
            let mut trouble =
                Trouble::new(Ending::UpstreamFailed, format!("status {}", head.status.as_u16()))
                    .counted(call);
            trouble.answer = Some(Response::from_parts(
                head,
                Either::Left(Relay::new(body, slot, None, None, settings.idle_timeout)),
            ));
            return Err(trouble);
        }
        let recording = asked.and_then(|asked| self.last_good.begin(asked, &head));
        // Others wait for a probe's verdict, and a body may go on for ever.
        let call = if call.is_probe() {
            call.succeed();
            None
        } else {
            Some(call)
        };
        Ok(Response::from_parts(
            head,
            Either::Left(Relay::new(body, slot, call, recording, settings.idle_timeout)),
        ))
    }

    fn fall_back(
        &self,
        trouble: Trouble,
        settings: &Settings,
        asked: Option<&Asked>,
        is_write: bool,
    ) -> Answer {
        let fallback = match &settings.fallback {
            Fallback::None => None,
            Fallback::Static { answers_writes: false, .. } if is_write => None,
            Fallback::LastGood { .. } => {
                asked.and_then(|asked| self.last_good.find(asked)).map(|answer| (answer, "last-good"))
            }
            Fallback::Static { status, content_type, body, .. } => {
                Some((whole(*status, content_type.clone(), body.clone()), "static"))
            }
        };
        let mut answer = match (fallback, trouble.answer) {
            (Some((mut answer, kind)), _) => {
                self.fallbacks.fetch_add(1, Relaxed);
                answer.headers_mut().insert(FALLBACK, HeaderValue::from_static(kind));
                // A cache further on must not go on serving it once the upstream is back.
                answer.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
                answer.map(|body| Either::Right(body.into()))
            }
            (None, Some(answer)) => return answer,
            (None, None) => {
                let mut answer =
                    refusal(StatusCode::SERVICE_UNAVAILABLE, trouble.ending.code(), &trouble.detail);
                let seconds = trouble.retry_after.map(|wait| wait.as_secs() + 1);
                answer.headers_mut().extend(seconds.map(|seconds| (header::RETRY_AFTER, seconds.into())));
                answer
            }
        };
        answer.headers_mut().insert(CAUSE, HeaderValue::from_static(trouble.ending.code()));
        answer
    }
}

/// Only the path and query are the caller's to choose, so a guard reaches nothing but its upstream.
fn for_upstream(mut head: Parts, Settings { upstream, .. }: &Settings) -> Option<Parts> {
    let mut target = head.uri.into_parts();
    if !upstream.base.is_empty() {
        target.path_and_query = Some(format!("{}{}", upstream.base, target.path_and_query?).try_into().ok()?);
    }
    (target.scheme, target.authority) = (Some(upstream.scheme.clone()), Some(upstream.authority.clone()));
    (head.uri, head.version) = (Uri::from_parts(target).ok()?, Version::HTTP_11);
    let is_chunked = head.headers.contains_key(header::TRANSFER_ENCODING);
    strip_hop_by_hop(&mut head.headers);
    if is_chunked {
        // Or a GET's body would be left out.
        head.headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
    }
    head.headers.insert(header::HOST, upstream.host.clone());
    Some(head)
}

fn strip_hop_by_hop(headers: &mut HeaderMap) {
    if !headers.keys().any(|name| HOP_BY_HOP.contains(name)) {
        return;
    }
    let listed = headers
        .get_all(header::CONNECTION)
        .iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|list| list.split(','));
    let listed: Vec<HeaderName> = listed.filter_map(|name| name.trim().parse().ok()).collect();
    HOP_BY_HOP.iter().chain(&listed).for_each(|name| _ = headers.remove(name));
}

fn whole(status: StatusCode, content_type: HeaderValue, body: Bytes) -> Response<Bytes> {
    let mut answer = Response::new(body);
    *answer.status_mut() = status;
    answer.headers_mut().insert(header::CONTENT_TYPE, content_type);
    answer
}

fn refusal(status: StatusCode, code: &str, detail: &str) -> Answer {
    let body = problem(status, code, detail).to_string().into();
    whole(status, HeaderValue::from_static(PROBLEM_TYPE), body).map(|body| Either::Right(body.into()))
}
