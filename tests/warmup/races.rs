//! No lasting stale value, whenever the application invalidates and whatever becomes of the run.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::counts;
use crate::support::shop::{self, stock, with_products};
use crate::support::sql::{Engine, Session, Sql};
use crate::support::{Process, Project, Redis, wait_until};

/// Long enough for a test on a busy machine to commit in time.
const SETTLE: &str = "settle = '3s'\n";

/// The application has updated product 7 and deleted its key, but has not committed, and a warmup
/// has put the old row back.
fn undo_an_invalidation(redis: &Redis, sql: &Sql, project: &Project) -> (Session, Process) {
    let application = sql.session();
    application.execute("BEGIN; UPDATE products SET stock = 999 WHERE id = 7");
    redis.run(&["DEL", "product:7"]);
    let run = project.spawn(&["run", "warmup", "--json"]);
    wait_until("the old row to be written", || stock(redis.get("product:7")) == Some(7));
    (application, run)
}

#[test]
fn a_delete_before_the_commit_is_honoured() {
    let (redis, sql) = (Redis::start(), with_products(Sql::postgres(), 50));
    let project = shop::project(&redis.url(), &sql, SETTLE, "");
    let (application, mut run) = undo_an_invalidation(&redis, &sql, &project);
    application.execute("DELETE FROM products WHERE id = 8; COMMIT");
    assert_eq!(counts(&run.wait().success().json()), [50, 0, 0, 2]);
    assert_eq!([redis.get("product:7"), redis.get("product:8")], [None, None]);
    assert_eq!(redis.keys("product:*").len(), 48);
}

/// Its query takes its snapshot, and then waits while the test holds the advisory lock 1.
fn gated_project(redis: &Redis, sql: &Sql, cache_keys: &str) -> Project {
    let gated = "products.* FROM products, (SELECT pg_advisory_xact_lock_shared(1)) gate";
    let tables = shop::tables(&sql.url()).replace("* FROM products", gated);
    let project = Project::new(&redis.url(), &(tables + cache_keys));
    project.job("warmup", shop::WARMUP);
    project
}

#[test]
fn the_second_read_alone_is_enough_to_take_an_entry_back() {
    let (redis, sql) = (Redis::start(), with_products(Sql::postgres(), 50));
    let (application, mut run) = undo_an_invalidation(&redis, &sql, &gated_project(&redis, &sql, SETTLE));
    application.execute("COMMIT; SELECT pg_advisory_lock(1)");
    sql.wait_until_blocked("advisory");
    // This lets the query that is waiting through, and no later one.
    application.execute("SELECT pg_advisory_unlock(1); SELECT pg_advisory_lock(1)");
    wait_until("the entry to go", || redis.get("product:7").is_none());
    application.execute("SELECT pg_advisory_unlock(1)");
    assert_eq!(counts(&run.wait().success().json()), [50, 0, 0, 1]);
}

#[test]
fn a_commit_and_delete_between_our_read_and_our_write_is_honoured() {
    let (redis, sql) = (Redis::start(), with_products(Sql::postgres(), 50));
    let project = gated_project(&redis, &sql, "");
    sql.execute("SELECT pg_advisory_lock(1)");
    let mut run = project.spawn(&["run", "warmup", "--json"]);
    sql.wait_until_blocked("advisory");

    sql.execute("UPDATE products SET stock = 999 WHERE id IN (7, 8)");
    redis.run(&["DEL", "product:7"]);
    let rewritten = sql.value("SELECT row_to_json(products) FROM products WHERE id = 8");
    redis.run(&["SET", "product:8", &rewritten]);
    sql.execute("SELECT pg_advisory_unlock(1)");
    assert_eq!(counts(&run.wait().success().json()), [49, 1, 0, 1]);
    assert_eq!([redis.get("product:7"), redis.get("product:8")], [None, Some(rewritten)]);
}

#[test]
fn where_a_miss_means_no_row_the_entry_is_corrected_instead() {
    let (redis, sql) = (Redis::start(), with_products(Sql::postgres(), 50));
    let project = shop::project(&redis.url(), &sql, &format!("{SETTLE}on_miss = 'not_found'"), "");
    let (application, mut run) = undo_an_invalidation(&redis, &sql, &project);
    application.execute("COMMIT");
    assert_eq!(counts(&run.wait().success().json()), [50, 0, 0, 1]);
    assert_eq!(stock(redis.get("product:7")), Some(999));
}

