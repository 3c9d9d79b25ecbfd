//! SQLite. The file is opened read-only, and a column's kind follows its declared type.

use std::io::Write;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use futures_util::TryStreamExt;
use sqlx::sqlite::{SqliteColumn, SqliteConnectOptions, SqliteConnection, SqliteRow};
use sqlx::{Column, ConnectOptions, Either, Executor, Row, Statement, TypeInfo, ValueRef};

use super::shape::Conversion;
use super::{Context, Shape, Sink, checked, last_cells, trusted};
use crate::entry::Kind;
use crate::source::sql::{Expression, text_literal};
use crate::source::{Cause, Engine};

/// A fraction of a millisecond of the virtual machine's work.
const STEPS_BETWEEN_CHECKS: i32 = 5000;

pub(in crate::source) struct Session {
    pub(super) connection: SqliteConnection,
    context: Arc<Context>,
    deadline: Deadline,
    limit: Duration,
}

/// When the driver's thread gives up on its statement: at once, if the session is dropped.
struct Deadline {
    opened: Instant,
    millis_after_opening: Arc<AtomicU64>,
}

impl Drop for Deadline {
    fn drop(&mut self) {
        self.millis_after_opening.store(0, Ordering::Relaxed);
    }
}

impl Session {
    pub async fn open(options: &SqliteConnectOptions, context: &Arc<Context>) -> Result<Self, Cause> {
        let mut connection = options.connect().await.map_err(|error| match Cause::from(error) {
            Cause::Unreachable(why) => {
                Cause::Unreachable(format!("{why} {}", options.get_filename().display()))
            }
            other => other,
        })?;
        let deadline = Deadline { opened: Instant::now(), millis_after_opening: Arc::default() };
        let (opened, millis) = (deadline.opened, deadline.millis_after_opening.clone());
        connection.lock_handle().await?.set_progress_handler(STEPS_BETWEEN_CHECKS, move || {
            (opened.elapsed().as_millis() as u64) < millis.load(Ordering::Relaxed)
        });
        Ok(Self { connection, context: context.clone(), deadline, limit: Duration::ZERO })
    }

    async fn start_clock(&mut self, limit: Duration) -> Result<(), Cause> {
        let millis = (self.deadline.opened.elapsed() + limit).as_millis() as u64;
        self.deadline.millis_after_opening.store(millis, Ordering::Relaxed);
        self.context.count(1, 0);
        if limit != self.limit {
            self.connection.execute(trusted(format!("PRAGMA busy_timeout = {}", limit.as_millis()))).await?;
            self.limit = limit;
        }
        Ok(())
    }

    pub async fn describe(&mut self, sql: &str, limit: Duration) -> Result<Shape, Cause> {
        // Preparing alone would use the schema as this connection last read it.
        self.ask("SELECT name FROM sqlite_schema LIMIT 1", limit).await?;
        let statement = checked(self.connection.prepare(trusted(sql)).await?)?;
        let mut types = Vec::new();
        for column in statement.columns() {
            types.push(type_of(&self.declared_type(sql, column).await?));
        }
        Ok(Shape::new(statement.columns(), types))
    }

    /// The driver keeps too little of a declaration: no DECIMAL, scale or JSON.
    async fn declared_type(&mut self, sql: &str, column: &SqliteColumn) -> Result<String, Cause> {
        let origin = column.origin();
        let Some(origin) = origin.table_column() else {
            let expression = Expression::find(sql, column.name(), Engine::Sqlite);
            return Ok(expression.and_then(|found| found.declared_type()).unwrap_or_default());
        };
        let [table, name] = [&origin.table, &origin.name].map(|name| text_literal(Engine::Sqlite, name));
        let sql = format!("SELECT type FROM pragma_table_xinfo({table}) WHERE name = {name}");
        // Only the rowid is not listed.
        Ok(self.ask(&sql, self.limit).await?.pop().unwrap_or_else(|| "integer".into()))
    }

