//! What each way in makes of a real server's changes.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use cacheopsd::internals::changes::{Feed, Gap, Mapping, Origin, Position, Table, Way};
use cacheopsd::internals::database::{Database, DatabaseError, DatabaseSettings};
use cacheopsd::internals::duration::unix_millis;
use tokio::runtime::Runtime;

use crate::rig::server;
use crate::support::sql::{Engine, Sql};
use crate::support::{Certificates, PATIENCE, Signal, shop, signal, wait_for, wait_until};

struct Reader {
    feed: Feed,
    position: Option<Position>,
    runtime: Runtime,
}

#[derive(Debug, Default, PartialEq)]
struct Seen {
    ids: BTreeSet<String>,
    gap: Option<Gap>,
}

fn ids(ids: &[&str]) -> Seen {
    Seen { ids: ids.iter().map(|id| id.to_string()).collect(), gap: None }
}

fn gap(gap: Gap) -> Seen {
    Seen { gap: Some(gap), ..Seen::default() }
}

/// Each table has its columns with commas, or a query.
fn origin(url: &str, tables: &[(&str, &str)]) -> Origin {
    let database = Database::new("shop", &DatabaseSettings::for_url(url), ".".as_ref()).unwrap();
    let mapping = |text: &str| {
        text.parse().map_or(Mapping::Columns(text.split(',').map(Into::into).collect()), Mapping::Query)
    };
    let (arity, tables) = (
        tables[0].1.split(',').count(),
        tables.iter().map(|(name, ids)| Table { name: name.to_string(), mapping: mapping(ids) }).collect(),
    );
    let way = if database.engine() == Engine::Postgres {
        Way::Postgres { publication: "cacheopsd".into(), tables }
    } else {
        Way::Binlog { tables }
    };
    Origin { database, way, arity }
}

impl Reader {
    fn open(origin: &Origin, stored: Option<Position>) -> Self {
        let runtime = Runtime::new().unwrap();
        Self { feed: runtime.block_on(async { Feed::open(origin, "test", stored) }), position: None, runtime }
    }

    fn started(origin: &Origin) -> Self {
        let mut reader = Self::open(origin, None);
        assert_eq!(reader.catch_up().gap, Some(Gap::Start));
        reader
    }

    /// All that has been committed since the last call.
    fn try_catch_up(&mut self) -> Result<Seen, DatabaseError> {
        let (now, mut seen) = (unix_millis(), Seen::default());
        let read = async {
            loop {
                let changes = self.feed.next().await?;
                assert!(changes.ids.len() < 10_000, "a batch is bounded");
                seen.ids.extend(changes.ids.iter().map(|id| id.to_text()));
                (seen.gap, self.position) =
                    (seen.gap.or(changes.gap), changes.position.or(self.position.take()));
                if changes.complete_millis > Some(now) {
                    return Ok(seen);
                }
            }
        };
        self.runtime
            .block_on(async { tokio::time::timeout(PATIENCE, read).await.expect("the feed catches up") })
    }

    #[track_caller]
    fn catch_up(&mut self) -> Seen {
        self.try_catch_up().unwrap()
    }

    fn after(&mut self, sql: &Sql, statements: &str) -> Seen {
        sql.execute(statements);
        self.catch_up()
    }
}

