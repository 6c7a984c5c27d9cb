//! The console. It is a client of the API, in the same process, and decides nothing itself.

mod actions;
mod api;
mod chart;
mod pages;
mod remedies;
mod session;
mod text;

use std::sync::Arc;

use aws_lc_rs::hmac;
use axum::{
    Router,
    http::{HeaderValue, header},
    middleware::map_response,
    response::Response,
    routing::{get, post},
};

/// No inline script or style, and no request to anywhere else.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

struct Console {
    api: api::Api,
    session_key: hmac::Key,
}

pub fn router(api: Router, admin_token: &str, session_key: &[u8]) -> Router {
    let console = Console {
        api: api::Api::new(api, admin_token),
        session_key: hmac::Key::new(hmac::HMAC_SHA256, session_key),
    };
    let asset = |kind, text| get(([(header::CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/", get(pages::overview::show))
        .route("/console/events", get(pages::events::list))
        .route("/console/events/{position}", get(pages::event::show))
        .route("/console/events/{position}/body", get(pages::event::download))
        .route("/console/stream", get(pages::stream::show))
        .route("/console/stuck", get(pages::stuck::show))
        .route("/console/destinations", get(pages::destinations::list))
        .route("/console/destinations/{name}", get(pages::destinations::show))
        .route("/console/sources", get(pages::inventory::sources))
        .route("/console/projections", get(pages::inventory::projections))
        .route("/console/act", post(actions::perform))
        .route("/console/login", get(session::form).post(session::log_in))
        .route(
            "/console/console.css",
            asset("text/css; charset=utf-8", include_str!("../assets/console.css")),
        )
        .route(
            "/console/console.js",
            asset("text/javascript; charset=utf-8", include_str!("../assets/console.js")),
        )
        .route("/console/icon.svg", asset("image/svg+xml", include_str!("../assets/icon.svg")))
        .route_layer(map_response(protect))
        .with_state(Arc::new(console))
}

async fn protect(mut response: Response) -> Response {
    let headers = [
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
