//! The mailbox over HTTP: any mail, payment or chat API, and the provider's own API for calls back.

use std::sync::Arc;

use bytes::Bytes;
use http::{Method, Request, Response, StatusCode, header};
use onceward_core::Pattern;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use tokio::net::TcpListener;

use super::{Answer, Mailbox, Message};
use crate::{http_server, identity::Identity, template::Template};

/// Spelled as Stripe and Resend, Mercado Pago, and PayPal do.
const IDEMPOTENCY_HEADERS: [&str; 4] =
    ["idempotency-key", "x-idempotency-key", "paypal-request-id", "message-id"];

/// A `[[mailbox.replies]]` entry.
pub struct Reply {
    pub method: Option<Method>,
    pub path: Pattern,
    pub status: StatusCode,
    pub body: ReplyBody,
    pub is_message: bool,
}

pub struct ReplyBody {
    pub text: Template,
    /// Answer with only this part of it.
    pub pointer: Option<String>,
}

pub async fn serve(listener: TcpListener, mailbox: Mailbox, replies: Arc<[Reply]>) {
    http_server::serve(listener, move |request| answer(request, mailbox.clone(), replies.clone())).await;
}

async fn answer(
    request: Request<Bytes>,
    mailbox: Mailbox,
    replies: Arc<[Reply]>,
) -> Option<Response<String>> {
    let reply = replies.iter().find(|reply| reply.matches(&request));
    let content = format!("{}\n{}", request.uri(), String::from_utf8_lossy(request.body()));
    let headers = request.headers().values().map(|value| String::from_utf8_lossy(value.as_bytes()));
    let text = headers.fold(percent_decode_str(&content).decode_utf8_lossy().into_owned(), |text, value| {
        text + "\n" + &value
    });
    // A call that names no trial still needs its placeholders filled.
    let identity =
        mailbox.mentioned_in(&text).pop().map_or_else(|| Identity::fresh(0), |(_, identity)| identity);
    let answer = if request.method().is_safe() || reply.is_some_and(|reply| !reply.is_message) {
        Answer::Accepted
    } else {
        let key = IDEMPOTENCY_HEADERS
            .iter()
            .find_map(|&name| request.headers().get(name))
            .filter(|key| !key.is_empty());
        let idempotency_key =
            key.map(|key| format!("{} {}", request.uri().path(), String::from_utf8_lossy(key.as_bytes())));
        mailbox.offer(Message { text, content, idempotency_key }).await
    };
    let (status, body) = match (answer, reply) {
        (Answer::Cut, _) => return None,
        (Answer::Failed, _) => {
            (StatusCode::SERVICE_UNAVAILABLE, r#"{"error":{"message":"the lab made this call fail"}}"#.into())
        }
        (Answer::Accepted, Some(reply)) => (reply.status, reply.body.render(&identity)),
        (Answer::Accepted, None) => (StatusCode::OK, "{}".into()),
    };
    Response::builder().status(status).header(header::CONTENT_TYPE, "application/json").body(body).ok()
}

impl Reply {
    fn matches(&self, request: &Request<Bytes>) -> bool {
        let targets = [request.uri().path().to_owned(), request.uri().to_string()];
        self.method.as_ref().is_none_or(|method| method == request.method())
            && targets.iter().any(|target| self.path.matches(target))
    }
}

impl ReplyBody {
    /// Empty when the pointer leads nowhere.
    pub fn render(&self, identity: &Identity) -> String {
        let text = self.text.render(identity);
        let Some(pointer) = &self.pointer else { return text };
        let json = serde_json::from_str::<Value>(&text).unwrap_or_default();
        json.pointer(pointer).map(Value::to_string).unwrap_or_default()
    }
}
