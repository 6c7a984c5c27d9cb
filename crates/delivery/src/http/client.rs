//! The connection pool. Each destination has its own, so one that hangs uses up nothing of another's.

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use bytes::Bytes;
use http_body_util::Full;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use rustls::{ClientConfig, ConfigBuilder, RootCertStore, WantsVerifier};
use rustls_platform_verifier::BuilderVerifierExt;

pub(super) type Client = legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

/// Below the 5 s after which Node, Apache and uvicorn close an idle connection, so that no request races that close.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
const MAX_RESPONSE_HEAD_BYTES: usize = 64 << 10;

/// Loaded once, and only if a destination needs it.
static SYSTEM_TRUST: LazyLock<Result<ClientConfig, rustls::Error>> =
    LazyLock::new(|| Ok(tls().with_platform_verifier()?.with_no_client_auth()));

pub(super) fn build(secure: bool) -> Result<Client, String> {
    let trust = match secure {
        true => SYSTEM_TRUST.clone().map_err(|error| {
            format!("the system's certificates cannot be loaded ({error}); install ca-certificates, or set SSL_CERT_FILE")
        })?,
        false => tls().with_root_certificates(RootCertStore::empty()).with_no_client_auth(),
    };
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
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

fn tls() -> ConfigBuilder<ClientConfig, WantsVerifier> {
    ClientConfig::builder_with_provider(Arc::new(rustls::crypto::aws_lc_rs::default_provider()))
        .with_safe_default_protocol_versions()
        .expect("the provider supports the default versions")
}
