//! The configuration of the shop that [`Sql::create_products`] makes.

use serde_json::Value;

use super::Project;
use super::sql::Sql;

/// A warmup of every product, the lowest id being the hottest.
pub const WARMUP: &str = "kind = 'warmup'\ncache = 'product'\nids = 'SELECT id FROM products ORDER BY id'\n";

/// The database and the cache `product`, whose table is left open for more keys.
pub fn tables(sql_url: &str) -> String {
    format!(
        "[databases.shop]\nurl = {sql_url:?}\n\
         [caches.product]\nkey = 'product:{{id}}'\nttl = '1h'\n\
         query = 'SELECT * FROM products WHERE id IN (:ids)'\n"
    )
}

/// A project with [`tables`] and the job `warmup`, each with more keys.
pub fn project(redis_url: &str, sql: &Sql, cache_keys: &str, job_keys: &str) -> Project {
    let project = Project::new(redis_url, &(tables(&sql.url()) + cache_keys));
    project.job("warmup", &format!("{WARMUP}{job_keys}"));
    project
}

pub fn with_products(sql: Sql, count: u64) -> Sql {
    sql.create_products(count);
    sql
}

/// The `stock` of a cached product.
#[track_caller]
pub fn stock(entry: Option<String>) -> Option<i64> {
    entry.map(|entry| serde_json::from_str::<Value>(&entry).unwrap()["stock"].as_i64().unwrap())
}
