//! The SQL lexer, and the search for clauses that cut rows off.

use cacheopsd::internals::database::{CursorQuery, Engine, Query, QueryError, RowQuery};
use cacheopsd::internals::entry::Kind;

use crate::{fuzz_text, must_end};

const SEEDS: [&str; 8] = [
    "SELECT p.*, 'a''b' AS \"c\", `d`, [e] FROM p /* f */ WHERE p.id IN (:ids) -- g\n;",
    "SELECT $x$ ' $x$, E'\\'', a[1:n]::text FROM p WHERE (a, lower(b)) = ANY (:ids) LIMIT ALL OFFSET 0",
    "WITH a(id) AS MATERIALIZED (SELECT id FROM t LIMIT 9), b AS (SELECT * FROM a) SELECT * FROM p LEFT JOIN b USING (id) WHERE id IN (:ids)",
    "SELECT * FROM (SELECT *, rank() OVER w n FROM v WINDOW w AS (PARTITION BY b, a)) v WHERE n = 1 AND (v.a, v.b) IN (:ids)",
    "SELECT DISTINCT ON (p.id) * FROM p JOIN LATERAL (SELECT * FROM r WHERE r.p = p.id LIMIT 1) r ON true WHERE p.id IN (:ids)",
    "SELECT * FROM p, (SELECT 1 FROM r LIMIT 1) r WHERE id IN (:ids) UNION (SELECT * FROM q WHERE id IN (:ids))",
    "SELECT id, updated_at FROM p WHERE updated_at > :after # why",
    "(VALUES (1), (2))",
];
const WORDS: &str = "(|)|,|.|;|'|\"|`|[|]|$$|\\|/*|*/|--|\n|é| :ids | IN (:ids) | :after | LIMIT 1 | OVER |) OVER (| AS \
    | FROM | JOIN | WITH | ON | DISTINCT ON | PARTITION BY | WHERE | SELECT | OFFSET | = ";

/// It has no quote or comment, and its parentheses pair up.
fn is_plainly_balanced(text: &str) -> bool {
    let depth = text.chars().try_fold(0usize, |depth, letter| match letter {
        '(' => Some(depth + 1),
        ')' => depth.checked_sub(1),
        _ => (!"'\"`[$#-/".contains(letter)).then_some(depth),
    });
    depth == Some(0)
}

#[test]
fn any_text_is_a_query_or_is_refused_and_a_cut_off_at_its_end_is_never_missed() {
    fuzz_text(&SEEDS, &Vec::from_iter(WORDS.split('|')), |text| {
        if let Ok(query) = text.parse::<Query>() {
            Engine::ALL.iter().for_each(|&engine| drop(query.sorted(engine, 0, Some(1))));
        }
        if let Ok(query) = text.parse::<CursorQuery>() {
            query.has_limit();
            Engine::ALL.iter().for_each(|&engine| drop(query.after(engine, text, &Kind::Text)));
        }
        if text.parse::<RowQuery>().is_ok() && is_plainly_balanced(text) {
            let limited = format!("SELECT * FROM ({text}) AS whole LIMIT 7");
            assert!(limited.parse::<RowQuery>().is_err(), "the LIMIT was accepted");
        }
    });
}

#[test]
fn deep_and_tangled_queries_are_answered() {
    let asked = "WHERE id IN (:ids)";
    let nested = format!("{}SELECT 1 LIMIT 1{}", "(".repeat(2000), ")".repeat(2000));
    // Each step is used twice by the next, so there are 2^60 ways from the first to the last.
    let steps: String =
        (1..=60).map(|n| format!(", s{n} AS (SELECT * FROM s{0} JOIN s{0} b USING (id))", n - 1)).collect();
    for (what, sql) in [
        ("deep parentheses", format!("SELECT * FROM {nested} p {asked}")),
        (
            "a chain of WITH",
            format!(
                "WITH s0 AS (SELECT id FROM t LIMIT 9){steps} SELECT * FROM p LEFT JOIN s60 USING (id) {asked}"
            ),
        ),
        (
            "many windows",
            format!("SELECT * FROM (SELECT {} id FROM p) p {asked}", "rank() OVER () n, ".repeat(300)),
        ),
        ("many comments", format!("SELECT {} 1 FROM p {asked}", "/* /* */ */".repeat(100_000))),
    ] {
        must_end(what, move || assert_ne!(sql.parse::<RowQuery>().err(), Some(QueryError::Empty)));
    }
}
