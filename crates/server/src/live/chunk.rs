//! A page of events, encoded once for all who read it.

use std::{io::Write, ops::Range};

use onceward_core::{Page, wire::write_event_line};
use onceward_store::Scope;

/// The length of a chunk of HTTP's chunked coding, in hex, and its line end.
const LENGTH_BYTES: usize = 10;

pub(super) struct Chunk {
    /// SSE messages, wrapped as one chunk of a chunked body.
    bytes: Vec<u8>,
    /// Where each event's JSON is.
    objects: Vec<Range<usize>>,
    /// The cursor after it.
    pub next: u64,
    /// More may be there already.
    pub more: bool,
    /// It ends with its stream's terminal event.
    pub closes: bool,
}

impl Chunk {
    pub fn new(page: &Page, scope: &Scope, epoch: &str) -> Self {
        let is_stream = matches!(scope, Scope::Stream(_));
        let mut bytes = Vec::with_capacity(page.events.iter().map(|event| event.weight() + 128).sum());
        bytes.extend([0; LENGTH_BYTES]);
        let mut objects = Vec::with_capacity(page.events.len());
        for event in &page.events {
            _ = write!(bytes, "id: {epoch}:{}\ndata: ", if is_stream { event.seq } else { event.position });
            let start = bytes.len();
            write_event_line(event, &mut bytes);
            objects.push(start..bytes.len());
            bytes.extend(b"\n\n");
        }
        let length = format!("{:08x}\r\n", bytes.len() - LENGTH_BYTES);
        bytes[..LENGTH_BYTES].copy_from_slice(length.as_bytes());
        bytes.extend(b"\r\n");
        let closes = is_stream && page.events.last().is_some_and(|event| event.content.terminal);
        Self { bytes, objects, next: page.next, more: page.more, closes }
    }

    /// Empty if it has only moved past filtered events.
    pub fn sse(&self, is_chunked: bool) -> &[u8] {
        if is_chunked && !self.objects.is_empty() {
            &self.bytes
        } else {
            &self.bytes[LENGTH_BYTES..self.bytes.len() - 2]
        }
    }

    pub fn objects(&self) -> impl ExactSizeIterator<Item = &[u8]> {
        self.objects.iter().map(|range| &self.bytes[range.clone()])
    }

    pub fn weight(&self) -> usize {
        size_of::<Self>() * 4 + self.bytes.capacity() + self.objects.len() * size_of::<Range<usize>>()
    }
}