    pub async fn read(&mut self, sql: &str, limit: Duration, sink: &mut Sink) -> Result<(), Cause> {
        self.start_clock(limit).await?;
        // The driver names the columns before SQLite notices an altered table, so read the schema first.
        let script = ["SELECT 1 FROM sqlite_schema WHERE 0; ", sql].concat();
        let mut results = self.connection.fetch_many(trusted(script));
        let (mut confirmed, mut scratch) = (false, Vec::new());
        while let Some(result) = results.try_next().await? {
            let Either::Right(row) = result else { continue };
            if !std::mem::replace(&mut confirmed, true) {
                sink.shape.confirm(row.columns(), |column| column.type_info().name().to_owned())?;
            }
            for (index, conversion) in sink.shape.conversions.iter().enumerate() {
                sink.rows.push_cell(cell(&row, index, *conversion, &mut scratch)?);
            }
            if sink.end_row() {
                sink.flush().await;
            }
        }
        Ok(())
    }

    pub async fn ask(&mut self, sql: &str, limit: Duration) -> Result<Vec<String>, Cause> {
        self.start_clock(limit).await?;
        last_cells(&self.connection.fetch_all(trusted(sql)).await?)
    }
}

fn type_of(declared: &str) -> (Kind, Conversion) {
    let declared = declared.to_ascii_lowercase();
    let has = |parts: &[&str]| parts.iter().any(|part| declared.contains(part));
    let (name, size) = declared.split_once('(').unwrap_or((&declared, ""));
    let kind = match name.trim() {
        // With no type, numbers are numbers, and other text does not fit the kind and stays text.
        "" | "any" | "number" => Kind::Decimal,
        "decimal" | "numeric" | "dec" => {
            let scale = size.split([',', ')']).nth(1).and_then(|scale| scale.trim().parse::<u8>().ok());
            return (Kind::Decimal, Conversion::Scale(scale.unwrap_or(0).into()));
        }
        "bool" | "boolean" => Kind::Boolean,
        "json" | "jsonb" => Kind::Json,
        "date" => Kind::Date,
        _ if has(&["datetime", "without time zone"]) => Kind::LocalTime,
        _ if has(&["timestamp"]) => Kind::Instant,
        _ if has(&["int"]) && !has(&["point", "interval"]) => Kind::Integer,
        _ if has(&["blob", "binary", "bytea"]) => Kind::Binary,
        _ if has(&["real", "floa", "doub"]) => Kind::Float,
        _ => Kind::Text,
    };
    (kind, Conversion::None)
}

fn cell<'a>(
    row: &'a SqliteRow,
    index: usize,
    conversion: Conversion,
    scratch: &'a mut Vec<u8>,
) -> Result<Option<&'a [u8]>, sqlx::Error> {
    let value = row.try_get_raw(index)?;
    if value.is_null() {
        return Ok(None);
    }
    let scale = if let Conversion::Scale(scale) = conversion { scale } else { 0 };
    scratch.clear();
    match value.type_info().name() {
        "INTEGER" => {
            let number: i64 = row.try_get_unchecked(index)?;
            scratch.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
            if scale > 0 {
                scratch.push(b'.');
                scratch.resize(scratch.len() + scale, b'0');
            }
        }
        "REAL" => write_real(row.try_get_unchecked(index)?, scale, scratch)?,
        _ => return row.try_get_unchecked(index).map(Some),
    }
    Ok(Some(scratch))
}

/// With the declared scale, unless that would drop more than binary rounding error.
fn write_real(number: f64, scale: usize, out: &mut Vec<u8>) -> std::io::Result<()> {
    if number.is_infinite() {
        return out.write_all(if number < 0.0 { b"-Infinity" } else { b"Infinity" });
    }
    let units = number * 10f64.powi(scale as i32);
    if scale > 0 && units.abs() < 1e15 && (units - units.round()).abs() <= units.abs() * 1e-15 {
        return write!(out, "{number:.scale$}");
    }
    if scale > 0 || number == 0.0 || (1e-5..1e16).contains(&number.abs()) {
        write!(out, "{number}")?;
    } else {
        return write!(out, "{number:e}");
    }
    let places = out.iter().rev().position(|&byte| byte == b'.');
    if places.is_none() && scale > 0 {
        out.push(b'.');
    }
    out.resize(out.len() + scale.saturating_sub(places.unwrap_or(0)), b'0');
    Ok(())
}
