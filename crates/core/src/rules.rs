//! What a write does, whatever the database: dedupe, number, hold back and insert.

use std::sync::Arc;

use jiff::Timestamp;

use crate::{
    API_SOURCE, Content, Event, Outcome, Position, Receipt, Seq, StreamHead, Webhook,
    append::{Conflict, FirstCopy, Found, StreamAppend, judge},
    sequence::{AFTER_TERMINAL, Numbering, Placement, Turn, aside_stream, missing},
    trace::Arrival,
};

const EVENTS_A_COMMIT: u64 = 1024;
const BYTES_A_COMMIT: usize = 16 << 20;

/// The states of a withheld event.
pub const HELD: &str = "held";
pub const SET_ASIDE: &str = "set_aside";
const DISMISSED: &str = "dismissed";

/// One caller's part of a commit.
#[derive(Clone)]
pub enum Work {
    Ingest(Vec<Webhook>),
    Append(Vec<StreamAppend>),
    TraceRepeat(Vec<Position>),
    Move(Arc<str>, Move),
}

#[derive(Clone, Copy)]
pub enum Move {
    AdmitHeld,
    SkipGap,
    DeliverAside,
    DismissAside,
}

pub enum Done {
    /// With the streams in which more held events are due than one commit takes.
    Ingested(Vec<Receipt>, Vec<Arc<str>>),
    Appended(Result<Appended, Conflict>),
    /// Some of its ids are stored already. It is a repeat or a conflict, and stores nothing either way.
    Overlaps(Vec<StreamAppend>, Vec<Found>),
    Moved(Moved),
}

/// Where the events of an append stand, in the order of the request.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Appended {
    pub outcome: Outcome,
    pub events: Vec<Placed>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Placed {
    pub stream: Arc<str>,
    pub id: String,
    pub seq: Seq,
    pub position: Position,
}

#[derive(Default)]
pub struct Moved {
    pub events: u64,
    bytes: usize,
    /// It stopped at its limit.
    pub more: bool,
}

/// A withheld event, as it is taken out.
pub struct Taken {
    pub webhook: Webhook,
    pub since: Timestamp,
    pub cause: Option<String>,
}

/// A transaction that has the log to itself. It sees its own writes.
#[allow(
    async_fn_in_trait,
    reason = "callers name the ledger's type, so they see whether its futures are Send"
)]
pub trait Ledger {
    type Error;

    async fn first_copy(
        &mut self,
        source: &str,
        stream: &str,
        id: &str,
    ) -> Result<Option<Receipt>, Self::Error>;

    /// For each event of an append, whether `first_copy` may find anything. A store that can rule many out at once does so.
    fn may_have_copies(&mut self, _stream: &str, events: &[Content]) -> Result<Vec<bool>, Self::Error> {
        Ok(vec![true; events.len()])
    }

    /// The stream of the withheld event that this is a copy of.
    async fn count_withheld_copy(&mut self, source: &str, id: &str) -> Result<Option<Arc<str>>, Self::Error>;

    fn record_duplicate(&mut self, position: Position, arrival: Arrival) -> Result<(), Self::Error>;

    async fn head(&mut self, stream: &str) -> Result<Option<StreamHead>, Self::Error>;

    /// At the next position.
    fn insert(
        &mut self,
        source: Arc<str>,
        stream: Arc<str>,
        seq: Seq,
        content: Content,
        arrival: Arrival,
    ) -> Result<Arc<Event>, Self::Error>;

    /// How many of the producer's numbers operators have gone on without.
    async fn skipped(&mut self, stream: &str) -> Result<u64, Self::Error>;

    /// The lowest number of a held event that is `at_least` that.
    async fn first_held(&mut self, stream: &str, at_least: u64) -> Result<Option<u64>, Self::Error>;

    async fn withhold(
        &mut self,
        webhook: &Webhook,
        state: &str,
        cause: Option<&str>,
    ) -> Result<(), Self::Error>;

    /// Removes the stream's first event in this state: by number, and then by arrival.
    async fn take(&mut self, stream: &Arc<str>, state: &str) -> Result<Option<Taken>, Self::Error>;

