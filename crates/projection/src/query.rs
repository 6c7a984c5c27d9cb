//! Answers a query from a version that has got far enough.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use onceward_core::Position;
use tokio::time::{Instant, sleep, timeout, timeout_at};

use crate::{
    Projection,
    database::{Fault, Rows},
    supervisor,
    version::Version,
};

/// How long a node that does not run it trusts what it last saw, and how soon it looks again when that is not enough.
const OBSERVATION_AGE: Duration = Duration::from_millis(250);
const OBSERVATION_WAIT: Duration = Duration::from_millis(10);

#[derive(Debug, thiserror::Error)]
pub enum QueryError {
    #[error("there is no such query; use one of {0:?}")]
    Unknown(Vec<String>),
    #[error("{0}")]
    Argument(String),
    #[error(
        "the query ran for over {0:?}, or gave over {1} rows or 16 MiB; narrow it, or raise `query_timeout` or `max_rows`"
    )]
    OverLimit(Duration, usize),
    #[error("the projection has not got that far yet; try again")]
    Behind,
    #[error("the projection has stopped: {0}; see `onceward stuck`")]
    Stopped(String),
    #[error("{0}")]
    Unavailable(String),
    #[error("the query failed: {0}")]
    Sql(String),
}

impl Projection {
    /// Waits up to `wait` for a version that has got to `min_position`.
    pub async fn query(
        &self,
        name: &str,
        arguments: BTreeMap<String, String>,
        min_position: Position,
        wait: Duration,
    ) -> Result<Rows, QueryError> {
        let (limits, deadline) = (self.settings().limits, Instant::now() + wait);
        loop {
            let version = timeout_at(deadline, self.version_at(min_position))
                .await
                .map_err(|_| QueryError::Behind)??;
            let busy = |_| QueryError::Unavailable("too many queries are running; try again".into());
            let (_turn, is_retired) = (
                timeout(limits.time, self.turns.acquire()).await.map_err(busy)?,
                version.is_retired.read().await,
            );
            if *is_retired {
                continue;
            }
            let statement = version.queries.lock().get(name).cloned();
            let statement = statement
                .ok_or_else(|| QueryError::Unknown(version.queries.lock().keys().cloned().collect()))?;
            let values: Option<Vec<_>> =
                statement.parameters.iter().map(|name| arguments.get(name).cloned()).collect();
            let wrong = || {
                QueryError::Argument(format!(
                    "the query takes exactly these parameters: {:?}",
                    statement.parameters
                ))
            };
            let rows = version
                .tables
                .query(
                    &statement,
                    values.filter(|values| values.len() == arguments.len()).ok_or_else(wrong)?,
                    limits,
                )
                .await;
            return Err(match rows {
                Ok(rows) => return Ok(rows),
                Err(Fault::Superseded) if Instant::now() < deadline => {
                    drop((_turn, is_retired));
                    sleep(OBSERVATION_WAIT).await;
                    self.observe(Duration::ZERO).await?;
                    continue;
                }
                Err(fault @ (Fault::Unavailable(_) | Fault::Superseded)) => {
                    QueryError::Unavailable(fault.cause().into())
                }
                Err(Fault::Sql(cause)) => QueryError::Sql(cause),
                Err(Fault::Argument(cause)) => QueryError::Argument(cause),
                Err(Fault::OverLimit) => QueryError::OverLimit(limits.time, limits.rows),
            });
        }
    }

    /// If another node runs it, and what this one knows is older than `age`.
    async fn observe(&self, age: Duration) -> Result<(), QueryError> {
        if !self.is_run_here() {
            let (asked, mut observed) = (Instant::now(), self.observed.lock().await);
            if observed.is_none_or(|then| then + age < asked) {
                let began = Instant::now();
                supervisor::observe(self)
                    .await
                    .map_err(|fault| QueryError::Unavailable(fault.cause().into()))?;
                *observed = Some(began);
            }
        }
        Ok(())
    }

    async fn version_at(&self, position: Position) -> Result<Arc<Version>, QueryError> {
        let (mut changes, mut age) = (self.changes.subscribe(), OBSERVATION_AGE);
        loop {
            self.observe(age).await?;
            let versions = self.versions.lock().clone();
            // Positions of another history say nothing of this one.
            if let Some(active) =
                versions.active.clone().filter(|active| active.can_follow && active.position() >= position)
            {
                return Ok(active);
            }
            let can_get_there = |version: &Arc<Version>| {
                version.can_follow && version.trouble.lock().as_ref().is_none_or(|it| !it.is_failure)
            };
            if let Some(trouble) =
                self.troubles().into_iter().next().filter(|_| !versions.all().any(can_get_there))
            {
                return Err(if trouble.is_failure {
                    QueryError::Stopped(trouble.cause)
                } else {
                    QueryError::Unavailable(trouble.cause)
                });
            }
            if self.is_run_here() {
                _ = changes.changed().await;
            } else if std::mem::take(&mut age).is_zero() {
                sleep(OBSERVATION_WAIT).await;
            }
        }
    }
}
