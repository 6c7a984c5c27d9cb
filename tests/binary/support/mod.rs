//! What the tests share.

mod folder;
mod gateway;
mod handler;
mod reader;

use std::time::Duration;

pub use folder::{Folder, Printed};
pub use gateway::{Answer, Gateway, sign};
pub use handler::{Delivery, Dial, Handler, closed_port};
pub use reader::Reader;
use serde_json::{Value, json};

/// Well formed for every scheme.
pub const SECRET: &str = "whsec_c2VjcmV0LWZvci10aGUtdGVzdHMtb25seQ==";
pub const TOKEN: &str = "token-for-the-tests";

pub const SHOP: &str = r#"
[sources.shop]
scheme = "stripe"
secrets = ["env:ONCEWARD_SECRET"]
"#;

/// A destination for `shop` and `api`, with `more` settings.
pub fn destination(name: &str, url: &str, more: &str) -> String {
    format!(
        "[destinations.{name}]\nurl = '{url}'\nsources = ['shop', 'api']\nsecrets = ['env:ONCEWARD_SECRET']\n{more}\n"
    )
}

pub fn order_event(id: &str, order: &str, kind: &str) -> Value {
    json!({"id": id, "type": kind, "data": {"object": {"id": order}}})
}

/// Only a broken test waits this long.
pub async fn in_time<T>(what: &str, future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future)
        .await
        .unwrap_or_else(|_| panic!("gave up waiting for {what}"))
}

/// For what another process does, and announces to nobody.
pub async fn eventually<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let mut ticks = tokio::time::interval(Duration::from_millis(10));
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    in_time(what, async {
        loop {
            ticks.tick().await;
            if let Some(found) = look().await {
                return found;
            }
        }
    })
    .await
}

/// Runs a script of `tests/sdks`.
pub fn node(script: &str, arguments: &[&str]) -> tokio::process::Command {
    let mut command = tokio::process::Command::new("node");
    command.arg(format!("{}/tests/sdks/{script}", env!("CARGO_MANIFEST_DIR"))).args(arguments);
    command.env("ONCEWARD_TOKEN", TOKEN).kill_on_drop(true);
    command
}
