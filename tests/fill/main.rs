//! Caches that their applications fill, and caches of one entry, through the real binary.

#[path = "../support/mod.rs"]
mod support;

mod cluster;
mod daemon;
mod https;
mod pacing;
mod queries;
mod settings;
mod site;
mod warmup;

use serde_json::Value;

use site::Site;
use support::sql::Sql;
use support::{Output, Project};

/// The cache `product`, with these further keys, and a warmup that takes `--ids`.
fn project(site: &Site, cache_keys: &str) -> Project {
    let url = site.url("/products/{id}");
    let cache = format!("[caches.product]\nkey = 'product:{{id}}'\nfill_url = '{url}'\n{cache_keys}\n");
    let project = Project::new(&site.redis.url(), &cache);
    project.job("warmup", "kind = 'warmup'\ncache = 'product'\n");
    project
}

fn database_table(sql: &Sql) -> String {
    format!("[databases.shop]\nurl = {:?}\n", sql.url())
}

fn warm(project: &Project, ids: impl IntoIterator<Item = impl ToString>, flags: &[&str]) -> Output {
    project.write("ids.txt", ids.into_iter().map(|id| id.to_string() + "\n").collect::<String>());
    project.run(&[&["run", "warmup", "--json", "--ids", "ids.txt"], flags].concat())
}

/// `written`, `present`, `missing` and `rejected`.
#[track_caller]
fn counts(report: &Value) -> [u64; 4] {
    ["written", "present", "missing", "rejected"].map(|name| report[name].as_u64().unwrap())
}
