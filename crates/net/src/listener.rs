//! Connections: how many, how slow, and how they end.

use std::{
    convert::Infallible,
    error::Error,
    future::{pending, poll_fn},
    io,
    net::SocketAddr,
    pin::Pin,
    sync::Arc,
    task::Poll,
    time::Duration,
};

use http::{Request, Response, StatusCode, response::Parts};
use hyper::{
    body::{Body, Incoming},
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::rt::{TokioIo, TokioTimer};
use jiff::Timestamp;
use onceward_core::Throttle;
use parking_lot::Mutex;
use tokio::{
    io::{AsyncWriteExt, copy, sink},
    net::{TcpListener, TcpSocket, TcpStream},
    sync::Semaphore,
    time::{sleep, timeout},
};
use tokio_util::sync::CancellationToken;

use crate::{PROBLEM_TYPE, Takeover, problem};

const MAX_CONNECTIONS: u32 = 16_384;
const MAX_HEAD_BYTES: usize = 32 << 10;
/// Also how long a connection is kept that is idle, or does not read.
const HEAD_TIME: Duration = Duration::from_secs(30);
const LINGER_TIME: Duration = Duration::from_secs(5);
const DRAIN_TIME: Duration = Duration::from_secs(20);

/// What answers the requests of a connection.
pub trait Handler:
    Service<Request<Incoming>, Response = Response<Self::Body>, Error = Infallible, Future: Send>
    + Clone
    + Send
    + Sync
    + Unpin
    + 'static
{
    type Body: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static;
}

impl<S, B> Handler for S
where
    S: Service<Request<Incoming>, Response = Response<B>, Error = Infallible, Future: Send>
        + Clone
        + Send
        + Sync
        + Unpin
        + 'static,
    B: Body<Data: Send, Error: Into<Box<dyn Error + Send + Sync>>> + Send + 'static,
{
    type Body = B;
}

pub fn bind(address: SocketAddr) -> io::Result<(TcpListener, SocketAddr)> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    // On Windows it would let a second process take the port.
    socket.set_reuseaddr(cfg!(unix))?;
    socket.bind(address)?;
    let address = socket.local_addr()?;
    Ok((socket.listen(4096)?, address))
}

/// Returns once `stopping` is cancelled and the requests under way are answered.
pub async fn serve(listener: TcpListener, handler: impl Handler, stopping: CancellationToken) {
    let (places, complaints) = (Arc::new(Semaphore::new(MAX_CONNECTIONS as usize)), Throttle::new());
    let accept = async {
        while let Ok(place) = places.clone().acquire_owned().await {
            match listener.accept().await {
                Ok((socket, _)) => {
                    let (handler, stopping) = (handler.clone(), stopping.child_token());
                    tokio::spawn(async move {
                        if let Some((socket, head)) = converse(socket, handler, stopping).await {
                            Takeover::begin(socket, head);
                        }
                        drop(place);
                    });
                }
                // Out of file descriptors, as a rule. The connection waits in the backlog until one is free.
                Err(error) => {
                    complaints.admit(
                        Timestamp::now(),
                        |omitted| tracing::warn!(%error, omitted, "cannot accept a connection"),
                    );
                    sleep(Duration::from_millis(50)).await;
                }
            }
        }
    };
    stopping.run_until_cancelled(accept).await;
    drop(listener);
    _ = timeout(DRAIN_TIME, places.acquire_many(MAX_CONNECTIONS)).await;
}

/// Gives the socket back if an answer takes it over.
async fn converse(
    socket: TcpStream,
    handler: impl Handler,
    stopping: CancellationToken,
) -> Option<(TcpStream, Parts)> {
    _ = socket.set_nodelay(true);
    // A client that takes none of its answer would hold that answer, and its place, for good.
    #[cfg(target_os = "linux")]
    let _ = socket2::SockRef::from(&socket).set_tcp_user_timeout(Some(HEAD_TIME));
    let taken = Mutex::new(None);
    let service = service_fn(|request| {
        let (answer, taken) = (handler.call(request), &taken);
        async move {
            let Ok(answer) = answer.await;
            if answer.extensions().get::<Takeover>().is_none() {
                return Ok::<_, Infallible>(answer);
            }
            *taken.lock() = Some(answer.into_parts().0);
            pending().await
        }
    });
    let mut connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIME)
        .max_buf_size(MAX_HEAD_BYTES)
        // A request runs to its end even if its sender leaves, so its bytes stay counted for as long as they are held.
        .half_close(true)
        .serve_connection(TokioIo::new(socket), service);
    let talk = poll_fn(|context| match Pin::new(&mut connection).poll(context) {
        Poll::Pending if taken.lock().is_some() => Poll::Ready(Ok(())),
        poll => poll,
    });
    let Some(ended) = stopping.run_until_cancelled(talk).await else {
        Pin::new(&mut connection).graceful_shutdown();
        poll_fn(|context| {
            if Pin::new(&mut connection).poll(context).is_ready() || taken.lock().is_some() {
                Poll::Ready(())
            } else {
                Poll::Pending
            }
        })
        .await;
        return None;
    };

    let parts = connection.into_parts();
    if let Some(head) = taken.lock().take() {
        return Some((parts.io.into_inner(), head));
    }
    let head_was_slow = ended.is_err_and(|error| error.is_timeout()) && !parts.read_buf.is_empty();
    let mut socket = parts.io.into_inner();
    // Closing on unread bytes resets the connection, and a sender that is still writing would never see its refusal.
    let linger = async {
        if head_was_slow {
            socket.write_all(&slow_head_response()).await?;
        }
        socket.shutdown().await?;
        copy(&mut socket, &mut sink()).await
    };
    stopping.run_until_cancelled(timeout(LINGER_TIME, linger)).await;
    None
}

/// Written straight to the socket, as there is no request yet to answer.
fn slow_head_response() -> Vec<u8> {
    let detail =
        format!("the headers did not arrive within {} s; send the request again", HEAD_TIME.as_secs());
    let body = problem(StatusCode::REQUEST_TIMEOUT, "too_slow", &detail).to_string();
    let head = format!("content-type: {PROBLEM_TYPE}\r\ncontent-length: {}\r\nconnection: close", body.len());
    format!("HTTP/1.1 408 Request Timeout\r\n{head}\r\n\r\n{body}").into_bytes()
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn headers_that_never_end_get_an_answer() {
        let (listener, address) = bind(([127, 0, 0, 1], 0).into()).unwrap();
        let mut sender = TcpStream::connect(address).await.unwrap();
        sender.write_all(b"POST /in/shop HTTP/1.1\r\nhost: ").await.unwrap();
        let (socket, _) = listener.accept().await.unwrap();
        socket.readable().await.unwrap();
        converse(socket, service_fn(async |_| Ok(Response::new(String::new()))), CancellationToken::new())
            .await;

        let mut answer = String::new();
        sender.read_to_string(&mut answer).await.unwrap();
        assert!(answer.starts_with("HTTP/1.1 408") && answer.contains("too_slow"), "{answer}");
    }
}
