//! One transaction, as the rules see it. What they will ask is fetched with the lock, and what they insert goes with the commit.

use std::sync::Arc;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;
use onceward_core::{
    API_SOURCE, Content, Event, Outcome, Position, Receipt, Seq, StreamHead, Webhook,
    rules::{Ledger, Taken, Work},
    sequence::Numbering,
    trace::Arrival,
};
use onceward_postgres::{Cells, Connection, Error, Value, values};

use super::{
    database::{self, BEGIN, Database, HEAD},
    events, trace, withheld,
};
use crate::StoreError;

pub(super) const MAX_REMEMBERED_HEADS: usize = 16_384;

/// What the writer remembers to spare itself lookups. It can be dropped at any time.
#[derive(Default)]
pub(super) struct Memory {
    /// `None` for a stream with no events. They hold while the log is at `position`.
    pub heads: HashMap<Arc<str>, Option<StreamHead>>,
    pub position: Position,
    /// No other node wrote between its last two commits, so the heads are likely to hold for the next.
    pub is_alone: bool,
    pub sources: HashSet<Arc<str>>,
}

pub(super) struct Batch<'a> {
    pub head: Position,
    connection: Connection,
    memory: &'a mut Memory,
    time: Timestamp,
    /// Every stored event that shares its identity with one of the batch.
    copies: HashMap<String, Receipt>,
    numbers: withheld::Numbers,
    events: Vec<(Arc<Event>, Arrival)>,
    duplicates: Vec<(Position, Arrival)>,
}

pub(super) fn identity(source: &str, stream: &str, id: &str) -> String {
    let scope = if source == API_SOURCE { stream } else { "" };
    format!("{source} {} {scope}{id}", scope.len())
}

impl<'a> Batch<'a> {
    pub fn new(connection: Connection, memory: &'a mut Memory) -> Self {
        let (head, time, copies, numbers, events, duplicates) = Default::default();
        Self { head, connection, memory, time, copies, numbers, events, duplicates }
    }

    /// Locks the log. The inner error is one that a second try may not meet.
    pub async fn begin(
        &mut self,
        database: &Database,
        works: &[Work],
    ) -> Result<Result<(), Error>, StoreError> {
        let (mut keys, mut numbered) = (Vec::<(&str, &Arc<str>, &str)>::new(), HashSet::default());
        for work in works {
            match work {
                Work::Ingest(webhooks) => {
                    keys.extend(webhooks.iter().map(|it| (&*it.source, &it.stream, &*it.content.id)));
                    numbered.extend(
                        webhooks
                            .iter()
                            .filter(|it| it.numbering != Numbering::ByArrival)
                            .map(|it| &*it.stream),
                    );
                }
                Work::Append(appends) => keys.extend(
                    appends
                        .iter()
                        .flat_map(|it| it.events.iter().map(|event| (API_SOURCE, &it.stream, &*event.id))),
                ),
                Work::TraceRepeat(_) | Work::Move(..) => {}
            }
        }
        if !self.memory.is_alone || self.memory.heads.len() > MAX_REMEMBERED_HEADS {
            self.memory.heads.clear();
        }
        let (connection, known, streams) =
            (&self.connection, database.known(), HashSet::from_iter(keys.iter().map(|key| key.1)));
        let (remembered, unknown): (Vec<_>, Vec<_>) =
            streams.into_iter().partition(|stream| self.memory.heads.contains_key(*stream));
        let identities = vec![
            Value::array(keys.iter().map(|key| key.0)),
            Value::array(keys.iter().map(|key| key.1)),
            Value::array(keys.iter().map(|key| key.2)),
        ];
        let lock = format!("SELECT {HEAD} FROM onceward.log FOR UPDATE");
        // Each statement sees what was committed before it began, and so all that came before the lock.
        let fetched = tokio::try_join!(
            biased;
            connection.script(BEGIN),
            connection.run(&lock, values![known.position]),
            connection.run("SELECT * FROM onceward.copies($1, $2, $3)", identities),
            heads(connection, &unknown),
            self.numbers.fetch(connection, numbered),
        );
        let ((), log, copies, mut found, ()) = match fetched {
            Ok(fetched) => fetched,
            Err(error) => return Ok(Err(error)),
        };
        self.head = database.head_in(&mut Cells::of(&log[0]), known)?;
        self.time = crate::now();
        self.memory.is_alone = self.head == self.memory.position;
        if !self.memory.is_alone {
            self.memory.heads.clear();
            found.extend(heads(connection, &remembered).await?);
        }
        self.memory.heads.extend(found);
        for mut row in copies.iter().map(Cells::of) {
            let (source, id, stream): (String, String, Arc<str>) = (row.take(), row.take(), row.take());
            self.copies.insert(
                identity(&source, &stream, &id),
                Receipt { outcome: Outcome::Duplicate, stream, seq: row.take(), position: row.take() },
            );
        }
        Ok(Ok(()))
    }

