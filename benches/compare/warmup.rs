//! A million rows, until the last key is readable.

use std::time::{Duration, Instant};

use crate::measure::{Sample, pipeline};
use crate::support::sql::Engine;
use crate::support::{Project, command, shop};
use crate::table::{Bench, Contender};
use crate::variation::{DATABASES, SERVERS, Servers, Variation, psql, redis_cli};

pub const ENVELOPE: &str = "envelope = { data = 'data', expiry = 'expiry', unit = 'millis' }\n";

/// psql ends each row with the line feed that the protocol needs.
const AS_PROTOCOL: &str = r"SELECT concat(E'*6\r\n$3\r\nSET\r\n$', length(k), E'\r\n', k, E'\r\n$', octet_length(v), E'\r\n', v,
    E'\r\n$2\r\nNX\r\n$2\r\nEX\r\n$4\r\n', 3300 + (random() * 600)::int, E'\r')
    FROM (SELECT 'product:' || id AS k, row_to_json(p)::text AS v FROM products p OFFSET 0) rendered;";

pub fn run(bench: &Bench) {
    for (case, variation) in
        Variation::wanted(bench, "warmup", &[SERVERS, DATABASES, &["hash", "envelope", "20kb", "shuffled"]])
    {
        let (rows, mut servers) = (variation.rows(1_000_000), variation.cache(&[]));
        let sql = shop::with_products(variation.database(), rows);
        variation.reshape(&sql, "products");
        let shape = match variation.0 {
            "hash" => "format = 'hash'",
            "envelope" => ENVELOPE,
            _ => "",
        };
        let (redis_url, sql_url) = (servers.redis_url(), servers.sql_url(&sql));
        let project = Project::new(&redis_url, &(shop::tables(&sql_url) + shape));
        let order = if variation.is("shuffled") { "ORDER BY random()" } else { "ORDER BY id" };
        project.job(
            "warmup",
            &format!("{}every = '1h'\nquery_timeout = '10m'", shop::WARMUP.replace("ORDER BY id", order)),
        );

        let (query, ready_made) = (project.write("query.sql", AS_PROTOCOL), project.path("commands"));
        let render = format!("{} -v FETCH_COUNT=1000 -f {}", psql(&sql_url), query.display());
        let emptied = |script: String| {
            servers.on_all(&["FLUSHALL"]);
            pipeline(&script)
        };
        let has_peer = sql.engine() == Engine::Postgres && !variation.is("cluster") && shape.is_empty();
        if has_peer {
            pipeline(&format!("{render} > {}", ready_made.display()));
        }
        let mut peer = || emptied(format!("{render} | {} --pipe", redis_cli(&redis_url)));
        let mut limit = || emptied(format!("{} --pipe < {}", redis_cli(&redis_url), ready_made.display()));
        let mut whole_runs = Vec::new();
        let mut product = || {
            servers.on_all(&["FLUSHALL"]);
            let (readable, (whole, report)) =
                until_readable(&servers, rows, || variation.pass(&project, "warmup"));
            assert_eq!(report["written"], rows);
            whole_runs.push(whole.seconds);
            Sample { seconds: readable, ..whole }
        };
        let target = if servers.nodes[0].has_command("msetex") {
            "2× the peer; 64 MB"
        } else {
            "1.5× the peer; 64 MB"
        };
        let [peer, limit] = [&mut peer as Contender, &mut limit].map(|run| has_peer.then_some(run));
        bench.compare(&case, if variation.is("") { target } else { "" }, &mut product, peer, limit);
        if variation.is("") {
            let seconds = bench.median_of(|| whole_runs.pop().unwrap());
            bench.figure("warmup, until the second reads are done", "", &format!("{seconds:.2} s"));
            bench.figure("warmup, commands over 10 ms", "none", &servers.slow_commands());
        }
    }
}

/// Our own few keys are fewer than the last batch has, so the count is reached only with that.
fn until_readable<T: Send>(servers: &Servers, rows: u64, work: impl FnOnce() -> T + Send) -> (f64, T) {
    let mut connections: Vec<_> = servers.nodes.iter().map(|node| node.connection()).collect();
    std::thread::scope(|scope| {
        let (started, worker) = (Instant::now(), scope.spawn(work));
        let mut keys = || {
            connections.iter_mut().map(|node| command(&["DBSIZE"]).query::<u64>(node).unwrap()).sum::<u64>()
        };
        while keys() < rows && !worker.is_finished() {
            std::thread::sleep(
                (started.elapsed() / 200).clamp(Duration::from_millis(1), Duration::from_millis(20)),
            );
        }
        (started.elapsed().as_secs_f64(), worker.join().unwrap())
    })
}
