//! The databases: logging in, grants, each query, and whether our entries would look like the application's.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;

use super::{Findings, JobNeeds, Level};
use crate::cache::evidence::Shown;
use crate::cache::{Cache, CacheError};
use crate::cli::init::moved::other_key;
use crate::config::Config;
use crate::database::{Cause, Database, DatabaseError, Engine};
use crate::duration::Period;
use crate::entry::{EntryError, Ids, Kind, Rows};
use crate::ids::IdsQuery;

/// A ranking over a large log may take minutes, and the check should not cost that.
const LONGEST_QUERY: Duration = Duration::from_secs(10);
const IDS_TRIED: usize = 20;

pub async fn check(config: &Config, jobs: &[JobNeeds], redis_is_usable: bool, findings: &mut Findings) {
    let mut reachable = HashSet::new();
    let pings = join_all(config.databases.iter().map(Database::ping)).await;
    for (database, ping) in config.databases.iter().zip(pings) {
        let subject = format!("database {}", database.name());
        match ping {
            Ok(()) => {
                findings.ok(&subject, format!("{} answers", engine_name(database.engine())));
                check_safeguards(database, &subject, findings).await;
                reachable.insert(database.name());
            }
            Err(error) => findings.problem(&subject, &error.cause, login_remedy(database, &error)),
        }
    }

    let mut working = Vec::new();
    for cache in &config.caches {
        let Some(database) = cache.database().filter(|it| reachable.contains(it.name())) else { continue };
        let subject = format!("cache {}", cache.name);
        match try_query(cache).await {
            Ok(_) => {
                findings.ok(&subject, "its query runs, and has the columns that the settings name");
                working.push(cache);
            }
            Err(CacheError::Database(error)) => report(database, &subject, "query", &error, findings).await,
            Err(CacheError::Entry { error, .. }) => {
                findings.problem(&subject, error, "correct the query, or the setting that is named")
            }
            Err(error) => findings.problem(&subject, error, "check again"),
        }
    }
    for cache in working.iter().filter(|_| redis_is_usable) {
        check_shape(config, cache, jobs, findings).await;
    }
    for job in jobs {
        let cache = job.needs.caches.first().filter(|cache| working.iter().any(|it| Arc::ptr_eq(it, cache)));
        let queries = job.needs.queries.iter().filter(|(_, ids)| reachable.contains(ids.database.name()));
        for (key, ids) in queries {
            check_ids(&format!("job {}", job.name), key, ids, cache, findings).await;
        }
    }
    join_all(config.databases.iter().map(Database::close)).await;
}

/// Warns where a server that only resembles its engine lacks something that we rely on.
async fn check_safeguards(database: &Database, subject: &str, findings: &mut Findings) {
    if let Ok(None) = database.is_replica().await {
        let remedy = "GRANT REPLICATION CLIENT, or make sure that url names the primary";
        findings.warn(subject, "cannot tell whether it is a replica", remedy);
    }
    if !database.has_read_only_sessions() {
        let text = "it has no read-only sessions, so each query runs in a transaction that is rolled back";
        findings.warn(subject, text, "give the user only SELECT");
    }
}

fn engine_name(engine: Engine) -> &'static str {
    match engine {
        Engine::Postgres => "PostgreSQL",
        Engine::MySql => "MySQL or MariaDB",
        Engine::Sqlite => "SQLite",
    }
}

fn login_remedy(database: &Database, error: &DatabaseError) -> String {
    let table = format!("[databases.{}]", database.name());
    match &error.cause {
        _ if database.engine() == Engine::Sqlite => {
            format!("url under {table} must name an SQLite file that this user can read")
        }
        Cause::Tls(_) => {
            format!(
                "correct sslmode in url under {table}, and name the server's authority with sslrootcert=FILE"
            )
        }
        Cause::Refused(_) => {
            format!("correct the user, password or database name under {table}, or let this host log in")
        }
        Cause::Busy(_) => format!("lower connections under {table}, or raise the server's limit"),
        _ => format!("start the server, or correct the address in url under {table}"),
    }
}

/// PostgreSQL describes a query for a user who may not run it, so a row is asked for as well.
async fn try_query(cache: &Arc<Cache>) -> Result<usize, CacheError> {
    let mut ids = Ids::default();
    ids.push_parts(cache.id_kinds().await?.iter().map(|kind| match kind {
        Kind::Uuid => "00000000-0000-0000-0000-000000000000",
        Kind::Binary => "00",
        Kind::Date => "2000-01-01",
        Kind::LocalTime | Kind::Instant => "2000-01-01 00:00:00",
        _ => "0",
    }));
    cache.count_rows(ids).await
}

async fn report(
    database: &Database,
    subject: &str,
    key: &str,
    error: &DatabaseError,
    findings: &mut Findings,
) {
    let remedy = match &error.cause {
        Cause::Replica => format!("point url under [databases.{}] at the primary", database.name()),
        Cause::RowSecurity(_) => format!(
            "ALTER ROLE ... BYPASSRLS, or if the policies are meant for this user, set row_security = true under [databases.{}]",
            database.name()
        ),
        Cause::Refused(message) if message.contains(" denied ") => grant(database, message).await,
        _ if error.is_transient() => "check again once the database is less busy".to_owned(),
        _ => format!("correct `{key}`, and try it in your SQL client"),
    };
    findings.problem(subject, format!("`{key}` fails: {error}"), remedy);
}

