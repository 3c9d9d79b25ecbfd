use cacheopsd::entry::Stored;

use crate::{bind, hash, product, render, text};

const ENVELOPE: &str = "envelope = { data = 'd', expiry = 'e', unit = 'seconds' }";

fn contradiction(extra: &str, samples: &[Stored]) -> Option<String> {
    bind(extra, &product()).contradiction(samples)
}

fn written_with(extra: &str) -> Stored {
    text(render(extra, &product()))
}

#[test]
fn another_shape_is_refused_with_what_differs() {
    for (extra, sample, why) in [
        ("", hash(&[("id", "1")]), "Redis type hash"),
        ("", Stored::Other("zset".into()), "Redis type zset"),
        ("format = 'hash'", written_with(""), "Redis type string"),
        ("format = 'hash'", hash(&[("id", "1"), ("title", "private")]), "[title]"),
        ("", text(b"\xac\xed\x00\x05sr\x00private"), "JDK"),
        ("", text(b"\x80\x04\x95private"), "pickle"),
        ("", text(b"\x01\x00com.x.Produc\xf4private"), "Kryo"),
        ("", text("a:1:{s:1:\"n\";s:7:\"private\";}"), "PHP"),
        ("format = 'raw'\ncolumn = 'name'", text(b"\xac\xed\x00\x05t"), "JDK"),
        (
            "",
            written_with("field_case = 'camel'"),
            "[updatedAt] where we would write [updated_at]; set field_case = \"camel\"",
        ),
        ("", written_with("constants.'@class' = 'private'"), "[@class]"),
        ("constants.'@class' = 'a.B'", written_with(""), "lack the fields [@class]"),
        ("", written_with("exclude = ['price']"), "lack the fields [price]"),
        ("", written_with(ENVELOPE), "envelope = { data = \"d\", expiry = \"e\", unit = \"seconds\" }"),
        (ENVELOPE, written_with(""), "not envelopes"),
        (ENVELOPE, written_with(&ENVELOPE.replace("seconds", "millis")), "envelope.unit = \"millis\""),
        ("", written_with("wrap_object = '[\"a.B\",$value]'"), "wrap_object"),
    ] {
        let said =
            contradiction(extra, &[Stored::Absent, sample]).unwrap_or_else(|| panic!("accepted: {why}"));
        assert!(said.contains(why) && !said.contains("private") && !said.contains('茶'), "{said}");
    }
    assert!(contradiction("", &[text("Tea"), text("Coffee")]).unwrap().contains("not JSON objects"));
}

#[test]
fn markers_and_omitted_nulls_are_no_contradiction() {
    let spring_null = text(b"\xac\xed\x00\x05sr\x00+org.springframework.cache.support.NullValue");
    assert_eq!(contradiction("", &[]), None);
    assert_eq!(contradiction("", &[written_with("omit_nulls = true"), spring_null]), None);
    assert_eq!(contradiction("null_marker = '{\"none\":1}'", &[text("{\"none\":1}")]), None);
    assert_eq!(contradiction("", &[text("NULL_CACHE"), text("NULL_CACHE")]), None);
    assert_eq!(contradiction("format = 'hash'", &[text("*"), hash(&[("id", "1"), ("name", "x")])]), None);
}

#[test]
fn a_stray_key_is_outvoted_but_a_serializer_is_not() {
    let ours = || written_with("");
    assert_eq!(contradiction("", &[ours(), ours(), hash(&[("a", "b")]), text("x"), text("y")]), None);
    assert!(contradiction("", &[ours(), hash(&[("a", "b")])]).is_some());
    assert!(contradiction("", &[ours(), ours(), text(b"\x80\x04.")]).is_some());
}

#[test]
fn the_row_shows_columns_that_the_application_does_not_keep() {
    let rows = product();
    let stored = text(r#"{"id":1,"name":"茶"}"#);
    let renderer = bind("", &rows);
    assert_eq!(renderer.contradiction(std::slice::from_ref(&stored)), None);
    let said = renderer.contradiction_given([(&stored, Some(rows.get(0)))]).unwrap();
    assert_eq!(said, "they lack the fields [price, active, updated_at], which we would write");
}
