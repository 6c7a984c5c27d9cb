//! `[alerts]`: signed messages for whoever is on call. They do not pass through the log, since its disk may be the news.

use std::{path::Path, sync::Arc, time::Duration};

use axum::http::HeaderMap;
use base64::{Engine, engine::general_purpose::STANDARD};
use jiff::Timestamp;
use onceward_config::{ConfigError, File, List, Spanned, Text, parse_http_url};
use onceward_core::{Content, Event, scheduler::Reply};
use onceward_delivery::{Envelope, Target};
use onceward_signature::{Keys, Scheme};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::{sync::mpsc, time::sleep};
use url::Url;
use uuid::Uuid;

use crate::{app::App, token};

const TIMEOUT: Duration = Duration::from_secs(10);
const RETRY_SECONDS: [u64; 6] = [1, 2, 10, 30, 60, 120];
const DEFAULT_WAITING: Duration = Duration::from_mins(15);
const DEFAULT_FREE_MEGABYTES: u64 = 1024;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct AlertsConfig {
    url: Text,
    secrets: Option<Spanned<List>>,
    waiting: Option<Text>,
    free_megabytes: Option<Spanned<u64>>,
}

pub struct AlertSettings {
    pub url: Url,
    /// Empty if one is to be generated.
    secrets: Vec<String>,
    waiting: Duration,
    free_bytes: u64,
}

pub(crate) struct Alerts {
    target: Target,
    /// What has waited for longer is worth an alert.
    pub waiting: Duration,
    /// So is less free space than this.
    pub free_bytes: u64,
}

impl AlertsConfig {
    pub fn build(&self, file: &File) -> Result<AlertSettings, ConfigError> {
        let secrets = self.secrets.as_ref().map(|list| {
            let secrets = file.resolve_all(list)?;
            file.check(list, |_| Keys::for_signing(Scheme::STANDARD, &secrets)).map(|_| secrets)
        });
        Ok(AlertSettings {
            url: file.check(&self.url, |text| parse_http_url(&file.resolve(text)?))?,
            secrets: secrets.transpose()?.unwrap_or_default(),
            waiting: file.duration(self.waiting.as_ref(), DEFAULT_WAITING)?,
            free_bytes: file.number(self.free_megabytes.as_ref(), 0..=1 << 40, DEFAULT_FREE_MEGABYTES)? << 20,
        })
    }
}

impl AlertSettings {
    pub(crate) fn start(mut self, secret_file: &Path) -> Result<Alerts, String> {
        if self.secrets.is_empty() {
            let generate = || {
                format!(
                    "whsec_{}",
                    STANDARD.encode([*Uuid::new_v4().as_bytes(), *Uuid::new_v4().as_bytes()].concat())
                )
            };
            self.secrets
                .push(token::read_or_generate(secret_file, generate).map_err(|error| error.to_string())?);
            tracing::info!(secret_in = %secret_file.display(), "signing alerts");
        }
        let keys = Keys::for_signing(Scheme::STANDARD, &self.secrets).map_err(|error| error.to_string())?;
        let target = Target::http(self.url, HeaderMap::new(), keys, &self.secrets, TIMEOUT)?;
        Ok(Alerts { target, waiting: self.waiting, free_bytes: self.free_bytes })
    }
}

/// `text` is for people, and is where chat services look for it.
pub(crate) fn message(kind: &str, text: &str, data: Value) -> Event {
    // A cause quotes a receiver's answer, which must not be able to summon a chat channel or forge a link.
    let text = text.replace('<', "‹").replace('>', "›").replace('@', "＠");
    let time = Timestamp::now();
    let body = json!({"type": kind, "timestamp": time, "text": format!("Onceward: {text}"), "data": data});
    let mut content = Content::new(Uuid::new_v4().to_string(), kind, body.to_string());
    content.headers.push("content-type", b"application/json");
    Event { position: 0, source: "onceward".into(), stream: "alerts".into(), seq: 0, time, content }
}

/// One at a time, so that "closed" never overtakes "opened".
pub(crate) async fn send_all(app: Arc<App>, mut queue: mpsc::Receiver<Event>) {
    while let Some(alert) = queue.recv().await {
        for (attempt, wait) in (1..).zip(RETRY_SECONDS.map(Some).into_iter().chain([None])) {
            let Some(alerts) = app.live.load().alerts.clone() else { break };
            let cause = match alerts.target.send(&alert, &Envelope { attempt, ..Envelope::FIRST }).await.reply
            {
                Reply::Accepted => break,
                Reply::Failed { cause, .. } | Reply::Gone { cause } => cause,
            };
            let next = if wait.is_some() { "trying again" } else { "given up" };
            tracing::warn!(alert = alert.content.kind, attempt, cause, "an alert was not delivered: {next}");
            sleep(Duration::from_secs(wait.unwrap_or(0))).await;
        }
    }
}
