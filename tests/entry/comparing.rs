use cacheopsd::entry::{Difference, Kind, Stored};

use crate::{bind, hash, one_row, product, render, text};

const ENVELOPE: &str = "envelope = { data = 'd', expiry = 'e', unit = 'seconds' }";

fn differences(extra: &str, stored: &Stored) -> Vec<Difference> {
    let rows = product();
    bind(extra, &rows).differences(rows.get(0), stored)
}

fn edited(from: &str, to: &str) -> Stored {
    let value = render("", &product());
    assert!(value.contains(from));
    text(value.replace(from, to))
}

fn fields(differences: &[Difference]) -> Vec<&str> {
    differences.iter().map(|difference| difference.field.as_str()).collect()
}

#[test]
fn spelling_is_no_difference() {
    let theirs = r#"{ "updated_at": "2024-01-02T03:04:05.000+00:00", "price": 1.99e1, "id": 1.0,
                      "note": null, "active": true, "n\u0061me": "\u8336" }"#;
    assert_eq!(differences("", &text(theirs)), []);
    assert_eq!(differences(ENVELOPE, &text(format!(r#"{{"e": 5, "d": {theirs}}}"#))), []);
    let stored = hash(&[
        ("id", "1"),
        ("name", "茶"),
        ("price", "19.9"),
        ("active", "true"),
        ("updated_at", "2024-01-02T03:04:05.0Z"),
    ]);
    assert_eq!(differences("format = 'hash'", &stored), []);
}

#[test]
fn a_changed_value_is_a_difference_that_no_setting_explains() {
    for (from, to, field) in [
        ("19.90", "19.900000000000000001", "price"),
        ("19.90", "\"18.00\"", "price"),
        ("true", "false", "active"),
        ("null", "\"\"", "note"),
        ("03:04:05", "04:04:05", "updated_at"),
        ("\"name\":\"茶\",", "", "name"),
        ("\"id\"", "\"extra\":1,\"id\"", "extra"),
    ] {
        let found = differences("", &edited(from, to));
        assert_eq!((fields(&found), &found[0].setting), (vec![field], &None), "{to}");
    }
}

#[test]
fn text_that_looks_like_a_number_is_compared_as_text() {
    let rows = one_row(&[("id", Kind::Integer, Some(b"1")), ("version", Kind::Text, Some(b"1.10"))]);
    for (extra, stored) in [
        ("", text(r#"{"id":1,"version":"1.1"}"#)),
        ("format = 'hash'", hash(&[("id", "1"), ("version", "1.1")])),
        ("format = 'raw'\ncolumn = 'version'", text("1.1")),
    ] {
        let found = bind(extra, &rows).differences(rows.get(0), &stored);
        assert_eq!((found.len(), &found[0].setting), (1, &None), "{extra}");
    }
}

/// Renders with `theirs`, and checks that following the hints from the defaults ends in a match.
#[test]
fn following_the_hints_makes_the_rendering_match() {
    for theirs in [
        "decimals = 'string'",
        "booleans = 'number'",
        "omit_nulls = true",
        "field_case = 'camel'",
        "field_case = 'pascal'\ndecimals = 'string'",
        "rename.name = 'title'",
        "types.id = 'string'",
        "time_format = 'python'",
        "time_format = 'array'",
        "time_zone = '+08:00'",
        "time_format = 'millis'\ntime_zone = 'Asia/Shanghai'\nfield_case = 'camel'",
        "wrap.price = '[\"java.math.BigDecimal\",$value]'",
        "wrap.name = '{\"String\":$value,\"Valid\":true}'\nif_null.note = '{\"String\":\"\",\"Valid\":false}'",
        "wrap_object = '[\"com.x.Product\",$value]'",
        "envelope = { data = 'data', expiry = 'expireTime', unit = 'millis' }",
    ] {
        let stored = text(render(theirs, &product()));
        let found = differences("", &stored);
        assert!(!found.is_empty(), "{theirs}");
        let mut advice = toml::Table::new();
        for difference in &found {
            let setting = difference.setting.as_ref().unwrap_or_else(|| panic!("{theirs}: {difference}"));
            let mut parsed: toml::Table = format!("all = {{ {setting} }}").parse().unwrap();
            advice.extend(parsed.remove("all").unwrap().try_into::<toml::Table>().unwrap());
        }
        assert_eq!(differences(&advice.to_string(), &stored), [], "{theirs} gave {found:?}");
    }
}

#[test]
fn what_has_no_fields_differs_as_a_whole() {
    for stored in [
        text("NULL_CACHE"),
        text(b"\xac\xed"),
        text("[1]"),
        Stored::Absent,
        Stored::Other("list".into()),
        hash(&[("id", "1")]),
    ] {
        assert_eq!(fields(&differences("", &stored)), [Difference::WHOLE_ENTRY]);
    }
    assert_eq!(fields(&differences(ENVELOPE, &text(render("", &product())))), [Difference::WHOLE_ENTRY]);
}

#[test]
fn json_built_by_sql_is_compared_field_by_field() {
    let rows = one_row(&[
        ("id", Kind::Integer, Some(b"1")),
        ("body", Kind::Text, Some(br#"{"a": {"x": 1, "y": [2]}, "b": 2}"#)),
    ]);
    let renderer = bind("format = 'raw'\ncolumn = 'body'", &rows);
    let found = renderer.differences(rows.get(0), &text(r#"{"b":3,"a":{"y":[2.0],"x":1}}"#));
    assert_eq!(fields(&found), ["b"]);
}

#[test]
fn values_are_kept_but_never_shown() {
    let stored = edited("茶", "private");
    let found = differences("", &stored);
    assert_eq!(found[0].found.as_deref(), Some(&b"\"private\""[..]));
    assert_eq!(format!("{found:?} {} {stored:?}", found[0]), "[name] name Text(101 bytes)");
}
