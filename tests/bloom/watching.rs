use cacheopsd::internals::filter::Format;

use crate::support::sql::{Engine, Sql};
use crate::support::{Redis, Sentinels, wait_until};
use crate::*;

const HOURLY: &str = "every = '1h'\n";

fn wait_until_built(redis: &Redis, rows: u64) {
    wait_until("a real filter", || {
        rejected(redis, 1..=rows) == 0 && rejected(redis, 5_000_000..5_000_100) > 90
    });
}

#[test]
fn the_headroom_stays_ahead_of_new_rows_despite_an_outlandish_id() {
    for engine in Engine::ALL {
        let (redis, sql) = (Redis::start(), users(Sql::start(engine), 2000));
        sql.execute("INSERT INTO users VALUES (999999999)");
        let project = project(&redis.url(), &sql, &format!("{POLLS}{HOURLY}headroom = 50\noverlap = '1ms'"));
        let _daemon = project.daemon();
        wait_until_built(&redis, 2050);
        for highest in [2040, 2080, 2120] {
            assert!(rejected(&redis, highest + 11..=highest + 50) > 30);
            sql.execute(&format!("INSERT INTO users VALUES ({highest})"));
            wait_until("more headroom", || rejected(&redis, 1..=highest + 50) == 0);
        }
    }
}

#[test]
fn text_ids_follow_a_time_cursor_and_one_that_commits_late_is_found() {
    for engine in Engine::ALL {
        let (redis, sql) = (Redis::start(), Sql::start(engine));
        sql.execute(&format!(
            "CREATE TABLE users (id varchar(40), created timestamp NULL); \
             INSERT INTO users SELECT concat('u', n), '2024-01-01 00:00:00' FROM {}",
            sql.numbers(2000)
        ));
        let polls =
            "new_ids = 'SELECT id, created FROM users WHERE created > :after'\naccept_new_row_delay = true";
        let project = project(&redis.url(), &sql, &format!("{HOURLY}{polls}"));
        let _daemon = project.daemon();
        wait_until("the first build", || rejected(&redis, ["u1", "u2000"]) == 0);
        for (id, second) in [("o''clock", 20), ("late", 10)] {
            sql.execute(&format!("INSERT INTO users VALUES ('{id}', '2024-01-01 00:00:{second}')"));
            wait_until(id, || rejected(&redis, [id.replace("''", "'")]) == 0);
        }
    }
}

#[test]
fn a_lost_filter_lets_everything_through_until_the_database_can_rebuild_it() {
    let (mut redis, sql) = (Redis::start(), users(Sql::postgres(), 5000));
    let project = project(&redis.url(), &sql, &format!("{POLLS}{HOURLY}"));
    project.job("alerts", "kind = 'alerts'\nevery = '500ms'");
    let daemon = project.daemon();
    let losses: [fn(&mut Redis); 4] = [
        |redis| redis.run(&["DEL", KEY]),
        |redis| redis.run(&["FLUSHALL"]),
        |redis| {
            redis.run(&["DEL", KEY]);
            add(redis, 5001);
        },
        Redis::restart,
    ];
    for lose in losses {
        wait_until_built(&redis, 5000);
        wait_until("the pass to end", || daemon.metric("cacheopsd_filter_open", &[]) == Some(0.0));
        let lock = sql.session();
        lock.execute("BEGIN; LOCK TABLE users");
        lose(&mut redis);
        wait_until("the filter to open", || rejected(&redis, (1..=5000).chain(5_000_000..5_000_100)) == 0);
        lock.execute("COMMIT");
    }
    wait_until_built(&redis, 5000);
    let labels = ["rule=\"filter_lost\"", "state=\"firing\""];
    wait_until("the alert", || daemon.metric("cacheopsd_alerts", &labels) == Some(1.0));
}

