//! Connections to the user's PostgreSQL, and what its errors mean.

use std::{collections::HashMap, error::Error, time::Duration};

use bytes::BytesMut;
use parking_lot::Mutex;
use tokio_postgres::{
    Client, Config, NoTls, Statement,
    types::{Format, IsNull, ToSql, Type, to_sql_checked},
};

use crate::database::Fault;

const CONNECT_TIME: Duration = Duration::from_secs(5);
/// A connection to a host that has vanished is given up after about this long.
const SILENCE: Duration = Duration::from_secs(20);

pub struct Pool {
    config: Config,
    idle: Mutex<Vec<Connection>>,
}

pub struct Connection {
    pub client: Client,
    prepared: HashMap<String, Statement>,
}

/// A value in the text form that every type takes.
#[derive(Debug)]
pub struct Literal<T>(pub Option<T>);

impl Pool {
    pub fn new(mut config: Config) -> Self {
        config.application_name("onceward").keepalives_idle(SILENCE / 2).tcp_user_timeout(SILENCE);
        Self { config, idle: Mutex::default() }
    }

    /// One that is not put back is closed, and its transaction with it.
    pub async fn take(&self) -> Result<Connection, Fault> {
        let idle =
            std::iter::from_fn(|| self.idle.lock().pop()).find(|connection| !connection.client.is_closed());
        if let Some(connection) = idle {
            return Ok(connection);
        }
        let connected = tokio::time::timeout(CONNECT_TIME, self.config.connect(NoTls)).await;
        let connected =
            connected.map_err(|_| Fault::Unavailable("PostgreSQL did not answer in time".into()))?;
        let (client, connection) = connected.map_err(|error| {
            Fault::Unavailable(format!("cannot connect to PostgreSQL: {}", Fault::from(error).cause()))
        })?;
        tokio::spawn(connection);
        Ok(Connection { client, prepared: HashMap::new() })
    }

    pub fn put_back(&self, connection: Connection) {
        self.idle.lock().push(connection);
    }
}

impl Connection {
    pub async fn prepare(&mut self, sql: &str, types: &[Type]) -> Result<Statement, tokio_postgres::Error> {
        if let Some(statement) = self.prepared.get(sql) {
            return Ok(statement.clone());
        }
        let statement = self.client.prepare_typed(sql, types).await?;
        self.prepared.insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        let Some(refusal) = error.as_db_error() else {
            return Self::Unavailable(error.source().map_or_else(|| error.to_string(), ToString::to_string));
        };
        let (code, message) = (refusal.code().code(), refusal.message().to_owned());
        match code {
            "57014" => Self::OverLimit,
            // A lock that was not to be had, a standby, a lost connection, a deadlock, a full disk, a shutdown.
            _ if ["55P03", "25006"].contains(&code)
                || ["08", "40", "53", "57", "58"].contains(&&code[..2]) =>
            {
                Self::Unavailable(message)
            }
            _ => Self::Sql(message),
        }
    }
}

impl<T: AsRef<str> + std::fmt::Debug> ToSql for Literal<T> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        Ok(self.0.as_ref().map_or(IsNull::Yes, |text| {
            out.extend_from_slice(text.as_ref().as_bytes());
            IsNull::No
        }))
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        Format::Text
    }

    to_sql_checked!();
}
