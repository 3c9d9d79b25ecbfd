use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use crate::support::sql::Sql;
use crate::support::{Load, Process, Project, Redis, command, shop, wait_for};
use crate::{add_cliff, everything};

const HOSTILE: &str = "<img/src=x/onerror=document.title='owned'>";

fn chromium(url: &str, flags: &[&str]) -> String {
    let profile = tempfile::tempdir().unwrap();
    let mut command = Command::new("chromium");
    command.args(["--headless", "--no-sandbox", "--disable-gpu", "--hide-scrollbars", "--no-proxy-server"]);
    command.args([
        "--disable-background-networking",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    ]);
    command.arg(format!("--user-data-dir={}", profile.path().display())).args(flags).arg(url);
    Process::spawn(&mut command).wait().success().stdout
}

/// The screenshots stay in `target/tmp`, to be looked at.
#[test]
fn a_browser_shows_the_trouble_its_cause_and_key_names_as_text() {
    let (redis, sql) = (Redis::start(), shop::with_products(Sql::postgres(), 3000));
    add_cliff(&redis, "session");
    redis.run(&["SET", HOSTILE, "1"]);
    let project = everything(&redis.url(), &sql, "");
    let daemon = project.daemon();
    let _popular =
        Load::of(&redis, &[(10, "GET product:1"), (2, "GET product:2"), (1, &format!("GET {HOSTILE}"))]);
    let mut connection = redis.connection();
    let _absent = Load::repeat(Duration::from_millis(1), move || {
        (0..3).for_each(|_| {
            command(&["GET", &format!("product:{}", fastrand::u32(100_000..))]).exec(&mut connection).unwrap()
        });
    });
    let expected = [
        "firing</h1>",
        "Likely cause: penetration",
        "split in",
        "cliff",
        "of absent ids pass",
        "onerror",
        "last minute",
    ];
    let dom = wait_for("the page to show it all", || {
        let shows_all = |page: &String| expected.iter().all(|text| page.contains(text));
        Some(daemon.get("/").body)
            .filter(shows_all)
            .map(|_| chromium(&daemon.url("/"), &["--dump-dom"]))
            .filter(shows_all)
    });
    assert!(dom.contains("&lt;img/src=x") && !dom.contains("<img") && !dom.contains("<script"), "{dom}");
    assert!(!dom.contains("http://") && !dom.contains("https://") && !dom.contains("sturdy"), "{dom}");

    let pictures = [("light", 1, "1200,1150"), ("dark", 0, "1200,1150"), ("phone", 0, "390,2000")].map(
        |(name, scheme, size)| {
            let file = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("status-{name}.png"));
            let flags = [
                format!("--screenshot={}", file.display()),
                format!("--window-size={size}"),
                format!("--blink-settings=preferredColorScheme={scheme}"),
            ];
            chromium(&daemon.url("/"), &flags.each_ref().map(String::as_str));
            std::fs::read(file).unwrap()
        },
    );
    assert!(pictures.iter().all(|picture| picture.len() > 20_000), "a blank page compresses to far less");
}

#[test]
fn with_redis_down_it_says_so_and_nothing_reads_as_healthy() {
    let mut redis = Redis::start();
    let project = Project::new(&redis.url(), "");
    let daemon = project.daemon();
    wait_for("a verdict", || daemon.get("/").body.find("No alert rule has been evaluated"));
    redis.stop();
    let page = wait_for("the outage", || {
        Some(daemon.get("/").body).filter(|page| page.contains("<h1>Redis is not answering"))
    });
    assert!(page.contains("<p class=\"figure\">unknown"), "{page}");
}

#[test]
fn an_oversized_or_silent_request_is_cut_off() {
    let redis = Redis::start();
    let project = Project::new(&redis.url(), "");
    let daemon = project.daemon();
    let exchange = |request: &[u8]| {
        let (mut stream, mut reply) = (TcpStream::connect(project.http_address()).unwrap(), String::new());
        stream.set_read_timeout(Some(crate::support::PATIENCE)).unwrap();
        let _ = stream.write_all(request);
        let ended = stream.read_to_string(&mut reply).map_err(|error| error.kind());
        assert_ne!(ended, Err(std::io::ErrorKind::WouldBlock), "the connection was left open");
        reply
    };
    let oversized =
        exchange(format!("GET /healthz HTTP/1.1\r\nX: {}\r\n\r\n", "x".repeat(200_000)).as_bytes());
    assert!(oversized.is_empty() || oversized.starts_with("HTTP/1.1 431"), "{oversized}");
    assert!(!exchange(b"GET /healthz HTT").contains("200"));
    assert_eq!((daemon.get("/healthz").status, daemon.get("/other").status), (200, 404));
}