#[test]
fn a_poll_that_outlives_the_filter_does_not_hide_the_loss() {
    let (redis, sql) = (Redis::start(), users(Sql::postgres(), 1500));
    let project = project(&redis.url(), &sql, &format!("{POLLS}{GATED}{HOURLY}"));
    let daemon = project.daemon();
    daemon.wait_for_log("created");
    // The advisory lock outlasts the commit, so no pass can mend the filter.
    let lock = sql.session();
    lock.execute("SELECT pg_advisory_lock(1)");
    lock.execute("BEGIN; LOCK TABLE users; INSERT INTO users SELECT generate_series(1501, 3000)");
    sql.wait_until_blocked("relation");
    redis.run(&["DEL", KEY]);
    lock.execute("COMMIT");
    wait_until("the filter to open", || rejected(&redis, (1..=3000).chain(5_000_000..5_000_100)) == 0);
}

#[test]
fn rows_that_a_promoted_replica_lacks_are_added_again() {
    let (group, sql) = (Sentinels::start(), users(Sql::sqlite(), 5000));
    let project = Project::with_config(&format!(
        "[redis]\n{}[databases.shop]\nurl = {:?}",
        group.settings(),
        sql.url()
    ));
    set_job(&project, &format!("{ADDS}{HOURLY}"));
    let _daemon = project.daemon();
    wait_until_built(&group.servers[1], 5000);
    // As if the application's add had not reached the replica.
    sql.execute("INSERT INTO users VALUES (900001)");
    group.fail_over();
    wait_until("the catch-up", || rejected(group.primary(), [900_001]) == 0);
}

#[test]
fn a_filter_that_someone_rewrote_in_another_format_is_left_alone_and_reported() {
    let (redis, sql) = (Redis::start(), users(Sql::sqlite(), 10_000));
    let project = project(&redis.url(), &sql, &format!("{ADDS}{HOURLY}"));
    let daemon = project.daemon();
    daemon.wait_for_log("created");
    let theirs = built(Format::Guava32, Format::Guava32.size(TARGET), 1..=10_000);
    store(&redis, theirs.as_bytes());
    daemon.wait_for_log("guava32");
    assert!(stored(&redis) == theirs.as_bytes());
}

#[test]
fn a_filter_that_has_lost_only_its_oldest_rows_gets_them_back() {
    let (redis, sql) = (Redis::start(), users(Sql::sqlite(), 1500));
    let project = project(&redis.url(), &sql, &format!("{POLLS}{HOURLY}"));
    project.daemon().wait_for_log("created");
    store(&redis, built(Format::Guava, Format::Guava.size(TARGET), 500..=2500).as_bytes());
    let _daemon = project.daemon();
    wait_until_built(&redis, 1500);
}

#[test]
fn an_idle_filter_costs_only_its_probes_and_its_config_hash_is_still_put_back() {
    let (redis, sql) = (Redis::start(), users(Sql::sqlite(), 1500));
    let project =
        project(&redis.url(), &sql, &format!("{POLLS}{HOURLY}format = 'redisson'\nencoding = 'utf8'"));
    let daemon = project.daemon();
    daemon.wait_for_log("created");
    let wait_for_probes = |probes| {
        let before = redis.calls("bitfield_ro");
        wait_until("more probes", || redis.calls("bitfield_ro") >= before + probes);
    };
    wait_for_probes(4);
    redis.run(&["CONFIG", "SET", "slowlog-max-len", "10000"]);
    redis.run(&["CONFIG", "SET", "slowlog-log-slower-than", "0"]);
    wait_for_probes(3);
    let sent = format!("{:?}", redis.query::<redis::Value>(&["SLOWLOG", "GET", "10000"]));
    assert!(sent.contains("BITFIELD_RO") && sent.matches("hashIterations").count() <= 2, "{sent}");
    redis.run(&["DEL", "{bloom}:config"]);
    wait_until("the config hash", || redis.query(&["EXISTS", "{bloom}:config"]));
}
