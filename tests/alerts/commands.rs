//! `run alerts`, `alert test` and `alert silence`.

use serde_json::json;

use crate::contracts::CANARY;
use crate::fake::{Fake, Reply};
use crate::rig::{SWITCH, Traffic, project, switch, wait_for_evaluations, wait_for_state};
use crate::support::Redis;

#[test]
fn a_run_by_hand_shows_every_rule_and_the_true_hit_rate_and_sends_nothing() {
    let (redis, oncall) = (Redis::start(), Fake::start("webhook"));
    redis.run(&["MSET", "user:0", "1", "bloom", "bits"]);
    let _application = Traffic::on(&redis, |connection, count| {
        let mut request = redis::pipe();
        (0..7).for_each(|bit| _ = request.getbit("bloom", bit));
        request.get(format!("user:{}", count % 2)).exec(connection)
    });
    let project = project(&redis, &oncall, "", "[rules.hit_rate]\nfor = '0s'\nminimum = 40");
    let mut as_text = project.spawn(&["run", "alerts"]);

    let report = project.report("alerts");
    assert!((report["hit_rate"].as_f64().unwrap() - 0.5).abs() <= 0.03, "{report}");
    let rules = report["rules"].as_array().unwrap();
    let state = |name: &str| &rules.iter().find(|rule| rule["rule"] == name).unwrap()["state"];
    assert_eq!([state("hit_rate"), state("node_down"), state("memory")], ["firing", "ok", "not_applicable"]);
    let text = as_text.wait().success().stdout;
    assert!(text.contains("server-wide"), "{text}");
    assert!(
        rules.len() >= 19 && rules.iter().all(|rule| text.contains(rule["rule"].as_str().unwrap())),
        "{text}"
    );
    assert!(oncall.requests().is_empty());
}

#[test]
fn a_run_by_hand_without_redis_is_partial_and_calls_nothing_healthy() {
    let (mut redis, oncall) = (Redis::start(), Fake::start("webhook"));
    redis.stop();
    let report = project(&redis, &oncall, "", "").run(&["run", "alerts", "--json"]).expect_code(3).json();
    assert_eq!(report["hit_rate"], json!(null));
    for rule in report["rules"].as_array().unwrap() {
        assert!(rule["state"] != "ok" || rule["rule"] == "channel_failing", "{rule}");
    }
}

#[test]
fn a_test_shows_each_receivers_answer_and_leaves_no_incident_open() {
    let (redis, oncall) = (Redis::start(), Fake::start("slack"));
    let (pager, bot) = (Fake::start("pagerduty"), Fake::start("dingtalk"));
    bot.answer_always(Some(Reply::new(
        200,
        json!({ "errcode": 310000, "errmsg": "keywords not in content" }),
    )));
    let tables = format!("[channels.pager]\n{}[channels.bot]\n{}", pager.settings(), bot.settings());
    let project = project(&redis, &oncall, &tables, "");

    let text = project.run(&["alert", "test"]).expect_code(3).text();
    assert!(
        text.contains("oncall (slack): delivered: HTTP 200 ok") && text.contains("keywords not in content"),
        "{text}"
    );
    assert!(!text.contains(CANARY));
    let actions: Vec<_> =
        pager.requests().iter().map(|request| request.json["event_action"].clone()).collect();
    assert_eq!(actions, ["trigger", "resolve"]);
    project.run(&["alert", "test", "bot"]).expect_code(1);
    assert!(project.run(&["alert", "test", "pagr"]).expect_code(2).stderr.contains("did you mean `pager`"));
}

#[test]
fn a_silence_holds_through_a_flush_and_expires_by_itself() {
    let (redis, oncall) = (Redis::start(), Fake::start("webhook"));
    let project = project(&redis, &oncall, "", SWITCH);
    assert!(
        project.run(&["alert", "silence", "swich"]).expect_code(2).stderr.contains("did you mean `switch`")
    );
    project.run(&["alert", "silence", "switch", "--for", "90d"]).expect_code(2);
    project.run(&["alert", "silence", "switch", "--reason", "resizing"]).success();
    redis.run(&["FLUSHALL"]);

    let daemon = project.daemon();
    switch(&redis, true);
    wait_for_state(&daemon, "switch", "firing", 1.0);
    wait_for_evaluations(&redis);
    assert!(oncall.requests().is_empty());
    assert!(project.run(&["alert", "silence"]).success().stdout.contains("resizing"));

    project.run(&["alert", "silence", "switch", "--for", "500ms"]).success();
    oncall.wait_for_alert("switch", "firing");
    assert_eq!(project.run(&["alert", "silence"]).success().stdout, "");
    project.run(&["alert", "silence", "switch", "--clear"]).expect_code(1);
}

#[test]
fn a_job_file_may_name_only_channels_that_exist() {
    let (redis, oncall) = (Redis::start(), Fake::start("webhook"));
    let job = "routes.critical = ['pager']\nheartbeat_url = 'CANARY'\n[rules.memory]\nchannels = ['oncal']";
    let errors = project(&redis, &oncall, "", job).run(&["check"]).expect_code(78).stderr;
    for key in ["routes.critical", "heartbeat_url", "rules.memory.channels"] {
        assert!(errors.contains(key), "{key} in {errors}");
    }
    assert!(!errors.contains(CANARY));
}
