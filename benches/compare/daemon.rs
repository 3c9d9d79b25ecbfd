//! The daemon with every shipped job: what it costs, and how soon it reacts.

use std::process::Command;
use std::time::{Duration, Instant};

use crate::measure::{process, time};
use crate::support::crowd::{self, Cost};
use crate::support::sql::Sql;
use crate::support::{Daemon, Load, Project, Redis, command, memory_of, redis_tool, shop, wait_until};
use crate::table::{Bench, megabytes};

const IDLE: Duration = Duration::from_secs(30);
/// Two rounds of the jobs that run every 30 s.
const CROWDED: Duration = Duration::from_secs(60);
const SATURATING_REQUESTS: &str = "1000000";

fn shipped(redis: &Redis, sql: &Sql) -> Project {
    let checkout = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    let main = std::fs::read_to_string(checkout.join("config/cacheopsd.toml")).unwrap();
    let tables = main[main.find("[databases.shop]").unwrap()..].replace("sqlite:shop.db", &sql.url());
    let project = Project::new(&redis.url(), &tables);
    for file in std::fs::read_dir(checkout.join("jobs")).unwrap().flatten() {
        std::fs::copy(file.path(), project.path("jobs").join(file.file_name())).unwrap();
    }
    project
}

fn started(project: &Project) -> Daemon {
    let daemon = project.daemon();
    wait_until("readiness", || daemon.get("/readyz").status == 200);
    std::thread::sleep(Duration::from_secs(3));
    daemon
}

/// Of all its threads.
fn processor_seconds(pid: u32) -> f64 {
    let threads = std::fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
    let nanos = threads.filter_map(|thread| std::fs::read_to_string(thread.path().join("schedstat")).ok());
    nanos.map(|line| line.split(' ').next().unwrap().parse::<f64>().unwrap() / 1e9).sum()
}

fn idle(bench: &Bench, case: &str, project: &Project) {
    let daemon = started(project);
    let before = processor_seconds(daemon.pid());
    std::thread::sleep(IDLE);
    let share = (processor_seconds(daemon.pid()) - before) / IDLE.as_secs_f64();
    let memory = megabytes(memory_of(daemon.pid(), "VmRSS").unwrap());
    bench.figure(case, "25 MB; 0.5% of a core", &format!("{memory}; {:.2}%", share * 100.0));
}

fn crowded(bench: &Bench, case: &str, other_keys: u64, hosts: usize) {
    let (redis, sql) = (Redis::start(), crowd::database());
    redis.load((0..other_keys).map(|n| command(&["SET", &format!("other:{n}"), "value"])));
    let projects = Vec::from_iter((0..hosts).map(|_| crowd::project(&redis.url(), &sql)));
    let daemons = Vec::from_iter(projects.iter().map(Project::daemon));
    // Among many keys, the first scans go on in the background, and are part of what is measured.
    std::thread::sleep(Duration::from_secs(20));
    let before = processor_seconds(daemons[0].pid());
    let cost = Cost::over(CROWDED, &redis);
    let own_share = (processor_seconds(daemons[0].pid()) - before) / CROWDED.as_secs_f64();
    eprintln!("commands a second: {:.1?}", cost.by_command);
    let result =
        format!("{:.0} commands a second; {:.2}% of Redis", cost.commands_a_second(), cost.share * 100.0);
    bench.figure(case, &format!("{}; 1%", 100 * hosts), &result);
    let memory = megabytes(memory_of(daemons[0].pid(), "VmRSS").unwrap());
    bench.figure(
        &format!("{case}, one daemon"),
        "",
        &format!("{memory}; {:.2}% of a core", own_share * 100.0),
    );
}

/// The longest of several waits for `is_done` after `act`, at different moments of the daemon's polls.
fn slowest(pause: Duration, mut act: impl FnMut(u64), mut is_done: impl FnMut(u64) -> bool) -> String {
    let waits = (0..5).map(|round| {
        std::thread::sleep(pause.mul_f64(1.0 + fastrand::f64() / 4.0));
        act(round);
        time(|| wait_until("the daemon to react", || is_done(round))).seconds
    });
    format!("{:.0} ms", waits.fold(0.0, f64::max) * 1000.0)
}