    pub fn abandon(self) -> &'a mut Memory {
        self.memory
    }

    pub async fn commit(self, epoch: &str) -> Result<(Connection, Vec<Arc<Event>>), Error> {
        let mut statements = Vec::new();
        if !self.events.is_empty() {
            statements.push(events::append(&self.events, epoch, None));
        }
        if let Some(positions) = crate::search::completed(self.head - self.events.len() as u64, self.head) {
            statements.push((super::search::LIST_BLOCKS, values![positions.start, positions.end]));
        }
        for (event, _) in
            self.events.iter().filter(|(event, _)| self.memory.sources.insert(event.source.clone()))
        {
            statements.push((
                "INSERT INTO onceward.sources VALUES ($1, $2) ON CONFLICT DO NOTHING",
                values![&event.source, event.position],
            ));
        }
        if !self.duplicates.is_empty() {
            statements.push(trace::record_duplicates(&self.duplicates, self.time));
        }
        database::commit(&self.connection, statements).await?;
        self.memory.position = self.head;
        Ok((self.connection, self.events.into_iter().map(|(event, _)| event).collect()))
    }
}

async fn heads(
    connection: &Connection,
    streams: &[&Arc<str>],
) -> Result<HashMap<Arc<str>, Option<StreamHead>>, Error> {
    let mut heads = HashMap::from_iter(streams.iter().map(|&stream| (stream.clone(), None)));
    if !streams.is_empty() {
        for mut row in connection
            .run("SELECT * FROM onceward.heads($1)", vec![Value::array(streams)])
            .await?
            .iter()
            .map(Cells::of)
        {
            heads.insert(
                row.take(),
                Some(StreamHead {
                    source: row.take(),
                    seq: row.take(),
                    closed: row.take(),
                    last_time: row.take(),
                }),
            );
        }
    }
    Ok(heads)
}

impl Ledger for Batch<'_> {
    type Error = Error;

    async fn first_copy(&mut self, source: &str, stream: &str, id: &str) -> Result<Option<Receipt>, Error> {
        Ok(self.copies.get(&identity(source, stream, id)).filter(|copy| copy.position > 0).cloned())
    }

    async fn count_withheld_copy(&mut self, source: &str, id: &str) -> Result<Option<Arc<str>>, Error> {
        let Some(copy) = self.copies.get(&identity(source, "", id)) else { return Ok(None) };
        let update = "UPDATE onceward.withheld SET copies = copies + 1 WHERE id = $1 AND source = $2";
        self.connection.run(update, values![id, source]).await?;
        Ok(Some(copy.stream.clone()))
    }

    fn record_duplicate(&mut self, position: Position, arrival: Arrival) -> Result<(), Error> {
        self.duplicates.push((position, arrival));
        Ok(())
    }

    async fn head(&mut self, stream: &str) -> Result<Option<StreamHead>, Error> {
        if !self.memory.heads.contains_key(stream) {
            self.memory.heads.extend(heads(&self.connection, &[&stream.into()]).await?);
        }
        Ok(self.memory.heads[stream].clone())
    }

    fn insert(
        &mut self,
        source: Arc<str>,
        stream: Arc<str>,
        seq: Seq,
        content: Content,
        arrival: Arrival,
    ) -> Result<Arc<Event>, Error> {
        self.head += 1;
        let event = Arc::new(Event { position: self.head, source, stream, seq, time: self.time, content });
        self.memory.heads.insert(event.stream.clone(), Some(StreamHead::at(&event)));
        self.copies.insert(
            identity(&event.source, &event.stream, &event.content.id),
            Receipt::of(&event, Outcome::Duplicate),
        );
        self.events.push((event.clone(), arrival));
        Ok(event)
    }

    async fn skipped(&mut self, stream: &str) -> Result<u64, Error> {
        Ok(self.numbers.of(&self.connection, stream).await?.skipped)
    }

    async fn first_held(&mut self, stream: &str, at_least: u64) -> Result<Option<u64>, Error> {
        match self.numbers.of(&self.connection, stream).await?.may_hold {
            true => withheld::first_held(&self.connection, stream, at_least).await,
            false => Ok(None),
        }
    }

    async fn withhold(&mut self, webhook: &Webhook, state: &str, cause: Option<&str>) -> Result<(), Error> {
        self.numbers.of(&self.connection, &webhook.stream).await?.may_hold = true;
        let receipt = Receipt::withheld(webhook.stream.clone(), Outcome::Duplicate);
        self.copies.insert(identity(&webhook.source, "", &webhook.content.id), receipt);
        withheld::insert(&self.connection, webhook, state, cause, self.time).await
    }

    async fn take(&mut self, stream: &Arc<str>, state: &str) -> Result<Option<Taken>, Error> {
        withheld::take(&self.connection, stream, state).await
    }

    async fn change_state(
        &mut self,
        stream: &str,
        from: &str,
        to: &str,
        cause: Option<&str>,
    ) -> Result<u64, Error> {
        let update = "UPDATE onceward.withheld SET state = $3, cause = coalesce($4, cause) WHERE state = $2 AND stream = $1 RETURNING 1";
        Ok(self.connection.run(update, values![stream, from, to, cause]).await?.len() as u64)
    }

    async fn record_gap(&mut self, stream: &str, first: u64, last: u64, note: &str) -> Result<(), Error> {
        self.numbers.of(&self.connection, stream).await?.skipped += last - first + 1;
        let record = "WITH gap AS (INSERT INTO onceward.gaps VALUES ($1, $2, $3, $4))
            UPDATE onceward.withheld SET note = concat_ws('; ', note, $5) WHERE state = 'held' AND stream = $1 AND number = $3 + 1";
        self.connection.run(record, values![stream, first, last, self.time, note]).await.map(drop)
    }
}