fn names_the_entries_of_joined_tables(engine: Engine) {
    let sql = shop::with_products(server(engine, &[], None), 30_000);
    sql.execute(
        "CREATE TABLE skus (id int PRIMARY KEY, product_id bigint, size int); INSERT INTO skus VALUES (1, 11, 0), (2, 12, 0), (3, NULL, 0); \
         CREATE TABLE makers (code varchar(9) PRIMARY KEY, name text); INSERT INTO makers VALUES ('it''s', ''); \
         CREATE TABLE made (product_id bigint PRIMARY KEY, maker varchar(9)); INSERT INTO made VALUES (21, 'it''s'), (22, 'it''s'), (23, 'x')",
    );
    if engine == Engine::Postgres {
        sql.execute("ALTER TABLE skus REPLICA IDENTITY FULL");
    }
    let tables = [
        ("products", "id"),
        ("skus", "product_id"),
        ("makers", "SELECT product_id FROM made WHERE maker IN (:ids)"),
    ];
    let mut reader = Reader::started(&origin(&sql.url(), &tables));
    let changes = "BEGIN; UPDATE products SET stock = 0 WHERE id = 1; DELETE FROM products WHERE id = 2; UPDATE products SET id = -3 WHERE id = 3; \
        INSERT INTO products (id) VALUES (99999); COMMIT; BEGIN; DELETE FROM products WHERE id = 4; ROLLBACK; UPDATE made SET maker = 'y' WHERE product_id = 23; \
        UPDATE skus SET product_id = 13 WHERE id = 1; DELETE FROM skus WHERE id > 1; UPDATE makers SET name = 'new'";
    assert_eq!(
        reader.after(&sql, changes),
        ids(&["1", "2", "3", "-3", "99999", "11", "13", "12", "21", "22"])
    );
    assert_eq!(reader.after(&sql, "UPDATE products SET name = 'all'").ids.len(), 30_000);
    assert_eq!(reader.after(&sql, "TRUNCATE made"), ids(&[]));
    assert!(matches!(reader.after(&sql, "TRUNCATE skus").gap, Some(Gap::Truncate | Gap::Definition)));
}

#[test]
fn postgres_names_the_entries_of_joined_tables() {
    names_the_entries_of_joined_tables(Engine::Postgres);
}

#[test]
fn mysql_names_the_entries_of_joined_tables() {
    names_the_entries_of_joined_tables(Engine::MySql);
}

