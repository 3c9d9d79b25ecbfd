//! Several daemons and people on one cache.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::support::shop::{self, WARMUP};
use crate::support::{Process, Redis, wait_for, wait_until};
use crate::{PRODUCTS, database, host, let_it_look, runs, status, wait_for_runs};

const LEASE: &str = "cacheops:lease:pass:warmup";

#[test]
fn each_scheduled_run_happens_once() {
    let (redis, sql) = (Redis::start(), database());
    let hosts =
        [(); 3].map(|()| shop::project(&redis.url(), &sql, "settle = '50ms'", "schedule = '* * * * * *'"));
    let started = std::time::Instant::now();
    let daemons = hosts.each_ref().map(|host| host.daemon());
    let total = wait_for("six runs", || {
        Some(daemons.iter().map(|daemon| runs(daemon, "warmup", "ok")).sum::<u64>())
            .filter(|&total| total >= 6)
    });
    assert!(total <= started.elapsed().as_secs() + 2, "{total} runs in {:?}", started.elapsed());
}

#[test]
fn a_killed_holder_is_replaced_and_a_run_by_hand_takes_its_turn() {
    let (redis, sql) = (Redis::start(), database());
    let slow = shop::project(&redis.url(), &sql, "settle = '50ms'", "every = '1h'\nrate = 1");
    let mut holder = slow.daemon();
    wait_until("the first row", || redis.get("product:1").is_some());
    let other = host(&redis.url(), &sql);
    let successor = other.daemon();

    let name = status(&other, "warmup")["holder"].as_str().unwrap().to_owned();
    assert!(name.ends_with(&format!(":{}", holder.pid())));
    assert!(other.run(&["run", "warmup"]).expect_code(75).stderr.contains(&name));
    assert!(redis.query::<i64>(&["PTTL", LEASE]) <= 9000, "a dead holder is replaced within 10 s");
    let mut waiting = other.spawn(&["run", "warmup", "--wait", "--ids", "/dev/null"]);
    waiting.wait_for_log("waiting");

    holder.kill();
    wait_for_runs(&successor, "warmup", "ok", 1);
    assert_eq!(redis.keys("product:*").len(), PRODUCTS);
    waiting.wait().success();
}

#[test]
fn a_lost_lease_stops_the_work_and_leaves_the_new_owner_alone() {
    let (redis, sql) = (Redis::start(), database());
    let project = shop::project(&redis.url(), &sql, "settle = '50ms'", "rate = 1");
    let mut run = project.spawn(&["run", "warmup"]);
    wait_until("the first row", || redis.get("product:1").is_some());
    redis.run(&["SET", LEASE, "token another-host"]);
    assert!(run.wait().expect_code(3).text().contains("the lease was lost"));
    assert_eq!(redis.get(LEASE).unwrap(), "token another-host");
}

#[test]
fn a_lease_that_cannot_be_written_is_a_failure() {
    let (redis, sql) = (Redis::with(&["--maxmemory", "1"]), database());
    let said = host(&redis.url(), &sql).run(&["run", "warmup"]).expect_code(1).stderr;
    assert!(said.contains("OOM"), "{said}");
}

#[test]
fn a_pause_reaches_every_daemon_and_survives_a_flush() {
    let (redis, sql) = (Redis::start(), database());
    let [first, second, laptop] = [(); 3].map(|()| host(&redis.url(), &sql));
    let daemons = [first.daemon(), second.daemon()];
    wait_until("the warmup", || status(&laptop, "warmup")["last"]["outcome"] == "ok");
    laptop.run(&["pause", "warmup"]).success();
    for daemon in &daemons {
        wait_until("the pause to arrive", || daemon.metric("cacheopsd_job_paused", &[]) == Some(1.0));
    }

    redis.run(&["FLUSHALL"]);
    let newcomer = host(&redis.url(), &sql);
    wait_until("the pause to be restored", || status(&newcomer, "warmup")["paused"] == true);
    let_it_look(&redis);
    assert!(redis.keys("product:*").is_empty());

    newcomer.run(&["resume", "warmup"]).success();
    wait_until("the refill", || redis.keys("product:*").len() == PRODUCTS);
}

#[test]
fn a_user_who_cannot_reach_the_state_folder_can_run_by_hand() {
    let (redis, sql) = (Redis::start(), shop::with_products(crate::Sql::postgres(), 10));
    let project = host(&redis.url(), &sql);
    project.job("warmup", WARMUP);
    let home = project.path("home");
    std::fs::create_dir(&home).unwrap();
    // The build folder may be closed to that user too.
    let binary = project.path("cacheopsd");
    let built = project.command(&[]).get_program().to_owned();
    Process::spawn(Command::new("cp").arg(built).arg(&binary)).wait().success();
    for (path, mode) in [(project.folder(), 0o755), (&home, 0o777), (&project.state_dir(), 0o000)] {
        std::fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
    }

    let mut command = Command::new(binary);
    command.args(["--config", "cacheopsd.toml", "run", "warmup"]).current_dir(project.folder());
    command.env_clear().env("HOME", &home);
    if rustix::process::geteuid().is_root() {
        command.uid(65534).gid(65534);
    }
    let output = Process::spawn(&mut command).wait();
    std::fs::set_permissions(project.state_dir(), PermissionsExt::from_mode(0o700)).unwrap();
    assert_eq!(output.success().stderr, "");
    assert!(home.join(".local/state/cacheopsd").is_dir());
    assert_eq!(status(&project, "warmup")["last"]["written"], 10);
}
