//! The routes, and who may call them.

mod appends;
mod body;
mod destinations;
mod extract;
mod openapi;
mod operations;
mod problem;
mod reads;
mod replays;
mod routes;
mod webhooks;

use std::sync::Arc;

use axum::{
    Router,
    extract::{Request, State},
    http::{Method, StatusCode, header},
    middleware::{self, Next},
    response::Response,
};
pub(crate) use body::Budget;
pub(crate) use problem::Problem;
use subtle::ConstantTimeEq;

use crate::app::App;

type Shared = State<Arc<App>>;

pub(crate) fn router(app: Arc<App>) -> Router {
    let (mut open, mut guarded) = (Router::new(), Router::new());
    for route in routes::all() {
        match route.is_open {
            true => open = open.route(route.path, route.handler),
            false => guarded = guarded.route(route.path, route.handler),
        }
    }
    let guarded = guarded
        .method_not_allowed_fallback(wrong_method)
        .fallback(no_route)
        .layer(middleware::from_fn_with_state(app.clone(), require_token));
    open.method_not_allowed_fallback(wrong_method).merge(guarded).with_state(app)
}

/// On loopback too, because people put a tunnel in front of this port.
async fn require_token(State(app): Shared, request: Request, next: Next) -> Result<Response, Problem> {
    let offered =
        request.headers().get(header::AUTHORIZATION).and_then(|value| value.to_str().ok()?.split_once(' '));
    let detail = match offered.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer")) {
        Some((_, token)) if token.trim().as_bytes().ct_eq(app.token.as_bytes()).into() => {
            return Ok(next.run(request).await);
        }
        Some(_) => {
            "the token is wrong; the admin token is ONCEWARD_TOKEN, or is in the .token file beside the store"
        }
        None => {
            "this route needs the header Authorization: Bearer TOKEN; webhooks go to /in/SOURCE, which does not"
        }
    };
    Err(Problem::new(StatusCode::UNAUTHORIZED, "unauthorized", detail)
        .with_header(header::WWW_AUTHENTICATE, "Bearer"))
}

async fn no_route() -> Problem {
    let detail = "there is no such route; in a stream's name, write a slash as %2F";
    Problem::new(StatusCode::NOT_FOUND, "not_found", detail)
}

async fn wrong_method(method: Method) -> Problem {
    let detail = format!("this route does not take {method}; the Allow header says what it takes");
    Problem::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", detail)
}
