//! The units, and the notifications that they rely on.

use std::os::unix::net::UnixDatagram;
use std::process::Command;

use crate::support::{PATIENCE, Process, Project, Redis, Signal};
use crate::{database, host};

#[test]
fn it_tells_systemd_of_each_stage_and_feeds_the_watchdog_while_redis_hangs() {
    let (redis, sql) = (Redis::start(), database());
    let project = host(&redis.url(), &sql);
    let socket = UnixDatagram::bind(project.path("notify")).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let expect = |wanted: &str| {
        let mut buffer = [0; 1024];
        let messages = std::iter::repeat_with(|| {
            let length = socket.recv(&mut buffer).unwrap_or_else(|error| panic!("no {wanted}: {error}"));
            String::from_utf8_lossy(&buffer[..length]).into_owned()
        });
        assert!(messages.take(200).any(|message| message.contains(wanted)), "no {wanted}");
    };

    // systemd names the watchdog's process; the shell becomes the daemon.
    let mut command = Command::new("sh");
    command.args(["-c", "WATCHDOG_PID=$$ exec \"$0\" --config cacheopsd.toml daemon"]);
    command.arg(project.command(&[]).get_program()).current_dir(project.folder());
    command.env_clear().env("NOTIFY_SOCKET", project.path("notify")).env("WATCHDOG_USEC", "900000");
    let mut daemon = Process::spawn(&mut command);
    expect("READY=1");
    daemon.signal(Signal::HUP);
    expect("RELOADING=1");
    expect("READY=1");
    redis.signal(Signal::STOP);
    (0..8).for_each(|_| expect("WATCHDOG=1"));
    redis.signal(Signal::CONT);
    daemon.signal(Signal::TERM);
    expect("STOPPING=1");
    daemon.wait().success();
}

#[test]
fn the_units_are_valid_and_expose_little() {
    let project = Project::with_config("");
    let binary = project.command(&[]).get_program().to_string_lossy().into_owned();
    for (shipped, name) in
        [("cacheopsd.service", "cacheopsd.service"), ("cacheopsd@.service", "cacheopsd@a.service")]
    {
        let text =
            std::fs::read_to_string(format!("{}/systemd/{shipped}", env!("CARGO_MANIFEST_DIR"))).unwrap();
        let unit = project.write(name, text.replace("/usr/bin/cacheopsd", &binary));
        let analyze = |arguments: &[&str]| {
            Process::spawn(Command::new("systemd-analyze").args(arguments).arg(&unit)).wait().success()
        };
        let complaints = analyze(&["verify", "--man=no", "--recursive-errors=no"]).text();
        assert!(!complaints.contains(name), "{complaints}");
        analyze(&["security", "--offline=true", "--threshold=14"]);
    }
}
