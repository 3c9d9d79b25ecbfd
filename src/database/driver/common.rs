//! What the three drivers share.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use jiff::tz::TimeZone;
use sqlx::{AssertSqlSafe, Either, SqlSafeStr, SqlStr, Statement};

use crate::database::address::Address;
use crate::database::parameters::Parameters;
use crate::database::{Cause, QueryError};

/// What all connections to one database have in common.
pub(in crate::database) struct Context {
    pub address: Address,
    pub parameters: Parameters,
    pub zone: Option<TimeZone>,
    pub row_security: bool,
    /// The server has refused to make a session read-only.
    pub lacks_read_only: AtomicBool,
    pub statements: AtomicU64,
    pub transactions: AtomicU64,
}

impl Context {
    pub fn new(address: Address, parameters: Parameters, zone: Option<TimeZone>, row_security: bool) -> Self {
        let (statements, transactions, lacks_read_only) = Default::default();
        Self { address, parameters, zone, row_security, lacks_read_only, statements, transactions }
    }

    pub(super) fn count(&self, statements: u64, transactions: u64) {
        self.statements.fetch_add(statements, Ordering::Relaxed);
        self.transactions.fetch_add(transactions, Ordering::Relaxed);
    }
}

/// The operator wrote the statement, and `sql::literal` every value in it.
pub(super) fn trusted(sql: impl Into<String>) -> SqlStr {
    AssertSqlSafe(sql.into()).into_sql_str()
}

pub(super) fn checked<S: Statement>(statement: S) -> Result<S, Cause> {
    let parameters =
        statement.parameters().map_or(0, |found| Either::either(found, <[_]>::len, |count| count));
    check_statement(parameters, statement.columns().len()).map(|()| statement)
}

pub(super) fn check_statement(parameters: usize, columns: usize) -> Result<(), Cause> {
    // SQLite would take a parameter for NULL, and find no row.
    if parameters > 0 {
        return Err(QueryError::UnknownPlaceholder("a parameter".into()).into());
    }
    if columns == 0 {
        return Err(QueryError::NotSelect.into());
    }
    Ok(())
}

pub(super) fn last_cells<R: sqlx::Row>(rows: &[R]) -> Result<Vec<String>, Cause>
where
    usize: sqlx::ColumnIndex<R>,
    for<'r> Option<String>: sqlx::Decode<'r, R::Database>,
{
    let last = |row: &R| Ok(row.try_get_unchecked::<Option<String>, _>(row.len() - 1)?.unwrap_or_default());
    rows.iter().map(last).collect()
}
