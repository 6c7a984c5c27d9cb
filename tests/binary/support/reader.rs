//! A bare reader of server-sent events, with none of a client's care.

use reqwest::{RequestBuilder, Response};
use serde_json::Value;

use super::in_time;

pub struct Reader {
    /// The last event's.
    pub id: String,
    response: Response,
    unread: Vec<u8>,
}

impl Reader {
    /// `None` if it gets no stream.
    pub async fn open(request: RequestBuilder) -> Option<Self> {
        let response = request.send().await.ok().filter(|response| response.status() == 200)?;
        Some(Self { id: String::new(), response, unread: Vec::new() })
    }

    pub async fn next(&mut self) -> Option<Value> {
        loop {
            let Some(end) = memchr::memmem::find(&self.unread, b"\n\n") else {
                self.unread.extend(in_time("an event", self.response.chunk()).await.ok()??);
                continue;
            };
            let message = String::from_utf8(self.unread.drain(..end + 2).collect()).unwrap();
            if let Some((id, data)) =
                message.strip_prefix("id: ").and_then(|rest| rest.split_once("\ndata: "))
            {
                assert!(!data.trim_end().contains(['\r', '\n']));
                self.id = id.to_owned();
                return Some(serde_json::from_str(data).unwrap());
            }
        }
    }

    /// Reads to the end of the connection.
    pub async fn seqs(mut self) -> Vec<u64> {
        let mut seqs = Vec::new();
        while let Some(event) = self.next().await {
            seqs.push(event["seq"].as_u64().unwrap());
        }
        seqs
    }
}
