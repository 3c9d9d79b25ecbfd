use std::time::Duration;

use cacheopsd::internals::entry::{EntryError, Id, IdRef, Ids, Kind};

use crate::{layout, one_row};

fn parse(extra: &str, key: &str, kinds: &[Kind]) -> Option<String> {
    layout(extra).parse_key(key.as_bytes(), kinds).map(|id| IdRef::from(&id).to_text())
}

#[test]
fn only_the_databases_own_spelling_is_an_id() {
    assert_eq!(parse("", "product:-12", &[Kind::Integer]).unwrap(), "-12");
    for key in [
        "product:hot:1",
        "product:007",
        "product:1:3",
        "product:",
        "product:+1",
        "product:1 ",
        "product:-0",
        "item:1",
    ] {
        assert_eq!(parse("", key, &[Kind::Integer]), None, "{key}");
    }
    let uuid = "0190c3a2-7b1e-7c3d-8e4f-0123456789ab";
    assert!(parse("", &format!("product:{uuid}"), &[Kind::Uuid]).is_some());
    assert!(parse("", &format!("product:{}", uuid.to_uppercase()), &[Kind::Uuid]).is_none());
}

#[test]
fn a_text_id_does_not_swallow_other_families() {
    assert_eq!(parse("", "product:hot:1", &[Kind::Text]), None);
    assert_eq!(parse("colons_in_ids = true", "product:urn:1", &[Kind::Text]).unwrap(), "urn:1");
    assert_eq!(parse("lock = '{key}.lock'", "product:tea.lock", &[Kind::Text]), None);
    assert_eq!(parse("lock = '{key}.lock'", "product:tea", &[Kind::Text]).unwrap(), "tea");
}

#[test]
fn a_composite_key_has_one_reading_or_none() {
    let key = "key = 's:{shop}-{sku}'";
    assert_eq!(parse(key, "s:my-shop-12", &[Kind::Text, Kind::Integer]).unwrap(), r#"["my-shop","12"]"#);
    assert_eq!(parse(key, "s:my-shop-12", &[Kind::Text, Kind::Text]), None);
    let many = format!("{}x", "a-".repeat(50_000));
    assert_eq!(
        parse("key = '{a}-{b}-{c}-{d}'", &many, &[Kind::Text, Kind::Text, Kind::Text, Kind::Integer]),
        None
    );
}

#[test]
fn copies_are_one_entry() {
    for (key, id) in [
        ("product:7:0", true),
        ("product:7:9", true),
        ("product:7:10", false),
        ("product:7:01", false),
        ("product:7", false),
    ] {
        assert_eq!(parse("copies = 10", key, &[Kind::Integer]).as_deref(), id.then_some("7"), "{key}");
    }
    assert_eq!(layout("copies = 10").glob(), b"product:*:*");
}

#[test]
fn markers_and_locks_name_their_parts_in_any_order() {
    let layout = layout("key = 'stock:{shop}:{sku}'\nnull_key = 'null:{key}'\nlock = 'lock:{sku}@{shop}'");
    let id = Id::from_parts(["3", "tea"]);
    assert_eq!(layout.null_key((&id).into()).unwrap(), b"null:stock:3:tea");
    assert_eq!(layout.lock_key((&id).into()).unwrap(), b"lock:tea@3");

    let kinds = [Kind::Integer, Kind::Text];
    assert_eq!(layout.null_glob().unwrap(), b"null:stock:*:*");
    assert_eq!(layout.parse_null_key(b"null:stock:3:tea", &kinds), Some(id));
    assert_eq!(layout.parse_null_key(b"null:stock:03:tea", &kinds), None);
    assert_eq!(layout.parse_null_key(b"null:stock:3:hot:tea", &kinds), None);
}

#[test]
fn a_bad_id_leaves_the_list_whole() {
    let rows = one_row(&[
        ("a", Kind::Binary, Some(b"\x00\xff")),
        ("b", Kind::Integer, Some(b"007")),
        ("c", Kind::Text, None),
    ]);
    let mut ids = Ids::default();
    assert_eq!(ids.push_row(rows.get(0), rows.columns(), 3), Err(EntryError::Null("c".into())));
    assert_eq!(
        ids.push_row(rows.get(0), rows.columns(), 4),
        Err(EntryError::TooFewColumns { needed: 4, found: 3 })
    );
    ids.push_row(rows.get(0), rows.columns(), 2).unwrap();
    assert_eq!(ids.iter().map(|id| id.to_text()).collect::<Vec<_>>(), [r#"["00ff","7"]"#]);
}

#[test]
fn lifetimes_fill_every_second_evenly_and_in_no_order() {
    for seed in 0..10 {
        let mut lifetimes = layout("jitter = '5m'").lifetimes(seed);
        let all: Vec<Duration> = (0..6000).map(|_| lifetimes.next_lifetime()).collect();
        let mut per_second = [0; 601];
        all.iter().for_each(|lifetime| per_second[lifetime.as_secs() as usize - 3300] += 1);
        assert!(per_second[..600].iter().all(|count| (7..=13).contains(count)), "{per_second:?}");
        let hottest = &all[..10];
        assert!(
            hottest.iter().any(|life| life.as_secs() < 3400)
                && hottest.iter().any(|life| life.as_secs() > 3800)
        );
    }
    assert_eq!(layout("jitter = '0s'").lifetimes(1).next_lifetime(), Duration::from_secs(3600));
}
