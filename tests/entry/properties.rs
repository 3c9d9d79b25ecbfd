use cacheopsd::internals::entry::{Id, Ids, Kind, Shape};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use serde_json::Value;

use crate::{bind, json_of, layout, one_row, text};

const STYLES: &[&str] = &["", "escape = 'ascii'\nspaced = true", "escape = 'html'"];

fn any_text() -> impl Strategy<Value = String> {
    vec(any::<char>(), 0..40).prop_map(String::from_iter)
}

fn any_json() -> impl Strategy<Value = Value> {
    let leaf =
        prop_oneof![Just(Value::Null), any::<i64>().prop_map(Value::from), any_text().prop_map(Value::from)];
    leaf.prop_recursive(3, 16, 4, |inner| {
        prop_oneof![
            vec(inner.clone(), 0..4).prop_map(Value::from),
            vec((any_text(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

fn any_kind() -> impl Strategy<Value = Kind> {
    use Kind::*;
    let plain = [Integer, Decimal, Float, Boolean, Text, Uuid, Json, Binary, Date, LocalTime, Instant];
    select([plain.to_vec(), plain.map(|kind| Array(Box::new(kind))).to_vec()].concat())
}

/// Text that is often nearly a number, a time, an array or JSON.
fn near_miss() -> impl Strategy<Value = String> {
    prop_oneof![
        "[-+0-9.eE]{0,8}",
        "[0-9]{4}-[01][0-9]-[0-3][0-9]([ T][0-2][0-9]:[0-6][0-9](:[0-6][0-9](\\.[0-9]{0,11})?)?)?(Z|[-+][0-9:]{0,8})?",
        r#"\{[\{\}\[\],:"\\ 1aé]{0,10}\}"#,
        any_text(),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn whatever_we_render_is_json_of_our_own_shape(
        kind in any_kind(),
        cell in prop_oneof![near_miss(), any_json().prop_map(|json| json.to_string()), "-?[0-9]{2,6}:[0-9]{2}:[0-9]{2}(\\.[0-9]{1,9})?"],
        setting in select(&[
            "", "escape = 'keyv'", "widths.v = 9", "scales.v = 3", "types.v = 'timedelta'", "types.v = 'float32'",
            "types.v = 'nested'\ndecimals = 'string'\ntime_format = 'millis'",
            "time_format = 'javascript'\ndatabase_time_zone = 'Europe/Berlin'",
        ][..]),
    ) {
        let rows = one_row(&[("id", Kind::Integer, Some(b"1")), ("v", kind, Some(cell.as_bytes()))]);
        let value = crate::render(setting, &rows);
        prop_assert!(serde_json::from_str::<&serde_json::value::RawValue>(&value).is_ok(), "{value}");
        let shape = bind(setting, &rows).shape_of(&[(&text(value), Some(rows.get(0)))]);
        prop_assert!(matches!(shape, Shape::Same(_)), "{shape:?}");
    }

    #[test]
    fn any_text_survives_escaping(text in any_text(), style in select(STYLES)) {
        let json = json_of(style, Kind::Text, &text);
        prop_assert!(!style.contains("ascii") || json.is_ascii());
        prop_assert_eq!(serde_json::from_str::<String>(&json)?, text);
    }

    #[test]
    fn a_document_loses_only_its_spacing(document in any_json()) {
        prop_assert_eq!(json_of("", Kind::Json, format!("{document:#}")), document.to_string());
    }

    #[test]
    fn any_float_reads_back_the_same(number in proptest::num::f64::NORMAL) {
        let json = json_of("", Kind::Float, format!("{number:e}"));
        prop_assert_eq!(json.parse::<f64>()?, number);
        prop_assert_eq!(json, json_of("", Kind::Float, number.to_string()));
    }

    #[test]
    fn any_instant_keeps_its_meaning_in_any_zone(
        micros in -9_000_000_000_000_000i64..200_000_000_000_000_000,
        zone in select(&["UTC", "-03:30", "Europe/Amsterdam", "Australia/Lord_Howe"]),
    ) {
        let instant = jiff::Timestamp::from_microsecond(micros)?;
        let json = json_of(&format!("time_zone = '{zone}'"), Kind::Instant, instant.to_string());
        prop_assert_eq!(json.trim_matches('"').parse::<jiff::Timestamp>()?, instant);
    }

    #[test]
    fn any_cell_gives_valid_json_that_matches_only_its_row(
        kind in any_kind(), cell in near_miss(), other in near_miss(), style in select(STYLES),
    ) {
        let rows = one_row(&[("id", Kind::Integer, Some(b"1")), ("v", kind, Some(cell.as_bytes()))]);
        let mut value = Vec::new();
        bind(style, &rows).write_text(rows.get(0), 0, &mut value)?;
        serde_json::from_slice::<&serde_json::value::RawValue>(&value)?;
        let plain = bind("", &rows);
        prop_assert_eq!(plain.differences(rows.get(0), &text(&value)), []);
        let foreign = serde_json::json!({ "id": 2, "v": other }).to_string();
        prop_assert_eq!(&plain.differences(rows.get(0), &text(foreign))[0].field, "id");
    }

    #[test]
    fn ids_survive_their_text_and_their_stored_form(all in vec(vec(any_text(), 1..4), 0..8)) {
        let mut ids = Ids::default();
        all.iter().for_each(|parts| ids.push_parts(parts));
        let restored: Ids = serde_json::from_str(&serde_json::to_string(&ids)?)?;
        prop_assert_eq!(restored.len(), all.len());
        for (id, parts) in restored.iter().zip(&all) {
            prop_assert_eq!(Id::parse(&id.to_text(), parts.len()), Some(Id::from_parts(parts)));
        }
    }

    #[test]
    fn sorting_ids_respells_and_loses_none(texts in prop_oneof![vec("[0-9]{1,21}", 0..6), vec("[-+01a]{0,3}", 0..6)]) {
        let mut ids = Ids::default();
        texts.iter().for_each(|text| ids.push_parts([text]));
        let (mut texts, mut sorted): (_, Vec<String>) = (texts, ids.sorted().iter().map(|id| id.to_text()).collect());
        texts.sort();
        sorted.sort();
        prop_assert_eq!(sorted, texts);
    }

    #[test]
    fn a_damaged_envelope_has_an_expiry_only_if_it_is_json(at in 0..36usize, junk in r#"[-{}\[\]",:eE.9T]{0,3}"#) {
        let settings = "key = 'p:{id}'\nquery = ''\nttl = '1h'\nenvelope = { data = 'd', expiry = 'e', unit = 'millis' }";
        let layout = cacheopsd::internals::entry::Layout::new(&toml::from_str(settings).unwrap()).unwrap();
        let mut text = r#"{"d":{"a":[1,"x"]},"e":1700000000000}"#.to_owned();
        text.replace_range(at..at + 1, &junk);
        let is_json = serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok();
        prop_assert!(layout.expiry_of(text.as_bytes()).is_none_or(|expiry| is_json && expiry >= 0));
    }

    #[test]
    fn an_envelope_gives_back_its_data_and_expiry(
        data in any_json(),
        expiry in 1_000_000_000_000i64..4_000_000_000_000,
        (unit, step) in select(&[("'seconds'", 1000), ("'seconds', fractional = true", 1), ("'millis'", 1), ("'iso'", 1)]),
    ) {
        let layout = layout(&format!("envelope = {{ data = 'd\"', expiry = 'e', unit = {unit} }}\ntime_zone = 'Asia/Kolkata'"));
        let data = data.to_string();
        let value = layout.seal(data.as_bytes(), expiry).unwrap();
        prop_assert_eq!(layout.open_envelope(&value), Some((data.as_bytes(), (expiry + step - 1) / step * step)));
    }
}
