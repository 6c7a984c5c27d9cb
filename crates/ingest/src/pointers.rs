//! Finds the values at several JSON pointers in one pass, without building the document.

use std::{borrow::Cow, fmt};

use onceward_core::append::without_byte_order_mark;
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeSeed, IgnoredAny},
};
use serde_json::value::RawValue;

/// A tree of pointers. Each has a slot, in which [`find`](Self::find) puts its value.
#[derive(Debug, Default)]
pub(crate) struct Pointers {
    root: Node,
    slots: usize,
}

#[derive(Debug, Default)]
struct Node {
    slot: Option<usize>,
    children: Vec<(String, Node)>,
}

impl Pointers {
    /// `pointer` starts with a slash. Gives its slot.
    pub fn add(&mut self, pointer: &str) -> usize {
        let mut node = &mut self.root;
        for token in pointer.split('/').skip(1).map(|token| token.replace("~1", "/").replace("~0", "~")) {
            let index = node.children.iter().position(|(key, _)| *key == token).unwrap_or_else(|| {
                node.children.push((token, Node::default()));
                node.children.len() - 1
            });
            node = &mut node.children[index].1;
        }
        *node.slot.get_or_insert_with(|| {
            self.slots += 1;
            self.slots - 1
        })
    }

    /// Each slot's string or number, the number with its digits as written. `None` when `json` is not JSON.
    pub fn find(&self, json: &[u8]) -> Option<Vec<Option<String>>> {
        let mut found = vec![None; self.slots];
        let mut parser = serde_json::Deserializer::from_slice(without_byte_order_mark(json));
        Walk { node: &self.root, found: &mut found }.deserialize(&mut parser).ok()?;
        parser.end().ok().map(|()| found)
    }
}

struct Walk<'a> {
    node: &'a Node,
    found: &'a mut [Option<String>],
}

impl<'de> DeserializeSeed<'de> for Walk<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        let Some(slot) = self.node.slot else { return deserializer.deserialize_any(self) };
        let raw = <&RawValue>::deserialize(deserializer)?;
        match raw.get().as_bytes()[0] {
            // An escape that is not Unicode leaves the text as written, which still tells events apart.
            b'"' => {
                self.found[slot] =
                    Some(serde_json::from_str(raw.get()).unwrap_or_else(|_| raw.get().to_owned()))
            }
            b'-' | b'0'..=b'9' => self.found[slot] = Some(raw.get().to_owned()),
            _ if self.node.children.is_empty() => {}
            _ => raw.deserialize_any(self).map_err(de::Error::custom)?,
        }
        Ok(())
    }
}

/// As bytes, so that one key which is not UTF-8 does not hide the others.
#[derive(Deserialize)]
struct Key<'a>(#[serde(borrow)] Cow<'a, [u8]>);

macro_rules! pass_over {
    ($($method:ident($($kind:ty)?)),*) => { $(fn $method<E>(self $(, _: $kind)?) -> Result<(), E> { Ok(()) })* };
}

impl<'de> de::Visitor<'de> for Walk<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("any JSON")
    }

    fn visit_map<A: de::MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while let Some(Key(key)) = map.next_key()? {
            match self.node.children.iter().find(|(name, _)| name.as_bytes() == &*key) {
                Some((_, node)) => map.next_value_seed(Walk { node, found: self.found })?,
                None => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(())
    }

    fn visit_seq<A: de::SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        for index in 0usize.. {
            let item = match self.node.children.iter().find(|(name, _)| name.parse() == Ok(index)) {
                Some((_, node)) => items.next_element_seed(Walk { node, found: self.found })?,
                None => items.next_element::<IgnoredAny>()?.map(drop),
            };
            if item.is_none() {
                break;
            }
        }
        Ok(())
    }

    pass_over!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );
}

#[cfg(test)]
mod tests {
    use super::*;

    fn find(pointer: &str, json: impl AsRef<[u8]>) -> Option<String> {
        let mut pointers = Pointers::default();
        pointers.add("/other/id");
        pointers.add("/a");
        let slot = pointers.add(pointer);
        pointers.find(json.as_ref())?.swap_remove(slot)
    }

    #[test]
    fn finds_strings_and_numbers_as_written() {
        for (pointer, json, expected) in [
            ("/id", r#"{"other":7,"id":"é\u00e9"}"#, "éé"),
            ("/id", r#"{"id":820982911946154508123}"#, "820982911946154508123"),
            ("/a/1/b", r#"{"a":[{"b":1},{"b":2}]}"#, "2"),
            ("/x~1y/~0", r#"{"x/y":{"~":"found"}}"#, "found"),
            ("/id", "\u{feff}{\"i\\u0064\":\"x\"}", "x"),
        ] {
            assert_eq!(find(pointer, json).as_deref(), Some(expected), "{json}");
        }
    }

    #[test]
    fn anything_else_is_absent() {
        for json in [
            r#"{"id":null}"#,
            r#"{"id":{"a":1}}"#,
            r#"{"id":true}"#,
            r#"{"id":"x""#,
            r#"{"id":"x"}{}"#,
            "7",
            "",
        ] {
            assert_eq!(find("/id", json), None, "{json}");
        }
    }

    #[test]
    fn trouble_elsewhere_in_the_body_does_not_hide_the_id() {
        let deep = format!(r#"{{"deep":{}{},"id":"x"}}"#, "[".repeat(50_000), "]".repeat(50_000));
        assert_eq!(find("/id", deep).as_deref(), Some("x"));
        assert_eq!(find("/id", b"{\"\xe9\":\"\xff\\ud800\",\"id\":\"x\"}").as_deref(), Some("x"));
    }

    #[test]
    fn on_damaged_input_it_agrees_with_a_whole_parse() {
        for json in
            onceward_testkit::mutations(r#"{"other":{"id":1},"a":[0,{"b":"é\n"}],"z":[[{}]]}"#.as_bytes())
        {
            let (found, whole) = (
                find("/a/1/b", &json),
                serde_json::from_slice::<serde_json::Value>(&json).unwrap_or_default(),
            );
            assert!(
                whole
                    .pointer("/a/1/b")
                    .and_then(|it| it.as_str())
                    .is_none_or(|text| found.as_deref() == Some(text))
            );
        }
    }
}
