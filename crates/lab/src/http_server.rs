//! A small HTTP server whose handler may hang up without an answer, as the mailbox and the booking story need.

use std::io;

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full, Limited};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

pub const MAX_BODY_BYTES: usize = 32 * 1024 * 1024;

/// Dropping the future closes every connection.
pub async fn accept<F>(listener: TcpListener, connection: impl Fn(TcpStream) -> F)
where
    F: Future<Output: Send> + Send + 'static,
{
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        _ = stream.set_nodelay(true);
        connections.spawn(connection(stream));
        while connections.try_join_next().is_some() {}
    }
}

/// The handler is dropped if its caller goes away. `None` closes the connection.
pub async fn serve<F>(
    listener: TcpListener,
    handler: impl Fn(Request<Bytes>) -> F + Clone + Send + Sync + 'static,
) where
    F: Future<Output = Option<Response<String>>> + Send + 'static,
{
    let service = service_fn(move |request: Request<Incoming>| {
        let handler = handler.clone();
        async move {
            let (head, body) = request.into_parts();
            let body = Limited::new(body, MAX_BODY_BYTES).collect().await.map_err(io::Error::other)?;
            let answer = handler(Request::from_parts(head, body.to_bytes())).await;
            answer
                .map(|answer| answer.map(Full::<Bytes>::from))
                .ok_or(io::Error::from(io::ErrorKind::ConnectionAborted))
        }
    });
    accept(listener, |stream| http1::Builder::new().serve_connection(TokioIo::new(stream), service.clone()))
        .await;
}