#[test]
fn writers_during_a_warmup_leave_no_stale_entry() {
    for engine in Engine::ALL {
        let (redis, sql) = (Redis::start(), with_products(Sql::start(engine), 3000));
        let project = shop::project(&redis.url(), &sql, SETTLE, "rate = 2000");
        let is_over = AtomicBool::new(false);
        // Returns how often the warmup put the old row back between its DEL and its commit.
        let write = |deletes_first: bool| {
            let (application, mut id, mut races) = (sql.session(), 0, 0);
            while !is_over.load(Ordering::Relaxed) {
                // Just ahead of the warmup, where the race is. Each writer has ids of its own.
                id = (redis.keys("product:*").len().max(id + 2) + fastrand::usize(1..300)) & !1;
                let (id, key) =
                    (id + usize::from(deletes_first), format!("product:{}", id + usize::from(deletes_first)));
                if id > 3000 {
                    break;
                }
                application.execute(&format!("BEGIN; UPDATE products SET stock = stock + 1 WHERE id = {id}"));
                if deletes_first && redis.query::<u64>(&["DEL", &key]) == 0 {
                    wait_until("the old row to be written", || redis.get(&key).is_some());
                    races += 1;
                }
                application.execute("COMMIT");
                if !deletes_first {
                    redis.run(&["DEL", &key]);
                }
            }
            races
        };
        std::thread::scope(|scope| {
            let deleting_first = scope.spawn(|| write(true));
            scope.spawn(|| write(false));
            let output = project.run(&["run", "warmup", "--json"]);
            is_over.store(true, Ordering::Relaxed);
            let (retracted, races) = (counts(&output.success().json())[3], deleting_first.join().unwrap());
            assert!(races > 0 && retracted >= races, "{engine:?}: {races} races, {retracted} retracted");
        });
        let mut connection = redis.connection();
        for row in sql.query("SELECT id, stock FROM products") {
            let entry = redis::cmd("GET").arg(format!("product:{}", row[0])).query(&mut connection).unwrap();
            assert!(stock(entry).is_none_or(|cached| cached.to_string() == row[1]), "{engine:?}: {row:?}");
        }
    }
}

fn crash_with_a_stale_entry() -> (Redis, Sql, Project) {
    let (redis, sql) = (Redis::start(), with_products(Sql::postgres(), 50));
    let project = shop::project(&redis.url(), &sql, SETTLE, "");
    let (application, mut run) = undo_an_invalidation(&redis, &sql, &project);
    run.kill();
    application.execute("COMMIT");
    assert_eq!(stock(redis.get("product:7")), Some(7));
    (redis, sql, project)
}

#[test]
fn the_next_run_repairs_a_crash_though_redis_lost_the_journal() {
    let (redis, _sql, project) = crash_with_a_stale_entry();
    assert_eq!(redis.query::<u64>(&["DEL", "cacheops:journal:product"]), 1);
    let report = project.run(&["run", "warmup", "--json", "--wait"]).success().json();
    assert_eq!(counts(&report), [1, 49, 0, 1]);
    assert_eq!(stock(redis.get("product:7")), Some(999));
}

#[test]
fn a_daemon_on_another_host_repairs_a_crash() {
    let (redis, sql, _project) = crash_with_a_stale_entry();
    let other_host = shop::project(&redis.url(), &sql, SETTLE, "");
    let daemon = other_host.daemon();
    daemon.wait_for_log("took back entries");
    assert_eq!(redis.get("product:7"), None);
    assert_eq!(redis.keys("product:*").len(), 49);
}

#[test]
fn a_second_read_that_fails_is_owed_and_never_means_that_rows_went() {
    let (redis, mut sql) = (Redis::start(), with_products(Sql::postgres(), 50));
    let project = shop::project(&redis.url(), &sql, SETTLE, "");
    let (application, mut run) = undo_an_invalidation(&redis, &sql, &project);
    application.execute("COMMIT");
    sql.stop();
    let report = run.wait().expect_code(3).json();
    assert!(report["message"].as_str().unwrap().contains("50 entries await their second read"), "{report}");
    assert_eq!(redis.keys("product:*").len(), 50);

    sql.restart();
    assert_eq!(counts(&project.report("warmup")), [1, 49, 0, 1]);
    assert_eq!(stock(redis.get("product:7")), Some(999));
}