    /// Gives how many events that concerned.
    async fn change_state(
        &mut self,
        stream: &str,
        from: &str,
        to: &str,
        cause: Option<&str>,
    ) -> Result<u64, Self::Error>;

    /// Adds `note` to the held event that follows it.
    async fn record_gap(
        &mut self,
        stream: &str,
        first: u64,
        last: u64,
        note: &str,
    ) -> Result<(), Self::Error>;
}

pub async fn perform<L: Ledger>(ledger: &mut L, work: Work) -> Result<Done, L::Error> {
    Ok(match work {
        Work::Ingest(webhooks) => {
            let (mut receipts, mut unfinished) = (Vec::with_capacity(webhooks.len()), Vec::new());
            for webhook in webhooks {
                let is_numbered = webhook.numbering != Numbering::ByArrival;
                let receipt = place(ledger, webhook).await?;
                // For a copy too: a crash may have come between the commits that the first one began.
                if is_numbered && admit_held(ledger, &receipt.stream).await?.more {
                    unfinished.push(receipt.stream.clone());
                }
                receipts.push(receipt);
            }
            Done::Ingested(receipts, unfinished)
        }
        Work::Append(appends) => append(ledger, appends).await?,
        Work::TraceRepeat(positions) => {
            positions
                .into_iter()
                .try_for_each(|position| ledger.record_duplicate(position, Arrival::default()))?;
            Done::Moved(Moved::default())
        }
        Work::Move(stream, how) => Done::Moved(match how {
            Move::AdmitHeld => admit_held(ledger, &stream).await?,
            Move::SkipGap => skip_gap(ledger, &stream).await?,
            Move::DeliverAside => deliver_aside(ledger, &stream).await?,
            Move::DismissAside => Moved {
                events: ledger.change_state(&stream, SET_ASIDE, DISMISSED, None).await?,
                ..Moved::default()
            },
        }),
    })
}

async fn place<L: Ledger>(ledger: &mut L, mut webhook: Webhook) -> Result<Receipt, L::Error> {
    let Webhook { source, stream, content, .. } = &webhook;
    if let Some(first) = ledger.first_copy(source, stream, &content.id).await? {
        ledger.record_duplicate(first.position, webhook.arrival)?;
        return Ok(first);
    }
    if let Some(stream) = ledger.count_withheld_copy(source, &content.id).await? {
        return Ok(Receipt::withheld(stream, Outcome::Duplicate));
    }
    let head = claim_stream(ledger, &mut webhook, false).await?;
    let (skipped, is_taken) = match webhook.numbering {
        Numbering::Given(number) => (
            ledger.skipped(&webhook.stream).await?,
            ledger.first_held(&webhook.stream, number).await? == Some(number),
        ),
        _ => (0, false),
    };
    let (state, cause, outcome) = match Turn::of(head.as_ref(), skipped).place(webhook.numbering, is_taken) {
        Placement::Next => return Ok(Receipt::of(&*insert_after(ledger, head, webhook)?, Outcome::New)),
        Placement::Held => (HELD, None, Outcome::Held),
        Placement::SetAside(cause) => (SET_ASIDE, Some(cause), Outcome::SetAside),
    };
    ledger.withhold(&webhook, state, cause.as_deref()).await?;
    Ok(Receipt::withheld(webhook.stream, outcome))
}

/// The API may have used the name before this source existed, and a genuine event is never refused.
async fn claim_stream<L: Ledger>(
    ledger: &mut L,
    webhook: &mut Webhook,
    must_be_open: bool,
) -> Result<Option<StreamHead>, L::Error> {
    loop {
        match ledger.head(&webhook.stream).await? {
            Some(head) if head.source != webhook.source || (head.closed && must_be_open) => {
                webhook.arrival.add_note(&format!(
                    "the stream {} belongs to another source, so a ~ was added",
                    webhook.stream
                ));
                webhook.stream = format!("{}~", webhook.stream).into();
            }
            head => return Ok(head),
        }
    }
}

fn insert_after<L: Ledger>(
    ledger: &mut L,
    head: Option<StreamHead>,
    webhook: Webhook,
) -> Result<Arc<Event>, L::Error> {
    let Webhook { source, stream, content, arrival, .. } = webhook;
    ledger.insert(source, stream, head.map_or(0, |head| head.seq) + 1, content, arrival)
}

