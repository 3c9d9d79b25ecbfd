//! What a daemon with many jobs costs while there is nothing to do.

use std::time::Duration;

use crate::support::crowd::{self, Cost};
use crate::support::{Redis, wait_for, wait_until};

#[test]
fn a_daemon_with_150_jobs_sends_few_commands_and_still_reacts() {
    let (redis, sql) = (Redis::start(), crowd::database());
    let project = crowd::project(&redis.url(), &sql);
    let daemon = project.daemon();
    wait_until("every job's first pass", || {
        daemon.get("/metrics").body.matches("\ncacheopsd_job_last_run_ok{").count() == 150
    });
    wait_for("a quiet time", || {
        daemon.get("/");
        let cost = Cost::over(Duration::from_secs(4), &redis);
        println!("{:.0} commands a second: {cost:.1?}", cost.commands_a_second());
        (cost.commands_a_second() < 100.0).then_some(())
    });

    redis.run(&["SADD", "cacheops:refresh:logical17", "3"]);
    redis.run(&["DEL", "filter20"]);
    wait_until("the request and the filter", || {
        redis.query::<u32>(&["EXISTS", "logical17:3", "filter20"]) == 2
    });
}
