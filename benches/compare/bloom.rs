//! A filter of ten million ids, beside the bare export of them.

use crate::measure::pipeline;
use crate::support::Project;
use crate::support::sql::Engine;
use crate::table::{Bench, Contender};
use crate::variation::{DATABASES, SERVERS, Variation, psql};

const FORMATS: &[&str] = &["guava32", "redisson", "go-zero", "fnv-crc32", "redisbloom"];

pub fn run(bench: &Bench) {
    for (case, variation) in Variation::wanted(bench, "bloom", &[SERVERS, DATABASES, FORMATS, &["merge"]]) {
        let module = std::env::var("CACHEOPSD_BLOOM_MODULE").ok().filter(|_| variation.is("redisbloom"));
        let mut servers =
            variation.cache(&module.iter().flat_map(|path| ["--loadmodule", path]).collect::<Vec<_>>());
        if variation.is("redisbloom") && !servers.nodes[0].has_command("bf.info") {
            bench.figure(&case, "", "not run: set CACHEOPSD_BLOOM_MODULE");
            continue;
        }
        let (rows, sql) = (variation.rows(10_000_000), variation.database());
        sql.execute(&format!(
            "CREATE TABLE users (id bigint); INSERT INTO users SELECT n FROM {}",
            sql.numbers(rows)
        ));
        variation.reshape(&sql, "users");
        sql.execute("CREATE UNIQUE INDEX users_id ON users (id)");
        sql.analyze("users");
        let sql_url = servers.sql_url(&sql);
        let project = Project::new(
            &servers.redis_url(),
            &format!("[databases.shop]\nurl = {sql_url:?}\nquery_timeout = '10m'"),
        );
        let format = if FORMATS.contains(&variation.0) { variation.0 } else { "guava" };
        project.job(
            "bloom",
            &format!(
                "kind = 'bloom'\nevery = '1h'\nkey = 'bloom'\nformat = '{format}'\nencoding = 'utf8'\n\
                 capacity = {rows}\nerror_rate = 0.001\nids = 'SELECT id FROM users'\n\
                 new_ids = 'SELECT id FROM users WHERE id > :after'\naccept_new_row_delay = true"
            ),
        );
        if variation.is("merge") {
            project.report("bloom");
        }
        let mut product = || {
            if !variation.is("merge") {
                servers.on_all(&["FLUSHALL"]);
                std::fs::remove_dir_all(project.state_dir()).unwrap();
                std::fs::create_dir(project.state_dir()).unwrap();
            }
            let (sample, report) = variation.pass(&project, "bloom");
            assert_eq!(report["items"], rows);
            sample
        };
        let export = match sql.engine() {
            Engine::Postgres => format!("{} -c 'COPY users TO STDOUT'", psql(&sql_url)),
            Engine::MySql => format!(
                "mariadb --no-defaults -h127.0.0.1 -P{} -uroot -qN shop -e 'SELECT id FROM users'",
                sql.port()
            ),
            Engine::Sqlite => format!("sqlite3 {}/shop.db 'SELECT id FROM users'", sql.folder().display()),
        };
        let limit: Contender = &mut || pipeline(&format!("{export} > /dev/null"));
        let target = match variation.0 {
            "1k" | "merge" => "",
            _ => "1.5× the limit's time",
        };
        bench.compare(&case, target, &mut product, None, Some(limit));
        bench.figure(
            &format!("{case}, commands over 10 ms"),
            "only the allocation",
            &servers.slow_commands(),
        );
    }
}
