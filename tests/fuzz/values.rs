//! Telling what an entry holds. Anyone who can reach the application may have chosen its bytes.

use cacheopsd::internals::entry::{
    Column, Kind, Outline, Renderer, Rows, Shape, Stored, marker_setting, serializer,
};

use crate::{fuzz, layout, must_end};

const SETTINGS: [&str; 6] = [
    "null_marker = 'NULL'",
    "envelope = { data = 'value', expiry = 'expires', unit = 'millis' }\ntime_format = 'javascript'",
    "wrap_object = '[\"com.x.P\",$value]'\nwrap = { price = '[\"BigDecimal\",$value]' }\ntime_format = 'array'",
    "time_format = 'millis'\ntime_zone = 'Asia/Shanghai'\ntypes = { extra = 'nested' }",
    "format = 'hash'\ntime_format = 'seconds'",
    "format = 'raw'\ncolumn = 'at'",
];
const WORDS: [&str; 24] = [
    "{",
    "}",
    "[",
    "]",
    "\"",
    "\\",
    "\\u",
    "\\ud800",
    ",",
    ":",
    "null",
    "-",
    ".",
    "0",
    "9",
    "e999",
    "e-999999999999",
    "99999999999999999999",
    "T",
    "Z",
    "+99:99",
    "é",
    " ",
    "{\"a\":",
];

fn product() -> Rows {
    let cells = [
        ("id", Kind::Integer, "1"),
        ("name", Kind::Text, "canary"),
        ("price", Kind::Decimal, "19.90"),
        ("weight", Kind::Float, "1.1"),
        ("active", Kind::Boolean, "t"),
        ("day", Kind::Date, "2024-01-02"),
        ("at", Kind::LocalTime, "2024-01-02 03:04:05.678"),
        ("seen", Kind::Instant, "2024-01-02 03:04:05+00"),
        ("extra", Kind::Json, r#"{"a":[1.5,{"b":"2024-01-02T03:04:05"}]}"#),
        ("tags", Kind::Array(Kind::Text.into()), r#"{a,NULL,"b c"}"#),
    ];
    let columns = cells.iter().map(|(name, kind, _)| Column { name: name.to_string(), kind: kind.clone() });
    let mut rows = Rows::new(columns.collect());
    cells.iter().for_each(|(.., cell)| rows.push_cell(Some(cell.as_bytes())));
    rows
}

fn renderers(rows: &Rows) -> [Renderer; 6] {
    SETTINGS.map(|settings| layout(settings).bind(rows.columns()).unwrap())
}

fn examine(renderer: &Renderer, rows: &Rows, value: &[u8]) {
    let lines = value.split(|&byte| byte == b'\n').map(|line| line.splitn(2, |&byte| byte == b'='));
    let fields = lines.filter_map(|mut line| Some((line.next()?.to_vec(), line.next()?.to_vec())));
    let stored =
        if renderer.layout().is_hash() { Stored::Hash(fields.collect()) } else { Stored::Text(value.into()) };
    drop((
        serializer(value),
        marker_setting(value),
        renderer.holds_null(value),
        renderer.layout().expiry_of(value),
    ));
    renderer.differences(rows.get(0), &stored);
    let samples = [(&stored, Some(rows.get(0))); 3];
    renderer.fields_of_other_shape(&samples);
    match renderer.shape_of(&samples) {
        Shape::Other(why) => assert!(why.len() < 4000 && !why.contains(char::is_control), "{why}"),
        Shape::Same(outline) => {
            let kept = serde_json::to_string(&outline).unwrap();
            assert_eq!(serde_json::from_str::<Outline>(&kept).unwrap(), outline);
        }
        Shape::Unknown => {}
    }
}

#[test]
fn any_value_gets_a_verdict_that_can_be_shown_and_kept() {
    let rows = product();
    let renderers = renderers(&rows);
    let rendered = renderers.iter().map(|renderer| match renderer.entry(rows.get(0)).unwrap() {
        Stored::Text(text) => text,
        Stored::Hash(fields) => {
            fields.iter().flat_map(|(name, text)| [name, &b"="[..], text, b"\n"].concat()).collect()
        }
        _ => unreachable!(),
    });
    let foreign =
        [&b"\x80\x05\x95K."[..], b"\xac\xed\0\x05support.NullValue", b"a:1:{i:0;N;}", b"\"{\\\"id\\\":1}\""];
    let seeds: Vec<Vec<u8>> = rendered.chain(foreign.map(Vec::from)).collect();
    fuzz(&seeds, &WORDS, |value| renderers.iter().for_each(|renderer| examine(renderer, &rows, value)));
}

#[test]
fn deep_wide_and_long_values_get_one_too() {
    let members: String = (0..20_000).map(|n| format!("\"m{n}\":{n},")).collect();
    for (what, extra) in [
        ("deep arrays", "[".repeat(50_000) + &"]".repeat(50_000)),
        ("deep objects", "{\"a\":".repeat(20_000) + "1" + &"}".repeat(20_000)),
        ("many members", format!("{{{members}\"a\":1}}")),
        ("many fields", format!("1,{members}\"a\":1")),
        ("a long number", "9".repeat(100_000) + "e999999999"),
    ] {
        must_end(what, move || {
            let rows = product();
            let renderer = &renderers(&rows)[0];
            let Some(Stored::Text(ours)) = renderer.entry(rows.get(0)) else { unreachable!() };
            let ours = String::from_utf8(ours).unwrap();
            let (before, after) = (ours.find("{\"a\"").unwrap(), ours.find(",\"tags\"").unwrap());
            examine(renderer, &rows, [&ours[..before], &extra, &ours[after..]].concat().as_bytes());
        });
    }
}
