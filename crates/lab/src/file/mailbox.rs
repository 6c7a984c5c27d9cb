//! `[mailbox]`

use std::{net::SocketAddr, sync::Arc};

use http::StatusCode;
use onceward_config::{ConfigError, Spanned, Text};
use onceward_core::Pattern;
use serde::Deserialize;

use super::{Part, Reader, Story, call::parse_method, effects::Order, reader::check_pointer};
use crate::mailbox::{Reply, ReplyBody};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Section {
    http: Option<Text>,
    smtp: Option<Text>,
    pub expect: Option<u32>,
    pub order: Option<Order>,
    #[serde(default)]
    replies: Vec<ReplySection>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct ReplySection {
    r#match: Text,
    status: Option<Spanned<u16>>,
    body: Option<Text>,
    file: Option<Text>,
    event: Option<Text>,
    pointer: Option<Text>,
    message: Option<bool>,
}

pub struct MailboxSettings {
    pub http: Option<SocketAddr>,
    pub smtp: Option<SocketAddr>,
    pub replies: Arc<[Reply]>,
}

pub(super) fn read(
    section: &Spanned<Section>,
    story: &Story,
    reader: &mut Reader,
) -> Result<MailboxSettings, ConfigError> {
    let (span, section) = (section.span(), section.get_ref());
    if section.http.is_none() && (section.smtp.is_none() || !section.replies.is_empty()) {
        return reader.fail(span, "the mailbox has nowhere to listen; add http = \"127.0.0.1:8025\", or `smtp` if it needs no replies");
    }
    let address = |text: &Option<Text>| {
        text.as_ref().map(|text| reader.file.check(text, |text| address(text, reader))).transpose()
    };
    let (http, smtp) = (address(&section.http)?, address(&section.smtp)?);
    let replies = section.replies.iter().map(|reply| reply.read(story, reader)).collect::<Result<_, _>>()?;
    Ok(MailboxSettings { http, smtp, replies })
}

fn address(text: &str, reader: &Reader) -> Result<SocketAddr, String> {
    let text = reader.file.resolve(text)?;
    let bare = text
        .split_once("://")
        .map_or(&*text, |(_, rest)| rest.trim_end_matches('/'))
        .replace("localhost", "127.0.0.1");
    let address: SocketAddr =
        bare.parse().map_err(|_| "this is not an address; write it as in \"127.0.0.1:8025\"")?;
    reader.check_host(&address.ip().to_string()).map(|()| address)
}

impl ReplySection {
    fn read(&self, story: &Story, reader: &mut Reader) -> Result<Reply, ConfigError> {
        let file = reader.file;
        let (method, path) =
            file.check(&self.r#match, |text| match text.split_whitespace().collect::<Vec<_>>()[..] {
                _ if text.contains("{{") => {
                    Err("a match has no placeholders; write * for the part that varies".to_owned())
                }
                [path] | ["*", path] if path.starts_with(['/', '*']) => Ok((None, path)),
                [method, path] if path.starts_with(['/', '*']) => Ok((Some(parse_method(method)?), path)),
                _ => Err("write a method and a path, as in \"GET /v1/products/*\"".to_owned()),
            })?;
        let text = match (reader.body(self.body.as_ref(), self.file.as_ref())?, &self.event) {
            (Some(_), Some(event)) => {
                return reader.fail(event.span(), "a reply has one of `body`, `file` and `event`; keep one");
            }
            (None, Some(event)) => file.check(event, |name| {
                match story.cast.names.iter().position(|known| known == name).map(|part| &story.parts[part]) {
                    Some(Part::Event { body, .. }) => Ok(body.clone()),
                    _ => Err(format!(
                        "there is no event {name:?}; use one of: {}",
                        story.cast.names[..story.cast.events].join(", ")
                    )),
                }
            })?,
            (body, None) => reader.template(&body.unwrap_or_else(|| Text::new(0..0, "{}".into())))?,
        };
        let body =
            ReplyBody { text, pointer: self.pointer.as_ref().map(|pointer| pointer.get_ref().clone()) };
        if let Some(pointer) = &self.pointer {
            file.check(pointer, |text| check_pointer(text))?;
            if body.render(&story.fresh_identity()).is_empty() {
                return reader
                    .fail(pointer.span(), "the body has nothing there; check the pointer against it");
            }
        }
        let status = self.status.as_ref().map(|status| {
            file.check(status, |&status| {
                StatusCode::from_u16(status)
                    .ok()
                    .filter(|_| (200..600).contains(&status))
                    .ok_or("give a status from 200 to 599")
            })
        });
        let status = status.transpose()?.unwrap_or(StatusCode::OK);
        Ok(Reply {
            method,
            path: Pattern::new(path),
            status,
            body,
            is_message: self.message.unwrap_or(status.is_success()),
        })
    }
}
