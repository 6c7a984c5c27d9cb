//! Questions and orders for a destination, a projection or an outbox, whichever node runs it.

mod perform;

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use onceward_core::{Duty, Position, wire::ReplayOrder};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::{app::App, breakers::Force, http::Problem};

/// An order waits out a takeover. A view of all duties waits only for a handover, and says what is missing.
const ORDER_PATIENCE: Duration = Duration::from_secs(10);
const VIEW_PATIENCE: Duration = Duration::from_millis(1500);

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Request {
    Status,
    /// At most this many rows, of one stream or of all.
    Stuck(usize, Option<String>),
    Breaker(Option<Force>),
    /// Of one stream, or of all.
    Retry(Option<String>),
    /// The same, and the mark of the event that is meant.
    Skip(Option<String>, Option<String>),
    DropQuotes,
    Pause,
    Resume,
    Replay(ReplayOrder),
    Replays,
    CancelReplay(Arc<str>),
    Rebuild,
    SkipEvent(Option<Position>),
    DropSlot,
}

/// Which duties a view takes in.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Reach {
    /// This node's own, so that no two nodes raise the same alert.
    Node,
    Cluster,
}

pub(crate) async fn ask<T: DeserializeOwned>(
    app: &App,
    duty: Duty<'_>,
    request: Request,
) -> Result<T, Problem> {
    let unattended = || {
        Problem::unavailable(
            "unattended",
            format!("no node is doing the {duty} just now, and nothing was changed; try again"),
        )
    };
    ask_within(app, duty, &request, ORDER_PATIENCE).await?.ok_or_else(unattended)
}

/// The answers of those that give one, and the duties that do not.
pub(crate) async fn ask_each<'a, T: DeserializeOwned>(
    app: &App,
    duties: impl Iterator<Item = Duty<'a>>,
    request: Request,
    reach: Reach,
) -> (Vec<T>, Vec<Duty<'a>>) {
    let duties = Vec::from_iter(duties.filter(|duty| reach == Reach::Cluster || app.store.attends(duty)));
    let (mut answers, mut silent) = (Vec::new(), Vec::new());
    for (answer, duty) in join_all(duties.iter().map(|&duty| ask_within(app, duty, &request, VIEW_PATIENCE)))
        .await
        .into_iter()
        .zip(duties)
    {
        match answer {
            Ok(Some(answer)) => answers.push(answer),
            _ => silent.push(duty),
        }
    }
    (answers, silent)
}

async fn ask_within<T: DeserializeOwned>(
    app: &App,
    duty: Duty<'_>,
    request: &Request,
    patience: Duration,
) -> Result<Option<T>, Problem> {
    let deadline = Instant::now() + patience;
    let garbled = |_| {
        Problem::unavailable(
            "unattended",
            format!("the node that does the {duty} runs another release; ask that node"),
        )
    };
    loop {
        let answer =
            match app.store.cluster().filter(|cluster| {
                !cluster.holds(&duty) && app.live.load().duties().any(|known| known == duty)
            }) {
                None => Some(perform::here(app, duty, request.clone()).await),
                Some(cluster) => {
                    let answer = cluster.call(&duty, &serde_json::json!((duty, request)).to_string()).await?;
                    let answer = answer
                        .map(|json| serde_json::from_str::<Result<Value, Value>>(&json))
                        .transpose()
                        .map_err(garbled)?;
                    answer.map(|answer| answer.map_err(Problem::from_json))
                }
            };
        match answer {
            Some(Err(problem)) if problem.is_stopping() && app.store.cluster().is_some() => {}
            Some(answer) => return serde_json::from_value(answer?).map(Some).map_err(garbled),
            None => {}
        }
        if Instant::now() > deadline {
            return Ok(None);
        }
        sleep(Duration::from_millis(50)).await;
    }
}

/// Runs until the server stops.
pub(crate) async fn answer_calls(app: Arc<App>) {
    let Some(cluster) = app.store.cluster() else { return };
    while let Some(call) = app.stopping.run_until_cancelled(cluster.next_call()).await {
        let app = app.clone();
        tokio::spawn(async move {
            let answer = match serde_json::from_str(&call.request) {
                Ok((duty, request)) if app.store.attends(&duty) => perform::here(&app, duty, request).await,
                _ => Err(onceward_delivery::Stopped.into()),
            };
            call.answer(&serde_json::json!(answer.map_err(Problem::into_json)).to_string()).await;
        });
    }
}
