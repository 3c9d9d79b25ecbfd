//! From the end of a rule's `for` to its POST.

use std::time::{Duration, Instant};

use crate::support::{Inbox, Project, Redis, wait_until};
use crate::table::Bench;

const HOLD: Duration = Duration::from_secs(2);

pub fn run(bench: &Bench) {
    if !bench.wants("alerts") {
        return;
    }
    let (redis, inbox) = (Redis::start(), Inbox::open());
    let project = Project::new(
        &redis.url(),
        &format!("[channels.oncall]\nkind = 'webhook'\nurl = '{}'", inbox.url("hook")),
    );
    project.job("alerts", "kind = 'alerts'\nevery = '1s'\n[rules.switch]\nmetric = 'memory_used'\nabove = 0.0\nfor = '2s'\nkeep_firing_for = '0s'");
    let _daemon = project.daemon();
    let switch = |memory, status| {
        let (before, started) = (inbox.count("switch", status), Instant::now());
        redis.run(&["CONFIG", "SET", "maxmemory", memory]);
        wait_until("the alert", || inbox.count("switch", status) > before);
        started.elapsed()
    };
    let seconds = bench.median_of(|| {
        std::thread::sleep(HOLD.mul_f64(1.0 + fastrand::f64()));
        let late = switch("1gb", "firing").saturating_sub(HOLD);
        switch("0", "resolved");
        late.as_secs_f64()
    });
    bench.figure(
        "alerts, from the end of `for` to the POST",
        "the interval of 1 s, plus 1 s",
        &format!("{seconds:.2} s"),
    );
}
