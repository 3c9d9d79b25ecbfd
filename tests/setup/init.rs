use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::JOBS;
use crate::support::sql::{Engine, PASSWORD, Sql};
use crate::support::{Output, Project, Redis, command, shop};

/// An empty folder, and the binary with its main file there.
struct Installation(tempfile::TempDir);

impl Installation {
    fn init(redis_url: &str, sql: &Sql, more: &[&str]) -> (Self, Output) {
        let installation = Self(tempfile::tempdir().unwrap());
        let output =
            installation.run(&[&["init", "--database", &sql.url(), "--redis", redis_url], more].concat());
        (installation, output)
    }

    fn run(&self, arguments: &[&str]) -> Output {
        let mut command = Project::bare_command(&["--config", "etc/cacheopsd.toml"]);
        command.args(arguments).current_dir(&self.0).env("XDG_STATE_HOME", self.0.path());
        crate::support::Process::spawn(&mut command).wait()
    }

    fn caches(&self) -> toml::Value {
        fs::read_to_string(self.0.path().join("etc/cacheopsd.toml")).unwrap().parse::<toml::Table>().unwrap()
            ["caches"]
            .clone()
    }

    #[track_caller]
    fn assert_verifies(&self, entries: u64) {
        let report = self.run(&["run", "verify", "--json"]).success().json();
        let counts = ["checked", "stale", "rendered_differently", "unclear"]
            .map(|name| report[name].as_u64().unwrap());
        assert_eq!(counts, [entries, 0, 0, 0], "{report}\n{}", self.caches());
    }
}

#[test]
fn on_an_empty_cache_it_writes_every_job_ready_to_run_and_hides_passwords() {
    for engine in Engine::ALL {
        let (redis, sql) = (Redis::start(), shop::with_products(Sql::start(engine), 300));
        let url = redis.add_user("ops", "redis-secret", "~* &* +@all");
        let (installation, output) = Installation::init(&url, &sql, &["--table", "products"]);
        let said = output.success().text();
        assert!(
            said.contains("are a guess") && !said.contains("redis-secret") && !said.contains(PASSWORD),
            "{said}"
        );
        assert_eq!(redis.keys("*"), [""; 0]);
        for folder in ["etc", "etc/jobs", "etc/secrets"] {
            for file in fs::read_dir(installation.0.path().join(folder)).unwrap().flatten() {
                let text = fs::read_to_string(file.path()).unwrap_or_default();
                let is_private = file.metadata().unwrap().permissions().mode() & 0o077 == 0;
                assert!(
                    is_private || !(text.contains("redis-secret") || text.contains(PASSWORD)),
                    "{file:?}"
                );
            }
        }
        installation.run(&["check", "--connect"]).success();
        installation.run(&[&["run"][..], &JOBS].concat()).success();
        assert_eq!(redis.keys("product:*").len(), 300);
        installation.assert_verifies(300);
    }
}

