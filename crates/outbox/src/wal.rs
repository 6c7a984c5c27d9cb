//! Logical replication: rows come in the order of their commits, and the table need not keep them.

use std::{
    collections::HashMap, convert::Infallible, pin::pin, sync::atomic::Ordering::Relaxed, time::Duration,
};

use futures_util::{FutureExt, TryStreamExt};
use onceward_postgres::{Address, Error, SslMode, quoted};
use onceward_store::Lease;
use pgwire_replication::{
    self as replication, ReplicationClient, ReplicationConfig, ReplicationEvent, TlsConfig,
};
use tokio::{
    task::unconstrained,
    time::{Instant, sleep, timeout},
};

use crate::{
    Outbox,
    pgoutput::{self, Message},
    row::Rows,
    slot::{self, Stage},
    table::Table,
    trouble::Trouble,
};

const CONFIRM_INTERVAL: Duration = Duration::from_millis(500);
/// Less WAL than this with no row in it may be only our own note of the last confirmation, and can wait.
const QUIET_BYTES: u64 = 64 << 10;
const QUIET_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct Reader<'a> {
    pub outbox: &'a Outbox,
    pub table: &'a Table,
    pub slot: &'a str,
    pub lease: &'a Lease,
}

impl Reader<'_> {
    pub async fn run(&self, has_consent: bool) -> Result<Infallible, Trouble> {
        let mut client = self.start(has_consent).await?;
        self.outbox.note_trouble(None);
        tokio::select! {
            ended = self.follow(&mut client) => ended,
            ended = self.watch() => ended,
        }
    }

    async fn start(&self, has_consent: bool) -> Result<ReplicationClient, Trouble> {
        let (&Self { outbox, table, slot, lease }, pool) = (self, &self.outbox.pool);
        let (stage, found) = (outbox.stage(slot).await?, slot::find(pool, slot).await?);
        outbox.retained_bytes.store(found.as_ref().map_or(0, |it| it.retained_bytes), Relaxed);
        let is_whole =
            found.as_ref().is_some_and(|it| !it.is_lost) && slot::is_published(pool, table, slot).await?;
        let doubt = match (&stage, &found) {
            (Some(Stage::Dropped), _) => Some("was dropped by an operator; remove the source"),
            (Some(Stage::Following(_)), _) if !is_whole => {
                Some("is lost, or its table has left its publication, so rows may have been missed")
            }
            (Some(Stage::Following(lsn)), Some(found)) if found.confirmed > *lsn => Some(
                "is ahead of this store, which is an older copy or shares it with another; put the right store back",
            ),
            (Some(Stage::Backfilling), Some(found)) if found.is_lost => {
                Some("was lost while the older rows were being read, so rows may have been missed")
            }
            (None, Some(_)) => {
                Some("was made by another store; give this source another name if that one still runs")
            }
            _ => None,
        };
        if let Some(doubt) = doubt.filter(|_| !has_consent) {
            let cause = format!(
                "the slot {slot} {doubt}. `onceward retry --outbox {}` takes in what the table holds now, and goes on",
                outbox.settings.name
            );
            return Err(Trouble { cause, needs_consent: true });
        }
        let must_backfill = doubt.is_some() || !matches!(stage, Some(Stage::Following(_)));
        if must_backfill {
            outbox.save_stage(lease, slot, Stage::Backfilling).await?;
        }
        slot::free(pool, slot).await?;
        let (mut client, mut snapshot) =
            (ReplicationClient::connect_gated(config(&outbox.settings.address, slot)).await?, None);
        if !is_whole {
            slot::remove(pool, slot).await?;
            slot::publish(pool, table, slot, "COMMIT").await?;
            let made = client
                .simple_query(&format!("CREATE_REPLICATION_SLOT {slot} LOGICAL pgoutput EXPORT_SNAPSHOT"))
                .await?;
            snapshot = made.first().and_then(|row| String::from_utf8(row.get(2)?.clone()?.into()).ok());
        }
        if must_backfill {
            self.backfill(snapshot).await?;
            let confirmed = slot::find(pool, slot).await?.map_or(0, |it| it.confirmed);
            outbox.save_stage(lease, slot, Stage::Following(confirmed)).await?;
        }
        client.start().await?;
        client.wait_started().await?;
        Ok(client)
    }

    /// `snapshot` shows exactly the rows that the slot will not send. Without it some come twice, as duplicates.
    async fn backfill(&self, snapshot: Option<String>) -> Result<(), Trouble> {
        let (connection, snapshot) = (
            self.outbox.pool.take().await?,
            snapshot.map(|name| format!("SET TRANSACTION SNAPSHOT '{name}';")),
        );
        let begin = format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {} SET LOCAL statement_timeout = 0",
            snapshot.unwrap_or_default()
        );
        connection.script(&begin).await?;
        let known = self.table.order_by.as_ref().or(self.table.columns.get(5).and_then(Option::as_ref));
        // The order of the commits is gone. That in which the transactions first wrote is the nearest.
        let order = known.map(|column| format!("it.{}, ", quoted(&column.name))).unwrap_or_default()
            + "age(it.xmin) DESC, it.cmin::text::bigint, it.ctid";
        let select = format!("{} ORDER BY {order}", self.table.select());
        let (mut found, mut rows) = (
            pin!(connection.stream(&select, Vec::new()).await.map_err(Error::from)?),
            Rows::new(self.outbox, self.table),
        );
        while let Some(row) = found.try_next().await.map_err(Error::from)? {
            rows.push_selected(&row);
            if rows.is_full() {
                rows.commit().await?;
            }
        }
        rows.commit().await.map(drop)
    }

    async fn follow(&self, client: &mut ReplicationClient) -> Result<Infallible, Trouble> {
        let Some(Stage::Following(mut confirmed)) = self.outbox.stage(self.slot).await? else {
            return Err(Trouble::new("its note in the store has gone"));
        };
        let (mut rows, mut places, mut confirmed_at) =
            (Rows::new(self.outbox, self.table), HashMap::new(), Instant::now());
        // Otherwise it reports 0, and a server that is shutting down waits for more.
        client.update_applied_lsn(confirmed.into());
        let (mut reached, mut is_in_transaction, mut has_rows) = (confirmed, false, false);
        loop {
            let (mut next, mut is_asked) = (timeout(CONFIRM_INTERVAL, client.recv()).await.ok(), false);
            while let Some(event) = next {
                match event?.ok_or_else(|| Trouble::new("PostgreSQL ended the replication"))? {
                    ReplicationEvent::Begin { .. } => is_in_transaction = true,
                    ReplicationEvent::XLogData { data, .. } => self.take(&data, &mut places, &mut rows)?,
                    ReplicationEvent::Commit { end_lsn, .. } => {
                        (reached, is_in_transaction) = (reached.max(end_lsn.as_u64()), false)
                    }
                    // All before it has been sent, so this moves the slot on while only other tables are busy.
                    ReplicationEvent::KeepAlive { wal_end, reply_requested, .. } if !is_in_transaction => {
                        (reached, is_asked) = (reached.max(wal_end.as_u64()), is_asked || reply_requested);
                    }
                    _ => {}
                }
                next = if rows.is_full() { None } else { unconstrained(client.recv()).now_or_never() };
            }
            has_rows |= rows.commit().await?;
            let interval =
                if has_rows || reached - confirmed > QUIET_BYTES { CONFIRM_INTERVAL } else { QUIET_INTERVAL };
            // A server that is shutting down asks, and waits until all is confirmed.
            if reached > confirmed && (is_asked || confirmed_at.elapsed() >= interval) {
                self.outbox.save_stage(self.lease, self.slot, Stage::Following(reached)).await?;
                client.update_applied_lsn(reached.into());
                (confirmed, confirmed_at, has_rows) = (reached, Instant::now(), false);
            }
        }
    }

    /// `places` says where each of our columns is among those that are sent, for each table: a partition may have its own order.
    fn take(
        &self,
        data: &[u8],
        places: &mut HashMap<u32, Vec<Option<usize>>>,
        rows: &mut Rows,
    ) -> Result<(), Trouble> {
        match pgoutput::parse(data)
            .ok_or_else(|| Trouble::new("PostgreSQL sent a message that cannot be read"))?
        {
            Message::Relation(table, names) => {
                let place = |name: &str| {
                    let cause = || {
                        format!(
                            "rows are coming that have no column {name}; name the columns as they were when those rows were written, or `onceward drop-slot` and retry"
                        )
                    };
                    names
                        .iter()
                        .position(|sent| *sent == name.as_bytes())
                        .ok_or_else(|| Trouble::new(cause()))
                };
                let own = self
                    .table
                    .columns
                    .iter()
                    .map(|column| column.as_ref().map(|it| place(&it.name)).transpose())
                    .collect::<Result<_, _>>()?;
                places.insert(table, own);
            }
            Message::Insert(table, cells) => {
                let places = places
                    .get(&table)
                    .ok_or_else(|| Trouble::new("PostgreSQL sent a row before its table"))?;
                rows.push(|index| *cells.get((*places.get(index)?)?)?);
            }
            Message::Other => {}
        }
        Ok(())
    }

    async fn watch(&self) -> Result<Infallible, Trouble> {
        while slot::is_published(&self.outbox.pool, self.table, self.slot).await? {
            let retained = slot::find(&self.outbox.pool, self.slot).await?.map_or(0, |it| it.retained_bytes);
            self.outbox.retained_bytes.store(retained, Relaxed);
            sleep(Duration::from_secs(1)).await;
        }
        Err(Trouble::new("its table has left its publication"))
    }
}

