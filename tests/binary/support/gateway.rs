//! A running `onceward serve`.

use std::process::{ExitStatus, Stdio};

use http::HeaderMap;
use onceward_signature::{Keys, Message, Scheme};
use reqwest::{Client, RequestBuilder};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    sync::watch,
};

use super::{Folder, Printed, SECRET, SHOP, TOKEN, destination, eventually, in_time, order_event};

pub struct Gateway {
    pub url: String,
    pub folder: Folder,
    pub http: Client,
    process: Child,
    log: watch::Receiver<Vec<String>>,
}

#[derive(Debug)]
pub struct Answer {
    pub status: u16,
    pub headers: HeaderMap,
    pub text: String,
    pub json: Value,
}

impl Answer {
    pub async fn to(request: RequestBuilder) -> Self {
        Self::try_to(request).await.unwrap()
    }

    pub async fn try_to(request: RequestBuilder) -> reqwest::Result<Self> {
        let response = in_time("an answer", request.send()).await?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let text = response.text().await?;
        Ok(Self { status, headers, json: serde_json::from_str(&text).unwrap_or_default(), text })
    }

    #[track_caller]
    pub fn ok(self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text);
        self.json
    }

    #[track_caller]
    pub fn problem(self, status: u16, code: &str) -> Value {
        assert_eq!((self.status, self.json["code"].as_str()), (status, Some(code)), "{}", self.text);
        assert_eq!(self.headers["content-type"], "application/problem+json");
        self.json
    }
}

pub fn sign(scheme: &str, secret: &str, message: &Message) -> HeaderMap {
    let mut headers =
        HeaderMap::from_iter([(http::header::CONTENT_TYPE, "application/json".parse().unwrap())]);
    Keys::new(Scheme::named(scheme).unwrap(), [secret]).unwrap().sign(message, &mut headers);
    headers
}

impl Gateway {
    pub async fn start(config: &str) -> Self {
        Self::start_in(&Folder::with_config(config)).await
    }

    /// With the source `shop` and the destination `app`.
    pub async fn to(url: &str, settings: &str) -> Self {
        Self::start(&format!("{SHOP}{}", destination("app", url, settings))).await
    }

    pub async fn start_in(folder: &Folder) -> Self {
        Self::spawn(folder, &mut Self::command(folder)).await
    }

    /// Ends it, and starts it again on the same port.
    pub async fn restart(self, signal: Signal) -> Self {
        let address = self.url.replace("http://", "");
        let folder = self.end(signal).await;
        Self::spawn(&folder, &mut folder.command(&["serve", "--listen", &address])).await
    }

    /// On a port that is still free after a restart.
    pub async fn restartable(config: &str) -> Self {
        let (folder, address) =
            (Folder::with_config(config), format!("127.0.0.1:{}", onceward_testkit::free_port()));
        Self::spawn(&folder, &mut folder.command(&["serve", "--listen", &address])).await
    }

    pub fn command(folder: &Folder) -> Command {
        folder.command(&["serve", "--listen", "127.0.0.1:0"])
    }

    pub async fn spawn(folder: &Folder, command: &mut Command) -> Self {
        Self::try_spawn(folder, command).await.unwrap()
    }

    /// Gives what it said, if it ends before it listens.
    pub async fn try_spawn(folder: &Folder, command: &mut Command) -> Result<Self, String> {
        let mut process = command.env("ONCEWARD_LOG_FORMAT", "json").stderr(Stdio::piped()).spawn().unwrap();
        let (mut lines, (logged, log)) =
            (BufReader::new(process.stderr.take().unwrap()).lines(), watch::channel(Vec::new()));
        tokio::spawn(async move {
            while let Ok(Some(line)) = lines.next_line().await {
                eprintln!("{line}");
                logged.send_modify(|log| log.push(line));
            }
        });
        let http = Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let mut gateway = Self { url: String::new(), folder: folder.clone(), http, process, log };
        let has_begun = |lines: &Vec<String>| lines.iter().any(|line| line.contains("listening"));
        if in_time("the start", gateway.log.wait_for(has_begun)).await.is_err() {
            return Err(gateway.log());
        }
        gateway.url = gateway.logged("listening", 1).await["url"].as_str().unwrap().to_owned();
        if crate::ON_POSTGRES {
            // A killed node's duties are its own until its lease lapses.
            eventually("its duties", async || {
                (gateway.get("/v1/status").await.json["unattended"][0].is_null()).then_some(())
            })
            .await;
        }
        Ok(gateway)
    }

    /// Waits for the `nth` line of the log that holds `text`.
    pub async fn logged(&self, text: &str, nth: usize) -> Value {
        serde_json::from_str(&self.logged_line(text, nth).await).unwrap()
    }

    pub async fn logged_line(&self, text: &str, nth: usize) -> String {
        let find = |lines: &[String]| lines.iter().filter(|line| line.contains(text)).nth(nth - 1).cloned();
        let mut log = self.log.clone();
        let lines =
            in_time(text, log.wait_for(|lines| find(lines).is_some())).await.expect("the gateway ended");
        find(&lines).unwrap()
    }