#[test]
fn postgres_spells_ids_as_queries_do_and_notices_what_its_log_leaves_out() {
    let sql = server(Engine::Postgres, &[], None);
    sql.execute(
        "ALTER DATABASE shop SET DateStyle = German; ALTER DATABASE shop SET bytea_output = escape; \
         CREATE TABLE t (big text, a char(5), b bytea, c date, n int, PRIMARY KEY (a, b, c)) PARTITION BY LIST (a); \
         CREATE TABLE rest PARTITION OF t DEFAULT; CREATE TABLE child (id int PRIMARY KEY, a text, b text, c text)",
    );
    let mut reader = Reader::started(&origin(&sql.url(), &[("t", "a,b,c"), ("child", "a,b,c")]));
    let row = "INSERT INTO t SELECT string_agg(md5(n::text), ''), 'é', '\\x00ff', '2024-02-03', 0 FROM generate_series(1, 999) n; UPDATE t SET n = 1";
    assert_eq!(reader.after(&sql, row), ids(&[r#"["é","00ff","2024-02-03"]"#]));
    assert_eq!(
        reader.after(&sql, "INSERT INTO child VALUES (1, 'a', 'b', 'c'); DELETE FROM child").gap,
        Some(Gap::NoIds)
    );
    for unlogged in ["ALTER TABLE t ALTER n TYPE int USING n + 1", "ALTER TABLE t DETACH PARTITION rest"] {
        sql.execute(unlogged);
        wait_until("the gap", || reader.catch_up().gap == Some(Gap::Definition));
    }
    sql.execute("DROP PUBLICATION cacheopsd");
    wait_until("the refusal", || {
        reader.try_catch_up().is_err_and(|error| error.to_string().contains("publication"))
    });
}

#[test]
fn postgres_keeps_a_slot_only_where_it_is_bounded_and_never_pins_the_log() {
    let sql = shop::with_products(server(Engine::Postgres, &[], None), 9);
    let slots = || sql.query("SELECT temporary::text FROM pg_replication_slots").concat();
    let open = |stored| Reader::open(&origin(&sql.url(), &[("products", "id")]), stored);
    let mut reader = open(None);
    reader.catch_up();
    assert_eq!(slots(), ["true"]);
    sql.execute("CREATE TABLE other AS SELECT generate_series(1, 10000)");
    let head = sql.value("SELECT pg_current_wal_lsn()::text");
    wait_until("the slot to pass other tables' log", || {
        reader.catch_up();
        reader.feed.confirm(reader.position.as_ref().unwrap());
        sql.value(&format!("SELECT (confirmed_flush_lsn >= '{head}')::text FROM pg_replication_slots"))
            == "true"
    });
    let stored = reader.position.take();
    drop(reader);
    wait_until("the slot to go", || slots().is_empty());

    let set = |setting: &str| {
        [&format!("ALTER SYSTEM SET {setting}"), "SELECT pg_reload_conf()"].map(|it| sql.execute(it))
    };
    set("max_slot_wal_keep_size = '1GB'");
    wait_until("the setting", || sql.value("SHOW max_slot_wal_keep_size") == "1GB");
    let mut reader = open(stored);
    assert_eq!((reader.catch_up(), slots()), (gap(Gap::Restart), vec!["false".to_owned()]));
    let stored = reader.position.take();
    drop(reader);
    sql.execute("DELETE FROM products WHERE id = 5");
    let mut reader = open(stored);
    assert_eq!(reader.catch_up(), ids(&["5"]));

    set("synchronous_standby_names = 'ANY 1 (*)'");
    wait_until("the refusal", || {
        reader.try_catch_up().is_err_and(|error| error.to_string().contains("synchronous standby"))
    });
    wait_until("the connection to go", || sql.query("SELECT 1 FROM pg_stat_replication").is_empty());
}

#[test]
fn postgres_gives_up_a_connection_on_which_nothing_arrives() {
    let sql = shop::with_products(server(Engine::Postgres, &[], None), 9);
    let mut reader = Reader::started(&origin(&sql.url(), &[("products", "id")]));
    // To us, a sender that stops while it waits is one whose messages are lost on the way.
    let waiting = "SELECT pid::text FROM pg_stat_activity WHERE backend_type = 'walsender' AND wait_event_type = 'Client'";
    let sender: u32 = wait_for("the sender to wait", || sql.query(waiting).first()?[0].parse().ok());
    wait_until("it to be stopped while it waits", || {
        [Signal::CONT, Signal::STOP].into_iter().for_each(|which| signal(sender, which));
        !sql.query(waiting).is_empty()
    });
    sql.execute("DELETE FROM products WHERE id = 1");
    let ended = catch_unwind(AssertUnwindSafe(|| reader.try_catch_up()));
    signal(sender, Signal::CONT);
    let error = ended.unwrap().unwrap_err();
    assert!(error.is_transient() && error.to_string().contains("does not arrive"), "{error}");
}

#[test]
fn postgres_holds_a_change_back_until_queries_see_it() {
    let sql = shop::with_products(
        server(Engine::Postgres, &["synchronous_standby_names=away", "synchronous_commit=local"], None),
        9,
    );
    let (mut reader, writer) = (Reader::started(&origin(&sql.url(), &[("products", "id")])), sql.session());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            writer.execute("SET synchronous_commit = on; UPDATE products SET stock = 0 WHERE id = 7")
        });
        let sent = "SELECT 1 FROM pg_stat_activity a, pg_stat_replication r WHERE wait_event = 'SyncRep' AND sent_lsn >= pg_current_wal_flush_lsn()";
        wait_until("the commit to be sent, and to wait for the standby", || !sql.query(sent).is_empty());
        let early = async { while reader.feed.next().await.unwrap().ids.is_empty() {} };
        let is_held = reader
            .runtime
            .block_on(async { tokio::time::timeout(Duration::from_millis(500), early).await.is_err() });
        sql.execute("SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'");
        assert!(is_held, "the change came while a query still gave the old row");
    });
    assert_eq!(reader.catch_up(), ids(&["7"]));
}

