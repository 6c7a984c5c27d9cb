//! The routes, and who may call them.

mod appends;
mod body;
mod destinations;
mod extract;
mod inspection;
mod openapi;
mod operations;
mod outboxes;
mod problem;
mod projections;
pub(crate) mod reads;
mod replays;
mod routes;
mod stored;
mod streams;
mod webhooks;

use std::{sync::Arc, time::Duration};

use axum::{
    Extension, Router,
    body::Body,
    extract::{Request, State},
    http::{HeaderName, HeaderValue, Method, StatusCode, header},
    middleware::{self, Next},
    response::{IntoResponse, Response},
};
pub(crate) use body::Budget;
use futures_util::{FutureExt, future::Either};
use hyper::{
    body::Incoming,
    service::{Service, service_fn},
};
use hyper_util::service::TowerToHyperService;
use jiff::Timestamp;
use onceward_net::listener::Handler;
use openapi::Access;
pub(crate) use problem::Problem;
use tower_http::cors::{AllowOrigin, CorsLayer};

use crate::{access::Grant, app::App};

pub(crate) type Shared = State<Arc<App>>;

/// The API, and the console as a client of it.
pub(crate) fn handler(app: Arc<App>, admin_token: &str) -> impl Handler + use<> {
    let api = api(app.clone());
    let router =
        onceward_console::router(api.clone(), admin_token, &app.tickets.session_key(admin_token)).merge(api);
    let router = TowerToHyperService::new(router);
    service_fn(move |request: Request<Incoming>| {
        // Webhooks need nothing of the router, and would pay it several allocations each.
        if request.method() == Method::POST && request.uri().path().starts_with("/in/") {
            let answer = webhooks::receive(State(app.clone()), request.map(Body::new));
            Either::Left(answer.map(|answer| Ok(answer.into_response())))
        } else {
            Either::Right(router.call(request))
        }
    })
}

fn api(app: Arc<App>) -> Router {
    let (mut open, mut guarded) = (Router::new(), Router::new());
    for route in routes::all() {
        match route.access {
            Access::Open => open = open.route(route.path, route.handler),
            Access::Scoped => guarded = guarded.route(route.path, route.handler),
            Access::Admin => {
                guarded =
                    guarded.route(route.path, route.handler.route_layer(middleware::from_fn(admin_only)))
            }
        }
    }
    let guarded = guarded
        .method_not_allowed_fallback(wrong_method)
        .fallback(no_route)
        .layer(middleware::from_fn_with_state(app.clone(), identify))
        .layer(cors(app.clone()));
    open.method_not_allowed_fallback(wrong_method).merge(guarded).with_state(app)
}

/// Outside the check of the token, so that a page can read why it was refused.
fn cors(app: Arc<App>) -> CorsLayer {
    let is_listed = move |origin: &HeaderValue, _: &_| {
        app.live.load().cors_origins.iter().any(|listed| listed == "*" || origin == listed)
    };
    CorsLayer::new()
        .allow_origin(AllowOrigin::predicate(is_listed))
        .allow_methods([Method::GET, Method::POST])
        .allow_headers([
            header::AUTHORIZATION,
            header::CACHE_CONTROL,
            header::CONTENT_TYPE,
            HeaderName::from_static("last-event-id"),
        ])
        .expose_headers([header::RETRY_AFTER])
        .max_age(Duration::from_mins(10))
}

/// On loopback too, because people put a tunnel in front of this port.
async fn identify(State(app): Shared, mut request: Request, next: Next) -> Result<Response, Problem> {
    let header =
        request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let secret =
        header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")).map(|(_, secret)| secret.trim());
    let ticket = url::form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes())
        .find(|(name, _)| name == "ticket");
    let refuse = |detail| Problem::new(StatusCode::UNAUTHORIZED, "unauthorized", detail);
    let grant = match (secret, ticket) {
        (Some(secret), _) => app.live.load().tokens.grant(secret).ok_or_else(|| {
            refuse("the token is wrong; the admin token is ONCEWARD_TOKEN, or is in the .token file beside the store, and a ticket goes in ?ticket=")
        }),
        (None, Some(_)) if !request.method().is_safe() => {
            return Err(Problem::new(StatusCode::FORBIDDEN, "forbidden", "a ticket only reads; use a token"));
        }
        (None, Some((_, ticket))) => app.tickets.grant(&ticket, &app.live.load().tokens, Timestamp::now()),
        (None, None) => Err(refuse("this route needs the header Authorization: Bearer TOKEN; webhooks go to /in/SOURCE, which does not")),
    };
    request
        .extensions_mut()
        .insert(grant.map_err(|problem| problem.with_header(header::WWW_AUTHENTICATE, "Bearer"))?);
    Ok(next.run(request).await)
}

async fn admin_only(
    Extension(grant): Extension<Grant>,
    request: Request,
    next: Next,
) -> Result<Response, Problem> {
    grant.must_be_admin()?;
    Ok(next.run(request).await)
}

async fn no_route() -> Problem {
    let detail = "there is no such route; in a stream's name, write a slash as %2F";
    Problem::new(StatusCode::NOT_FOUND, "not_found", detail)
}

async fn wrong_method(method: Method) -> Problem {
    let detail = format!("this route does not take {method}; the Allow header says what it takes");
    Problem::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", detail)
}
