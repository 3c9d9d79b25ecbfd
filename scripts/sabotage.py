#!/usr/bin/env python3
"""Shows that the tests of the promises can fail, by switching off each safety mechanism in turn.

The switches go into a copy of the tree, so the product has none. Each mechanism names the test that must
then fail: the fault harness, in words that name the promise, or a test that passes with the mechanism on.
Arguments pick mechanisms. `--check` only tests that every switch and test still fits the source.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
TARGET = ROOT / os.environ.get("CARGO_TARGET_DIR", "target")
TREE = TARGET / "sabotaged"


class Test(NamedTuple):
    suite: str
    # The start of its name, or another part that no other test of the suite has.
    name: str
    # For the harness: the one fault to strike with.
    fault: str = ""


def harness(fault: str) -> Test:
    return Test("faults", "the_promises_hold_on_one_server", fault)


FOLLOWING = Test("faults", "following_postgres_leaves")
ONE_ORIGIN = Test("fill", "requests_go_to_the_one_origin")


class Mechanism(NamedTuple):
    promise: int
    test: Test
    file: str
    # Source that is in the file once.
    anchor: str
    # What replaces it. `@` stands for the anchor, and OFF for the condition that the mechanism is off.
    switch: str


SKIPPED = "if !OFF { @ }"
FALSE = "!OFF && @"
TRUE = "OFF || @"
EMPTY = "@.filter(|_| !OFF)"

MECHANISMS = {
    "second-read": Mechanism(1, harness("Nothing"), "cache/second_read.rs", "digests.next() !=", FALSE),
    "later-read": Mechanism(
        1, harness("LateCommit"), "cache/second_read.rs", "open.is_empty() => journal.remove", TRUE
    ),
    "journal": Mechanism(1, harness("Kill"), "cache/replay.rs", "reads.read_again(record).await?;", SKIPPED),
    "watched-keys": Mechanism(
        1,
        Test("refresh", "a_change_to_a_watched_key_stands"),
        "cache/transaction.rs",
        "keys_of(layout, ids)",
        'if OFF { vec![b"another key".to_vec()] } else { @ }',
    ),
    "conditional-write": Mechanism(
        1,
        Test("warmup", "a_commit_and_delete_between_our_read_and_our_write"),
        "cache/commands.rs",
        'command.arg("NX");',
        SKIPPED,
    ),
    "uncommitted-value": Mechanism(
        1,
        Test("warmup", "a_value_that_the_application_set_stays"),
        "cache/second_read.rs",
        "is_ours == Some(false)",
        FALSE,
    ),
    "headroom": Mechanism(2, harness("Nothing"), "jobs/bloom/tail.rs", ".into_iter()).ok()?.pop()", EMPTY),
    "more-headroom": Mechanism(
        2,
        Test("bloom", "the_headroom_stays_ahead"),
        "jobs/bloom/tail.rs",
        "in &self.owed",
        "in self.owed.iter().filter(|_| !OFF)",
    ),
    "opening": Mechanism(
        2,
        harness("LoseFilterAndDatabase"),
        "jobs/bloom/live.rs",
        "staging.publish(true).await.map(drop)",
        "if OFF { return Ok(()); } @",
    ),
    "prompt-opening": Mechanism(
        2,
        harness("LoseFilterAndDatabase"),
        "jobs/bloom/live.rs",
        "let staging = Staging::beside(live, services);",
        "if OFF { tokio::time::sleep(std::time::Duration::from_secs(30)).await; } @",
    ),
    "passes-well-apart": Mechanism(
        2,
        Test("bloom", "a_worn_filter_of_dense_ids_drops_only"),
        "jobs/bloom/decision.rs",
        "is_steady && facts.is_long_after(since)",
        TRUE,
    ),
    "short-scan": Mechanism(
        2,
        Test("bloom", "a_pass_in_the_middle_of_a_reload"),
        "jobs/bloom/decision.rs",
        "!facts.is_asked_to_replace && facts.size_after_scan()",
        FALSE,
    ),
    "followed-ids": Mechanism(
        2,
        Test("follow", "a_filter_is_given_every_id"),
        "jobs/follow/filters.rs",
        "ids.is_empty()",
        TRUE,
    ),
    "kept-ttl": Mechanism(
        3,
        harness("Nothing"),
        "cache/prepared.rs",
        "self.keeps_deadlines => Ttl::Kept,",
        "self.keeps_deadlines => if OFF { Ttl::None } else { Ttl::Kept },",
    ),
    "first-evictions": Mechanism(
        3,
        Test("warmup", "where_the_limit_is_unknown"),
        "cache/room.rs",
        "*self.evictions_at_first.get_or_insert",
        FALSE,
    ),
    "listed-prefixes": Mechanism(
        3,
        harness("Nothing"),
        "observe/folding.rs",
        "self.0.iter().any(|prefix| key.starts_with(prefix.as_bytes()))",
        TRUE,
    ),
    "shape": Mechanism(
        3,
        Test("refresh", "entries_of_another_shape_are_not_overwritten"),
        "cache/evidence/mod.rs",
        "= shown.refusal",
        EMPTY,
    ),
    "lasting-refusal": Mechanism(
        3,
        Test("setup", "a_refusal_stands_through_a_flush"),
        "cache/evidence/memory.rs",
        "match &seen.shape {",
        "if OFF { self.refusal = None; } @",
    ),
    "own-entries": Mechanism(
        3,
        Test("setup", "our_own_entries_neither_bear_the_settings_out"),
        "cache/evidence/own.rs",
        "self.digests.by_key.get(&xxh3_64(key))",
        FALSE,
    ),
    "cut-off": Mechanism(
        3,
        Test("fuzz", "a_cut_off_at_its_end_is_never_missed"),
        "database/sql/query.rs",
        "cutoff::find(&tokens, compared)",
        EMPTY,
    ),
    "row-policy": Mechanism(
        3, Test("database", "a_policy_is_an_error"), "database/driver/postgres.rs", "context.row_security", TRUE
    ),
    "plausible-removals": Mechanism(
        3, Test("refresh", "when_most_entries_have_no_row"), "cache/removal.rs", "!is_plausible =>", FALSE
    ),
    "asking-alone": Mechanism(
        3,
        Test("refresh", "an_id_is_asked_for_alone"),
        "cache/removal.rs",
        "OnMiss::Loads => None,",
        "@ _ if OFF => None,",
    ),
    "no-false-marker": Mechanism(
        3,
        Test("refresh", "a_deleted_row_becomes_the_null_marker_only"),
        "cache/prepared.rs",
        "layout.settings().on_miss == OnMiss::NotFound",
        TRUE,
    ),
    "removal-budget": Mechanism(
        3,
        Test("refresh", "a_deleted_row_loses_its_entry_within_the_budget"),
        "cache/removal.rs",
        "settings.max_removals",
        "if OFF { 1 << 30 } else { @ }",
    ),
    "id-in-its-place": Mechanism(3, ONE_ORIGIN, "cache/application/url.rs", "fault.map_or(Ok(()), Err)?;", SKIPPED),
    "encoded-id": Mechanism(
        3,
        ONE_ORIGIN,
        "cache/application/url.rs",
        "part, ENCODED",
        "part, if OFF { percent_encoding::CONTROLS } else { ENCODED }",
    ),
    "no-redirects": Mechanism(
        3,
        ONE_ORIGIN,
        "cache/application/client.rs",
        "redirect::Policy::none()",
        "if OFF { redirect::Policy::limited(1) } else { @ }",
    ),
    "no-proxy": Mechanism(
        3,
        ONE_ORIGIN,
        "cache/application/client.rs",
        ".no_proxy();",
        "; let builder = if OFF { builder } else { builder.no_proxy() };",
    ),
    "retry-after": Mechanism(3, harness("SiteOverloaded"), "cache/application/mod.rs", "reply.retry_after", EMPTY),
    "backing-off": Mechanism(
        3, Test("fill", "it_backs_off_from_an_application"), "cache/application/pace.rs", "self.lately > slow", FALSE
    ),
    "only-shortening": Mechanism(
        3,
        Test("fill", "it_spreads_the_ttls"),
        "cache/application/keys.rs",
        "jitter, share))",
        "jitter, if OFF { -share } else { share }))",
    ),
    "requests-that-fill": Mechanism(
        3,
        Test("fill", "it_stops_when_entries_cease_to_appear"),
        "cache/application/proof.rs",
        "self.duds += 1;",
        SKIPPED,
    ),
    "redelivery": Mechanism(
        4,
        harness("ReceiverRefuses"),
        "notify/outbox.rs",
        "self.record(&sent, &answer);",
        "let answer = if OFF { Answer { verdict: Verdict::Delivered, ..answer } } else { answer }; @",
    ),
    "url-parameters": Mechanism(
        4, Test("fuzz", "any_text_is_a_redis"), "store/url.rs", "WITHOUT_EFFECT.contains(&name)", TRUE
    ),
    "secret-urls": Mechanism(5, harness("ReceiverRefuses"), "notify/endpoint.rs", "self.hidden.iter()", EMPTY),
    "unescaped-password": Mechanism(5, Test("fuzz", "no_piece_of_a_password"), "secret.rs", "url.has_host() &&", FALSE),
    "opaque-removal": Mechanism(
        6,
        harness("Nothing"),
        "jobs/follow/mender.rs",
        "self.remove(&ids).await?",
        "if OFF { 0 } else { @ }",
    ),
    "recheck": Mechanism(
        6, FOLLOWING, "jobs/follow/watch.rs", "for tries in 0..TRIES_FOR_CONTENDED {", "if OFF { ids.clear(); } @"
    ),
    "sweep": Mechanism(6, FOLLOWING, "jobs/follow/sweep.rs", "self.put_right(found).await?;", SKIPPED),
    "hung-log": Mechanism(
        6, Test("follow", "postgres_gives_up_a_connection"), "changes/postgres/mod.rs", "self.surveys_unheard >=", FALSE
    ),
    "visible-commit": Mechanism(
        6, Test("follow", "postgres_holds_a_change_back"), "changes/log.rs", "!commits.is_empty()", FALSE
    ),
    "bounded-slot": Mechanism(
        6,
        Test("follow", "postgres_keeps_a_slot_only_where_it_is_bounded"),
        "changes/postgres/mod.rs",
        "state.bounds_slots",
        "(OFF || @)",
    ),
    "lost-removals": Mechanism(
        6,
        Test("follow", "removals_that_redis_loses"),
        "jobs/follow/books.rs",
        "self.note_gap(Gap::Redis);",
        SKIPPED,
    ),
}


def misfits() -> list[str]:
    problems = []
    for name, (_, test, file, anchor, _) in MECHANISMS.items():
        source = ROOT / "src" / file
        if not source.exists() or source.read_text().count(anchor) != 1:
            problems.append(f"{name}: {file} no longer has exactly one {anchor!r}")
        if sum(path.read_text().count(test.name) for path in (ROOT / "tests" / test.suite).rglob("*.rs")) != 1:
            problems.append(f"{name}: tests/{test.suite} no longer has exactly one {test.name}")
    return problems


def build(suites: set[str]) -> dict[str, Path]:
    """Returns the product and each suite's program, copied to where no other build replaces them."""
    shutil.rmtree(TREE, ignore_errors=True)
    shutil.copytree(ROOT, TREE, ignore=shutil.ignore_patterns("target", ".git", "node_modules"))
    for name, mechanism in MECHANISMS.items():
        file, off = TREE / "src" / mechanism.file, f'std::env::var("SABOTAGED").is_ok_and(|name| name == "{name}")'
        switch = mechanism.switch.replace("OFF", off).replace("@", mechanism.anchor)
        file.write_text(file.read_text().replace(mechanism.anchor, switch))
    # The odd setting keeps this build apart from the real one in the same target folder.
    cargo = ["cargo", "test", "--config", "profile.dev.package.cacheopsd.codegen-units=255", "--locked", "--no-run"]
    cargo += ["--message-format=json-render-diagnostics", *(f"--test={suite}" for suite in suites)]
    settings = os.environ | {"CARGO_TARGET_DIR": str(TARGET)}
    built = map(json.loads, subprocess.check_output(cargo, cwd=TREE, env=settings, text=True).splitlines())
    return {it["target"]["name"]: Path(shutil.copy(it["executable"], TREE)) for it in built if it.get("executable")}


