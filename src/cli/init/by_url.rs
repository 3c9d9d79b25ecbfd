//! Setting up a cache that the application fills: which family a URL is for, and how long its entries live.

use std::path::Path;

use toml::Table;

use super::error::InitError;
use super::families::{self, Family, Keys, USUAL_TTL, lifetime_of, literal, longest_ttl};
use super::subject::singular;
use crate::cache::{Application, Gates};
use crate::duration::Period;
use crate::entry::{CacheSettings, Column, Kind, Layout, Template};
use crate::store::Store;

const FAMILIES_NAMED: usize = 10;

pub struct UrlCache {
    /// What its entries are, such as `product`.
    pub noun: String,
    pub key: Template,
    pub settings: Table,
    pub remarks: Vec<String>,
    pub ttl: Period,
}

impl UrlCache {
    /// Sends no request to the application. `known` are the caches that are configured already.
    pub async fn find(
        store: &Store,
        url: &str,
        key: Option<&str>,
        known: &[&Layout],
    ) -> Result<Self, InitError> {
        let names = Template::perhaps_fixed(url.trim())
            .map_err(|_| refuse("--fill-url", "a placeholder is a name in braces, such as {id}"))?
            .names()
            .to_vec();
        checked(&names.iter().fold("any".to_owned(), |key, name| format!("{key}:{{{name}}}")), url)?;
        let noun = noun_of(url);
        let mut keys = families::sample_keys(store, Some(&noun)).await?;
        let key = key.map_or_else(|| choose_key(&keys, &names, &noun), |key| Ok(key.to_owned()))?;
        if known.iter().any(|layout| layout.settings().key.to_string() == key) {
            return Err(InitError::Refused(format!("the configuration has the cache of {key} already")));
        }

        let (settings, layout) = checked(&key, url)?;
        keys.retain(|key| layout.parse_key(key, &[]).is_some());
        let ttl = longest_ttl(store, &keys).await?.map(lifetime_of);
        let remark = match (keys.len(), ttl) {
            (0, _) => format!(
                "No key like {key} was found. `run warmup --ids FILE` shows whether the URL fills it."
            ),
            (found, Some(ttl)) => format!("{found} sampled entries under {key} live for up to {ttl}."),
            (found, None) => format!("{found} sampled entries under {key} have no lifetime."),
        };
        let (key, ttl) = (layout.settings().key.clone(), ttl.unwrap_or(USUAL_TTL));
        Ok(Self { noun, key, settings, remarks: vec![remark], ttl })
    }
}

fn refuse(flag: &str, why: &str) -> InitError {
    InitError::Refused(format!("{flag}: {why}"))
}

/// The cache's table, if the configuration would take it.
fn checked(key: &str, url: &str) -> Result<(Table, Layout), InitError> {
    let settings = Table::from_iter([("key".into(), key.into()), ("fill_url".into(), url.trim().into())]);
    let parsed: CacheSettings =
        settings.clone().try_into().map_err(|error: toml::de::Error| refuse("--key", error.message()))?;
    let layout = Layout::new(&parsed).map_err(|problems| refuse("--key", &problems[0].message))?;
    Application::new(&parsed, Path::new(""), &Gates::default())
        .map_err(|problems| refuse("--fill-url", &problems[0].message))?;
    Ok((settings, layout))
}

/// The last word of the path before any placeholder: `product` for `/api/v2/products/{id}?full=1`.
fn noun_of(url: &str) -> String {
    let path = url.splitn(4, '/').nth(3).unwrap_or_default().split(['{', '?']).next().unwrap_or_default();
    let word = path.rsplit(|letter: char| !letter.is_ascii_alphabetic()).find(|word| word.len() > 2);
    word.map_or("page".to_owned(), |word| singular(&word.to_lowercase()))
}

/// Each way of reading these keys as ids with these names: the likeliest first, and without those that only
/// read a likelier one's keys in another way.
fn readings(keys: &Keys, names: &[String], noun: &str) -> Vec<Family> {
    let by_kind = |kind: Kind| {
        let id: Vec<Column> =
            names.iter().map(|name| Column { name: name.clone(), kind: kind.clone() }).collect();
        families::group(keys, &id, noun)
    };
    // Text comes first, so that all of `sku-7` is the id of `product:sku-7`.
    let mut all: Vec<Family> = [Kind::Text, Kind::Integer].into_iter().flat_map(by_kind).collect();
    let parse = |family: &Family| family.template.parse::<Template>().ok();
    all.retain(|family| {
        family.copies.is_none() && parse(family).is_some_and(|key| !key.is_one_placeholder())
    });
    // Of one key, such as `:1:product:7`, the last number is the id.
    all.sort_by_key(|family| {
        let before_id = &family.template[..family.template.rfind('{').unwrap_or(0)];
        std::cmp::Reverse((family.is_named, family.keys.len(), before_id.matches(':').count()))
    });
    let mut kept: Vec<Family> = Vec::new();
    for family in all {
        let reads_them = |key: Template| {
            family.keys.iter().any(|own| {
                key.parse(own.as_bytes(), &[]).is_some_and(|id| !id.as_ref().as_bytes().contains(&b':'))
            })
        };
        if !kept.iter().filter_map(parse).any(reads_them) {
            kept.push(family);
        }
    }
    kept
}

