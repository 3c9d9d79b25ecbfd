//! Finds a *cut-off* in a cache's query: a clause such as LIMIT that can drop the row of an id that
//! was asked for. Such an id would pass for deleted.
//!
//! A *group* is the text between a pair of parentheses, or the whole statement. A cut-off is harmless
//! in a group that only computes a value for each row, and in one whose rows are optional.

use std::collections::HashSet;
use std::ops::Range;

use super::lexer::{Class, Token};

const WINDOW_FILTER: &str = "a filter on a window function";

/// The first harmful cut-off. `compared` is the column, or the row of columns, before `IN (:ids)`.
pub(super) fn find(tokens: &[Token], compared: &[Token]) -> Option<&'static str> {
    let statement = Tokens(tokens);
    (0..tokens.len()).find_map(|at| {
        let clause =
            statement.cut_off_at(at, compared).filter(|_| statement.decides_rows(statement.group_around(at)));
        clause.or_else(|| statement.is_filtered_window(at, compared).then_some(WINDOW_FILTER))
    })
}

struct Tokens<'a>(&'a [Token<'a>]);

impl Tokens<'_> {
    fn is(&self, at: usize, words: &[&str]) -> bool {
        self.0.get(at).is_some_and(|token| token.is_any(words))
    }

    /// Whether the token `distance` places before `at` is one of these.
    fn before(&self, at: usize, distance: usize, words: &[&str]) -> bool {
        at.checked_sub(distance).is_some_and(|at| self.is(at, words))
    }

    fn cut_off_at(&self, at: usize, compared: &[Token]) -> Option<&'static str> {
        let next_is = |words| self.is(at + 1, words);
        let next_is_number =
            || self.0.get(at + 1).is_some_and(|next| next.text.as_bytes()[0].is_ascii_digit());
        Some(match self.0[at].text.to_ascii_lowercase().as_str() {
            _ if self.before(at, 1, &[".", "as"]) => return None,
            "limit" if !next_is(&["all"]) => "LIMIT",
            // A column may be called `offset`, and OFFSET 0 only steers PostgreSQL's planner.
            "offset" if (next_is_number() || next_is(&["("])) && !next_is(&["0"]) => "OFFSET",
            "fetch" if next_is(&["first", "next"]) => "FETCH",
            "tablesample" => "TABLESAMPLE",
            "rownum" if next_is(&["("]) => "ROWNUM",
            "skip" if next_is(&["locked"]) => "SKIP LOCKED",
            "distinct" if next_is(&["on"]) && !self.lists(self.group_around(at + 3), compared) => {
                "DISTINCT ON"
            }
            _ => return None,
        })
    }

    /// Whether `at` is the OVER of a window that spans several ids, and rows are chosen by its result.
    fn is_filtered_window(&self, at: usize, compared: &[Token]) -> bool {
        if !(self.is(at, &["over"]) && self.before(at, 1, &[")"])) {
            return false;
        }
        let Some((_, select)) = self.clause_around(at) else { return false };
        if self.is_correlated(&select) || self.is_window_for_each_id(at, compared) {
            return false;
        }
        let item_end =
            (at..select.end).find(|&end| self.is(end, &[",", "from"]) && self.group_around(end) == select);
        let name = self.unquoted(item_end.unwrap_or(select.end) - 1);
        let uses = (0..self.0.len())
            .filter(|at| !select.contains(at) && self.unquoted(*at).eq_ignore_ascii_case(name));
        uses.filter_map(|at| self.clause_around(at)).any(|(clause, group)| {
            let filters = self.is(clause, &["where", "having"])
                || (self.is(clause, &["on"]) && self.decides_rows(select.clone()));
            filters && self.decides_rows(group)
        })
    }

    /// Whether the window is partitioned by the compared columns, or by columns that are joined to them.
    fn is_window_for_each_id(&self, over: usize, compared: &[Token]) -> bool {
        let defines = |at: &usize| {
            self.0.get(over + 1).is_some_and(|name| self.0[*at].is(name.text))
                && self.is(at + 1, &["as"])
                && self.is(at + 2, &["("])
        };
        let open = if self.is(over + 1, &["("]) {
            Some(over + 1)
        } else {
            (over..self.0.len()).find(defines).map(|name| name + 2)
        };
        let Some(window) = open
            .map(|open| self.group_around(open + 1))
            .filter(|window| self.is(window.start, &["partition"]))
        else {
            return false;
        };
        let partition: Vec<&str> = window
            .skip(2)
            .take_while(|&at| !self.is(at, &["order", "rows", "range", "groups"]))
            .map(|at| self.unquoted(at))
            .collect();
        let is_listed = |name: &str| partition.iter().any(|listed| listed.eq_ignore_ascii_case(name));
        let column_at = |at: usize| self.unquoted(if self.is(at + 1, &["."]) { at + 2 } else { at });
        let equalities = (1..self.0.len())
            .filter(|&at| self.is(at, &["="]))
            .map(|at| (self.unquoted(at - 1), column_at(at + 1)));
        let compared = Tokens(compared);
        let columns = (0..compared.0.len())
            .filter(|&at| compared.0[at].class != Class::Symbol && !compared.is(at + 1, &["."]));
        columns.map(|at| compared.unquoted(at)).all(|column| {
            let joins = |one: &str, other| one.eq_ignore_ascii_case(column) && is_listed(other);
            is_listed(column)
                || equalities.clone().any(|(left, right)| joins(left, right) || joins(right, left))
        })
    }

    /// The keyword of the clause that holds this token, and the group that the clause is part of.
    fn clause_around(&self, at: usize) -> Option<(usize, Range<usize>)> {
        let group = self.group_around(at);
        let starts_clause = |&at: &usize| {
            self.is(at, &["select", "from", "join", "on", "where", "having", "by"])
                && !(self.is(at, &["from"]) && self.before(at, 1, &["distinct"]))
                && self.group_around(at) == group
        };
        match (group.start..at).rev().find(starts_clause) {
            Some(clause) => Some((clause, group)),
            None => self.clause_around(group.start.checked_sub(1)?),
        }
    }

    fn unquoted(&self, at: usize) -> &str {
        self.0.get(at).map_or("", |token| token.text.trim_matches(['"', '`']))
    }

    /// Whether a list has each compared column, so that DISTINCT ON keeps a row for every id.
    fn lists(&self, group: Range<usize>, compared: &[Token]) -> bool {
        let items = |tokens: &[Token]| -> Vec<String> {
            let text: String = tokens.iter().map(|token| token.text.to_ascii_lowercase()).collect();
            text.trim_matches(['(', ')']).split(',').map(str::to_owned).collect()
        };
        let listed = items(self.0.get(group).unwrap_or_default());
        // `id` and `p.id` are one column, or the server would call `id` ambiguous.
        let is_same =
            |a: &str, b: &str| a == b || a.ends_with(&format!(".{b}")) || b.ends_with(&format!(".{a}"));
        items(compared).iter().all(|column| listed.iter().any(|item| is_same(item, column)))
    }

    /// The innermost group that holds this token, without its parentheses.
    fn group_around(&self, at: usize) -> Range<usize> {
        let at = at.min(self.0.len());
        let edge = |places: &mut dyn Iterator<Item = usize>, sign: i32| {
            let mut depth = 0;
            for place in places {
                depth += self.0[place].nesting() * sign;
                if depth > 0 {
                    return Some(place);
                }
            }
            None
        };
        let start = edge(&mut (0..at).rev(), 1).map_or(0, |open| open + 1);
        start..edge(&mut (at..self.0.len()), -1).unwrap_or(self.0.len())
    }

    /// Whether a row that this group drops can be missing from the result.
    fn decides_rows(&self, group: Range<usize>) -> bool {
        // Many ways can lead to one group, so each is visited once.
        let (mut to_visit, mut seen) = (vec![group], HashSet::new());
        while let Some(group) = to_visit.pop() {
            let has_ids = self.0[group.clone()].iter().any(|token| token.class == Class::Placeholder);
            let Some(open) = group.start.checked_sub(1).filter(|_| !has_ids) else { return true };
            let uses: Vec<usize> = match self.before(open, 1, &["as", "materialized"]) {
                true => self.uses_of_definition(&group).collect(),
                false => Vec::from_iter((!self.is_correlated(&group)).then_some(open)),
            };
            let bounded = uses.into_iter().filter(|&at| self.passes_rows_on(at, &group));
            to_visit
                .extend(bounded.map(|at| self.group_around(at)).filter(|outer| seen.insert(outer.clone())));
        }
        false
    }

    /// Whether the rows of `group`, where they appear at `at`, bound those of the group around it.
    fn passes_rows_on(&self, at: usize, group: &Range<usize>) -> bool {
        let before = |distance, words| self.before(at, distance, words);
        // One row beside every other, such as today's exchange rate.
        let is_one_row = || self.before(group.end, 2, &["limit"]) && self.before(group.end, 1, &["1"]);
        if before(1, &["join"]) {
            let is_optional = before(2, &["left"]) || (before(2, &["outer"]) && before(3, &["left"]));
            !(is_optional || (before(2, &["cross"]) && is_one_row()))
        } else if before(1, &[","]) {
            self.is_in_from_clause(at) && !is_one_row()
        } else if before(1, &["in"]) {
            !before(2, &["not"])
        } else if before(1, &["from"]) {
            !before(2, &["distinct"])
        } else {
            at == 0 || before(1, &["(", ")", "any", "some", "straight_join", "union", "all", "intersect"])
        }
    }

    fn is_in_from_clause(&self, at: usize) -> bool {
        let group = self.group_around(at);
        let mut depth = 0;
        let mut clauses = self.0[group.start..at].iter().filter(|token| {
            depth += token.nesting();
            depth == 0 && token.is_any(&["select", "from", "where", "by"])
        });
        clauses.by_ref().last().is_some_and(|clause| clause.is("from"))
    }

    /// The later places that name a WITH query.
    fn uses_of_definition(&self, group: &Range<usize>) -> impl Iterator<Item = usize> {
        let mut before =
            (0..group.start - 1).rev().skip_while(|&at| self.is(at, &["as", "not", "materialized"]));
        // The name may have a list of columns after it.
        let name = before.next().and_then(|at| match self.is(at, &[")"]) {
            true => self.group_around(at).start.checked_sub(2),
            false => Some(at),
        });
        (group.end..self.0.len()).filter(move |&at| {
            name.is_some_and(|name| self.unquoted(at).eq_ignore_ascii_case(self.unquoted(name)))
                && !self.is(at + 1, &["."])
        })
    }

    /// Whether the group has a column of a table that is named only outside it, and so runs for each row.
    fn is_correlated(&self, group: &Range<usize>) -> bool {
        let is_named_at = |name: &str, at: usize| self.0[at].is(name) && !self.is(at + 1, &["."]);
        group.clone().filter(|&at| self.is(at + 1, &["."])).any(|at| {
            let mut places =
                (0..self.0.len()).filter(|&other| is_named_at(self.0[at].text, other)).peekable();
            places.peek().is_some() && places.all(|place| !group.contains(&place))
        })
    }
}