#[test]
fn mysql_finds_ids_of_each_type_behind_columns_of_every_type() {
    let sql = server(Engine::MySql, &[], None);
    let (own, own_values, uuid) = match sql.is_mysql() {
        true => (
            "m1 json, m2 text, m3 text",
            r#"'{"a": 1, "b": "long enough to be worth a partial update"}', '', ''"#,
            "char(36)",
        ),
        false => (
            "m1 json, m2 text COMPRESSED, m3 varchar(255) COMPRESSED",
            "'{}', repeat('x', 999), repeat('y', 200)",
            "uuid",
        ),
    };
    sql.execute(&format!(
        "CREATE TABLE t (c1 tinyint, c2 smallint, c3 float, c4 double, c5 decimal(21,11), c6 bit(9), c7 year, c8 time(3), c9 datetime(6), \
         d1 timestamp(1) NULL, d2 char(200), d3 varchar(300), d4 enum('a'), d5 set('a'), d6 tinyblob, d7 longtext, d8 point, d9 int, {own}, \
         a mediumint, b int unsigned, c binary(3), d date, e char(4), f {uuid}, PRIMARY KEY (a, b, c, d, e, f))"
    ));
    let mut reader = Reader::started(&origin(&sql.url(), &[("t", "A,b,c,d,e,f")]));
    let id = r#"["-5","3000000000","ff0000","2024-02-03","é","123e4567-e89b-12d3-a456-426614174000"]"#;
    let insert = format!(
        "INSERT INTO t VALUES (1, 2, 3, 4, 5.5, 6, 2007, '8:00:00.1', now(), now(), 'c', 'v', 'a', 'a', 'b', 't', point(1, 2), NULL, {own_values}, \
         -5, 3000000000, x'ff', '2024-02-03', 'é', '123e4567-e89b-12d3-a456-426614174000')"
    );
    assert_eq!(reader.after(&sql, &insert), ids(&[id]));
    if sql.is_mysql() {
        sql.execute("SET binlog_row_value_options = PARTIAL_JSON, binlog_transaction_compression = ON");
    }
    let minimal = "SET binlog_row_image = MINIMAL; UPDATE t SET m1 = json_set(m1, '$.a', 2); FLUSH BINARY LOGS; UPDATE t SET a = 6";
    assert_eq!(reader.after(&sql, minimal), ids(&[id, &id.replace("-5", "6")]));
    assert_eq!(reader.after(&sql, "ALTER TABLE t ADD z int FIRST"), gap(Gap::Definition));
    assert_eq!(reader.after(&sql, "DELETE FROM t"), ids(&[&id.replace("-5", "6")]));
}

#[test]
fn mysql_resumes_where_it_can_and_says_when_it_has_missed_something() {
    let mut sql = shop::with_products(server(Engine::MySql, &[], None), 9);
    let url = sql.url();
    let reopen = |reader: Reader| Reader::open(&origin(&url, &[("products", "id")]), reader.position);
    let mut reader = Reader::started(&origin(&url, &[("products", "id")]));
    let statement = "SET binlog_format = STATEMENT; UPDATE products SET stock = 1; SET binlog_format = ROW";
    assert_eq!(reader.after(&sql, statement), gap(Gap::Statement));
    if !sql.is_mysql() {
        let compressed = "SET GLOBAL log_bin_compress = ON; UPDATE products SET description = repeat('x', 999); SET GLOBAL log_bin_compress = OFF";
        assert_eq!(reader.after(&sql, compressed), gap(Gap::Undecodable));
    }
    sql.execute("DELETE FROM products WHERE id = 1; FLUSH BINARY LOGS; DELETE FROM products WHERE id = 2");
    reader = reopen(reader);
    assert_eq!(reader.catch_up(), ids(&["1", "2"]));

    sql.restart();
    reader = reopen(reader);
    assert_eq!(
        reader.after(&sql, "DELETE FROM products WHERE id = 3"),
        Seen { gap: Some(Gap::Restart), ..ids(&["3"]) }
    );

    let stored = reader.position.take();
    drop(reader);
    wait_until("the binlog to be reset", || {
        let readers =
            sql.query("SELECT id FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'");
        readers.is_empty()
    });
    sql.execute(if sql.is_mysql() { "RESET BINARY LOGS AND GTIDS" } else { "RESET MASTER" });
    assert_eq!(Reader::open(&origin(&url, &[("products", "id")]), stored).catch_up(), gap(Gap::Purged));
}

