//! Every format against what its real implementation produced. Each set in the file says how it was made.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::redisbloom::Header;
use super::{Bitmap, Encoding, Format, Geometry, Target};

fn vectors(set: &str, list: &str) -> Vec<Value> {
    let all: Value = serde_json::from_str(include_str!("../../tests/bloom/vectors.json")).unwrap();
    let found = all[set][list].as_array().cloned().unwrap_or_else(|| vec![all[set][list].clone()]);
    assert!(found[0].is_object(), "{set}.{list}");
    found
}

fn get<T: DeserializeOwned>(vector: &Value, field: &str) -> T {
    serde_json::from_value(vector[field].clone()).unwrap()
}

fn text<'a>(vector: &'a Value, field: &str) -> &'a str {
    vector[field].as_str().unwrap()
}

fn encoded(vector: &Value, encoding: Encoding) -> Vec<u8> {
    let item = encoding.encode(text(vector, "item").as_bytes(), &mut Vec::new()).unwrap().to_vec();
    assert_eq!(hex::encode(&item), text(vector, "encoded_hex"), "{vector}");
    item
}

fn distinct(mut positions: Vec<u32>) -> Vec<u32> {
    positions.sort_unstable();
    positions.dedup();
    positions
}

/// The target, the expected geometry and the positions that we compute.
fn guava_case(vector: &Value) -> (Target, Geometry, Vec<u32>) {
    let format = if text(vector, "strategy").ends_with("32") { Format::Guava32 } else { Format::Guava };
    let target = Target { capacity: get(vector, "expected_insertions"), error_rate: get(vector, "fpp") };
    let geometry = Geometry { bits: get(vector, "bits"), hashes: get(vector, "hashes") };
    (target, geometry, format.positions(&encoded(vector, get(vector, "funnel")), geometry))
}

#[test]
fn guava_itself() {
    for vector in vectors("guava", "vectors") {
        let (target, geometry, positions) = guava_case(&vector);
        assert_eq!(Format::Guava.size(target), geometry);
        assert_eq!(distinct(positions), get::<Vec<u32>>(&vector, "set_bits"), "{vector}");
    }
}

#[test]
fn helpers_copied_from_guava() {
    for vector in vectors("guava_blog_helper", "vectors") {
        let (target, geometry, positions) = guava_case(&vector);
        assert_eq!(Format::Guava32.size(target), geometry);
        assert_eq!(positions, get::<Vec<u32>>(&vector, "offsets"), "{vector}");
    }
}

#[test]
fn redisson() {
    for vector in vectors("redisson", "vectors") {
        let encoding = match (text(&vector, "codec"), text(&vector, "java_type")) {
            ("StringCodec", _) => Encoding::Utf8,
            (_, "Long") => Encoding::Kryo5Long,
            (_, "Integer") => Encoding::Kryo5Integer,
            _ => Encoding::Kryo5String,
        };
        let geometry = Format::Redisson.size(Target {
            capacity: get(&vector, "expected_insertions"),
            error_rate: get(&vector, "false_probability"),
        });
        assert_eq!(
            geometry,
            Geometry { bits: get(&vector, "size"), hashes: get(&vector, "hash_iterations") }
        );
        let positions = Format::Redisson.positions(&encoded(&vector, encoding), geometry);
        assert_eq!(positions, get::<Vec<u32>>(&vector, "offsets"), "{vector}");
    }
}

#[test]
fn formats_with_fixed_hashes() {
    for (format, set) in [(Format::GoZero, "go_zero"), (Format::FnvCrc32, "fnv_crc32")] {
        for vector in vectors(set, "vectors") {
            let geometry = Geometry { bits: get(&vector, "bits"), hashes: format.fixed_hashes().unwrap() };
            let positions = format.positions(text(&vector, "item").as_bytes(), geometry);
            assert_eq!(positions, get::<Vec<u32>>(&vector, "offsets"), "{vector}");
        }
    }
}

#[test]
fn redisbloom_headers_and_bits() {
    for case in vectors("redisbloom", "cases") {
        let target = Target { capacity: get(&case, "capacity"), error_rate: get(&case, "error_rate") };
        let mut header = Header::new(target, !get::<bool>(&case, "nonscaling"));
        header.expansion = get(&case, "expansion");
        let geometry = header.links[0].geometry;
        assert_eq!(geometry, Geometry { bits: get(&case, "bits"), hashes: get(&case, "hashes") });
        assert_eq!(hex::encode(header.to_bytes()), text(&case, "header_empty_hex"));

        let mut bitmap = Bitmap::new(Format::RedisBloom, geometry);
        for vector in get::<Vec<Value>>(&case, "items") {
            let item = text(&vector, "item").as_bytes();
            let positions = distinct(Format::RedisBloom.positions(item, geometry));
            assert_eq!(positions, get::<Vec<u32>>(&vector, "set_bits"), "{vector}");
            bitmap.inserter().insert(item);
            header.links[0].items += 1;
        }
        assert_eq!(hex::encode(header.to_bytes()), text(&case, "header_after_all_items_hex"));
        if let Some(data) = case["data_after_all_items_hex"].as_str() {
            assert_eq!(hex::encode(bitmap.as_bytes()), data);
        }
    }
}

#[test]
fn a_grown_redisbloom_chain_is_read() {
    let chain = &vectors("redisbloom", "grown_chain")[0];
    let dump = get::<Vec<Value>>(chain, "scandump");
    let mut chunks = dump.iter().map(|chunk| hex::decode(text(chunk, "data_hex")).unwrap());
    let header = Header::parse(&chunks.next().unwrap()).unwrap();
    assert_eq!(
        header.links.iter().map(|link| (link.capacity, link.items)).collect::<Vec<_>>(),
        [(4, 4), (8, 7)]
    );

    let links = header.links.iter().zip(chunks);
    let links: Vec<_> =
        links.map(|(link, bytes)| Bitmap::from_bytes(Format::RedisBloom, link.geometry, bytes)).collect();
    for item in get::<Vec<String>>(chain, "items_in_order") {
        assert!(links.iter().any(|link| link.contains(item.as_bytes())), "{item}");
    }
}
