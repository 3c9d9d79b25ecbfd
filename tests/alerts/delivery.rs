//! An alert is delivered at least once, whatever happens to the daemon, the receiver or Redis.

use std::net::TcpListener;

use crate::contracts::CANARY;
use crate::fake::{Fake, Reply};
use crate::rig::{SWITCH, project, side_by_side, switch, wait_for_evaluations, wait_for_state};
use crate::support::{Redis, Signal, wait_until};

#[test]
fn an_undelivered_alert_survives_a_crash_and_a_flush_and_is_not_told_twice() {
    let (redis, oncall, heartbeat) = (Redis::start(), Fake::start("webhook"), Fake::start("heartbeat"));
    oncall.answer_always(Some(Reply::new(503, format!("no route to {}", oncall.url()))));
    let job = format!("heartbeat_url = {:?}\nheartbeat_every = '100ms'\n{SWITCH}", heartbeat.url());
    let project = project(&redis, &oncall, "", &job);
    let mut daemon = project.daemon();
    wait_until("two heartbeats", || heartbeat.requests().len() >= 2);

    switch(&redis, true);
    wait_for_state(&daemon, "channel_failing", "pending", 1.0);
    switch(&redis, false);
    wait_until("the resolve to wait too", || daemon.metric("cacheopsd_channel_waiting", &[]) == Some(2.0));
    let beats = heartbeat.requests().len();
    wait_for_evaluations(&redis);
    assert_eq!(heartbeat.requests().len(), beats, "a heartbeat although no alert can get out");
    assert!(!(daemon.log() + &daemon.get("/metrics").body + &daemon.get("/").body).contains(CANARY));
    daemon.kill();
    redis.run(&["FLUSHALL"]);

    oncall.answer_always(None);
    let mut daemon = project.daemon();
    oncall.wait_for_alert("switch", "resolved");
    assert_eq!(oncall.alerts("switch", "firing").len(), 1);

    switch(&redis, true);
    wait_until("it to fire again", || oncall.alerts("switch", "firing").len() == 2);
    wait_for_evaluations(&redis);
    daemon.terminate().success();
    let _daemon = project.daemon();
    wait_for_evaluations(&redis);
    switch(&redis, false);
    wait_until("the second resolve", || oncall.alerts("switch", "resolved").len() == 2);
    assert_eq!(oncall.alerts("switch", "firing").len(), 2);
}

#[test]
fn of_two_daemons_one_speaks_and_its_successor_resolves() {
    let (redis, oncall) = (Redis::start(), Fake::start("webhook"));
    let projects = [(); 2].map(|()| project(&redis, &oncall, "", SWITCH));
    let mut first = projects[0].daemon();
    wait_until("the lease", || redis.get("cacheops:lease:send:alerts").is_some());
    let _second = projects[1].daemon();
    switch(&redis, true);
    let fired = oncall.wait_for_alert("switch", "firing");
    wait_for_evaluations(&redis);

    first.kill();
    switch(&redis, false);
    // As good as waiting for it to run out.
    redis.run(&["DEL", "cacheops:lease:send:alerts"]);
    let resolved = oncall.wait_for_alert("switch", "resolved");
    assert_eq!(
        (&resolved["fingerprint"], &resolved["startsAt"]),
        (&fired["fingerprint"], &fired["startsAt"])
    );
    assert_eq!(oncall.requests().len(), 2);
}

#[test]
fn alerts_get_out_when_redis_is_down_frozen_or_full() {
    side_by_side(["down from the start", "frozen", "full"], |trouble| {
        let (mut redis, oncall) = (Redis::start(), Fake::start("webhook"));
        let project = project(&redis, &oncall, "", "rules.node_down.for = '0s'\nrules.memory.for = '0s'");
        match trouble {
            "full" => redis.run(&["CONFIG", "SET", "maxmemory", "1"]),
            "frozen" => {}
            _ => redis.stop(),
        }
        let _daemon = project.daemon();
        if trouble == "frozen" {
            wait_for_evaluations(&redis);
            redis.signal(Signal::STOP);
        }
        let rule = if trouble == "full" { "memory" } else { "node_down" };
        assert_eq!(oncall.wait_for_alert(rule, "firing")["labels"]["node"], redis.address());
        match trouble {
            "full" => switch(&redis, false),
            "frozen" => redis.signal(Signal::CONT),
            _ => redis.restart(),
        }
        oncall.wait_for_alert(rule, "resolved");
    });
}

#[test]
fn severity_picks_the_route_and_a_receiver_that_hangs_holds_up_no_other() {
    let (redis, oncall, pager) = (Redis::start(), Fake::start("webhook"), Fake::start("webhook"));
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let tables = format!(
        "[channels.pager]\n{}[channels.hanging]\nkind = 'webhook'\nurl = 'http://{}'\ntimeout = '1h'",
        pager.settings(),
        silent.local_addr().unwrap()
    );
    let routes = "channels = ['hanging', 'oncall']\nroutes.critical = ['hanging', 'pager']\nrepeat = '500ms'";
    let urgent = SWITCH.replace("switch", "urgent") + "severity = 'critical'";
    let project = project(&redis, &oncall, &tables, &format!("{routes}\n{SWITCH}{urgent}"));
    let _daemon = project.daemon();
    switch(&redis, true);
    wait_until("repeats", || {
        oncall.alerts("switch", "firing").len() >= 2 && pager.alerts("urgent", "firing").len() >= 2
    });
    assert!(oncall.alerts("urgent", "firing").is_empty() && pager.alerts("switch", "firing").is_empty());
}
