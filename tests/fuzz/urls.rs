//! The URLs of databases and of Redis. They are only read: nothing connects.

use cacheopsd::internals::database::{Database, DatabaseSettings, TlsMode};
use cacheopsd::internals::store::{Purpose, RedisSettings, Store};

use crate::{fuzz, fuzz_text};

const WORDS: [&str; 22] = [
    "?",
    "&",
    "=",
    "#",
    "@",
    ":",
    "/",
    "%",
    "%00",
    "%ff",
    "[",
    "]",
    "+",
    " ",
    "\n",
    "é",
    "&ssl=true",
    "&port=",
    "&host=",
    "&db=",
    "&connect_timeout=",
    "99999999999999999999",
];

fn database(url: &str) -> Result<Database, String> {
    Database::new("shop", &DatabaseSettings::for_url(url), ".".as_ref()).map_err(|why| format!("{why:?}"))
}

fn redis(url: &str) -> Result<Store, String> {
    Store::new(&RedisSettings::from_url(url), ".".as_ref(), Purpose::Application)
        .map_err(|why| format!("{why:?}"))
}

#[test]
fn any_text_is_a_database_or_is_refused_and_tls_that_it_asks_for_is_kept() {
    let seeds = [
        "postgresql+psycopg2://u:p@127.0.0.1:1/shop?schema=a&options=-c%20a=b&channel_binding=prefer",
        "jdbc:postgresql://[::1]/shop?user=u&password=p&hostaddr=127.0.0.1&sslmode=disable",
        "postgres:///shop?host=/run/none&application_name=a@b",
        "mysql2://u:p@127.0.0.1/shop?useSSL=false&serverTimezone=UTC&socket=/run/none",
        r#"mysql://127.0.0.1/shop?ssl={"rejectUnauthorized":true}&collation=x"#,
        "sqlite:///a%20b.db?mode=ro",
    ];
    fuzz_text(&seeds, &WORDS, |url| {
        drop(database(url).map(|database| database.login()));
        let checked = format!("{url}{}sslmode=verify-full", if url.contains('?') { '&' } else { '?' });
        if let Some(login) = database(&checked).ok().and_then(|database| database.login()) {
            assert_eq!(login.tls, TlsMode::CheckName);
        }
    });
}

#[test]
fn any_text_is_a_redis_or_is_refused() {
    let seeds = [
        "redis://u:p@127.0.0.1:1/2?db=2&decode_responses=True",
        "rediss://:p@[::1]:1/?ssl_cert_reqs=CERT_NONE#insecure",
        "unix:///run/none.sock?db=4&pass=a@b",
    ];
    fuzz_text(&seeds, &WORDS, |url| {
        if redis(url).is_ok() && !url.contains('#') {
            let unheard_of = format!("{url}{}unheard_of=1", if url.contains('?') { '&' } else { '?' });
            assert!(redis(&unheard_of).is_err(), "a parameter was ignored");
        }
    });
}

#[test]
fn no_piece_of_a_password_that_was_not_escaped_becomes_a_message_or_a_host() {
    fuzz(&["zq", "77zq", "zq77zq"], &["?", "&", "=", "#", "@", ":", "/", "%", "[", "]", "zq"], |password| {
        let password = String::from_utf8_lossy(password);
        let after_user = format!("://user:{password}@127.0.0.1:1/0");
        let shown = [
            redis(&format!("redis{after_user}")).err(),
            database(&format!("postgres{after_user}")).map_or_else(Some, |it| Some(it.login()?.host)),
            database(&format!("mysql{after_user}")).map_or_else(Some, |it| Some(it.login()?.host)),
            database(&format!("postgres://127.0.0.1/shop?password={password}")).err(),
        ];
        assert!(shown.iter().flatten().all(|text| !text.contains("zq")), "{shown:?}");
    });
}
