//! Polling. It keeps no cursor, since a lower number can commit later: what is in the table is what is still to do.

use std::{convert::Infallible, pin::pin, time::Duration};

use futures_util::TryStreamExt;
use onceward_postgres::{Error, Value, quoted};

use crate::{
    Outbox,
    row::{BATCH_ROWS, Rows},
    table::Table,
    trouble::Trouble,
};

pub(crate) async fn run(outbox: &Outbox, table: &Table, interval: Duration) -> Result<Infallible, Trouble> {
    let (waiting, finish) = match table.mark.as_ref().map(|mark| (quoted(&mark.name), mark.kind == "boolean"))
    {
        None => ("true".into(), format!("DELETE FROM {}", table.name)),
        Some((mark, true)) => {
            (format!("{mark} IS NOT TRUE"), format!("UPDATE {} SET {mark} = true", table.name))
        }
        Some((mark, false)) => {
            (format!("{mark} IS NULL"), format!("UPDATE {} SET {mark} = now()", table.name))
        }
    };
    let (id, order) = (table.id(), table.order_by.as_ref().unwrap_or(table.id()));
    // Rows of one transaction share a timestamp, and lie in the order of their inserts.
    let select = format!(
        "{} WHERE {waiting} ORDER BY it.{}, it.ctid LIMIT {BATCH_ROWS}",
        table.select(),
        quoted(&order.name)
    );
    let finish = format!("{finish} WHERE {} = ANY($1::{}[]) RETURNING 1", quoted(&id.name), id.kind);
    let mut rows = Rows::new(outbox, table);
    loop {
        let (connection, mut ids) = (outbox.pool.take().await?, Vec::<String>::new());
        let mut found = pin!(connection.stream(&select, Vec::new()).await.map_err(Error::from)?);
        while let Some(row) = found.try_next().await.map_err(Error::from)? {
            ids.push(row.get(0));
            rows.push_selected(&row);
            if rows.is_full() {
                rows.commit().await?;
            }
        }
        rows.commit().await?;
        if !ids.is_empty() && connection.run(&finish, vec![Value::array(&ids)]).await?.is_empty() {
            return Err(Trouble::new(format!(
                "rows of {} stay as they were after it has taken them; check its row security and triggers",
                table.name
            )));
        }
        connection.release();
        outbox.note_trouble(None);
        if ids.len() < BATCH_ROWS {
            tokio::time::sleep(interval).await;
        }
    }
}