#[test]
fn a_commit_after_the_second_read_is_left_in_the_journal_for_a_later_one() {
    for engine in Engine::ALL {
        let (redis, sql) = (Redis::start(), with_products(Sql::start(engine), 50));
        let project = shop::project(&redis.url(), &sql, "settle = '200ms'", "");
        let (application, mut run) = undo_an_invalidation(&redis, &sql, &project);
        assert_eq!(counts(&run.wait().success().json()), [50, 0, 0, 0]);
        application.execute("COMMIT");
        assert_eq!(stock(redis.get("product:7")), Some(7), "{engine:?}");

        let other_host = shop::project(&redis.url(), &sql, "settle = '200ms'", "");
        let _daemon = other_host.daemon();
        wait_until("the later read", || redis.get("product:7").is_none());
        assert_eq!(redis.keys("product:*").len(), 49);
        if engine == Engine::Postgres {
            wait_until("the record to go with the transaction", || {
                redis.keys("cacheops:journal:*").is_empty()
            });
        }
    }
}

#[test]
fn a_value_that_the_application_set_stays_until_its_transaction_has_ended() {
    for (on_miss, after_a_rollback) in [("loads", None), ("not_found", Some(100))] {
        let (redis, sql) = (Redis::start(), with_products(Sql::postgres(), 50));
        let project = shop::project(&redis.url(), &sql, &format!("{SETTLE}on_miss = '{on_miss}'"), "");
        let mut run = project.spawn(&["run", "warmup", "--json"]);
        wait_until("the rows to be written", || redis.get("product:50").is_some());
        sql.execute("UPDATE products SET stock = 100 WHERE id IN (7, 8, 9)");
        let [committing, failing] = [7, 8].map(|id| {
            let (application, key) = (sql.session(), format!("product:{id}"));
            application.execute(&format!("BEGIN; UPDATE products SET stock = 200 WHERE id = {id}"));
            redis.run(&[
                "SET",
                &key,
                &redis.get(&key).unwrap().replace(&format!("\"stock\":{id}"), "\"stock\":200"),
            ]);
            application
        });
        assert_eq!(counts(&run.wait().success().json())[3], 1, "only our own entry is taken back");
        let stocks = || [7, 8].map(|id| stock(redis.get(&format!("product:{id}"))));
        assert_eq!(stocks(), [Some(200); 2]);

        committing.execute("COMMIT");
        failing.execute("ROLLBACK");
        let _daemon = project.daemon();
        wait_until("the value that was rolled back to go", || stocks()[1] == after_a_rollback);
        assert_eq!(stocks()[0], Some(200));
    }
}

#[test]
fn a_record_that_cannot_be_read_has_every_entry_checked() {
    let (redis, sql) = (Redis::start(), with_products(Sql::postgres(), 50));
    let project = shop::project(&redis.url(), &sql, "settle = '50ms'", "");
    project.report("warmup");
    sql.execute("UPDATE products SET stock = 999 WHERE id = 7");
    redis.run(&["HSET", "cacheops:journal:product", "1000-0", r#"{"version":2,"rev"#]);
    assert_eq!(counts(&project.report("warmup")), [1, 49, 0, 1]);
    assert_eq!(stock(redis.get("product:7")), Some(999));
    assert!(!redis.query::<bool>(&["HEXISTS", "cacheops:journal:product", "1000-0"]));
}

#[test]
fn a_new_column_does_not_make_a_later_read_take_everything_back() {
    let (redis, sql) = (Redis::start(), with_products(Sql::sqlite(), 50));
    let project = shop::project(&redis.url(), &sql, "settle = '50ms'", "");
    project.report("warmup");
    sql.execute(
        "ALTER TABLE products ADD cost integer DEFAULT 1; UPDATE products SET stock = 999 WHERE id = 7",
    );
    project.daemon().wait_for_log("took back entries");
    assert_eq!((redis.get("product:7"), redis.keys("product:*").len()), (None, 49));
}
