//! SQLite. The file is opened read-only, and a column's kind follows its declared type.

use std::io::Write;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rusqlite::types::ValueRef;
use rusqlite::{Connection, OpenFlags};
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use super::common::{Context, check_statement};
use super::description::Conversion;
use super::{Description, Sink};
use crate::database::sql::Expression;
use crate::database::{Cause, Engine};
use crate::entry::{Kind, Rows};
use crate::mutex::lock;
use crate::task::joined;

/// A fraction of a millisecond of the virtual machine's work.
const STEPS_BETWEEN_CHECKS: i32 = 5000;

pub(in crate::database) struct Session {
    connection: Arc<Mutex<Connection>>,
    context: Arc<Context>,
}

impl Session {
    pub async fn open(file: &Path, context: &Arc<Context>) -> Result<Self, Cause> {
        let (file, flags) =
            (file.to_owned(), OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX);
        let connection = on_a_thread(move || Ok(Connection::open_with_flags(file, flags)?)).await?;
        Ok(Self { connection: Arc::new(connection.into()), context: context.clone() })
    }

    /// The statement is interrupted at the limit, or when this call is dropped.
    async fn run<T: Send + 'static>(
        &self,
        sql: &str,
        limit: Duration,
        work: impl FnOnce(&Connection, &str) -> Result<T, Cause> + Send + 'static,
    ) -> Result<T, Cause> {
        self.context.count(1, 0);
        let (connection, sql) = (self.connection.clone(), sql.to_owned());
        let (deadline, abandoned) = (Instant::now() + limit, CancellationToken::new());
        let _guard = abandoned.clone().drop_guard();
        on_a_thread(move || {
            let mut connection = lock(&connection);
            let is_over = move || abandoned.is_cancelled() || Instant::now() >= deadline;
            connection.progress_handler(STEPS_BETWEEN_CHECKS, Some(is_over))?;
            connection.busy_timeout(limit)?;
            work(&connection, &sql)
        })
        .await
    }

    pub async fn describe(&mut self, sql: &str, limit: Duration) -> Result<Description, Cause> {
        self.run(sql, limit, |connection, sql| {
            // Preparing alone would use the schema as this connection last read it.
            connection.execute_batch("SELECT 1 FROM sqlite_schema WHERE 0")?;
            let statement = connection.prepare(sql)?;
            let columns: Vec<_> = statement.columns().collect();
            check_statement(statement.parameter_count(), columns.len())?;
            let types = columns.iter().map(|column| {
                let of_expression = || Expression::find(sql, column.name(), Engine::Sqlite)?.declared_type();
                type_of(&column.decl_type().map(str::to_owned).or_else(of_expression).unwrap_or_default())
            });
            Ok(Description::new(columns.iter().map(|column| column.name()), types.collect()))
        })
        .await
    }

    pub async fn read(&mut self, sql: &str, limit: Duration, sink: &mut Sink) -> Result<(), Cause> {
        let mut lent =
            std::mem::replace(sink, Sink::collecting(sink.description.clone(), Rows::default(), 0));
        let read =
            move |connection: &Connection, sql: &str| read_into(connection, sql, &mut lent).map(|()| lent);
        *sink = self.run(sql, limit, read).await?;
        Ok(())
    }

    pub async fn ask(&mut self, sql: &str, limit: Duration) -> Result<Vec<String>, Cause> {
        self.run(sql, limit, |connection, sql| {
            let (mut statement, mut scratch) = (connection.prepare(sql)?, Vec::new());
            let last = statement.column_count().saturating_sub(1);
            let cells = statement.query_map([], |row| {
                let cell = text_of(row.get_ref(last)?, Conversion::None, &mut scratch);
                Ok(String::from_utf8_lossy(cell.unwrap_or_default()).into_owned())
            })?;
            Ok(cells.collect::<Result<_, _>>()?)
        })
        .await
    }
}

async fn on_a_thread<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, Cause> + Send + 'static,
) -> Result<T, Cause> {
    joined(tokio::task::spawn_blocking(work)).await
}

fn read_into(connection: &Connection, sql: &str, sink: &mut Sink) -> Result<(), Cause> {
    let mut statement = connection.prepare(sql)?;
    let (mut rows, mut confirmed, mut scratch) = (statement.raw_query(), false, Vec::new());
    while let Some(row) = rows.next()? {
        // SQLite notices an altered table only in the first step.
        if !std::mem::replace(&mut confirmed, true) {
            let columns: Vec<_> = row.as_ref().columns().collect();
            sink.description.confirm(columns.iter().map(|column| (column.name(), column.decl_type())))?;
        }
        for (index, conversion) in sink.description.conversions.iter().enumerate() {
            sink.rows.push_cell(text_of(row.get_ref(index)?, *conversion, &mut scratch));
        }
        if sink.end_row()? {
            Handle::current().block_on(sink.flush());
        }
    }
    Ok(())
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

#[inline]
fn text_of<'a>(value: ValueRef<'a>, conversion: Conversion, scratch: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    let scale = if let Conversion::Scale(scale) = conversion { scale } else { 0 };
    scratch.clear();
    match value {
        ValueRef::Null => return None,
        ValueRef::Text(bytes) | ValueRef::Blob(bytes) => return Some(bytes),
        ValueRef::Integer(number) => {
            scratch.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
            if scale > 0 {
                scratch.push(b'.');
                scratch.resize(scratch.len() + scale, b'0');
            }
        }
        ValueRef::Real(number) => write_real(number, scale, scratch).expect("a Vec takes every write"),
    }
    Some(scratch)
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

#[cfg(test)]
mod tests {
    #[tokio::test]
    #[should_panic(expected = "on the worker")]
    async fn a_panic_on_the_worker_thread_reaches_the_caller() {
        let _ = super::on_a_thread::<()>(|| panic!("on the worker")).await;
    }
}
