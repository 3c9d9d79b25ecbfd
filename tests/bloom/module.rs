use std::collections::HashMap;
use std::ops::Range;

use redis::cmd;

use crate::fake_module::{Dialect, Module};
use crate::support::sql::Sql;
use crate::support::wait_until;
use crate::*;

const FORMAT: &str = "format = 'redisbloom'\n";
const DIALECTS: [Dialect; 3] = [Dialect::RedisBloom, Dialect::Valkey, Dialect::Dragonfly];

fn passed(module: &Module, ids: Range<u64>) -> usize {
    let answers: Vec<bool> = module.query(cmd("BF.MEXISTS").arg(KEY).arg(ids.collect::<Vec<_>>()));
    answers.into_iter().filter(|&passes| passes).count()
}

fn links(module: &Module) -> u64 {
    module.query::<HashMap<String, u64>>(cmd("BF.INFO").arg(KEY))["Number of filters"]
}

#[test]
fn a_filter_is_loaded_in_chunks_only_where_the_server_dumps_our_very_bytes() {
    for dialect in DIALECTS {
        let (module, sql) = (Module::start(dialect), users(Sql::sqlite(), 15_000));
        let report = project(&module.url, &sql, &format!("{FORMAT}{ADDS}")).report("bloom");
        assert_eq!(passed(&module, 1..15_001), 15_000, "{dialect:?}");
        assert!(passed(&module, 1_000_000..1_020_000) <= 24 && report["error_rate"].as_f64() < Some(0.001));
        if let Some(chunks) = &module.chunks {
            assert_eq!(*chunks.lock().unwrap() > 0, dialect == Dialect::RedisBloom);
        }
        assert_eq!((module.redis.query::<i64>(&["TTL", KEY]), module.redis.keys("*staging*").len()), (-1, 0));
    }
}

#[test]
fn it_grows_with_the_table_and_a_replacement_sizes_it_afresh() {
    for dialect in [Dialect::RedisBloom, Dialect::Valkey] {
        let (module, sql) = (Module::start(dialect), users(Sql::sqlite(), 900));
        let project = project(&module.url, &sql, &format!("{FORMAT}{POLLS}capacity = 1000"));
        project.report("bloom");
        module.query::<()>(cmd("BF.MADD").arg(KEY).arg(777_777));
        sql.execute(&format!("INSERT INTO users SELECT n + 900 FROM {}", sql.numbers(5000)));
        assert_eq!(project.report("bloom")["action"], "merged");
        assert!(links(&module) > 1);
        assert_eq!(passed(&module, 1..5901) + passed(&module, 777_777..777_778), 5901);
        project.run(&["run", "bloom", "--replace"]).success();
        assert_eq!((links(&module), passed(&module, 1..5901)), (1, 5900));
    }
}

#[test]
fn a_table_that_just_fits_is_not_scanned_again_for_a_larger_filter() {
    let (module, sql) = (Module::start(Dialect::RedisBloom), users(Sql::sqlite(), 5000));
    project(&module.url, &sql, &format!("{FORMAT}{POLLS}capacity = 5000")).report("bloom");
    let capacity = module.query::<HashMap<String, u64>>(cmd("BF.INFO").arg(KEY))["Capacity"];
    assert!((5050..6000).contains(&capacity), "{capacity}");
    assert_eq!((links(&module), passed(&module, 1..5051)), (1, 5050));
}

#[test]
fn a_worn_one_is_replaced_by_what_two_passes_had_between_them() {
    for dialect in [Dialect::RedisBloom, Dialect::Valkey] {
        let (module, sql) = (Module::start(dialect), users(Sql::sqlite(), 2000));
        let settings = format!("{FORMAT}{POLLS}capacity = 2500\ndrop_after = '1ms'");
        let project = project(&module.url, &sql, &settings);
        module.query::<()>(cmd("BF.RESERVE").arg(KEY).arg(0.05).arg(3000));
        module.query::<()>(
            cmd("BF.MADD").arg(KEY).arg((1..=2000).chain(100_000..101_000).collect::<Vec<u64>>()),
        );
        assert_eq!(project.report("bloom")["action"], "merged");
        sql.execute("DELETE FROM users WHERE id <= 50");
        assert_eq!(project.report("bloom")["action"], "replaced");
        assert_eq!(passed(&module, 1..2001), 2000);
        assert!(passed(&module, 100_000..101_000) < 10);
    }
}

#[test]
fn a_filter_of_other_items_is_refused() {
    let (module, sql) = (Module::start(Dialect::RedisBloom), users(Sql::sqlite(), 2000));
    module.query::<()>(cmd("BF.RESERVE").arg(KEY).arg(0.001).arg(20_000));
    module.query::<()>(
        cmd("BF.MADD").arg(KEY).arg((1..=2000).map(|id| format!("user:{id}")).collect::<Vec<_>>()),
    );
    let project = project(&module.url, &sql, &format!("{FORMAT}{ADDS}"));
    assert!(project.run(&["run", "bloom"]).expect_code(1).stderr.contains("item or the encoding"));
    assert!(passed(&module, 1..2001) < 5);
    set_job(&project, &format!("{FORMAT}{ADDS}item = 'user:{{id}}'"));
    assert_eq!(project.report("bloom")["proof"], "matched");
}

#[test]
fn one_that_an_add_recreated_is_opened_and_rebuilt() {
    for dialect in DIALECTS {
        let (module, sql) = (Module::start(dialect), users(Sql::postgres(), 3000));
        let project = project(&module.url, &sql, &format!("{FORMAT}{ADDS}every = '1h'"));
        let daemon = project.daemon();
        daemon.wait_for_log("created");
        let lock = sql.session();
        lock.execute("BEGIN; LOCK TABLE users");
        module.query::<()>(cmd("DEL").arg(KEY));
        module.query::<()>(cmd("BF.MADD").arg(KEY).arg(3001));
        wait_until("the filter to open", || passed(&module, 1_000_000..1_000_500) == 500);
        lock.execute("COMMIT");
        wait_until("the rebuild", || passed(&module, 1_000_000..1_000_500) < 10);
        assert_eq!(passed(&module, 1..3001), 3000);
    }
}

#[test]
fn a_server_without_the_commands_is_named_as_the_cause() {
    let (redis, sql) = (Redis::start(), users(Sql::sqlite(), 10));
    let output = project(&redis.url(), &sql, &format!("{FORMAT}{ADDS}")).run(&["run", "bloom"]);
    assert_eq!(output.stderr.contains("needs the BF commands"), !redis.has_command("bf.info"), "{output:?}");
}
