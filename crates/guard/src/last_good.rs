//! The last good answer to each GET, served only when the upstream gives none.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{
    HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, header, response::Parts,
};
use hyper::body::{Body, Incoming};
use lru::LruCache;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::cache_rules;

const MAX_BODY_BYTES: usize = 1 << 20;
const MAX_VARIANTS: usize = 64;
const ENTRY_OVERHEAD_BYTES: usize = 512;
const HEADER_OVERHEAD_BYTES: usize = 128;

pub(crate) struct LastGood(Mutex<Shelf>);

struct Shelf {
    /// By path and query.
    answers: LruCache<String, Vec<Entry>>,
    bytes: usize,
}

/// A request that the cache has a part in.
pub(crate) struct Asked {
    url: String,
    /// `None` for a write, which outdates what is kept.
    headers: Option<HeaderMap>,
    /// It may be answered from the cache, and tells the cache nothing.
    is_head: bool,
    max_age: Duration,
    max_bytes: usize,
}

struct Entry {
    varies: Vec<HeaderName>,
    /// Those headers of the request that it is only for.
    selector: Vec<u8>,
    headers: HeaderMap,
    body: Bytes,
    stored: Instant,
    usable_for: Duration,
    bytes: usize,
}

/// An answer that is kept if all of it comes.
pub(crate) struct Recording {
    asked: Arc<Asked>,
    entry: Entry,
    body: Vec<u8>,
}

impl Asked {
    pub fn of(request: &Request<Incoming>, max_age: Duration, max_bytes: usize) -> Option<Arc<Self>> {
        let is_head = request.method() == Method::HEAD;
        let is_shareable = (is_head || request.method() == Method::GET)
            && request.body().is_end_stream()
            && cache_rules::is_shareable_request(request.headers());
        if !is_shareable && request.method().is_safe() {
            return None;
        }
        let (url, headers) = (
            request.uri().path_and_query()?.as_str().to_owned(),
            is_shareable.then(|| request.headers().clone()),
        );
        Some(Arc::new(Self { url, headers, is_head, max_age, max_bytes }))
    }

    fn selector(&self, varies: &[HeaderName]) -> Vec<u8> {
        let headers = self
            .headers
            .iter()
            .flatten()
            .filter(|(name, _)| varies.contains(name) || cache_rules::identifies_caller(name));
        let mut headers: Vec<_> = headers.collect();
        headers.sort_by_key(|(name, _)| name.as_str());
        headers
            .iter()
            .flat_map(|(name, value)| [name.as_str().as_bytes(), b":", value.as_bytes(), b"\n"])
            .flatten()
            .copied()
            .collect()
    }

    fn fits(&self, entry: &Entry) -> bool {
        self.headers.is_none() || self.selector(&entry.varies) == entry.selector
    }
}

impl Recording {
    /// Says whether it is still small enough to keep.
    pub fn add(&mut self, data: &[u8]) -> bool {
        self.body.extend_from_slice(data);
        self.body.len() <= MAX_BODY_BYTES
    }
}

impl Default for LastGood {
    fn default() -> Self {
        Self(Mutex::new(Shelf { answers: LruCache::unbounded(), bytes: 0 }))
    }
}

impl LastGood {
    pub fn clear(&self) {
        *self.0.lock() = Self::default().0.into_inner();
    }

    /// Takes note of the head of an answer that is no failure.
    pub fn begin(&self, asked: &Arc<Asked>, answer: &Parts) -> Option<Recording> {
        if asked.is_head {
            return None;
        }
        let terms = asked.headers.as_ref().and_then(|_| cache_rules::terms(answer));
        let says_nothing_new = match asked.headers {
            Some(_) => matches!(answer.status, StatusCode::NOT_MODIFIED | StatusCode::PARTIAL_CONTENT),
            None => answer.status.is_client_error(),
        };
        // What is now gone, private or changed must not be served from before.
        if terms.is_none() && !says_nothing_new {
            self.0.lock().replace(asked, None);
        }
        let (usable_for, varies) = terms?;
        // Copied, since a header's bytes would otherwise keep the connection's whole buffer alive.
        let copy = |(name, value): (&HeaderName, &HeaderValue)| {
            Some((name.clone(), HeaderValue::from_bytes(value.as_bytes()).ok()?))
        };
        let (headers, selector): (HeaderMap, _) =
            (answer.headers.iter().filter_map(copy).collect(), asked.selector(&varies));
        let header_bytes: usize = headers
            .iter()
            .map(|(name, value)| name.as_str().len() + value.len() + HEADER_OVERHEAD_BYTES)
            .sum();
        let bytes = ENTRY_OVERHEAD_BYTES + asked.url.len() + selector.len() + header_bytes;
        let usable_for = usable_for.saturating_sub(cache_rules::age(&headers)).min(asked.max_age);
        let entry = Entry {
            varies,
            selector,
            headers,
            body: Bytes::new(),
            stored: Instant::now(),
            usable_for,
            bytes,
        };
        Some(Recording { asked: asked.clone(), entry, body: Vec::new() })
    }

    pub fn keep(&self, Recording { asked, entry, body }: Recording) {
        let entry = Entry { bytes: entry.bytes + body.len(), body: body.into_boxed_slice().into(), ..entry };
        self.0.lock().replace(&asked, Some(entry));
    }

    pub fn find(&self, asked: &Asked) -> Option<Response<Bytes>> {
        asked.headers.as_ref()?;
        let mut shelf = self.0.lock();
        let entry = shelf.answers.get(&asked.url)?.iter().rfind(|entry| asked.fits(entry))?;
        let age = Some(entry.stored.elapsed()).filter(|&age| age < entry.usable_for.min(asked.max_age))?;
        let mut answer = Response::new(entry.body.clone());
        *answer.headers_mut() = entry.headers.clone();
        answer.headers_mut().insert(header::AGE, (age + cache_rules::age(&entry.headers)).as_secs().into());
        Some(answer)
    }
}

impl Shelf {
    fn replace(&mut self, asked: &Asked, entry: Option<Entry>) {
        let size = |entries: &[Entry]| entries.iter().map(|entry| entry.bytes).sum::<usize>();
        let (url, mut entries) =
            self.answers.pop_entry(&asked.url).unwrap_or_else(|| (asked.url.clone(), Vec::new()));
        self.bytes -= size(&entries);
        entries.retain(|entry| !asked.fits(entry));
        entries.extend(entry);
        entries.drain(..entries.len().saturating_sub(MAX_VARIANTS));
        entries.shrink_to_fit();
        self.bytes += size(&entries);
        if !entries.is_empty() {
            self.answers.push(url, entries);
        }
        while self.bytes > asked.max_bytes
            && let Some((_, oldest)) = self.answers.pop_lru()
        {
            self.bytes -= size(&oldest);
        }
    }
}
