//! Bad rows, foreign shapes and servers that refuse.

use crate::counts;
use crate::support::shop::{self, with_products};
use crate::support::sql::{PASSWORD, Sql};
use crate::support::{Port, Project, Redis};

#[test]
fn bad_rows_are_named_and_the_rest_goes_in() {
    let (redis, sql) = (Redis::start(), with_products(Sql::sqlite(), 20));
    sql.execute("UPDATE products SET description = 'private' || hex(zeroblob(2000)) WHERE id = 3");
    let project = shop::project(&redis.url(), &sql, "settle = '50ms'\nmax_value_size = '1 KiB'", "");
    project.job("warmup", &shop::WARMUP.replace("SELECT id", "SELECT nullif(id, 5)"));
    let output = project.run(&["run", "warmup", "--json"]).expect_code(3);
    let report = output.json();
    assert_eq!((counts(&report), &report["rejected"]), ([18, 0, 0, 0], &2.into()));
    let named: Vec<_> = report["bad_rows"].as_array().unwrap().iter().map(|row| row["id"].clone()).collect();
    assert_eq!(named, ["row 5 of ids", "3"]);
    assert!(!output.text().contains("private"));
}

#[test]
fn entries_of_another_shape_stop_the_run_before_it_writes() {
    let (redis, sql) = (Redis::start(), with_products(Sql::sqlite(), 500));
    let project = shop::project(&redis.url(), &sql, "settle = '50ms'", "");
    let cases: [(&str, &[&[u8]], &str); 3] = [
        ("HSET", &[b"name", b"private"], "Redis type hash"),
        ("SET", &[b"\xac\xed\x00\x05private"], "JDK serialization"),
        ("SET", &[br#"{"id":400,"title":"private"}"#], "[title]"),
    ];
    for (name, value, difference) in cases {
        redis.run(&["FLUSHALL"]);
        redis::cmd(name).arg("product:400").arg(value).exec(&mut redis.connection()).unwrap();
        let said = project.run(&["run", "warmup"]).expect_code(1).text();
        assert!(said.contains(difference) && !said.contains("private"), "{said}");
        assert_eq!(redis.keys("product:*"), ["product:400"]);
    }
    let overruled = shop::project(&redis.url(), &sql, "settle = '50ms'\ncheck_shape = false", "");
    assert_eq!(counts(&overruled.report("warmup")), [499, 1, 0, 0]);
}

#[test]
fn a_failure_is_one_line_with_the_cause_and_no_secret() {
    let (redis, sql) = (Redis::start(), with_products(Sql::postgres(), 5));
    let redis_url = redis.add_user("ops", "redis-secret", "~* &* +@all");
    let closed = Port::reserve().unwrap();
    let unreachable = |url: &str, port: u16| url.replace(&port.to_string(), &closed.number().to_string());
    let tables = shop::tables(&sql.url());
    let cases = [
        (unreachable(&redis_url, redis.port()), tables.clone(), "refused"),
        (redis_url.replace("secret", "secret2"), tables.clone(), "password"),
        (redis_url.clone(), unreachable(&tables, sql.port()), "refused"),
        (redis_url.clone(), tables.replace(PASSWORD, "wrong-secret"), "password"),
        (redis_url.clone(), tables.replace("FROM products", "FROM prodcts"), "prodcts"),
        (redis_url.clone(), tables.replace("SELECT *", "SELECT name"), "id"),
    ];
    for (url, tables, cause) in cases {
        let project = Project::new(&url, &tables);
        let output = project.job("warmup", shop::WARMUP).run(&["run", "warmup"]).expect_code(1);
        let said = output.text();
        assert!(said.lines().count() == 1 && said.contains(cause) && !said.contains("secret"), "{said}");
    }
    assert!(redis.keys("product:*").is_empty());
}

#[test]
fn a_failed_run_reports_its_counts_as_unknown() {
    let (redis, sql) = (Redis::start(), Sql::sqlite());
    let output = shop::project(&redis.url(), &sql, "", "").run(&["run", "warmup", "--json"]).expect_code(1);
    let report = output.json();
    assert!(report["outcome"] == "failed" && report["written"].is_null(), "{report}");
}
