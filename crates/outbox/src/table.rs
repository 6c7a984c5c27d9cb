//! The user's table, and what must be so before it can be read.

use onceward_postgres::{Cells, Pool, quoted, values};

use crate::{
    Settings,
    config::{COLUMNS, Mode},
    trouble::Trouble,
};

const SERVER: &str = "SELECT quote_ident(current_user), current_setting('wal_level'),
    EXISTS (SELECT FROM pg_roles WHERE (rolname = current_user AND (rolreplication OR rolsuper))
                                    OR (rolname = 'rds_replication' AND pg_has_role(oid, 'member')))";
/// As it is spelt, or else as SQL would fold it.
const TABLE: &str = "SELECT format('%I.%I', nspname, relname), has_table_privilege(pg_class.oid, 'SELECT'), has_table_privilege(pg_class.oid, $2),
    relkind IN ('r', 'p'), relpersistence = 'p', row_security_active(pg_class.oid)
    FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace WHERE pg_class.oid = coalesce(to_regclass($1), to_regclass(lower($1)))";
const ATTRIBUTES: &str =
    "SELECT attname::text, format_type(atttypid, atttypmod), attnotnull, attgenerated <> '' FROM pg_attribute
    WHERE attrelid = $1::regclass AND attnum > 0 AND NOT attisdropped";
const USUAL_TYPES: [&str; 6] =
    ["uuid NOT NULL DEFAULT gen_random_uuid()", "text", "text", "text", "jsonb", "bigint"];

#[derive(Clone)]
pub(crate) struct Column {
    pub name: String,
    pub kind: String,
    is_required: bool,
    is_generated: bool,
}

pub(crate) struct Table {
    /// With its schema, and quoted.
    pub name: String,
    /// As [`Settings::columns`].
    pub columns: Vec<Option<Column>>,
    pub order_by: Option<Column>,
    pub mark: Option<Column>,
}

fn unless(is_so: bool, cause: String) -> Result<(), Trouble> {
    is_so.ok_or(Trouble::new(cause))
}

impl Table {
    pub async fn inspect(pool: &Pool, settings: &Settings) -> Result<Self, Trouble> {
        let rows = pool.run(SERVER, values![]).await?;
        let mut server = Cells::of(&rows[0]);
        let (user, level, may_replicate): (String, String, _) = (server.take(), server.take(), server.take());
        let (right, mark) = match &settings.mode {
            Mode::Wal { .. } => {
                unless(
                    level == "logical",
                    format!(
                        "wal_level is {level}; run ALTER SYSTEM SET wal_level = logical; and restart PostgreSQL, or use mode = \"poll\""
                    ),
                )?;
                unless(
                    may_replicate,
                    format!("its user may not replicate; run ALTER ROLE {user} REPLICATION;"),
                )?;
                ("SELECT", None)
            }
            Mode::Poll { mark, .. } => (if mark.is_some() { "UPDATE" } else { "DELETE" }, mark.as_ref()),
        };
        let given =
            Vec::from_iter(settings.table.split('.').map(|part| quoted(part.trim_matches('"')))).join(".");
        let Some(row) = pool.run(TABLE, values![given, right]).await?.pop() else {
            let order = settings
                .order_by
                .as_ref()
                .filter(|name| !settings.columns.contains(name))
                .map(|name| (name, "bigserial"));
            let columns =
                settings.columns.iter().zip(USUAL_TYPES).chain(order).filter(|(name, _)| !name.is_empty());
            let columns = Vec::from_iter(columns.map(|(name, kind)| format!("{name} {kind}"))).join(", ");
            let (table, id) = (&settings.table, &settings.columns[0]);
            return Err(Trouble::new(format!(
                "there is no table {table}; name yours in `table`, or run CREATE TABLE {table} ({columns}, PRIMARY KEY ({id}));"
            )));
        };
        let mut row = Cells::of(&row);
        let name: String = row.take();
        for right in ["SELECT", right] {
            unless(row.take(), format!("its user lacks a right; run GRANT {right} ON {name} TO {user};"))?;
        }

        unless(row.take(), format!("{name} is a view, or is not in this database; name the table itself"))?;
        unless(
            row.take(),
            format!("{name} is unlogged, so a crash would lose its rows; run ALTER TABLE {name} SET LOGGED;"),
        )?;
        unless(
            !row.take::<bool>(),
            format!("row security may hide rows of {name}; run ALTER ROLE {user} BYPASSRLS;"),
        )?;

        let rows = pool.run(ATTRIBUTES, values![&name]).await?;
        let all = Vec::from_iter(rows.iter().map(Cells::of).map(|mut row| Column {
            name: row.take(),
            kind: row.take(),
            is_required: row.take(),
            is_generated: row.take(),
        }));
        let find = |wanted: &str, setting: &str, kind: &str| {
            let found = all
                .iter()
                .find(|it| it.name == wanted)
                .or_else(|| all.iter().find(|it| it.name.eq_ignore_ascii_case(wanted)));
            found.cloned().ok_or_else(|| {
                let like = onceward_config::closest(wanted, all.iter().map(|it| &*it.name)).unwrap_or("NAME");
                Trouble::new(format!("{name} has no column {wanted}; write {setting} = \"{like}\", or run ALTER TABLE {name} ADD COLUMN {} {kind};", quoted(wanted)))
            })
        };
        let mut columns = Vec::new();
        for (index, (wanted, kind)) in settings.columns.iter().zip(USUAL_TYPES).enumerate() {
            let setting = COLUMNS.get(index).map_or("sequence".into(), |usual| format!("columns.{usual}"));
            let column =
                (index != 1 || !wanted.is_empty()).then(|| find(wanted, &setting, kind)).transpose()?;
            let is_sent = settings.slot().is_none() || column.as_ref().is_none_or(|it| !it.is_generated);
            unless(
                is_sent,
                format!(
                    "{wanted} is generated, and replication leaves it out; run ALTER TABLE {name} ALTER {} DROP EXPRESSION; and write it yourself",
                    quoted(wanted)
                ),
            )?;
            columns.push(column);
        }
        let order_by =
            settings.order_by.as_ref().map(|wanted| find(wanted, "order_by", "bigserial")).transpose()?;
        let table = Self {
            order_by,
            mark: mark.map(|wanted| find(wanted, "mark", "timestamptz")).transpose()?,
            columns,
            name,
        };
        let (name, id) = (&table.name, quoted(&table.id().name));
        unless(
            table.id().is_required,
            format!(
                "a row with no {id} could not be told from its copy; run ALTER TABLE {name} ALTER {id} SET NOT NULL;"
            ),
        )?;
        let can_mark =
            |it: &Column| it.kind == "boolean" || (it.kind.starts_with("timestamp") && !it.is_required);
        unless(
            table.mark.as_ref().is_none_or(can_mark),
            "`mark` must be a boolean, or a timestamp that is NULL until then; name another column".into(),
        )?;
        Ok(table)
    }

    pub fn id(&self) -> &Column {
        self.columns[0].as_ref().expect("only aggregatetype can be left out")
    }

    /// Each cell as text, as replication sends it. A cast would differ: it trims a `char(n)`.
    pub fn select(&self) -> String {
        let cell = |column: &Option<Column>| {
            column.as_ref().map_or("NULL::text".into(), |it| {
                format!("CASE WHEN it.{0} IS NOT NULL THEN format('%s', it.{0}) END", quoted(&it.name))
            })
        };
        format!(
            "SELECT {} FROM {} AS it",
            Vec::from_iter(self.columns.iter().map(cell)).join(", "),
            self.name
        )
    }
}