#[test]
fn polling_finds_a_late_commit_and_is_not_carried_off_by_a_future_time() {
    for engine in Engine::ALL {
        let sql = shop::with_products(server(engine, &[], None), 9);
        sql.execute("UPDATE products SET updated_at = '2037-01-01 00:00:00' WHERE id = 9");
        let query = "SELECT id, updated_at FROM products WHERE updated_at > :after".parse().unwrap();
        let origin = Origin {
            database: sql.database(),
            way: Way::Polling { query, every: Duration::from_millis(20) },
            arity: 1,
        };
        let mut reader = Reader::started(&origin);
        let touch = |id: u8, time: &str| {
            format!("UPDATE products SET updated_at = '2025-01-01 00:00:{time}' WHERE id = {id}")
        };
        assert_eq!(reader.after(&sql, &touch(1, "30")), ids(&["1"]), "{engine:?}");
        assert_eq!(
            reader.after(&sql, &[touch(2, "30"), touch(3, "29")].join(";")),
            ids(&["2", "3"]),
            "{engine:?}"
        );
        assert_eq!(reader.catch_up(), ids(&[]), "{engine:?}");
    }
}

#[test]
fn polling_looks_back_for_as_long_as_a_transaction_is_open() {
    let sql = shop::with_products(Sql::postgres(), 9);
    let query = "SELECT id, updated_at FROM products WHERE updated_at > :after".parse().unwrap();
    let origin = Origin {
        database: sql.database(),
        way: Way::Polling { query, every: Duration::from_millis(100) },
        arity: 1,
    };
    let (mut reader, slow) = (Reader::started(&origin), sql.session());
    slow.execute("BEGIN; UPDATE products SET updated_at = now() WHERE id = 1");
    assert_eq!(reader.after(&sql, "UPDATE products SET updated_at = now() WHERE id = 2"), ids(&["2"]));
    let (floor, since) = (reader.position.clone(), std::time::Instant::now());
    wait_until("the overlap to pass", || {
        reader.catch_up() == ids(&[]) && since.elapsed() > Duration::from_secs(6)
    });
    slow.execute("COMMIT");
    assert_eq!(reader.catch_up().ids, ids(&["1"]).ids);
    wait_until("the floor to rise", || reader.catch_up().ids.is_empty() && reader.position != floor);
}

#[test]
fn with_tool_openssl_the_log_is_read_with_the_urls_tls_settings() {
    let (certificates, strangers) = (Certificates::generate(), Certificates::generate());
    for engine in [Engine::Postgres, Engine::MySql] {
        let sql = shop::with_products(server(engine, &[], Some(&certificates)), 9);
        if engine == Engine::MySql {
            sql.execute("ALTER USER cacheops@'127.0.0.1' REQUIRE SSL");
        }
        let trusting =
            |ca: &std::path::Path| format!("{}?sslmode=verify-full&sslrootcert={}", sql.url(), ca.display());
        for (id, url) in [("1", sql.url()), ("2", trusting(&certificates.ca))] {
            let mut reader = Reader::started(&origin(&url, &[("products", "id")]));
            assert_eq!(reader.after(&sql, &format!("DELETE FROM products WHERE id = {id}")), ids(&[id]));
            if engine == Engine::Postgres {
                assert_eq!(
                    sql.value(
                        "SELECT bool_and(ssl)::text FROM pg_stat_ssl JOIN pg_stat_replication USING (pid)"
                    ),
                    "true"
                );
            }
        }
        assert!(
            Reader::open(&origin(&trusting(&strangers.ca), &[("products", "id")]), None)
                .try_catch_up()
                .is_err()
        );
    }
}
