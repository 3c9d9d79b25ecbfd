//! A warmup of a cache that already has most or all of its entries.

use std::time::Duration;

use crate::counts;
use crate::support::shop::{self, with_products};
use crate::support::sql::Sql;
use crate::support::{Cluster, Redis, command};

const ROWS: u64 = 3000;

/// Reading this table's rows fails, but for those that `readable` lets through.
fn forbid_rows(sql: &Sql, readable: &str) {
    sql.execute(&format!(
        "CREATE OR REPLACE VIEW products AS SELECT id, name, \
         stock + 0 / (CASE WHEN {readable} THEN 1 ELSE 0 END) AS stock FROM stocked"
    ));
}

fn shop_behind_a_view() -> Sql {
    let sql = with_products(Sql::postgres(), ROWS);
    sql.execute("ALTER TABLE products RENAME TO stocked");
    forbid_rows(&sql, "true");
    sql
}

#[test]
fn a_warm_cache_has_no_row_read_and_only_the_evidences_keys_touched() {
    for marker in ["", "null_marker = 'NULL'", "null_marker = 'NULL'\nnull_key = 'null:{id}'"] {
        let (redis, sql) = (Redis::start(), shop_behind_a_view());
        sql.execute("UPDATE stocked SET name = repeat('long enough to be no marker ', 3) || repeat('.', 16)");
        let project = shop::project(&redis.url(), &sql, &format!("settle = '50ms'\n{marker}"), "");
        assert_eq!(counts(&project.report("warmup")), [ROWS, 0, 0, 0]);
        forbid_rows(&sql, "id < 0");
        // Redis counts idle time in whole seconds.
        std::thread::sleep(Duration::from_millis(3100));

        let began = std::time::Instant::now();
        assert_eq!(counts(&project.report("warmup")), [0, ROWS, 0, 0], "{marker}");
        let script = "local idle = {} for id = 1, ARGV[1] do \
            idle[id] = redis.call('OBJECT', 'IDLETIME', 'product:' .. id) end return idle";
        let idle: Vec<u64> = redis.query(&["EVAL", script, "0", &ROWS.to_string()]);
        let touched = idle.iter().filter(|&&idle| idle <= began.elapsed().as_secs() + 1).count();
        assert!(touched <= 100, "{marker}: {touched}");
    }
}

#[test]
fn only_the_rows_of_the_absent_keys_are_read() {
    let (redis, cluster) = (Redis::start(), Cluster::start());
    let sql = shop_behind_a_view();
    for (url, is_cluster) in [(redis.url(), false), (cluster.url(), true)] {
        let run = |words: &[&str]| if is_cluster { cluster.run(words) } else { redis.run(words) };
        forbid_rows(&sql, "true");
        let project = shop::project(&url, &sql, "settle = '50ms'", "");
        project.report("warmup");
        // So few that a sample misses them, and so many that it does not.
        for every in [997, 7] {
            (every..=ROWS).step_by(every as usize).for_each(|id| run(&["DEL", &format!("product:{id}")]));
            forbid_rows(&sql, &format!("id % {every} = 0"));
            assert_eq!(counts(&project.report("warmup")), [ROWS / every, ROWS - ROWS / every, 0, 0]);
        }
    }
}

#[test]
fn a_marker_gives_way_among_many_entries_even_where_memory_usage_is_denied() {
    let (redis, sql) = (Redis::start(), with_products(Sql::sqlite(), ROWS));
    for url in [redis.url(), redis.add_user("hosted", "secret", "~* &* +@all -memory")] {
        redis.run(&["FLUSHALL"]);
        let project = shop::project(&url, &sql, "settle = '50ms'\nnull_marker = 'NULL'", "");
        project.report("warmup");
        redis.load([5, 1234].map(|id| command(&["SET", &format!("product:{id}"), "NULL"])));
        assert_eq!(counts(&project.report("warmup")), [2, ROWS - 2, 0, 0]);
        assert_eq!(shop::stock(redis.get("product:1234")), Some(234));
    }
}
