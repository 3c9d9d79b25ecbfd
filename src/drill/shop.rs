//! The SQLite shop that the shipped configuration describes.

use std::ops::RangeInclusive;
use std::path::Path;

/// Products have the ids from 1 to this.
pub const PRODUCTS: u64 = 10_000;
/// Ids from here on are far beyond any headroom that a filter keeps for new rows.
pub const FIRST_ABSENT_ID: u64 = 900_000_000;
/// The key that everybody wants.
pub const BESTSELLER: u64 = 1;

/// In the access log, the product of rank n has about 5,000 / n views.
pub const SCHEMA: &str = "
    PRAGMA journal_mode = WAL;
    CREATE TABLE products (
        id INTEGER PRIMARY KEY, name TEXT, category TEXT, price DECIMAL(10,2), stock INTEGER,
        active BOOLEAN, description TEXT, updated_at TIMESTAMP);
    CREATE INDEX changed ON products (updated_at);
    CREATE TABLE access_log (product_id INTEGER, seen_at TIMESTAMP);

    WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 10000)
    INSERT INTO products
    SELECT n, 'Tea no. ' || n, 'garden-' || (n % 40), 3 + n % 50 + 0.9, n % 300, n % 20 <> 0,
           'Loose leaf, picked in spring and packed in a tin of 100 g.', datetime(1704067200 + n, 'unixepoch')
    FROM numbers;

    INSERT INTO access_log
    SELECT product.id, datetime('now', '-' || (view.id % 160) || ' hours')
    FROM products product CROSS JOIN products view WHERE view.id <= 5000 / product.id;";

/// Runs statements that write, which the daemon's own connections cannot.
pub fn execute(file: &Path, sql: &str) -> rusqlite::Result<()> {
    rusqlite::Connection::open(file)?.execute_batch(sql)
}

/// What an entry holds once its product is restocked.
pub const NEW_STOCK: &str = "\"stock\":999";

/// Changes these rows as a batch job would, and invalidates nothing.
pub fn restock(file: &Path, products: RangeInclusive<u64>) -> rusqlite::Result<()> {
    let (first, last) = products.into_inner();
    let set = "SET stock = 999, updated_at = datetime('now')";
    execute(file, &format!("UPDATE products {set} WHERE id BETWEEN {first} AND {last}"))
}

/// A product among the first `count`, as often as the access log has it.
pub fn popular_product(random: &mut fastrand::Rng, count: u64) -> u64 {
    (((count + 1) as f64).powf(random.f64()) as u64).clamp(1, count)
}
