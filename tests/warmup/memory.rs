//! A warmup does not push out the working set.

use crate::support::shop::{self, with_products};
use crate::support::sql::Sql;
use crate::support::{Redis, command};

const MAXMEMORY: u64 = 8 << 20;

fn limited(policy: &str) -> Redis {
    Redis::with(&["--maxmemory", &MAXMEMORY.to_string(), "--maxmemory-policy", policy])
}

#[test]
fn it_stops_at_the_fill_line_with_the_hottest_in() {
    let (redis, sql) = (limited("noeviction"), with_products(Sql::sqlite(), 40_000));
    let project = shop::project(&redis.url(), &sql, "settle = '50ms'", "");
    let report = project.run(&["run", "warmup", "--json"]).expect_code(3).json();
    assert!(report["message"].as_str().unwrap().contains("fill_up_to"), "{report}");

    let written = report["written"].as_u64().unwrap();
    assert_eq!(redis.keys("product:*").len() as u64, written);
    assert!(redis.get(&format!("product:{written}")).is_some());
    let share = redis.info_number("used_memory") as f64 / MAXMEMORY as f64;
    assert!((0.75..0.92).contains(&share), "{share} of maxmemory");
    let status = project.run(&["status", "--json"]).success().json();
    assert_eq!(status["jobs"][0]["last"]["outcome"], "partial");
}

#[test]
fn above_the_line_all_runs_share_one_hourly_allowance() {
    let (redis, sql) = (limited("allkeys-lru"), with_products(Sql::sqlite(), 40_000));
    let value = "x".repeat(1000);
    redis.load((0..20_000).map(|number| command(&["SET", &format!("session:{number}"), &value])));
    let sessions = redis.keys("session:*").len();
    // A line that the evictions caused by connecting cannot get under.
    let project = shop::project(&redis.url(), &sql, "settle = '50ms'", "fill_up_to = 0.5");
    let written = [(); 2].map(|()| {
        project.run(&["run", "warmup", "--json"]).expect_code(3).json()["written"].as_u64().unwrap()
    });
    assert!(written[0] >= 100 && written[0] * 255 <= MAXMEMORY / 100, "{written:?}");
    assert_eq!(written[1], 0);
    let left = redis.keys("session:*").len();
    assert!(left * 100 >= sessions * 90, "{left} of {sessions} keys are left");
}