async fn append<L: Ledger>(ledger: &mut L, appends: Vec<StreamAppend>) -> Result<Done, L::Error> {
    let mut found = Vec::new();
    for StreamAppend { stream, events, .. } in &appends {
        let mut copies = vec![None; events.len()];
        for (index, _) in
            ledger.may_have_copies(stream, events)?.into_iter().enumerate().filter(|&(_, may)| may)
        {
            let first = ledger.first_copy(API_SOURCE, stream, &events[index].id).await?;
            copies[index] =
                first.map(|first| FirstCopy { seq: first.seq, position: first.position, differs: false });
        }
        found.push(Found { head: ledger.head(stream).await?, copies });
    }
    if found.iter().flat_map(|found| &found.copies).any(Option::is_some) {
        return Ok(Done::Overlaps(appends, found));
    }
    if let Err(conflict) = judge(&appends, &found) {
        return Ok(Done::Appended(Err(conflict)));
    }
    let (source, mut events) = (Arc::<str>::from(API_SOURCE), Vec::new());
    for (StreamAppend { stream, events: contents, .. }, found) in appends.into_iter().zip(found) {
        events.reserve(contents.len());
        for (seq, content) in (found.head.map_or(0, |head| head.seq) + 1..).zip(contents) {
            let event = ledger.insert(source.clone(), stream.clone(), seq, content, Arrival::default())?;
            events.push(Placed {
                stream: stream.clone(),
                id: event.content.id.clone(),
                seq,
                position: event.position,
            });
        }
    }
    Ok(Done::Appended(Ok(Appended { outcome: Outcome::New, events })))
}

async fn turn<L: Ledger>(ledger: &mut L, stream: &str) -> Result<Turn, L::Error> {
    Ok(Turn::of(ledger.head(stream).await?.as_ref(), ledger.skipped(stream).await?))
}

/// Moves held events into the log while it is their turn.
async fn admit_held<L: Ledger>(ledger: &mut L, stream: &Arc<str>) -> Result<Moved, L::Error> {
    let mut moved = Moved::default();
    while !moved.more
        && let Some(number) = ledger.first_held(stream, 0).await?
    {
        let turn = turn(ledger, stream).await?;
        if turn.is_closed {
            ledger.change_state(stream, HELD, SET_ASIDE, Some(AFTER_TERMINAL)).await?;
        } else if number > turn.number {
            break;
        } else if let Some(taken) = ledger.take(stream, HELD).await? {
            let head = ledger.head(stream).await?;
            insert_after(ledger, head, moved.add(taken))?;
        }
    }
    Ok(moved)
}

async fn skip_gap<L: Ledger>(ledger: &mut L, stream: &Arc<str>) -> Result<Moved, L::Error> {
    let first = turn(ledger, stream).await?.number;
    if let Some(next) = ledger.first_held(stream, 0).await?.filter(|&next| next > first) {
        ledger
            .record_gap(
                stream,
                first,
                next - 1,
                &format!("an operator skipped {} before it", missing(first, next - 1)),
            )
            .await?;
    }
    admit_held(ledger, stream).await
}

async fn deliver_aside<L: Ledger>(ledger: &mut L, stream: &Arc<str>) -> Result<Moved, L::Error> {
    let mut moved = Moved::default();
    while !moved.more
        && let Some(taken) = ledger.take(stream, SET_ASIDE).await?
    {
        let mut webhook = moved.add(taken);
        (webhook.stream, webhook.content.terminal) = (aside_stream(stream), false);
        let head = claim_stream(ledger, &mut webhook, true).await?;
        insert_after(ledger, head, webhook)?;
    }
    Ok(moved)
}

impl Moved {
    fn add(&mut self, Taken { mut webhook, since, cause }: Taken) -> Webhook {
        self.events += 1;
        self.bytes += webhook.content.body.len();
        self.more = self.events >= EVENTS_A_COMMIT || self.bytes >= BYTES_A_COMMIT;
        webhook.arrival.add_note(&cause.map_or_else(
            || format!("held since {since:.3}"),
            |cause| format!("set aside at {since:.3}: {cause}"),
        ));
        webhook
    }
}
