use std::fs;
use std::net::TcpStream;

use tempfile::TempDir;

use crate::support::{Output, Process, Project, Redis, Signal, wait_for};

/// Runs in an empty folder, which is also its home and its place for temporary files.
fn start(variables: &[(&str, &str)]) -> (Process, TempDir) {
    let folder = tempfile::tempdir().unwrap();
    let mut command = Project::bare_command(&["demo"]);
    command.current_dir(folder.path()).env("TMPDIR", folder.path()).env("HOME", folder.path());
    (Process::spawn(command.envs(variables.iter().copied())), folder)
}

fn assert_nothing_is_left(stdout: &str, folder: &TempDir) {
    assert_eq!(fs::read_dir(folder).unwrap().count(), 0);
    let address = stdout.split("private Redis at ").nth(1).unwrap().split(".\n").next().unwrap();
    assert!(TcpStream::connect(address).is_err(), "{address} is still served");
}

#[test]
fn the_demo_runs_every_shipped_job_and_ignores_the_users_own_redis() {
    let own = Redis::start();
    let connections = own.info_number("total_connections_received");
    let (mut demo, folder) = start(&[("CACHEOPSD_REDIS__URL", &own.url())]);
    let Output { stdout, stderr, .. } = demo.wait().success();
    assert!(!stderr.contains("ERROR"), "{stderr}");
    for file in fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/jobs")).unwrap() {
        let name = file.unwrap().path().file_stem().unwrap().display().to_string();
        assert!(stdout.contains(&format!("\n{name}: ok")), "{name} did not succeed:\n{stdout}");
    }
    for shown in
        ["1,000 written", "made 0 database queries", "3 stale", "hottest are 7001, ", "7001 was gone"]
    {
        assert!(stdout.contains(shown), "{shown} is not in:\n{stdout}");
    }
    let hit_rate = |after: &str| -> f64 {
        let rest = stdout.split_once(after).unwrap().1.split_once("hit rate of ").unwrap().1;
        rest.split_once('%').unwrap().0.parse().unwrap()
    };
    assert!(hit_rate("cold cache") < 85.0 && hit_rate("were back after") > 95.0, "{stdout}");
    assert!(stdout.lines().count() <= 80, "{stdout}");
    assert_nothing_is_left(&stdout, &folder);
    assert_eq!(own.info_number("total_connections_received"), connections + 1);
}

#[test]
fn an_interrupted_demo_cleans_up() {
    let (mut demo, folder) = start(&[]);
    wait_for("the demo to be under way", || demo.stdout().find("warmed first"));
    demo.signal(Signal::INT);
    assert_nothing_is_left(&demo.wait().expect_code(3).stdout, &folder);
}

#[test]
fn a_missing_server_is_explained() {
    let (mut demo, _folder) = start(&[("CACHEOPSD_REDIS_SERVER", "no-such-server")]);
    assert!(demo.wait().expect_code(1).stderr.contains("install Redis or Valkey"));
}
