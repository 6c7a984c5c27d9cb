//! An effect's value, as it is compared and as it is shown.

use onceward_config::Secrets;
use serde_json::Value;

use crate::identity::Identity;

/// Without what may differ between two trials that did the same.
pub fn comparable(value: Value, identity: &Identity) -> Value {
    map_leaves(value, &|leaf| match leaf {
        Value::String(text) => {
            // A stored body is the same one, however it was spaced.
            let json =
                serde_json::from_str::<Value>(&text).ok().filter(|json| json.is_object() || json.is_array());
            identity.normalise(&json.map_or(text, |json| json.to_string())).into()
        }
        Value::Number(it) if it.as_u64() == Some(identity.number.into()) => "{{n}}".into(),
        // So that 500.0 from a sum equals 500.
        Value::Number(it) if it.is_f64() => {
            it.to_string().trim_end_matches(".0").parse::<i64>().map_or(it.into(), Value::from)
        }
        other => other,
    })
}

pub fn redacted(value: &Value, secrets: &Secrets) -> Value {
    map_leaves(value.clone(), &|leaf| leaf.as_str().map(|text| secrets.redact(text).into()).unwrap_or(leaf))
}

/// Members' names count as leaves too.
fn map_leaves(value: Value, change: &dyn Fn(Value) -> Value) -> Value {
    let name = |name: String| change(name.into()).as_str().unwrap_or_default().to_owned();
    match value {
        Value::Array(items) => items.into_iter().map(|item| map_leaves(item, change)).collect(),
        Value::Object(members) => {
            members.into_iter().map(|(key, it)| (name(key), map_leaves(it, change))).collect()
        }
        leaf => change(leaf),
    }
}
