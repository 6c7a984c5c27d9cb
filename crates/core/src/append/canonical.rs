//! One spelling for each JSON value, to tell a retry from other content.

use std::collections::BTreeMap;

use serde_json::value::RawValue;

/// Each level parses its text once more, so deeper values are compared as written.
const MAX_DEPTH: usize = 16;

/// Sorts keys and drops spacing and escapes. Numbers stay as written: through a float, two large ones could merge.
pub(super) fn form(json: &[u8]) -> Vec<u8> {
    let mut out = Vec::with_capacity(json.len());
    write(json.trim_ascii(), 0, &mut out);
    out
}

fn write(json: &[u8], depth: usize, out: &mut Vec<u8>) {
    let opening = json.first().copied().filter(|_| depth < MAX_DEPTH);
    if opening == Some(b'{')
        && let Ok(members) = serde_json::from_slice::<BTreeMap<String, &RawValue>>(json)
    {
        out.push(b'{');
        for (key, value) in members {
            write_text(&key, out);
            write(value.get().as_bytes(), depth + 1, out);
            out.push(b',');
        }
        out.push(b'}');
    } else if opening == Some(b'[')
        && let Ok(items) = serde_json::from_slice::<Vec<&RawValue>>(json)
    {
        out.push(b'[');
        for item in items {
            write(item.get().as_bytes(), depth + 1, out);
            out.push(b',');
        }
        out.push(b']');
    } else if opening == Some(b'"')
        && let Ok(text) = serde_json::from_slice::<String>(json)
    {
        write_text(&text, out);
    } else {
        out.extend_from_slice(json);
    }
}

fn write_text(text: &str, out: &mut Vec<u8>) {
    serde_json::to_writer(out, text).expect("a string serialises into memory");
}

#[cfg(test)]
mod tests {
    use super::form;

    #[test]
    fn spelling_does_not_count() {
        assert_eq!(
            form(br#"{"b": [1, {"y":2,"x":"\u00e9"}], "a":null}"#),
            form(r#"{"a":null,"b":[1,{"x":"é","y":2}]}"#.as_bytes())
        );
    }

    #[test]
    fn meaning_does() {
        assert_ne!(form(b"12345678901234567890123"), form(b"12345678901234567890124"));
        assert_ne!(form(b"[1,2]"), form(b"[2,1]"));
        assert_ne!(form(b"[12]"), form(b"[1,2]"));
        assert_ne!(form(br#"{"a":"1"}"#), form(br#"{"a":1}"#));
    }

    #[test]
    fn deep_nesting_does_not_overflow_the_stack() {
        let deep = "[".repeat(100_000) + &"]".repeat(100_000);
        assert!(form(deep.as_bytes()).len() >= deep.len());
    }
}
