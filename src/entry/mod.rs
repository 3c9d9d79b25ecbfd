//! A row as a cache entry: id, key, value, envelope and lifetime. Nothing here does I/O.

mod id;
mod row;

pub use id::{Id, IdRef, Ids};
pub use row::{Column, Kind, Row, Rows};
