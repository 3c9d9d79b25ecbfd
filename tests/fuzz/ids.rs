//! Files of ids, and the stored form of a remembered ranking.

use std::time::Duration;

use cacheopsd::internals::entry::{Ids, Kind};
use cacheopsd::internals::ids::{IdsFile, Learner, Ranker, Source};
use cacheopsd::internals::state::{Folder, State};
use cacheopsd::internals::store::{Purpose, RedisSettings, Store};
use futures_util::TryStreamExt;
use tokio::runtime::Runtime;

use crate::support::Redis;
use crate::{fuzz, layout};

fn store(redis: &Redis) -> Store {
    Store::new(&RedisSettings::from_url(&redis.url()), ".".as_ref(), Purpose::Application).unwrap()
}

#[test]
fn any_file_gives_ids_of_the_caches_kind_or_one_short_line() {
    let (redis, runtime) = (Redis::start(), Runtime::new().unwrap());
    let (store, one, pair) = (store(&redis), layout(""), layout("key = 'p:{shop}:{id}'"));
    let seeds = [
        &b"\xef\xbb\xbfid\r\n1,\r\n\r\n\"2.0\";\r-3"[..],
        b"\xff\xfe1\0\n\x002\0",
        b"name\n'O''Hara',\n'Li'",
        b"[\"a\", 5.0],\n[7,\"8\"]",
        b"0B6E1C1E-8F0A-4C3B-9D57-5A1F2E3D4C5B\n",
    ];
    let words =
        ["\n", "\r", "\"", "'", ",", ";", "[", "]", ".0", "\u{feff}", "é", " ", "\x1b", "9", "-", "\\u"];
    let caches = [
        (&one, &[Kind::Integer][..]),
        (&one, &[Kind::Text]),
        (&one, &[Kind::Uuid]),
        (&one, &[]),
        (&pair, &[Kind::Text, Kind::Integer]),
    ];
    fuzz(&seeds, &words, |bytes| {
        let Ok(file) = IdsFile::decode(bytes.to_vec()) else { return };
        let source = Source::File(file.into());
        for (layout, kinds) in caches {
            let read = async { source.blocks(&store, layout, kinds).await?.try_collect::<Vec<_>>().await };
            match runtime.block_on(read) {
                Err(error) => {
                    assert!(error.to_string().len() < 600 && !error.to_string().contains(char::is_control))
                }
                Ok(blocks) => blocks.iter().flat_map(|block| block.ids.iter()).for_each(|id| {
                    assert_eq!(id.parts().count(), layout.arity());
                    let last = str::from_utf8(id.parts().last().unwrap()).unwrap();
                    let is_a_number = last.trim_start_matches('-').bytes().all(|byte| byte.is_ascii_digit());
                    assert!(is_a_number || kinds.last() != Some(&Kind::Integer), "{id}");
                }),
            }
        }
    });
}

#[test]
fn a_ranking_comes_back_in_order_and_a_damaged_one_can_be_learned_from() {
    let (redis, runtime, root) = (Redis::start(), Runtime::new().unwrap(), tempfile::tempdir().unwrap());
    let (store, layout) = (store(&redis), layout("key = 'p:{shop}:{id}'"));
    let state = State::new(Folder::new(root.path(), &store), &store);
    let ranker = Ranker::Traffic { cache: "product".into(), wanted: 5 };
    let Source::Remembered(remembered) = ranker.source(&state, "warmup", &layout) else { unreachable!() };
    let hottest = || -> Ids { runtime.block_on(ranker.hottest(&state, "warmup", &layout, usize::MAX)) };

    let (mut learner, ids) = (Learner::new(5, 100.0), [r#"["a","1"]"#, r#"["茶","2"]"#, r#"["","\n"]"#]);
    ids.iter().zip([90.0, 9.0, 9.0]).for_each(|(id, score)| learner.restore(id, score));
    remembered.keep(&learner);
    assert_eq!(hottest().iter().map(|id| id.to_text()).collect::<Vec<_>>(), ids);

    let file = std::fs::read_dir(state.folder().path()).unwrap().next().unwrap().unwrap().path();
    let words =
        ["\n", "-", "9", "999", "e308", "[32767,65535],", "[-32768,0],", "/w==", "/v7+", "null", "\""];
    fuzz(&[std::fs::read(&file).unwrap()], &words, |bytes| {
        std::fs::write(&file, bytes).unwrap();
        let recalled = hottest();
        assert!(recalled.len() <= 5 && recalled.iter().all(|id| id.parts().count() == 2), "{recalled:?}");
        let (mut learner, _) = runtime.block_on(remembered.resume());
        learner.note_hit(ids[0], 1.0);
        learner.end_round(Duration::from_secs(1));
        assert!(learner.hottest().len() > 0 && learner.hottest().all(|(_, score)| score.is_finite()));
    });
}
