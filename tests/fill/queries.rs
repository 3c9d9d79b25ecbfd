//! Joined entries, and caches of one entry.

use crate::site::{Answer, Site};
use crate::support::sql::Sql;
use crate::support::{Project, Redis, wait_until};
use crate::{counts, database_table};

const PAGE: &str = include_str!("../../docs/queries.md");

fn blocks(language: &str) -> impl Iterator<Item = &'static str> {
    PAGE.split("```").filter_map(move |block| block.strip_prefix(language))
}

fn members(redis: &Redis, key: &str) -> String {
    redis.query::<Vec<String>>(&["ZRANGE", key, "0", "-1", "WITHSCORES"]).join(" ")
}

#[test]
fn the_manuals_examples_give_exactly_their_entries() {
    let (redis, sql) = (Redis::start(), Sql::postgres());
    blocks("sql\n").for_each(|schema| sql.execute(schema));
    let caches: String = blocks("toml\n").map(|cache| format!("{cache}settle = '50ms'\n")).collect();
    let project = Project::new(&redis.url(), &(database_table(&sql) + &caches));
    for (cache, ids) in [("product", "ids = 'SELECT id FROM products'"), ("menu", ""), ("best_sellers", "")] {
        project.job(cache, &format!("kind = 'warmup'\ncache = '{cache}'\n{ids}")).report(cache);
    }
    let entries: Vec<_> =
        blocks("text\n").flat_map(str::lines).map(|line| line.split_once(' ').unwrap()).collect();
    assert_eq!(entries.len(), 4);
    for (key, value) in entries {
        assert_eq!(if key == "best_sellers" { members(&redis, key) } else { redis.get(key).unwrap() }, value);
    }
    project.run(&["check", "--connect"]).success();
}

fn best_sellers(redis: &Redis, sql: &Sql, query: &str) -> Project {
    let cache = format!("[caches.top]\nkey = 'top'\nquery = '{query}'\nttl = '1h'\nformat = 'sorted_set'\n");
    let project = Project::new(&redis.url(), &format!("{}{cache}settle = '50ms'", database_table(sql)));
    project.job("warmup", "kind = 'warmup'\ncache = 'top'\nevery = '1h'");
    project.job("refresh", "kind = 'refresh'\ncache = 'top'");
    project.job("verify", "kind = 'verify'\ncache = 'top'\nrepair = true");
    project
}

fn with_sales(sql: Sql) -> Sql {
    sql.execute("CREATE TABLE sales (id int, revenue decimal(10,2))");
    sql.execute("INSERT INTO sales VALUES (1, 0.10), (2, 19.90), (3, 7)");
    sql
}

#[test]
fn a_sorted_set_is_warmed_refreshed_and_verified() {
    let (redis, sql) = (Redis::start(), with_sales(Sql::mariadb()));
    let project = best_sellers(&redis, &sql, "SELECT id, revenue FROM sales ORDER BY revenue DESC LIMIT 3;");
    let ranked = || redis.query::<Vec<(u32, f64)>>(&["ZRANGE", "top", "0", "-1", "WITHSCORES"]);
    assert_eq!(counts(&project.report("warmup")), [1, 0, 0, 0]);
    assert_eq!(ranked(), [(1, 0.1), (3, 7.0), (2, 19.9)]);
    assert_eq!(counts(&project.report("warmup")), [0, 1, 0, 0]);
    let report = project.report("verify");
    assert_eq!((&report["checked"], &report["stale"]), (&1.into(), &0.into()));

    sql.execute("INSERT INTO sales VALUES (4, 50)");
    redis.run(&["EXPIRE", "top", "100"]);
    assert_eq!(project.report("refresh")["refreshed"], 1);
    assert_eq!(ranked(), [(3, 7.0), (2, 19.9), (4, 50.0)]);
    assert!(redis.query::<i64>(&["TTL", "top"]) > 3000);

    redis.run(&["ZINCRBY", "top", "1", "3"]);
    let report = project.report("verify");
    assert_eq!(
        (&report["fields"][0]["field"], &report["repaired"]),
        (&"scores".into(), &1.into()),
        "{report}"
    );
    assert_eq!(ranked()[0], (3, 7.0));

    let daemon = project.daemon();
    wait_until("readiness", || daemon.get("/readyz").status == 200);
    redis.run(&["FLUSHALL"]);
    wait_until("the refill", || ranked().len() == 3);
}

#[test]
fn a_sorted_set_whose_answer_changes_around_the_write_is_taken_back() {
    let (redis, sql) = (Redis::start(), with_sales(Sql::sqlite()));
    let report = best_sellers(&redis, &sql, "SELECT id, random() FROM sales").report("warmup");
    assert_eq!((&report["written"], &report["retracted"]), (&1.into(), &1.into()));
    assert_eq!(members(&redis, "top"), "");
}

#[test]
fn what_cannot_be_the_applications_sorted_set_is_refused() {
    let (redis, sql) = (Redis::start(), with_sales(Sql::sqlite()));
    let refusal = |query: &str| {
        let output = best_sellers(&redis, &sql, query).run(&["run", "warmup"]);
        assert_ne!(output.code, 0, "{query}");
        output.text()
    };
    for (query, why) in [
        ("SELECT id FROM sales", "two columns"),
        ("SELECT 1, revenue FROM sales", "comes twice"),
        ("SELECT id, NULL FROM sales", "not a number"),
        (
            "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i, i AS score FROM n",
            "LIMIT",
        ),
        ("SELECT id, revenue FROM sales WHERE id IN (:ids)", "no placeholder"),
    ] {
        let text = refusal(query);
        assert!(text.contains(why), "{query}: {text}");
    }
    assert_eq!(members(&redis, "top"), "");
    redis.run(&["ZADD", "top", "1", "product:1"]);
    assert!(refusal("SELECT id, revenue FROM sales").contains("members are spelt"));
    redis.run(&["DEL", "top"]);
    redis.run(&["HSET", "top", "1", "0.1"]);
    assert!(refusal("SELECT id, revenue FROM sales").contains("describe a sorted set"));
}

#[test]
fn a_home_page_is_warmed_and_kept_by_its_url() {
    let site = Site::start();
    let cache = format!("[caches.home]\nkey = 'page:home'\nfill_url = '{}'", site.url("/"));
    let project = Project::new(&site.redis.url(), &cache);
    project
        .job("warmup", "kind = 'warmup'\ncache = 'home'")
        .job("refresh", "kind = 'refresh'\ncache = 'home'\nevery = '1h'");
    site.behave(|_| Answer::status(404));
    assert!(project.run(&["run", "warmup"]).expect_code(3).text().contains("HTTP 404"));

    site.behave(|_| Answer::writing(&["SET", "page:home", "<html>", "EX", "300"]));
    assert_eq!(counts(&project.report("warmup")), [1, 0, 0, 0]);
    let _daemon = project.daemon();
    for requests in 2..4 {
        site.redis.run(&["DEL", "page:home"]);
        wait_until("the page", || site.redis.get("page:home").is_some());
        assert_eq!(site.requests().len(), requests);
        // A key that goes before the daemon has seen it passes for one that the page never wrote.
        std::thread::sleep(std::time::Duration::from_secs(1));
    }
}
