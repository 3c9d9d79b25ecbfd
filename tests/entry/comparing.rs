use cacheopsd::internals::entry::{Difference, Id, IdRef, Kind, Stored};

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
        ("03:04:05", "04:04:06", "updated_at"),
        ("\"name\":\"茶\",", "", "name"),
        ("\"id\"", "\"extra\":1,\"id\"", "extra"),
    ] {
        let found = differences("", &edited(from, to));
        assert_eq!((fields(&found), &found[0].setting), (vec![field], &None), "{to}");
    }
}

#[test]
fn one_time_that_is_off_by_an_hour_may_just_be_stale() {
    let found = differences("", &edited("03:04:05", "04:04:05"));
    assert_eq!((found[0].shift, found[0].is_of_rendering()), (Some(3600), false));
}

#[test]
fn what_drivers_make_of_a_column_has_a_setting_that_is_named() {
    let nested = r#"{"unit_price": 1.50, "at": "2024-01-02T03:04:05.678901", "n": [7, true]}"#;
    for (given, kind, cell, theirs, setting) in [
        (
            "",
            Kind::Instant,
            "2024-01-02 03:04:05.691267+00",
            r#""2024-01-02T03:04:05.691Z""#,
            r#"time_format = "javascript""#,
        ),
        ("", Kind::Float, "1.1", "1.100000023841858", r#"types.v = "float32""#),
        ("", Kind::Text, "09:05:00.5", r#""09:05:00.500000""#, "scales.v = 6"),
        ("", Kind::Text, "09:05:00", r#""9:05:00""#, r#"types.v = "timedelta""#),
        ("", Kind::Text, "-01:00:00.5", r#""-1 day, 22:59:59.500000""#, r#"types.v = "timedelta""#),
        ("", Kind::Text, "茶", r#""茶  ""#, "widths.v = 3"),
        (
            "decimals = 'string'\ntime_format = 'javascript'\nfield_case = 'camel'",
            Kind::Json,
            nested,
            r#"{"unitPrice":"1.50","at":"2024-01-02T03:04:05.678Z","n":[7,true]}"#,
            r#"types.v = "nested""#,
        ),
    ] {
        let rows = one_row(&[("id", Kind::Integer, Some(b"1")), ("v", kind.clone(), Some(cell.as_bytes()))]);
        let found = bind(given, &rows).differences(rows.get(0), &text(format!(r#"{{"id":1,"v":{theirs}}}"#)));
        assert_eq!(found[0].setting.as_deref(), Some(setting));
        assert_eq!(crate::json_of(&format!("{given}\n{setting}"), kind, cell), theirs);
    }
}

#[test]
fn keyv_reads_back_leading_colons_and_bytes() {
    let json = |kind, cell| crate::json_of("escape = 'keyv'", kind, cell);
    assert_eq!(json(Kind::Text, ":-)"), r#""::-)""#);
    assert_eq!(json(Kind::Json, r#"{":a" : [":b", "c:"]}"#), r#"{":a":["::b","c:"]}"#);
    assert_eq!(json(Kind::Binary, "ab"), r#"":base64:YWI=""#);
}

#[test]
fn binary_ids_can_have_dashes_in_keys_and_markers_can_be_binary() {
    let layout = crate::layout("uuid_keys = true\nlock = 'lock:{id}'\nnull_marker_hex = 'aced00'");
    let (id, dashed) = (Id::from("0123456789abcdef0123456789abcdef"), "01234567-89ab-cdef-0123-456789abcdef");
    let key = layout.key(IdRef::from(&id), 0);
    assert_eq!(key, format!("product:{dashed}").as_bytes());
    assert_eq!(layout.lock_key(IdRef::from(&id)).unwrap(), format!("lock:{dashed}").as_bytes());
    assert_eq!(layout.parse_key(&key, &[Kind::Binary]), Some(id));
    assert!(layout.is_null_marker(b"\xac\xed\0"));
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
        "time_format = 'javascript'\ndatabase_time_zone = 'Europe/Berlin'",
        "time_format = 'millis'\ntime_zone = '-05:00'\nwrap.updated_at = '[\"java.util.Date\",$value]'",
        "widths.name = 8",
        "wrap_object = '{\"value\":$value}'",
        "wrap_object = '{\"value\":$value,\"expires\":null}'",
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