#[test]
fn it_matches_a_java_applications_keys_and_shapes_and_no_other_tables() {
    let (redis, sql) = (Redis::start(), Sql::mariadb());
    sql.execute(&format!(
        "CREATE TABLE tb_shop (shop_id bigint PRIMARY KEY, shop_name text, avg_price decimal(8,2), is_open boolean, \
         secret_note text, update_time datetime); INSERT INTO tb_shop SELECT n, concat('Shop ', n), n + 0.5, n % 2, \
         'private', '2024-01-02 11:04:05' FROM {}",
        sql.numbers(60)
    ));
    let shop = |id: u64| {
        json!({ "@class": "com.x.Shop", "shopId": id, "shopName": format!("Shop {id}"), "avgPrice": format!("{id}.50"),
                "isOpen": id % 2 == 1, "updateTime": 1_704_164_645_000u64 })
    };
    let set = |key: String, value: String| command(&["SET", &key, &value, "EX", "1800"]);
    redis.load((1..=40).map(|id| set(format!("cache:shop:{id}"), shop(id).to_string())));
    redis.load((900..903).map(|id| set(format!("cache:shop:{id}"), String::new())));
    redis.load(
        (1..=50).map(|id| set(format!("user:{id}"), json!({ "shopId": id, "name": "Ann" }).to_string())),
    );
    redis.load((1..=50).map(|id| set(format!("shop:views:{id}"), id.to_string())));
    redis.load((1..=10).map(|id| {
        let wrapped = json!({ "data": shop(id), "expireTime": cacheopsd::duration::unix_millis() + 600_000 });
        command(&["SET", &format!("logical:{{shop}}:{id}"), &wrapped.to_string()])
    }));

    let (installation, output) = Installation::init(&redis.url(), &sql, &["--table", "tb_shop"]);
    output.success();
    let caches = installation.caches();
    assert_eq!(caches.as_table().unwrap().len(), 2, "{caches}");
    let (plain, logical) = (&caches["tb_shop"], &caches["tb_shop_2"]);
    let texts =
        [&plain["key"], &plain["ttl"], &plain["null_marker"], &logical["key"], &logical["envelope"]["unit"]];
    assert_eq!(
        texts.map(|text| text.as_str().unwrap()),
        ["cache:shop:{shop_id}", "30m", "", "logical:{{shop}}:{shop_id}", "millis"]
    );
    installation.assert_verifies(43);
    installation.run(&["run", "warmup", "refresh"]).success();
    assert_eq!(
        serde_json::from_str::<serde_json::Value>(&redis.get("cache:shop:55").unwrap()).unwrap(),
        shop(55)
    );
}

#[test]
fn it_matches_hashes_composite_and_text_ids_copies_and_raw_columns() {
    let sql = Sql::postgres();
    sql.execute(
        "CREATE TABLE \"order\" (shop int, sku text, left_over int, label text, PRIMARY KEY (shop, sku)); \
         INSERT INTO \"order\" SELECT n % 3, 'sku-' || n, n * 7, 'Label ' || n FROM generate_series(1, 30) n",
    );
    type Entry = fn(u64, String) -> Vec<redis::Cmd>;
    let shapes: [Entry; 3] = [
        |n, key| {
            vec![
                command(&["HSET", &key])
                    .arg(("shop", n % 3, "sku", format!("sku-{n}"), "left_over", n * 7))
                    .arg(("label", format!("Label {n}")))
                    .take(),
            ]
        },
        |n, key| vec![command(&["SET", &key, &format!("Label {n}")])],
        |n, key| {
            (0..4).map(|copy| command(&["SET", &format!("{key}:{copy}"), &format!("Label {n}")])).collect()
        },
    ];
    for shape in shapes {
        let redis = Redis::start();
        redis.load((1..=20).flat_map(|n| shape(n, format!("stock:{}:sku-{n}", n % 3))));
        let (installation, output) = Installation::init(&redis.url(), &sql, &["--table", "Order"]);
        output.success();
        assert_eq!(installation.caches()["order"]["key"].as_str(), Some("stock:{shop}:{sku}"));
        installation.assert_verifies(20);
        installation.run(&["run", "warmup", "bloom"]).success();
    }
}

#[test]
fn it_overwrites_nothing_and_names_what_it_lacks() {
    let (redis, sql) = (Redis::start(), shop::with_products(Sql::sqlite(), 10));
    sql.create_access_log(3);
    let (installation, output) = Installation::init(&redis.url(), &sql, &["--table", "access_log"]);
    assert!(output.expect_code(1).stderr.contains("--id"));
    let again = |more: &[&str]| {
        installation.run(&[&["init", "--database", &sql.url(), "--redis", &redis.url()], more].concat())
    };
    assert!(again(&["--table", "prodcts"]).expect_code(1).stderr.contains("prodcts"));

    let theirs = installation.0.path().join("etc/jobs/audit.toml");
    fs::create_dir_all(theirs.parent().unwrap()).unwrap();
    fs::write(&theirs, "mine").unwrap();
    assert!(again(&["--table", "products"]).expect_code(1).stderr.contains("audit.toml exists"));
    assert_eq!(
        (fs::read_to_string(&theirs).unwrap(), fs::read_dir(theirs.parent().unwrap()).unwrap().count()),
        ("mine".into(), 1)
    );
    fs::remove_file(theirs).unwrap();
    again(&["--table", "access_log", "--id", "product_id"]).success();
}
