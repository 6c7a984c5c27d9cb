//! A schema fuzzer, let loose on the gateway's own description of itself.

use tokio::process::Command;

use crate::support::{Gateway, Handler, Printed, TOKEN};

#[tokio::test]
async fn no_request_that_schemathesis_makes_gets_a_server_error_or_an_undescribed_answer() {
    let handler = Handler::accepting().await;
    let gateway = Gateway::to(&handler.url, "").await;
    gateway.append("a", "one two").await;
    let mut fuzzer = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.venv/bin/schemathesis"));
    fuzzer.current_dir(gateway.folder.path("")).env("NO_PROXY", "127.0.0.1").kill_on_drop(true);
    fuzzer.args([
        "run",
        &format!("{}/openapi.json", gateway.url),
        "--header",
        &format!("Authorization: Bearer {TOKEN}"),
    ]);
    fuzzer.args([
        "--checks=not_a_server_error,response_schema_conformance",
        "--phases=fuzzing",
        "--seed=1",
        "--max-examples=25",
    ]);
    Printed::at_length(&mut fuzzer).await.says(0, "passed");
}
