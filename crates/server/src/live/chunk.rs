//! A page of events, encoded once for all who read it.

use std::{
    io::Write,
    ops::Range,
    sync::{Arc, LazyLock},
};

use onceward_core::{Event, Page, wire::write_event_line};
use onceward_store::Scope;

/// The length of a chunk of HTTP's chunked coding, in hex, and its line end.
const LENGTH_BYTES: usize = 10;

pub(super) struct Chunk {
    /// Left to the first reader, who does it while the store reads the next page.
    encoded: LazyLock<Encoded, Box<dyn FnOnce() -> Encoded + Send>>,
    /// About how much memory it takes.
    pub weight: usize,
    pub events: usize,
    /// The cursor after it.
    pub next: u64,
    /// More may be there already.
    pub more: bool,
    /// It ends with its stream's terminal event.
    pub closes: bool,
}

struct Encoded {
    /// SSE messages, wrapped as one chunk of a chunked body.
    bytes: Vec<u8>,
    /// Where each event's JSON is.
    objects: Vec<Range<usize>>,
}

impl Chunk {
    pub fn new(Page { events, next, more }: Page, scope: &Scope, epoch: &str) -> Self {
        let (is_stream, id_start) = (matches!(scope, Scope::Stream(_)), format!("id: {epoch}:"));
        let closes = is_stream && events.last().is_some_and(|event| event.content.terminal);
        let capacity = events.iter().map(|event| event.weight() + 128).sum();
        let count = events.len();
        let encode = move || Encoded::new(&events, &id_start, is_stream, capacity);
        Self {
            encoded: LazyLock::new(Box::new(encode)),
            weight: size_of::<Self>() * 4 + capacity,
            events: count,
            next,
            more,
            closes,
        }
    }

    /// Empty if it has only moved past filtered events.
    pub fn sse(&self, is_chunked: bool) -> &[u8] {
        let Encoded { bytes, objects } = &*self.encoded;
        if is_chunked && !objects.is_empty() { bytes } else { &bytes[LENGTH_BYTES..bytes.len() - 2] }
    }

    pub fn objects(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        let Encoded { bytes, objects } = &*self.encoded;
        objects.iter().map(|range| &bytes[range.clone()])
    }
}

impl Encoded {
    fn new(events: &[Arc<Event>], id_start: &str, is_stream: bool, capacity: usize) -> Self {
        let (mut bytes, mut objects) = (Vec::with_capacity(capacity), Vec::with_capacity(events.len()));
        bytes.extend([0; LENGTH_BYTES]);
        for event in events {
            _ = write!(bytes, "{id_start}{}\ndata: ", if is_stream { event.seq } else { event.position });
            let start = bytes.len();
            write_event_line(event, &mut bytes);
            objects.push(start..bytes.len());
            bytes.extend(b"\n\n");
        }
        let length = format!("{:08x}\r\n", bytes.len() - LENGTH_BYTES);
        bytes[..LENGTH_BYTES].copy_from_slice(length.as_bytes());
        bytes.extend(b"\r\n");
        Self { bytes, objects }
    }
}
