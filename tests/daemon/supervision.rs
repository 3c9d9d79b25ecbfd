//! Schedules, failures, outages, signals and reloads.

use crate::support::shop::{self, WARMUP, with_products};
use crate::support::sql::Sql;
use crate::support::{Redis, Signal, wait_until};
use crate::{PRODUCTS, database, host, let_it_look, runs, status, wait_for_runs};

#[test]
fn a_run_never_made_or_missed_happens_once_at_start() {
    let (redis, sql) = (Redis::start(), database());
    let project = host(&redis.url(), &sql);
    let mut daemon = project.daemon();
    wait_for_runs(&daemon, "warmup", "ok", 1);
    assert_eq!(redis.keys("product:*").len(), PRODUCTS);
    daemon.terminate().success();

    let mut daemon = project.daemon();
    let_it_look(&redis);
    assert_eq!(runs(&daemon, "warmup", "ok"), 0, "it is not due for an hour");
    daemon.terminate().success();

    // One second of each day, which has come round since the last run and will not again.
    let missed = jiff::Timestamp::now() - jiff::SignedDuration::from_secs(1);
    project.job("warmup", &format!("{WARMUP}schedule = '{} * * *'", missed.strftime("%S %M %H")));
    let daemon = project.daemon();
    wait_for_runs(&daemon, "warmup", "ok", 1);
    let_it_look(&redis);
    assert_eq!(runs(&daemon, "warmup", "ok"), 1);
}

#[test]
fn a_job_that_fails_or_hangs_holds_up_no_other() {
    let (redis, sql) = (Redis::start(), with_products(Sql::postgres(), 10));
    let project = shop::project(&redis.url(), &sql, "settle = '50ms'", "every = '200ms'");
    let job = |ids: &str, more: &str| format!("kind = 'warmup'\ncache = 'product'\nids = '{ids}'\n{more}");
    project.job("broken", &job("SELECT id FROM nowhere", "every = '1h'"));
    project.job("hung", &job("SELECT 1 FROM pg_sleep(50)", "every = '100ms'\ntime_limit = '1s'"));
    let daemon = project.daemon();

    wait_for_runs(&daemon, "broken", "failed", 3);
    wait_for_runs(&daemon, "hung", "partial", 2);
    wait_for_runs(&daemon, "warmup", "ok", 5);
    assert!(runs(&daemon, "broken", "failed") <= 7, "retries back off");
    assert!(daemon.log().contains("the time limit of 1s was reached"));
    let sleeping = "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep'";
    project.run(&["pause", "hung"]).success();
    wait_until("its queries to be ended on the server", || sql.value(sleeping) == "0");
}

#[test]
fn it_starts_without_its_servers_and_catches_up() {
    let (mut redis, mut sql) = (Redis::start(), with_products(Sql::mariadb(), 10));
    let project = host(&redis.url(), &sql);
    redis.stop();
    sql.stop();
    let daemon = project.daemon();
    wait_for_runs(&daemon, "warmup", "failed", 1);
    assert_eq!([daemon.get("/healthz").status, daemon.get("/readyz").status], [200, 503]);
    assert_eq!(daemon.metric("cacheopsd_redis_up", &[]), Some(0.0));

    redis.restart();
    daemon.wait_for_log("database shop");
    sql.restart();
    wait_until("readiness", || daemon.get("/readyz").status == 200);
    assert_eq!(redis.keys("product:*").len(), 10);
}

#[test]
fn sigterm_stops_the_writing_but_not_the_second_read() {
    let (redis, sql) = (Redis::start(), with_products(Sql::postgres(), 5000));
    let project = shop::project(&redis.url(), &sql, "settle = '3s'", "every = '1h'\nrate = 50");
    let mut daemon = project.daemon();
    wait_until("the first row", || redis.get("product:1").is_some());
    sql.execute("UPDATE products SET stock = 999 WHERE id = 1");
    daemon.terminate().success();
    assert_eq!(redis.get("product:1"), None);
    assert!(redis.keys("cacheops:journal:*").is_empty() && redis.keys("cacheops:lease:*").is_empty());
    assert_eq!(status(&project, "warmup")["last"]["outcome"], "partial");
}

#[test]
fn a_reload_takes_a_good_configuration_and_refuses_a_bad_one() {
    let (redis, sql) = (Redis::start(), database());
    let project = shop::project(&redis.url(), &sql, "settle = '50ms'", "every = '200ms'");
    let daemon = project.daemon();
    let reloaded = || daemon.metric("cacheopsd_config_last_reload_successful", &[]);

    project.job("second", &format!("{WARMUP}evrey = '1h'"));
    daemon.signal(Signal::HUP);
    daemon.wait_for_log("keeping the old configuration");
    assert!(daemon.log().contains("second.toml: evrey"), "{}", daemon.log());
    wait_until("the metric to say so", || reloaded() == Some(0.0));
    wait_for_runs(&daemon, "warmup", "ok", runs(&daemon, "warmup", "ok") + 2);

    project.job("second", &format!("{WARMUP}every = '1h'"));
    daemon.signal(Signal::HUP);
    wait_for_runs(&daemon, "second", "ok", 1);
    assert_eq!(reloaded(), Some(1.0));
}