#[cfg(test)]
mod tests {
    use crate::database::{QueryError, RowQuery};

    #[test]
    fn what_can_drop_an_asked_row_is_refused() {
        for (clause, sql) in [
            ("LIMIT", "SELECT * FROM p WHERE id IN (:ids) limit 1;"),
            (
                "LIMIT",
                "(SELECT * FROM p WHERE id IN (:ids) LIMIT 5) UNION SELECT * FROM q WHERE id IN (:ids)",
            ),
            ("LIMIT", "SELECT * FROM (SELECT * FROM shop.p LIMIT 9) p WHERE id IN (:ids)"),
            ("LIMIT", "SELECT * FROM ((SELECT * FROM p LIMIT 1)) p WHERE id IN (:ids)"),
            ("LIMIT", "SELECT * FROM p JOIN (SELECT t.id FROM t LIMIT 1) x USING (id) WHERE id IN (:ids)"),
            ("LIMIT", "SELECT * FROM p, (SELECT id FROM t LIMIT 9) x WHERE x.id = p.id AND p.id IN (:ids)"),
            ("LIMIT", "SELECT * FROM p WHERE id IN (SELECT id FROM t LIMIT 9) AND id IN (:ids)"),
            (
                "LIMIT",
                "WITH a(id) AS (SELECT id FROM t LIMIT 9), b AS (SELECT * FROM a) SELECT * FROM b WHERE id IN (:ids)",
            ),
            ("OFFSET", "SELECT * FROM p WHERE id IN (:ids) OFFSET 1"),
            ("FETCH", "SELECT * FROM p WHERE id IN (:ids) FETCH FIRST ROW ONLY"),
            ("TABLESAMPLE", "SELECT * FROM p TABLESAMPLE system (1) WHERE id IN (:ids)"),
            ("DISTINCT ON", "SELECT DISTINCT ON (sku) * FROM p WHERE id IN (:ids)"),
            ("DISTINCT ON", "SELECT DISTINCT ON (a) * FROM p WHERE (a, b) IN (:ids)"),
            ("SKIP LOCKED", "SELECT * FROM p WHERE id IN (:ids) FOR SHARE SKIP LOCKED"),
            ("ROWNUM", "SELECT * FROM p WHERE id IN (:ids) AND rownum() < 9"),
        ] {
            assert_eq!(sql.parse::<RowQuery>(), Err(QueryError::CutsOff(clause)), "{sql}");
        }
    }