def run(test: Test, sabotaged: str, programs: dict[str, Path]) -> str:
    settings = {
        "SABOTAGED": sabotaged,
        "CACHEOPSD_FAULTS_ONLY": test.fault,
        "CARGO_BIN_EXE_cacheopsd": str(programs["cacheopsd"]),
    }
    words = [str(programs[test.suite]), test.name]
    return subprocess.run(
        words, cwd=TREE, env=os.environ | settings, capture_output=True, text=True, check=False
    ).stdout


def is_caught(name: str, programs: dict[str, Path]) -> bool:
    promise, test, *_ = MECHANISMS[name]
    output = run(test, name, programs)
    if test.suite == "faults":
        verdict = next((line for line in output.splitlines() if f"promise {promise} is broken" in line), None)
    elif "0 passed; 1 failed" in output:
        output = run(test, "", programs)
        verdict = f"{test.name} fails" if "1 passed; 0 failed" in output else None
    else:
        verdict = None
    print(f"{name}: {(verdict or 'NOT CAUGHT')[:120]}", flush=True)
    if not verdict:
        print(output[-3000:], file=sys.stderr, flush=True)
    return bool(verdict)


def main() -> int:
    if problems := misfits():
        sys.exit("\n".join(problems))
    if sys.argv[1:] == ["--check"]:
        return 0
    names = sys.argv[1:] or list(MECHANISMS)
    programs = build({MECHANISMS[name].test.suite for name in names})
    caught = [is_caught(name, programs) for name in names]
    return 0 if all(caught) else 1


if __name__ == "__main__":
    sys.exit(main())
