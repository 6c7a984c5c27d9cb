//! `onceward tail`

use std::{collections::VecDeque, time::Duration};

use anyhow::Result;
use onceward_core::{
    Position,
    wire::{ReadEvent, ReadPage, Status},
};
use reqwest::Method;
use serde_json::value::RawValue;

use crate::{
    client::{Client, Pruned, Remote, Unreachable},
    output::{FAINT, printable, say},
};

type Page = ReadPage<Box<RawValue>>;

/// With a filter, the latest events are looked for among this many.
const LOOK_BACK: u64 = 100_000;

#[derive(clap::Args)]
pub struct Tail {
    /// Only this stream. --after is then a seq
    #[arg(long, conflicts_with_all = ["source", "kind", "stream_prefix"])]
    stream: Option<String>,
    /// Only these sources, separated by commas
    #[arg(long)]
    source: Option<String>,
    /// Only these types, separated by commas; * stands for anything
    #[arg(long = "type", value_name = "TYPE")]
    kind: Option<String>,
    /// Only streams whose names start with this
    #[arg(long, value_name = "PREFIX")]
    stream_prefix: Option<String>,
    /// Start after this position; 0 is the beginning
    #[arg(long, value_name = "POSITION", conflicts_with = "lines")]
    after: Option<Position>,
    /// Start with this many of the latest events
    #[arg(long, short = 'n', value_name = "COUNT", default_value = "10")]
    lines: u64,
    /// Stop at the end of the log
    #[arg(long)]
    no_follow: bool,
    #[command(flatten)]
    remote: Remote,
}

impl Tail {
    pub async fn run(self) -> Result<()> {
        let client = self.remote.connect()?;
        let mut page = match self.after {
            Some(after) => self.read(&client, after, None, false).await?,
            None => self.latest(&client).await?,
        };
        loop {
            page.events.iter().try_for_each(|event| self.print(event))?;
            if page.closed || (self.no_follow && !page.more) {
                return Ok(());
            }
            page = self.read_on(&client, &page).await?;
        }
    }

    /// The last `lines` events, as a page that ends where the log does.
    async fn latest(&self, client: &Client) -> Result<Page> {
        let after = match &self.stream {
            // A stream with no events yet has no head, and any other refusal comes again with the read.
            Some(stream) => {
                let head: Result<serde_json::Value> =
                    client.call(client.request(Method::GET, &["streams", stream])).await;
                head.ok().and_then(|head| head["seq"].as_u64()).unwrap_or(0).saturating_sub(self.lines)
            }
            None => {
                let is_filtered =
                    self.source.is_some() || self.kind.is_some() || self.stream_prefix.is_some();
                let status: Status = client.call(client.request(Method::GET, &["status"])).await?;
                status.position.saturating_sub(if is_filtered {
                    LOOK_BACK.max(self.lines)
                } else {
                    self.lines
                })
            }
        };
        let mut page = self.read(client, after, None, false).await?;
        let mut latest = VecDeque::new();
        loop {
            latest.extend(page.events.drain(..));
            latest.drain(..latest.len().saturating_sub(self.lines.try_into().unwrap_or(usize::MAX)));
            if !page.more {
                return Ok(Page { events: latest.into(), ..page });
            }
            page = self.read(client, page.next, Some(&page.epoch), false).await?;
        }
    }

    /// Waits out a restart of the gateway.
    async fn read_on(&self, client: &Client, last: &Page) -> Result<Page> {
        let mut reported = false;
        loop {
            match self.read(client, last.next, Some(&last.epoch), !self.no_follow).await {
                Err(error) if error.is::<Unreachable>() && !self.no_follow => {
                    if !std::mem::replace(&mut reported, true) {
                        anstream::eprintln!("{FAINT}waiting for the gateway to come back{FAINT:#}");
                    }
                    tokio::time::sleep(Duration::from_millis(500)).await;
                }
                page => return page,
            }
        }
    }

    async fn read(&self, client: &Client, mut after: u64, epoch: Option<&str>, wait: bool) -> Result<Page> {
        let request = match &self.stream {
            Some(stream) => client.request(Method::GET, &["streams", stream, "events"]),
            None => client.request(Method::GET, &["events"]),
        };
        let optional = [
            ("source", self.source.as_deref()),
            ("type", self.kind.as_deref()),
            ("stream_prefix", self.stream_prefix.as_deref()),
            ("epoch", epoch),
            ("wait", wait.then_some("30s")),
        ];
        loop {
            let request =
                request.try_clone().expect("it has no body").query(&[("after", after), ("limit", 1000)]);
            match client.call(request.query(&optional)).await.map_err(anyhow::Error::downcast) {
                Err(Ok(Pruned { after: through, .. })) => after = through,
                Err(Err(error)) => return Err(error),
                Ok(page) => return Ok(page),
            }
            anstream::eprintln!("{FAINT}passing over pruned events, up to {after}{FAINT:#}");
        }
    }

    fn print(&self, json: &RawValue) -> Result<()> {
        if self.remote.json {
            // A body keeps its own line breaks, and in JSON those are only ever spacing.
            return Ok(say!("{}", json.get().replace(['\r', '\n'], ""))?);
        }
        let ReadEvent { position, time, stream, seq, kind, id, terminal, .. } =
            serde_json::from_str(json.get())?;
        let what =
            printable(&format!("{stream} #{seq}  {kind}{}", if terminal { " (terminal)" } else { "" }));
        Ok(say!("{FAINT}{position:>6}  {time:.0}{FAINT:#}  {what}  {FAINT}{}{FAINT:#}", printable(&id))?)
    }
}