/// The one family that has the URL's noun in its keys, or else the only one.
fn choose_key(keys: &Keys, names: &[String], noun: &str) -> Result<String, InitError> {
    if names.is_empty() {
        return Err(InitError::Refused(
            "--fill-url has no placeholder: write {id} where the id goes, or give the one key that it fills with --key".into(),
        ));
    }
    let mut found = readings(keys, names, noun);
    let is_any_named = found.iter().any(|family| family.is_named);
    found.retain(|family| family.keys.len() > 1 && family.is_named == is_any_named);
    match &found[..] {
        [only] => Ok(only.template.clone()),
        [] => Err(InitError::Refused(format!(
            "Redis has no family of keys that could be the URL's; let the application cache \
             some, or give their pattern, as in --key '{noun}:{{{}}}'",
            names.join("}:{")
        ))),
        several => {
            let flags = several
                .iter()
                .take(FAMILIES_NAMED)
                .map(|family| format!("\n  --key {}", quoted(&family.template)));
            Err(InitError::Refused(format!(
                "the URL could fill any of these; add one:{}",
                flags.collect::<String>()
            )))
        }
    }
}

/// The flags that set up the family of these keys, with a stand-in for its URL.
pub fn flags_for(examples: &[Vec<u8>], has_ids: bool, path: &str) -> Option<String> {
    if let ([only], false) = (examples, has_ids) {
        let key = literal(str::from_utf8(only).ok()?);
        return Some(format!("--key {} --fill-url http://HOST/PATH", quoted(&key)));
    }
    let keys: Keys = examples.iter().cloned().collect();
    [&["id"][..], &["parent", "id"]].into_iter().find_map(|names| {
        let names: Vec<String> = names.iter().map(|name| name.to_string()).collect();
        let noun = singular(path);
        let family =
            readings(&keys, &names, &noun).into_iter().find(|family| family.keys.len() == keys.len())?;
        Some(format!(
            "--key {} --fill-url 'http://HOST/{path}/{{{}}}'",
            quoted(&family.template),
            names.join("}/{")
        ))
    })
}

/// For a shell, whatever a stranger has put into a key.
fn quoted(text: &str) -> String {
    format!("'{}'", crate::text::printable(text.as_bytes()).replace('\'', r"'\''"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn choose(patterns: &[&str], url: &str) -> Result<String, String> {
        let keys =
            patterns.iter().flat_map(|key| (1..=9).map(|id| key.replace('#', &id.to_string()).into_bytes()));
        choose_key(&keys.collect(), Template::perhaps_fixed(url).unwrap().names(), &noun_of(url))
            .map_err(|error| error.to_string())
    }

    #[test]
    fn the_family_is_the_one_that_the_url_names_or_the_only_one() {
        let url = "http://shop/api/v2/products/{id}?full=1";
        for (patterns, key) in [
            (&[":1:product:#", ":1:user:#", "session:#"][..], ":1:product:{id}"),
            (&["flask_cache_view//products/#"], "flask_cache_view//products/{id}"),
            (&["laravel_cache:product_#", "laravel_cache:user_#"], "laravel_cache:product_{id}"),
            (&["product:sku-#"], "product:{id}"),
            (&[":1:item:#"], ":1:item:{id}"),
        ] {
            assert_eq!(choose(patterns, url).as_deref(), Ok(key));
        }
        assert_eq!(
            choose(&["stock:#:#"], "http://shop/stock/{shop}/{sku}").as_deref(),
            Ok("stock:{shop}:{sku}")
        );
    }

    #[test]
    fn it_does_not_choose_between_families() {
        for patterns in [["product:#", "product:#:reviews"], ["item:#", "user:#"]] {
            let error = choose(&patterns, "http://shop/products/{id}").unwrap_err();
            assert!(
                patterns.iter().all(|key| error.contains(&format!("'{}'", key.replace('#', "{id}")))),
                "{error}"
            );
        }
        assert!(choose(&[], "http://shop/products/{id}").unwrap_err().contains("--key 'product:{id}'"));
        assert!(choose(&["home"], "http://shop/").unwrap_err().contains("no placeholder"));
    }

    #[test]
    fn a_suggested_key_is_safe_to_paste() {
        let flags = |key: &str, has_ids| flags_for(&[key.into()], has_ids, "products").unwrap();
        assert!(flags(":1:product:7", true).starts_with("--key ':1:product:{id}' "));
        assert!(flags("it's {hot}", false).starts_with(r"--key 'it'\''s {{hot}}' "));
    }
}
