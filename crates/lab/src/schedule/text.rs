//! Steps as they are written in `[[scenarios]]` and in reports.

use onceward_config::{closest, parse_duration};

use super::{Cast, Fault, Manner, Schedule, Sending, Step};

const MANNERS: [(&str, Manner); 7] = [
    ("lost-reply", Manner::LostReply),
    ("timeout", Manner::Timeout),
    ("respaced", Manner::Respaced),
    ("unsigned", Manner::Unsigned),
    ("wrong-key", Manner::WrongKey),
    ("tampered", Manner::Tampered),
    ("stale", Manner::Stale),
];
const FAULTS: [(&str, Fault); 3] = [("fail", Fault::Fail), ("hold", Fault::Hold), ("stall", Fault::Stall)];
const SEPARATORS: [char; 3] = [',', '|', '‖'];
const MAX_AT_ONCE: usize = 32;

/// Whether a step could name an event or request so.
pub fn check_name(name: &str) -> Result<(), String> {
    let has_syntax =
        name.contains(SEPARATORS) || name.contains(['{', '}']) || name.contains(char::is_control);
    if name.trim() != name || name.is_empty() || has_syntax || ["kill", "restart"].contains(&name) {
        return Err(format!(
            "a step could not refer to {name:?}; choose a plain name, without , | {{ }} and other than kill or restart"
        ));
    }
    Ok(())
}

impl Step {
    pub fn parse(text: &str, cast: &Cast) -> Result<Self, String> {
        let text = text.trim();
        if let Some((fault, inside)) = text.split_once('{') {
            return Self::parse_mail(fault.trim(), inside, cast);
        }
        match (text, text.strip_prefix("wait ")) {
            ("kill", _) => Ok(Self::Kill),
            ("restart", _) => Ok(Self::Restart),
            (_, Some(time)) if !cast.names.iter().any(|name| name == text) => {
                parse_duration(time).map(Self::Wait)
            }
            _ if text.contains(',') => {
                Err(format!("{text:?} is several steps; put each in quotes of its own"))
            }
            _ => sendings(&items(text), cast).map(Self::Send),
        }
    }

    fn parse_mail(fault: &str, inside: &str, cast: &Cast) -> Result<Self, String> {
        let known = FAULTS.iter().find(|(name, _)| *name == fault);
        let &(_, fault) =
            known.ok_or_else(|| format!("there is no fault {fault:?}; use fail, hold or stall"))?;
        let mut items = items(inside.strip_suffix('}').ok_or("a brace is not closed; end the step with }")?);
        let kill = items.pop_if(|item| *item == "kill").is_some();
        if kill && fault == Fault::Fail {
            return Err("a kill needs a message to wait for; use hold{…, kill} or stall{…, kill}".into());
        }
        Ok(Self::Mail { fault, sendings: sendings(&items, cast)?, kill })
    }

    pub fn text(&self, cast: &Cast) -> String {
        let sendings = self.sendings().iter().map(|sending| sending.text(cast));
        match self {
            Self::Send(_) => sendings.collect::<Vec<_>>().join(" || "),
            Self::Mail { fault, kill, .. } => {
                let inside: Vec<_> = sendings.chain(kill.then(|| "kill".to_owned())).collect();
                let name = FAULTS.iter().find(|(_, known)| known == fault).map_or("", |(name, _)| name);
                format!("{name}{{{}}}", inside.join(", "))
            }
            Self::Kill => "kill".into(),
            Self::Restart => "restart".into(),
            Self::Wait(time) => format!("wait {}", humantime::format_duration(*time)),
        }
    }
}

fn items(text: &str) -> Vec<&str> {
    text.split(SEPARATORS).map(str::trim).filter(|item| !item.is_empty()).collect()
}

fn sendings(items: &[&str], cast: &Cast) -> Result<Vec<Sending>, String> {
    if !(1..=MAX_AT_ONCE).contains(&items.len()) {
        return Err(format!(
            "a step sends from 1 to {MAX_AT_ONCE} events; name some of: {}",
            cast.names.join(", ")
        ));
    }
    items.iter().map(|item| Sending::parse(item, cast)).collect()
}

impl Sending {
    fn parse(text: &str, cast: &Cast) -> Result<Self, String> {
        let part = |name: &str| cast.names.iter().position(|known| known == name);
        let with_manner = text.split_once(' ').filter(|_| part(text).is_none()).and_then(|(word, name)| {
            MANNERS.iter().find(|(known, _)| *known == word).map(|&(_, manner)| (manner, name.trim()))
        });
        let (manner, name) = with_manner.unwrap_or((Manner::Plain, text));
        match (part(name), closest(name, cast.names.iter().map(String::as_str))) {
            (Some(part), _) if cast.is_event(part) || manner == Manner::Plain => Ok(manner.of(part)),
            (Some(_), _) => Err(format!("{name:?} is a request, not an event; write its name alone")),
            (None, Some(meant)) => Err(format!("there is no event {name:?}; did you mean {meant:?}?")),
            (None, None) => Err(format!(
                "there is no event {name:?}; use one of {}, alone or after one of {}",
                cast.names.join(", "),
                MANNERS.map(|(word, _)| word).join(", ")
            )),
        }
    }

    pub fn text(self, cast: &Cast) -> String {
        let word = MANNERS.iter().find(|(_, manner)| *manner == self.manner);
        word.map_or(String::new(), |(word, _)| format!("{word} ")) + &cast.names[self.part]
    }
}

impl Schedule {
    /// Every kill is followed by a start, so a `restart` that spells this out is dropped.
    pub fn written(mut steps: Vec<Step>) -> Self {
        steps.dedup_by(|next, earlier| *next == Step::Restart && earlier.stops_consumer());
        Self(steps)
    }

    pub fn text(&self, cast: &Cast) -> Vec<String> {
        self.0.iter().map(|step| step.text(cast)).collect()
    }
}
