//! A million keys, beside `redis-cli --memkeys` and the same questions ready-made.

use std::io::Write;
use std::net::TcpStream;
use std::time::{Duration, Instant};

use redis::cmd;

use crate::measure::{Sample, pipeline, process, time};
use crate::support::{Project, Redis};
use crate::table::{Bench, Contender};
use crate::variation::{SERVERS, Servers, Variation, redis_cli};

/// Families of 60%, 30% and 10% of the keys.
const FAMILIES: [(&str, u64, usize); 3] = [("product", 6, 255), ("user", 9, 100), ("session", 10, 40)];

/// `redis-cli` on every node at once, as a shell command. Only newer versions take larger pages, without
/// which it is too slow for a distant or a larger server.
pub fn fastest_redis_cli(servers: &Servers, url: &str, variation: Variation, mode: &str) -> Option<String> {
    let help = format!("{} --help 2>&1; true", redis_cli(url));
    let has_count = process(std::process::Command::new("sh").arg("-c").arg(help)).1.contains("--count");
    let count = if has_count { "--count 1000" } else { "" };
    let urls = [url.to_owned()].into_iter().chain(servers.nodes.iter().skip(1).map(Redis::url));
    let runs: Vec<String> = urls.map(|url| format!("{} {mode} {count} &", redis_cli(&url))).collect();
    let script = format!("{} for job in $(jobs -p); do wait $job || exit; done", runs.join(" "));
    (has_count || !["2ms", "10x"].contains(&variation.0)).then_some(script)
}

/// The processor time that the busiest node spends in the next half minute, in percent.
fn share_of_time(servers: &Servers) -> f64 {
    let seconds = |node: &Redis| -> f64 {
        ["used_cpu_user", "used_cpu_sys"]
            .map(|field| node.info(field).unwrap().parse::<f64>().unwrap())
            .iter()
            .sum()
    };
    let (started, before) = (Instant::now(), servers.nodes.iter().map(seconds).collect::<Vec<_>>());
    std::thread::sleep(Duration::from_secs(30));
    let spent = servers.nodes.iter().zip(before).map(|(node, before)| seconds(node) - before);
    100.0 * spent.fold(0.0, f64::max) / started.elapsed().as_secs_f64()
}

/// Prints how much more of their time the servers spend while the project's daemon runs.
pub fn cost_of_daemon(bench: &Bench, case: &str, servers: &Servers, project: &Project) {
    let alone = share_of_time(servers);
    let _daemon = project.daemon();
    // The first pass of a job has nothing to pace itself by.
    std::thread::sleep(Duration::from_secs(3));
    let more = format!("{:.2}%", share_of_time(servers) - alone);
    bench.figure(&format!("{case}, share of Redis's time"), "under 1%", &more);
}

/// Every command of a full audit of one node.
fn ready_made(node: &Redis) -> Vec<u8> {
    let (mut connection, mut cursor, mut bytes) = (node.connection(), None, Vec::new());
    while cursor != Some(0) {
        let scan = cmd("SCAN").arg((cursor.unwrap_or(0), "COUNT", 1000)).take();
        let (next, keys): (u64, Vec<String>) = scan.query(&mut connection).unwrap();
        let lives = keys.iter().map(|key| cmd("PTTL").arg(key).take());
        let sizes = keys.iter().map(|key| cmd("MEMORY").arg(("USAGE", key, "SAMPLES", 256)).take());
        [scan]
            .into_iter()
            .chain(lives)
            .chain(sizes)
            .for_each(|command| command.write_packed_command(&mut bytes));
        cursor = Some(next);
    }
    cmd("QUIT").write_packed_command(&mut bytes);
    bytes
}

/// Sends each node its commands, and throws the replies away unread.
fn send(commands: &[(u16, Vec<u8>)]) -> Sample {
    time(|| {
        std::thread::scope(|scope| {
            for (port, bytes) in commands {
                let mut writer = TcpStream::connect(("127.0.0.1", *port)).unwrap();
                let mut reader = writer.try_clone().unwrap();
                scope.spawn(move || writer.write_all(bytes).unwrap());
                scope.spawn(move || std::io::copy(&mut reader, &mut std::io::sink()).unwrap());
            }
        })
    })
}

pub fn run(bench: &Bench) {
    for (case, variation) in Variation::wanted(bench, "audit", &[SERVERS]) {
        let keys = variation.rows(if variation.is("daemon") { 2_000_000 } else { 1_000_000 });
        let mut servers = variation.cache(&[]);
        servers.fill(keys, |n| {
            let (family, _, size) = FAMILIES.iter().find(|family| n % 10 < family.1).unwrap();
            let key = format!("{family}:{n}");
            (key.clone(), cmd("SET").arg((key, "x".repeat(*size), "EX", 3600 + n % 3600)).take())
        });
        let url = servers.redis_url();
        let project = Project::new(&url, "");
        project.job("audit", "kind = 'audit'\nevery = '1h'\nsample = 'all'");
        if variation.is("daemon") {
            cost_of_daemon(bench, &case, &servers, &project);
            continue;
        }
        let memkeys = fastest_redis_cli(&servers, &url, variation, "--memkeys");
        let commands: Vec<_> = servers.nodes.iter().map(|node| (node.port(), ready_made(node))).collect();
        let mut worst_error: f64 = 0.0;
        for (sample, name, target) in [("'all'", "", "2× the peer"), ("10_000", ", sampled", "10× the peer")]
        {
            project.job("audit", &format!("kind = 'audit'\nsample = {sample}"));
            let mut product = || {
                let (sample, report) = variation.pass(&project, "audit");
                let share = report["prefixes"][0]["keys"].as_f64().unwrap() / keys as f64;
                worst_error = worst_error.max((share - 0.6).abs());
                sample
            };
            let peer: Contender = &mut || pipeline(memkeys.as_ref().unwrap());
            let limit: Contender = &mut || send(&commands);
            bench.compare(
                &format!("{case}{name}"),
                if variation.is("1k") { "" } else { target },
                &mut product,
                memkeys.is_some().then_some(peer),
                name.is_empty().then_some(limit),
            );
        }
        let error = format!("{:.1} points", worst_error * 100.0);
        bench.figure(&format!("{case}, error in the largest share"), "3 points", &error);
        bench.figure(&format!("{case}, commands over 10 ms"), "none", &servers.slow_commands());
    }
}
