//! CloudEvents 1.0 over HTTP, in its three modes. Their attributes are kept beside the data, as `ce-` headers.

use std::{collections::BTreeMap, sync::Arc};

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, value::RawValue};

use super::{
    Bounded, InvalidAppend, StreamAppend,
    request::{check_name, without_byte_order_mark},
};
use crate::{Content, Seq};

type Attributes = BTreeMap<String, String>;

/// `headers` are those that start with `ce-`, without that and percent-decoded. `None` if it is no CloudEvent.
pub fn parse_cloudevents(
    stream: &Arc<str>,
    expected_seq: Option<Seq>,
    content_type: &str,
    mut headers: Attributes,
    body: &[u8],
) -> Option<Result<Vec<StreamAppend>, InvalidAppend>> {
    let json = without_byte_order_mark(body);
    let events = match &*media_type(content_type) {
        "application/cloudevents+json" => {
            serde_json::from_slice(json).map_err(Into::into).and_then(structured).map(|event| vec![event])
        }
        "application/cloudevents-batch+json" => serde_json::from_slice(json)
            .map_err(Into::into)
            .and_then(|Bounded(all)| all.into_iter().map(structured).collect()),
        _ if headers.contains_key("specversion") => {
            headers
                .extend((!content_type.is_empty()).then(|| ("datacontenttype".into(), content_type.into())));
            binary_data(content_type, body).and_then(|data| content(headers, data)).map(|event| vec![event])
        }
        _ => return None,
    };
    Some(events.and_then(|events: Vec<_>| {
        check_name("the stream's name", stream).map_err(InvalidAppend::Event)?;
        let append =
            (!events.is_empty()).then(|| StreamAppend { stream: stream.clone(), expected_seq, events });
        Ok(vec![append.ok_or(InvalidAppend::Event("the batch is empty; send at least one event".into()))?])
    }))
}

fn media_type(content_type: &str) -> String {
    content_type.split(';').next().unwrap_or_default().trim().to_lowercase()
}

/// As the structured mode would have it.
fn binary_data(content_type: &str, body: &[u8]) -> Result<Vec<u8>, InvalidAppend> {
    Ok(match (media_type(content_type), str::from_utf8(body)) {
        _ if body.is_empty() => b"null".into(),
        (kind, _) if kind.ends_with("json") => {
            serde_json::from_slice::<&RawValue>(without_byte_order_mark(body))?.get().into()
        }
        (kind, Ok(text)) if kind.starts_with("text/") || kind.ends_with("xml") => {
            Value::from(text).to_string().into()
        }
        _ => body.into(),
    })
}

fn structured(mut members: BTreeMap<String, &RawValue>) -> Result<Content, InvalidAppend> {
    let data = match (members.remove("data"), members.remove("data_base64").filter(|raw| raw.get() != "null"))
    {
        (_, Some(raw)) => {
            let bytes =
                serde_json::from_str::<String>(raw.get()).ok().and_then(|text| STANDARD.decode(text).ok());
            bytes.ok_or(InvalidAppend::Event("`data_base64` is not base64".into()))?
        }
        (data, None) => data.map_or("null", RawValue::get).into(),
    };
    let text = |raw: &RawValue| serde_json::from_str(raw.get()).unwrap_or_else(|_| raw.get().to_owned());
    content(
        members
            .into_iter()
            .filter(|(_, raw)| raw.get() != "null")
            .map(|(name, raw)| (name, text(raw)))
            .collect(),
        data,
    )
}

fn content(mut attributes: Attributes, data: Vec<u8>) -> Result<Content, InvalidAppend> {
    let check = |name: &str| {
        check_name(&format!("the CloudEvent's `{name}`"), attributes.get(name).map_or("", String::as_str))
    };
    ["specversion", "id", "source", "type"].into_iter().try_for_each(check).map_err(InvalidAppend::Event)?;
    if attributes["specversion"] != "1.0" {
        return Err(InvalidAppend::Event(
            "the CloudEvent's `specversion` is not 1.0; send that version".into(),
        ));
    }
    let mut take = |name| attributes.remove(name).unwrap_or_default();
    let mut content = Content::new(take("id"), take("type"), data);
    for (name, value) in attributes {
        if name.is_empty()
            || !name.bytes().all(|byte| byte.is_ascii_alphanumeric())
            || value.contains(char::is_control)
        {
            return Err(InvalidAppend::Event(format!(
                "the attribute {name:.40?} is not letters and digits, or has a control character in its value"
            )));
        }
        content.headers.push(&format!("ce-{}", name.to_lowercase()), value.as_bytes());
    }
    Ok(content)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Event, append::parse_multi, wire::write_event};

    #[test]
    fn whatever_is_taken_of_damaged_requests_reads_back_as_json() {
        let cloud = |body: &[u8]| {
            parse_cloudevents(
                &"a".into(),
                None,
                "application/cloudevents-batch+json",
                Attributes::new(),
                body,
            )
            .unwrap()
        };
        let inputs = [
            &br#"[{"specversion":"1.0","id":"1","source":"/s","type":"t","n":7,"data_base64":"AP8="}]"#[..],
            br#"{"streams":[{"stream":"a","expected_seq":0,"events":[{"type":"t","data":{"a":[1,"b"]}}]}]}"#,
        ];
        for body in inputs.into_iter().flat_map(onceward_testkit::mutations) {
            for content in
                cloud(&body).into_iter().chain(parse_multi(&body)).flatten().flat_map(|append| append.events)
            {
                let (event, mut json) = (
                    Event {
                        position: 1,
                        source: "api".into(),
                        stream: "a".into(),
                        seq: 1,
                        time: Default::default(),
                        content,
                    },
                    Vec::new(),
                );
                write_event(&event, &mut json);
                assert!(serde_json::from_slice::<&RawValue>(&json).is_ok());
            }
        }
    }
}
