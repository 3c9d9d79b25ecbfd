//! A real ranking, until its last key is readable: ids drawn at random from the table, in an order of their
//! own, while the table takes other writes.

use std::time::{Duration, Instant};

use crate::measure::{Sample, pipeline};
use crate::support::sql::{Engine, Sql};
use crate::support::{Load, Project, command, shop};
use crate::table::{Bench, Contender};
use crate::variation::{DATABASES, SERVERS, Servers, Variation, psql, redis_cli};

pub const ENVELOPE: &str = "envelope = { data = 'data', expiry = 'expiry', unit = 'millis' }\n";

const SHAPES: &[&str] = &["hash", "envelope", "null-marker", "20kb", "id-order"];
const BETWEEN_OTHER_WRITES: Duration = Duration::from_millis(10);

/// psql ends each row with the line feed that the protocol needs.
const AS_PROTOCOL: &str = r"SELECT concat(E'*6\r\n$3\r\nSET\r\n$', length(k), E'\r\n', k, E'\r\n$', octet_length(v), E'\r\n', v,
    E'\r\n$2\r\nNX\r\n$2\r\nEX\r\n$4\r\n', 3300 + (random() * 600)::int, E'\r')
    FROM (SELECT 'product:' || id AS k, row_to_json(p)::text AS v FROM ranking JOIN products p USING (id)
    WHERE place <= :top ORDER BY place OFFSET 0) rendered;";

pub fn run(bench: &Bench) {
    for (case, variation) in Variation::wanted(bench, "warmup", &[SERVERS, DATABASES, SHAPES]) {
        let rows = variation.rows(1_000_000);
        let sql = shop::with_products(variation.database(), 2 * rows);
        variation.reshape(&sql, "products");
        let _other_writes = rank(&sql, rows, variation);
        let stage = Stage::new(&sql, variation, rows);
        stage.compare(bench, &case, Start::Cold, "1.25× the peer, then 2×");
        if variation.is("") {
            bench.figure("warmup, commands over 10 ms", "none", &stage.servers.slow_commands());
        }
        stage.compare(bench, &format!("{case}, already warm"), Start::Warm, "4× the peer");
        drop(stage);
        let tenth = Stage::new(&sql, variation, rows / 10);
        tenth.compare(bench, &format!("{case}, the top tenth"), Start::Cold, "2× the peer");
    }
}

/// Makes the table `ranking`, and keeps updating rows that are not in it, so that no entry is taken back.
fn rank(sql: &Sql, rows: u64, variation: Variation) -> Load {
    let order = match sql.engine() {
        _ if variation.is("id-order") => "id",
        Engine::MySql => "rand()",
        _ => "random()",
    };
    sql.execute(&format!(
        "CREATE TABLE drawn AS SELECT row_number() OVER (ORDER BY {order}) AS place, id FROM products; \
         CREATE TABLE ranking AS SELECT * FROM drawn WHERE place <= {rows} ORDER BY place; \
         CREATE UNIQUE INDEX by_place ON ranking (place)"
    ));
    sql.analyze("ranking");
    let others = sql.query(&format!("SELECT concat(id) FROM drawn WHERE place > {rows} LIMIT 10000"));
    let (mut others, session) = (others.into_iter().flatten().cycle(), sql.session());
    Load::repeat(BETWEEN_OTHER_WRITES, move || {
        session.execute(&format!(
            "UPDATE products SET stock = stock + 1 WHERE id = '{}'",
            others.next().unwrap()
        ));
    })
}

#[derive(Clone, Copy, PartialEq)]
enum Start {
    Cold,
    Warm,
}

struct Stage {
    variation: Variation,
    rows: u64,
    servers: Servers,
    project: Project,
    /// The peer's pipeline, and the same commands from a file.
    pipelines: Option<[String; 2]>,
}

impl Stage {
    fn new(sql: &Sql, variation: Variation, rows: u64) -> Self {
        let shape = match variation.0 {
            "hash" => "format = 'hash'",
            "envelope" => ENVELOPE,
            "null-marker" => "null_marker = 'NULL'",
            _ => "",
        };
        let mut servers = variation.cache(&[]);
        let (redis_url, sql_url) = (servers.redis_url(), servers.sql_url(sql));
        let project = Project::new(&redis_url, &(shop::tables(&sql_url) + shape));
        let ids = format!("ids = 'SELECT id FROM ranking WHERE place <= {rows} ORDER BY place'");
        project.job(
            "warmup",
            &format!("kind = 'warmup'\ncache = 'product'\nevery = '1h'\nquery_timeout = '10m'\n{ids}"),
        );

        let has_peer =
            sql.engine() == Engine::Postgres && !["cluster", "hash", "envelope"].contains(&variation.0);
        let pipelines = has_peer.then(|| {
            let (query, ready_made) = (project.write("query.sql", AS_PROTOCOL), project.path("commands"));
            let render =
                format!("{} -v FETCH_COUNT=1000 -v top={rows} -f {}", psql(&sql_url), query.display());
            pipeline(&format!("{render} > {}", ready_made.display()));
            let pipe = format!("{} --pipe", redis_cli(&redis_url));
            [format!("{render} | {pipe}"), format!("{pipe} < {}", ready_made.display())]
        });
        Self { variation, rows, servers, project, pipelines }
    }

    /// A warm start finds the entries that the last run left.
    fn compare(&self, bench: &Bench, case: &str, start: Start, target: &str) {
        let prepare = || match start {
            Start::Cold => self.servers.on_all(&["FLUSHALL"]),
            Start::Warm => self.servers.forget_runs(),
        };
        let pass = || self.variation.pass(&self.project, "warmup");
        if start == Start::Warm {
            // The peer's entries have another shape than ours.
            self.servers.on_all(&["FLUSHALL"]);
            pass();
        }
        let mut product = || {
            prepare();
            if start == Start::Warm {
                let (sample, report) = pass();
                assert_eq!(report["present"], self.rows);
                return sample;
            }
            let (seconds, (whole, report)) = until_readable(&self.servers, self.rows, pass);
            assert_eq!(report["written"], self.rows);
            Sample { seconds, ..whole }
        };
        let [mut peer, mut limit] = [0, 1].map(|which| {
            let script = &self.pipelines.as_ref()?[which];
            Some(move || {
                prepare();
                pipeline(script)
            })
        });
        let [peer, limit] = [&mut peer, &mut limit].map(|run| run.as_mut().map(|run| run as Contender));
        let target = if self.variation.is("") { target } else { "" };
        bench.compare(case, target, &mut product, peer, limit.filter(|_| start == Start::Cold));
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