pub fn run(bench: &Bench) {
    let wide = ["daemon/crowd/large", "daemon/crowd/pair"];
    let cases = ["daemon/idle", "daemon/reactions", "daemon/saturated", "daemon/crowd"];
    if !cases.iter().chain(&wide).any(|case| bench.wants(case)) {
        return;
    }
    let (redis, sql) = (Redis::start(), shop::with_products(Sql::postgres(), 100_000));
    sql.create_access_log(1000);
    let project = shipped(&redis, &sql);
    if bench.wants(cases[0]) {
        idle(bench, "daemon/idle, every job", &project);
        let alone = shop::project(&redis.url(), &sql, "", "");
        std::fs::copy(project.path("jobs/warmup.toml"), alone.path("jobs/warmup.toml")).unwrap();
        idle(bench, "daemon/idle, warmup alone", &alone);
    }
    if bench.wants(cases[1]) {
        reactions(bench, &redis, &shipped(&redis, &sql));
    }
    if bench.wants(cases[2]) {
        saturated(bench, &redis, &project);
    }
    if bench.wants(cases[3]) {
        crowded(bench, "daemon/crowd, 150 idle jobs", 0, 1);
    }
    if bench.wants_wide("daemon/crowd/large") {
        crowded(bench, "daemon/crowd/large, 150 idle jobs among 2M keys", 2_000_000, 1);
    }
    if bench.wants_wide("daemon/crowd/pair") {
        crowded(bench, "daemon/crowd/pair, 150 idle jobs on two hosts", 0, 2);
    }
}

fn reactions(bench: &Bench, redis: &Redis, project: &Project) {
    project.job("hotkeys", "kind = 'hotkeys'\nevery = '5s'\nsplit.prefixes = ['hot']");
    redis.run(&["FLUSHALL"]);
    let _daemon = started(project);
    let exists = |keys: &[String]| {
        command(&["EXISTS"]).arg(keys).query::<usize>(&mut redis.connection()).unwrap() == keys.len()
    };
    let (top, calm) =
        ((1..=1000).map(|id| format!("product:{id}")).collect::<Vec<_>>(), Duration::from_secs(13));
    let figure = |what: &str, target, result: String| {
        bench.figure(&format!("daemon/reactions, {what}"), target, &result)
    };
    figure("FLUSHALL to the top 1,000", "3 s", slowest(calm, |_| redis.run(&["FLUSHALL"]), |_| exists(&top)));
    let filter = ["bloom:products".to_owned()];
    figure(
        "a lost filter opens",
        "2 s",
        slowest(calm / 6, |_| redis.run(&["DEL", &filter[0]]), |_| exists(&filter)),
    );
    let request = |id: u64| redis.run(&["SADD", "cacheops:refresh:product_logical", &(id + 1).to_string()]);
    figure(
        "a requested refresh",
        "200 ms",
        slowest(calm / 10, request, |id| exists(&[format!("product:logical:{}", id + 1)])),
    );

    redis.run(&["SET", "hot", "first"]);
    let (_load, mut copies) = (Load::of(redis, &[(10, "GET hot")]), Vec::<String>::new());
    wait_until("the split", || {
        let names: Option<String> = redis.query(&["HGET", "cacheops:hot", "hot"]);
        copies = serde_json::from_str(names.as_deref().unwrap_or("[]")).unwrap();
        !copies.is_empty()
    });
    let is_copied = |round: u64| copies.iter().all(|copy| redis.get(copy) == Some(format!("value {round}")));
    figure(
        "a change reaches every copy",
        "50 ms",
        slowest(calm / 10, |round| redis.run(&["SET", "hot", &format!("value {round}")]), is_copied),
    );
}

fn saturated(bench: &Bench, redis: &Redis, project: &Project) {
    redis.load((0..100_000).map(|n| command(&["SET", &format!("key:{n:012}"), "value", "EX", "3600"])));
    let load = || {
        let mut benchmark = Command::new(redis_tool("redis-benchmark"));
        time(|| {
            _ = process(benchmark.args([
                "-p",
                &redis.port().to_string(),
                "-t",
                "get",
                "-r",
                "100000",
                "-q",
                "-n",
                SATURATING_REQUESTS,
            ]))
        })
    };
    let (mut busy, mut spent) = (0.0, 0.0);
    let mut beside_the_daemon = || {
        let daemon = started(project);
        let (started, before) = (Instant::now(), processor_seconds(daemon.pid()));
        let sample = load();
        (busy, spent) =
            (busy + started.elapsed().as_secs_f64(), spent + processor_seconds(daemon.pid()) - before);
        sample
    };
    bench.compare(
        "daemon/saturated, 1M GETs",
        "1.03× the limit's time",
        &mut beside_the_daemon,
        None,
        Some(&mut || load()),
    );
    bench.figure("daemon/saturated, its own share of a core", "", &format!("{:.1}%", spent / busy * 100.0));
}