    pub async fn reload(&self, config: &str) {
        let before = self.log().matches("reloaded").count();
        self.folder.write("onceward.toml", config);
        self.signal(Signal::HUP);
        assert_eq!(self.logged("reloaded", before + 1).await["message"], "reloaded");
    }

    pub fn log(&self) -> String {
        self.log.borrow().join("\n")
    }

    pub fn pid(&self) -> Pid {
        Pid::from_raw(self.process.id().unwrap().cast_signed()).unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(self.pid(), signal).unwrap();
    }

    pub async fn wait(&mut self) -> ExitStatus {
        self.process.wait().await.unwrap()
    }

    pub async fn ended(mut self) -> ExitStatus {
        in_time("the gateway's end", self.wait()).await
    }

    /// Ends it with `signal`, and gives its folder for the next start.
    pub async fn end(self, signal: Signal) -> Folder {
        let folder = self.folder.clone();
        self.signal(signal);
        assert_eq!(self.ended().await.success(), signal != Signal::KILL);
        folder
    }

    pub fn webhook(
        &self,
        source: &str,
        headers: HeaderMap,
        body: impl Into<reqwest::Body>,
    ) -> RequestBuilder {
        self.http.post(format!("{}/in/{source}", self.url)).headers(headers).body(body)
    }

    /// To the source `shop`, rightly signed.
    pub fn shop_request(&self, body: impl Into<Vec<u8>>) -> RequestBuilder {
        let (body, timestamp) = (body.into(), jiff::Timestamp::now().as_second());
        self.webhook(
            "shop",
            sign("stripe", SECRET, &Message { id: "", kind: "", timestamp, body: &body }),
            body,
        )
    }

    pub async fn order(&self, id: &str, order: &str, kind: &str) -> Value {
        Answer::to(self.shop_request(order_event(id, order, kind).to_string())).await.ok()
    }

    pub async fn get(&self, path: &str) -> Answer {
        Answer::to(self.http.get(format!("{}{path}", self.url)).bearer_auth(TOKEN)).await
    }

    pub async fn post(&self, path: &str, body: impl ToString) -> Answer {
        Answer::to(self.http.post(format!("{}{path}", self.url)).bearer_auth(TOKEN).body(body.to_string()))
            .await
    }

    /// Each word of `types` is an event: `end` is terminal, and `snapshot` is one.
    pub async fn append(&self, stream: &str, types: &str) {
        let event = |kind| json!({"id": fastrand::u64(..), "type": kind, "terminal": kind == "end", "snapshot": kind == "snapshot"});
        self.post(
            &format!("/v1/streams/{stream}/events"),
            Value::from_iter(types.split_whitespace().map(event)),
        )
        .await
        .ok();
    }

    pub async fn ticket(&self, streams: &str, ttl: &str) -> String {
        self.post("/v1/tickets", json!({"read": [streams], "ttl": ttl})).await.ok()["ticket"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    pub fn sse(&self, path: &str) -> RequestBuilder {
        self.http.get(format!("{}{path}", self.url)).header("accept", "text/event-stream")
    }

    /// Runs a command against this gateway.
    pub async fn run(&self, arguments: &[&str]) -> Printed {
        Printed::by(self.folder.command(arguments).env("ONCEWARD_URL", &self.url)).await
    }

    /// Waits until the event's trace has `count` entries.
    pub async fn trace(&self, event_id: &str, count: usize) -> Vec<Value> {
        let look = async || self.list(&format!("/v1/attempts?event_id={event_id}"), "attempts").await;
        eventually("the trace", async || Some(look().await).filter(|entries| entries.len() >= count)).await
    }

    /// Waits until something of this kind is stuck.
    pub async fn stuck(&self, kind: &str) -> Value {
        eventually(kind, async || {
            self.list("/v1/stuck", "stuck").await.into_iter().find(|row| row["kind"] == kind)
        })
        .await
    }

    /// Waits until the only breaker is in this state.
    pub async fn breaker(&self, state: &str) -> Value {
        eventually(state, async || {
            self.list("/v1/breakers", "breakers").await.pop().filter(|it| it["state"] == state)
        })
        .await
    }

    /// Waits until every destination has been sent all that it is owed.
    pub async fn settled(&self) {
        let is_done = |it: &Value| ["lag", "retrying", "exhausted"].iter().all(|count| it[count] == 0);
        eventually("deliveries", async || {
            self.list("/v1/status", "destinations").await.iter().all(is_done).then_some(())
        })
        .await;
    }

    pub async fn list(&self, path: &str, member: &str) -> Vec<Value> {
        self.get(path).await.ok()[member].as_array().unwrap().clone()
    }

    pub async fn whole_log(&self) -> Vec<Value> {
        let mut events = Vec::new();
        loop {
            let page = self.list(&format!("/v1/events?limit=1000&after={}", events.len()), "events").await;
            if page.is_empty() {
                return events;
            }
            events.extend(page);
        }
    }
}