    #[test]
    fn a_filter_on_a_window_is_refused_where_the_window_spans_ids() {
        let refusal = |sql: &str| sql.parse::<RowQuery>().err();
        for sql in [
            "SELECT * FROM (SELECT *, row_number() OVER (ORDER BY day) AS n FROM p WHERE id IN (:ids)) p WHERE n <= 9",
            "SELECT * FROM (SELECT 1 + rank() OVER (PARTITION BY kind ORDER BY id) n, id FROM p) p WHERE (p.n < 9 OR id = 1) AND id IN (:ids)",
            "WITH r AS (SELECT id, ntile(4) OVER w AS \"N\" FROM p WINDOW w AS (ORDER BY day)) SELECT * FROM r WHERE \"N\" = 1 AND id IN (:ids)",
            "SELECT * FROM p JOIN (SELECT id, row_number() OVER () n FROM t) t ON t.id = p.id AND n < 9 WHERE p.id IN (:ids)",
            "SELECT * FROM p LEFT JOIN (SELECT id, row_number() OVER () n FROM t) t USING (id) WHERE n < 9 AND id IN (:ids)",
            "SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY a) n FROM p) p WHERE n = 1 AND (a, b) IN (:ids)",
        ] {
            assert_eq!(refusal(sql), Some(QueryError::CutsOff(super::WINDOW_FILTER)), "{sql}");
        }
        for sql in [
            "SELECT * FROM (SELECT *, rank() OVER (ORDER BY sold) n FROM p) p WHERE id IN (:ids) ORDER BY n",
            "SELECT * FROM (SELECT *, row_number() OVER (PARTITION BY v.id ORDER BY day) n FROM v) v WHERE n = 1 AND id IN (:ids)",
            "SELECT * FROM (SELECT *, rank() OVER w n FROM v WINDOW w AS (PARTITION BY b, a)) v WHERE n = 1 AND (v.a, v.b) IN (:ids)",
            "SELECT * FROM p JOIN (SELECT *, rank() OVER (PARTITION BY product) n FROM r) r ON r.product = p.id WHERE n = 1 AND p.id IN (:ids)",
            "SELECT * FROM p LEFT JOIN (SELECT id, rank() OVER () n FROM t) t ON t.id = p.id AND n < 9 WHERE p.id IN (:ids)",
            "SELECT * FROM p JOIN LATERAL (SELECT rank() OVER () n FROM r WHERE r.x = p.id) r ON n = 1 WHERE p.id IN (:ids)",
            "SELECT (SELECT sum(x) FROM (SELECT x, rank() OVER () n FROM r) r WHERE n < 4) FROM p WHERE id IN (:ids)",
        ] {
            assert_eq!(refusal(sql), None, "{sql}");
        }
    }

