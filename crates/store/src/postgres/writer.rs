//! A node's one writer. It commits whatever is waiting, with no timer, in one round trip or two.

use std::{iter, sync::Arc};

use onceward_core::rules::{self, Done, Work};
use onceward_postgres::{Connection, Error, Pool};
use tokio::sync::{mpsc, oneshot};

use super::{
    batch::{Batch, Memory},
    database::Database,
    events,
    guess::Guess,
};
use crate::{StopOnPanic, StoreError};

const MAX_BATCH_EVENTS: usize = 2048;
/// Other nodes wait for the log while this much is sent.
const MAX_BATCH_BYTES: usize = 8 << 20;

pub(super) type Job = (Work, oneshot::Sender<Result<Done, StoreError>>);

/// Runs until the sender is dropped.
pub(super) async fn run(database: Arc<Database>, mut queue: mpsc::UnboundedReceiver<Job>) {
    // A connection of its own, so that no crowd of readers holds up a write.
    let (_stop, pool, mut memory) =
        (StopOnPanic, Pool::new(database.pool.address().clone(), 1), Memory::default());
    let mut odds = Odds::default();
    while let Some(first) = queue.recv().await {
        let (mut events, mut bytes) = size(&first.0);
        let more = iter::from_fn(|| {
            let job =
                (events < MAX_BATCH_EVENTS && bytes < MAX_BATCH_BYTES).then(|| queue.try_recv().ok())??;
            let size = size(&job.0);
            (events, bytes) = (events + size.0, bytes + size.1);
            Some(job)
        });
        let (works, replies): (Vec<_>, Vec<_>) = iter::once(first).chain(more).unzip();
        let committed = match odds.is_worth_a_try(&memory).then(|| Guess::at(&works, &mut memory)).flatten() {
            Some((guess, all)) if can_try(&database, &pool, &guess) => {
                try_guess(&database, &pool, guess).await.map(|is_right| odds.learn(is_right).then_some(all))
            }
            _ => Ok(None),
        };
        let committed = match committed.transpose() {
            Some(ended) => ended,
            None => commit(&database, &pool, &mut memory, works).await,
        };
        database.note_write(committed.as_ref().err());
        match committed {
            Ok(all) => replies.into_iter().zip(all).for_each(|(reply, done)| _ = reply.send(Ok(done))),
            Err(error) => {
                memory = Memory::default();
                // Those that queued meanwhile would each wait as long for the same answer.
                let queued = iter::from_fn(|| queue.try_recv().ok()).map(|(_, reply)| reply);
                replies.into_iter().chain(queued).for_each(|reply| _ = reply.send(Err(error.clone())));
            }
        }
    }
}

/// A wrong guess sends its events twice, so each in a row doubles the commits before the next.
#[derive(Default)]
struct Odds {
    misses: u32,
    to_sit_out: u32,
}

impl Odds {
    fn is_worth_a_try(&mut self, memory: &Memory) -> bool {
        self.to_sit_out = self.to_sit_out.saturating_sub(1);
        memory.is_alone && self.to_sit_out == 0
    }

    fn learn(&mut self, was_right: bool) -> bool {
        self.misses = if was_right { 0 } else { self.misses + 1 };
        self.to_sit_out = 1 << self.misses.min(6);
        was_right
    }
}

/// The careful way does the rest: a block of `kinds`, and a look at whether the log is still the one that we knew.
fn can_try(database: &Database, pool: &Pool, guess: &Guess) -> bool {
    let before = guess.events[0].0.position - 1;
    let is_as_left =
        database.write_error.lock().is_none() && database.feed.head() == before && pool.has_idle();
    is_as_left && crate::search::completed(before, before + guess.events.len() as u64).is_none()
}

/// Says whether it was right.
async fn try_guess(database: &Database, pool: &Pool, guess: Guess<'_>) -> Result<bool, StoreError> {
    let before = guess.events[0].0.position - 1;
    let (sql, values) = events::append(&guess.events, &database.epoch, Some(database.known()));
    match pool.run(sql, values).await {
        Ok(rows) if rows[0].get(0) => database.announce(before, &guess.confirm()).await,
        Ok(_) => return Ok(false),
        // A lost connection or a shutdown: whether it has committed is unknown.
        Err(error) if matches!(error.code.get(..2), None | Some("08" | "57")) => return Err(error.into()),
        Err(error) => {
            database.pool.clear_way(&error).await;
            return Ok(false);
        }
    }
    Ok(true)
}

fn size(work: &Work) -> (usize, usize) {
    let add = |(events, bytes), body: &[u8]| (events + 1, bytes + body.len());
    match work {
        Work::Ingest(webhooks) => webhooks.iter().map(|it| &*it.content.body).fold((0, 0), add),
        Work::Append(appends) => {
            appends.iter().flat_map(|it| &it.events).map(|it| &*it.body).fold((0, 0), add)
        }
        Work::TraceRepeat(_) | Work::Move(..) => (1, 0),
    }
}

async fn commit(
    database: &Database,
    pool: &Pool,
    memory: &mut Memory,
    works: Vec<Work>,
) -> Result<Vec<Done>, StoreError> {
    let mut batch = begin(database, pool, memory, &works).await?;
    let (before, mut all) = (batch.head, Vec::with_capacity(works.len()));
    for work in works {
        all.push(rules::perform(&mut batch, work).await?);
    }
    let (connection, events): (Connection, _) = batch.commit(&database.epoch).await?;
    connection.release();
    database.announce(before, &events).await;
    Ok(all)
}

/// Tries twice, since the log may be held by a frozen node, or the connection may have been lost while it was idle.
async fn begin<'a>(
    database: &Database,
    pool: &Pool,
    memory: &'a mut Memory,
    works: &[Work],
) -> Result<Batch<'a>, StoreError> {
    let mut batch = Batch::new(pool.take().await?, memory);
    let Err(error) = batch.begin(database, works).await? else { return Ok(batch) };
    if error == Error::silence() {
        return Err(error.into());
    }
    let memory = batch.abandon();
    database.pool.clear_way(&error).await;
    let mut batch = Batch::new(pool.take().await?, memory);
    batch.begin(database, works).await??;
    Ok(batch)
}