pub(crate) async fn try_connecting(address: &Address, slot: &str) -> Result<(), Trouble> {
    Ok(ReplicationClient::connect_gated(config(address, slot)).await?.identify_system().await.map(drop)?)
}

fn config(address: &Address, slot: &str) -> ReplicationConfig {
    let ((host, port), files) = (address.host(), address.tls_files.clone());
    let mode = match address.ssl_mode {
        SslMode::Disable => replication::SslMode::Disable,
        SslMode::Prefer => replication::SslMode::Prefer,
        SslMode::Require => replication::SslMode::Require,
        SslMode::VerifyCa if files.root.is_some() => replication::SslMode::VerifyCa,
        SslMode::VerifyCa | SslMode::VerifyFull => replication::SslMode::VerifyFull,
    };
    let tls = TlsConfig {
        mode,
        ca_pem_path: files.root,
        sni_hostname: None,
        client_cert_pem_path: files.certificate,
        client_key_pem_path: files.key,
    };
    let (user, password) = (
        address.config.get_user().unwrap_or_default(),
        String::from_utf8_lossy(address.config.get_password().unwrap_or_default()),
    );
    let mut config = ReplicationConfig::new(host, user, password, address.database(), slot, slot)
        .with_port(port)
        .with_tls(tls);
    (config.status_interval, config.buffer_events, config.application_name) =
        (CONFIRM_INTERVAL / 2, 4096, Some("onceward".into()));
    config
}