    #[test]
    fn what_cannot_is_accepted() {
        for sql in [
            "SELECT p.limit, offset, 'LIMIT 1', 2 AS limit FROM p WHERE id IN (:ids) -- LIMIT 1",
            "SELECT * FROM p WHERE id IN (:ids) LIMIT ALL OFFSET 0",
            "SELECT id, (SELECT url FROM images WHERE product = id LIMIT 1) FROM p WHERE id IN (:ids)",
            "SELECT (SELECT json_agg(r) FROM (SELECT * FROM reviews LIMIT 3) r) FROM p WHERE id IN (:ids)",
            "SELECT * FROM p JOIN LATERAL (SELECT * FROM r WHERE r.p = p.id LIMIT 1) r ON true WHERE p.id IN (:ids)",
            "SELECT * FROM p LEFT JOIN (SELECT DISTINCT ON (x) * FROM r) r ON x = id WHERE id IN (:ids)",
            "SELECT * FROM p CROSS JOIN (SELECT rate FROM rates ORDER BY day DESC LIMIT 1) r WHERE id IN (:ids)",
            "SELECT * FROM p WHERE v IN (SELECT v FROM w WHERE w.id = p.id LIMIT 1) AND id IN (:ids)",
            "SELECT * FROM p WHERE EXISTS (SELECT 1 FROM r LIMIT 1) AND id IN (:ids)",
            "WITH top AS (SELECT id FROM t LIMIT 9) SELECT * FROM p LEFT JOIN top USING (id) WHERE id IN (:ids)",
            "SELECT DISTINCT ON (p.id) * FROM p JOIN r ON r.p = p.id WHERE p.id IN (:ids) ORDER BY p.id, r.day",
            "SELECT * FROM (SELECT DISTINCT ON (b, a) * FROM v ORDER BY b, a, day) v WHERE (v.a, v.b) IN (:ids)",
        ] {
            assert_eq!(sql.parse::<RowQuery>().err(), None, "{sql}");
        }
    }
}