async fn grant(database: &Database, denial: &str) -> String {
    let sql = match database.engine() {
        Engine::MySql => "SELECT concat('''', replace(current_user(), '@', '''@'''), '''')",
        _ => "SELECT quote_ident(current_user)",
    };
    let user = match sql.parse() {
        Ok(query) => database.scan(&query, None).next().await.and_then(Result::ok),
        Err(_) => None,
    };
    let user = user.as_ref().and_then(|rows| rows.get(0).cell(0)).unwrap_or(b"USER");
    format!("as the database's administrator: {} TO {};", privilege(denial), String::from_utf8_lossy(user))
}

/// PostgreSQL ends its denial with `for table products`, and MySQL with `for table 'products'`.
fn privilege(denial: &str) -> String {
    let mut words = denial.rsplit(' ');
    let name = words.next().unwrap_or_default().replace('\'', "");
    match words.next() {
        Some("schema") => format!("GRANT USAGE ON SCHEMA {name}"),
        Some("function") => format!("GRANT EXECUTE ON FUNCTION {name}"),
        _ => format!("GRANT SELECT ON {name}"),
    }
}

async fn check_shape(config: &Config, cache: &Arc<Cache>, jobs: &[JobNeeds], findings: &mut Findings) {
    let uses_cache = |job: &&JobNeeds| job.needs.caches.iter().any(|used| Arc::ptr_eq(used, cache));
    // Without a job, the ACL does not cover its keys.
    let Some(is_scheduled) = jobs.iter().filter(uses_cache).map(|job| job.is_scheduled).max() else { return };
    let subject = format!("cache {}", cache.name);
    let state = config.services_by_hand().state.read_only();
    match cache.examine(&config.store, &state).await {
        Ok(Shown { refusal: Some(difference), .. }) => findings.add(
            if is_scheduled { Level::Problem } else { Level::Warning },
            &subject,
            format!("jobs will refuse to write beside the application's entries: {difference}"),
            match difference.ends_with("cacheopsd cannot write") {
                true => "only the application can make such entries, so give the cache fill_url in place of its query".to_owned(),
                false => format!(
                    "make [caches.{}] describe them; `cacheopsd --config NEW_FILE init` can work the settings out",
                    cache.name
                ),
            },
        ),
        Ok(Shown { is_absent: true, .. }) => check_key(config, cache, &subject, findings).await,
        Ok(Shown { borne_out: true, .. }) => {
            findings.ok(&subject, "the application's entries have our shape")
        }
        Ok(_) => findings.ok(&subject, "the entries in Redis have our shape, but may be our own"),
        Err(error) => findings.problem(&subject, error, "check again"),
    }
}

/// For a cache in which the application has no entry.
async fn check_key(config: &Config, cache: &Arc<Cache>, subject: &str, findings: &mut Findings) {
    let known: Vec<_> = config.caches.iter().map(|cache| &cache.layout).collect();
    match other_key(&config.store, cache, &known).await {
        Ok(Some(key)) => findings.warn(
            subject,
            format!("the application has no entry under its key, but keeps these rows under {key}"),
            format!("if it has moved there, set key = {key:?} under [caches.{}]", cache.name),
        ),
        // The least ACL does not let us read other keys.
        Ok(None) | Err(_) => {
            findings.ok(subject, "no entry of the application's is there to confirm its shape")
        }
    }
}

async fn check_ids(
    subject: &str,
    key: &str,
    ids: &IdsQuery,
    cache: Option<&Arc<Cache>>,
    findings: &mut Findings,
) {
    let mut blocks = ids.scan();
    let Ok(first) = tokio::time::timeout(LONGEST_QUERY, blocks.next()).await else {
        let text = format!("`{key}` gave no row within {}, and was cancelled", Period(LONGEST_QUERY));
        return findings.warn(subject, text, "add an index or a WHERE, or allow for it in query_timeout");
    };
    drop(blocks);
    match (first.transpose(), cache) {
        (Err(error), _) => report(&ids.database, subject, key, &error, findings).await,
        (Ok(None), _) if key == "ids" => {
            findings.warn(subject, "`ids` returns no rows", "check its table and its WHERE")
        }
        (Ok(Some(rows)), Some(cache)) => {
            let remedy =
                format!("make `{key}` return the parts of {}, in that order", cache.layout.settings().key);
            match rows_behind(&rows, cache).await {
                Ok(0) => {
                    let text =
                        format!("the query of cache {} has no row for the first of `{key}`", cache.name);
                    findings.warn(subject, text, remedy);
                }
                Ok(_) => findings.ok(subject, format!("`{key}` runs, and its first ids have rows")),
                Err(error) => findings.problem(subject, format!("`{key}`: {error}"), remedy),
            }
        }
        _ => findings.ok(subject, format!("`{key}` runs")),
    }
}

/// How many of the first ids have a row.
async fn rows_behind(rows: &Rows, cache: &Arc<Cache>) -> Result<usize, CacheError> {
    let mut ids = Ids::default();
    for row in rows.iter().take(IDS_TRIED) {
        // A job skips a NULL id too.
        if let Err(error @ EntryError::TooFewColumns { .. }) =
            ids.push_row(row, rows.columns(), cache.layout.arity())
        {
            return Err(CacheError::Entry { cache: cache.name.clone(), error });
        }
    }
    cache.count_rows(ids).await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_denial_becomes_its_grant() {
        for (denial, expected) in [
            ("permission denied for materialized view top", "GRANT SELECT ON top"),
            ("permission denied for schema sales", "GRANT USAGE ON SCHEMA sales"),
            ("SELECT command denied to user 'a'@'h' for table 'products'", "GRANT SELECT ON products"),
        ] {
            assert_eq!(privilege(denial), expected);
        }
    }
}
