//! One line of a trial's timeline.

use jiff::Timestamp;
use serde::Serialize;

#[derive(Debug, Clone, Serialize)]
pub struct Record {
    pub time: Timestamp,
    pub took_ms: f64,
    pub actor: Actor,
    pub step: String,
    pub event_id: Option<String>,
    pub attempt: Option<usize>,
    /// How the lab signed it. That is no claim about what the consumer made of it.
    pub signature: Option<Signature>,
    pub novelty: Option<Novelty>,
    pub result: Outcome,
    pub status: Option<u16>,
    pub cause: Option<String>,
    /// In the built-in story, what the consumer holds afterwards.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<crate::booking::State>,
    /// The part of the story that was sent.
    #[serde(skip)]
    pub(crate) part: Option<usize>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Actor {
    Sender,
    Mailbox,
    Lab,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Signature {
    Valid,
    Missing,
    Invalid,
    Stale,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Novelty {
    New,
    Duplicate,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Acknowledged,
    NotAcknowledged,
    ReplyLost,
    TimedOut,
    NoConnection,
    ConnectionLost,
    Accepted,
    Absorbed,
    Failed,
    Held,
    Killed,
    Survived,
    Started,
    Done,
}

impl Record {
    pub(crate) fn now(actor: Actor, step: impl Into<String>, result: Outcome) -> Self {
        let (event_id, attempt, signature, novelty, status, cause, state, part) = Default::default();
        let (time, step) = (Timestamp::now(), step.into());
        Self {
            time,
            took_ms: 0.0,
            actor,
            step,
            event_id,
            attempt,
            signature,
            novelty,
            result,
            status,
            cause,
            state,
            part,
        }
    }

    pub(crate) fn end(&mut self) {
        self.took_ms =
            (Timestamp::now().duration_since(self.time).as_secs_f64() * 1e4).round().max(0.0) / 10.0;
    }

    /// Authenticity and novelty, as in "valid, duplicate".
    pub fn standing(&self) -> String {
        let words = self
            .signature
            .iter()
            .map(ToString::to_string)
            .chain(self.novelty.iter().map(ToString::to_string));
        words.collect::<Vec<_>>().join(", ")
    }

    pub fn outcome(&self) -> String {
        match (self.result, self.status) {
            (Outcome::Acknowledged | Outcome::NotAcknowledged, Some(status)) => format!("answered {status}"),
            (Outcome::ReplyLost, Some(status)) => format!("reply lost (it was {status})"),
            (Outcome::Done, _) => String::new(),
            (result, _) => result.to_string().replace('_', " "),
        }
    }

    /// Whether the sender cannot know what the consumer did.
    pub fn is_unknown(&self) -> bool {
        matches!(self.result, Outcome::ReplyLost | Outcome::TimedOut | Outcome::ConnectionLost)
    }
}
