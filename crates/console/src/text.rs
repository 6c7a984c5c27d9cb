//! How values read on a page.

use jiff::Timestamp;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

pub trait Text {
    /// As one part of a URL.
    fn encoded(&self) -> String;
    /// As one word for a shell.
    fn quoted(&self) -> String;
}

impl Text for str {
    fn encoded(&self) -> String {
        utf8_percent_encode(self, NON_ALPHANUMERIC).to_string()
    }

    fn quoted(&self) -> String {
        shlex::try_quote(self).unwrap_or_default().into()
    }
}

pub trait Count {
    fn grouped(&self) -> String;

    fn of(&self, noun: &str) -> String {
        let digits = self.grouped();
        format!("{digits} {noun}{}", if digits == "1" { "" } else { "s" })
    }
}

impl Count for u64 {
    fn grouped(&self) -> String {
        if *self < 1000 {
            self.to_string()
        } else {
            format!("{},{:03}", (self / 1000).grouped(), self % 1000)
        }
    }
}

impl Count for usize {
    fn grouped(&self) -> String {
        (*self as u64).grouped()
    }
}

pub fn span(milliseconds: u64) -> String {
    match milliseconds / 1000 {
        0 => format!("{milliseconds} ms"),
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds @ ..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    }
}

pub trait Moment {
    fn relative(&self) -> String;
    fn age(&self) -> String;
    /// In UTC, with its date unless that is today.
    fn clock(&self) -> String;
}

impl Moment for Timestamp {
    fn relative(&self) -> String {
        match Timestamp::now().as_millisecond() - self.as_millisecond() {
            -999..1000 => "just now".into(),
            ahead @ ..0 => format!("in {}", span(ahead.unsigned_abs())),
            behind => format!("{} ago", span(behind.unsigned_abs())),
        }
    }

    fn age(&self) -> String {
        span(Timestamp::now().duration_since(*self).as_millis().max(0) as u64)
    }

    fn clock(&self) -> String {
        let is_today = self.as_second() / 86_400 == Timestamp::now().as_second() / 86_400;
        self.strftime(if is_today { "%H:%M:%S%.3f" } else { "%Y-%m-%d %H:%M:%S" }).to_string()
    }
}

/// Lays JSON out without reading its values, so that numbers keep their digits and members their order.
pub fn indented(json: &str) -> String {
    if serde_json::from_str::<serde::de::IgnoredAny>(json).is_err() {
        return json.into();
    }
    let (mut out, mut depth, mut is_quoted, mut is_escaped) = (String::new(), 0, false, false);
    let line = |out: &mut String, depth: usize| *out += &format!("\n{}", "  ".repeat(depth.min(16)));
    for c in json.chars() {
        match c {
            _ if is_quoted || c == '"' => {
                (is_quoted, is_escaped) = (is_quoted != (c == '"' && !is_escaped), c == '\\' && !is_escaped);
                out.push(c);
            }
            '{' | '[' | ',' => {
                depth += usize::from(c != ',');
                out.push(c);
                line(&mut out, depth);
            }
            '}' | ']' => {
                depth -= 1;
                out.truncate(out.trim_end().len());
                if !out.ends_with(['{', '[']) {
                    line(&mut out, depth);
                }
                out.push(c);
            }
            ':' => out += ": ",
            _ => out.extend((!c.is_whitespace()).then_some(c)),
        }
    }
    out
}

#[cfg(test)]
mod tests {
    #[test]
    fn laying_json_out_changes_only_its_spacing() {
        let laid_out = super::indented(r#"{"z":9007199254740993, "a":[ ],"s":"{\\\", \\"}"#);
        assert_eq!(laid_out, "{\n  \"z\": 9007199254740993,\n  \"a\": [],\n  \"s\": \"{\\\\\\\", \\\\\"\n}");
    }

    #[test]
    fn whatever_it_is_given_keeps_its_meaning() {
        for bytes in onceward_testkit::mutations(br#"{"a":[1,{"b":"x\"y"}],"c":{}}"#) {
            let (text, value) = (String::from_utf8_lossy(&bytes), |text: &str| {
                serde_json::from_str::<serde_json::Value>(text).ok()
            });
            assert_eq!(value(&super::indented(&text)), value(&text));
        }
    }
}
