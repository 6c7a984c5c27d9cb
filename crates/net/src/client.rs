//! The connection pool. Each destination and guard has its own, so one that hangs uses up nothing of another's.

use std::{
    error::Error,
    io, iter,
    sync::{Arc, LazyLock},
    time::Duration,
};

use hyper::body::Body;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier};
use rustls_platform_verifier::BuilderVerifierExt;

pub type Client<B> = legacy::Client<HttpsConnector<HttpConnector>, B>;

/// Below the 5 s after which Node, Apache and uvicorn close an idle connection, so that no request races that close.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const MAX_RESPONSE_HEAD_BYTES: usize = 64 << 10;

/// Loaded once, and only if something needs it.
static SYSTEM_TRUST: LazyLock<Result<ClientConfig, rustls::Error>> =
    LazyLock::new(|| Ok(tls().with_platform_verifier()?.with_no_client_auth()));

pub fn build<B: Body<Data: Send> + Send>(secure: bool) -> Result<Client<B>, String> {
    let trust = match secure {
        true => SYSTEM_TRUST.clone().map_err(|error| {
            format!("the system's certificates cannot be loaded ({error}); install ca-certificates, or set SSL_CERT_FILE")
        })?,
        false => tls().with_root_certificates(RootCertStore::empty()).with_no_client_auth(),
    };
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    // A request that was given up halfway keeps its connection for as long as the peer reads nothing.
    #[cfg(target_os = "linux")]
    tcp.set_tcp_user_timeout(Some(Duration::from_mins(2)));
    let connector = HttpsConnectorBuilder::new()
        .with_tls_config(trust)
        .https_or_http()
        .enable_http1()
        .wrap_connector(tcp);
    Ok(legacy::Client::builder(TokioExecutor::new())
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_TIMEOUT)
        .http1_max_buf_size(MAX_RESPONSE_HEAD_BYTES)
        .build(connector))
}

/// The innermost error says what happened; the outer ones only say where.
pub fn explain(error: &legacy::Error) -> String {
    let innermost =
        iter::successors(Some(error as &dyn Error), |&error| error.source()).last().unwrap_or(error);
    match innermost.downcast_ref::<io::Error>().map(io::Error::kind) {
        Some(io::ErrorKind::ConnectionRefused) => "connection refused: nothing listens there".to_owned(),
        _ if error.is_connect() => format!("cannot connect: {innermost}"),
        _ => format!("no usable answer: {innermost}"),
    }
}

fn tls() -> ConfigBuilder<ClientConfig, WantsVerifier> {
    ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .expect("the provider supports the default versions")
}
