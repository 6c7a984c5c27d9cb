//! Answers that go on for hours take their socket over from HTTP.
//!
//! That frees the connection's buffers, lets many readers be written the same bytes, and shows at once when one leaves.

use std::{pin::Pin, sync::Arc};

use http::response::Parts;
use parking_lot::Mutex;
use tokio::{io::AsyncWriteExt, net::TcpStream};

type Conversation = Box<dyn FnOnce(TcpStream) -> Pin<Box<dyn Future<Output = ()> + Send>> + Send>;

/// Put it in a response's extensions. The response's head is sent, and its body is not.
#[derive(Clone)]
pub struct Takeover(Arc<Mutex<Option<Conversation>>>);

impl Takeover {
    pub fn by<F: Future<Output: Send> + Send + 'static>(
        conversation: impl FnOnce(TcpStream) -> F + Send + 'static,
    ) -> Self {
        Self(Arc::new(Mutex::new(Some(Box::new(|socket| {
            Box::pin(async { drop(conversation(socket).await) })
        })))))
    }

    pub(crate) fn begin(mut socket: TcpStream, mut head: Parts) {
        let Some(conversation) =
            head.extensions.remove::<Self>().and_then(|takeover| takeover.0.lock().take())
        else {
            return;
        };
        let mut bytes = format!("HTTP/1.1 {}\r\n", head.status).into_bytes();
        for (name, value) in head.headers.iter().filter(|(name, _)| *name != http::header::CONTENT_LENGTH) {
            bytes.extend([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"].concat());
        }
        bytes.extend(b"\r\n");
        tokio::spawn(async move {
            if socket.write_all(&{ bytes }).await.is_ok() {
                conversation(socket).await;
            }
        });
    }
}
