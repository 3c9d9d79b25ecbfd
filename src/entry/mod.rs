//! A row as a cache entry: id, key, value, envelope and lifetime. Nothing here does I/O.
//!
//! [`CacheSettings`] is checked into a [`Layout`], which knows keys and lifetimes. Bound to a query's
//! columns, a layout gives a [`Renderer`], which knows values: it *renders* each *cell* of a row as a *field*.
//! An *envelope* is an object around the value that holds its logical expiry, and a *wrapper* is fixed JSON
//! around a value. A [`Difference`] is one way in which an entry is not its row's rendering, and a *hint* is
//! the setting that would remove it.

mod array;
mod cell;
mod compare;
mod envelope;
mod error;
mod hint;
mod id;
mod id_cell;
mod json;
mod layout;
mod lifetimes;
mod marker;
mod meaning;
mod number;
mod outline;
mod render;
mod row;
mod sameness;
mod settings;
mod shape;
mod sorted_set;
mod stored;
mod template;
mod time;
mod variant;
mod wrapper;

pub use internal::CacheSettings;
pub(crate) use internal::*;

/// What the rest of the crate uses besides.
pub(crate) mod internal {
    pub use super::compare::Difference;
    pub use super::envelope::Envelope;
    pub use super::error::EntryError;
    pub use super::hint::time_formats;
    pub use super::id::{Id, IdRef, Ids};
    pub use super::layout::Layout;
    pub use super::lifetimes::Lifetimes;
    pub use super::marker::marker_setting;
    pub use super::outline::Outline;
    pub use super::render::Renderer;
    pub use super::row::{Column, Kind, Row, Rows};
    pub use super::settings::{
        Booleans, CacheSettings, ColumnType, EnvelopeSettings, Escape, ExpiryUnit, FieldCase, Format,
        Numbers, OnMiss,
    };
    pub use super::shape::{Shape, serializer};
    pub use super::sorted_set::{MOST_MEMBERS, fold as fold_sorted_set, score_text};
    pub use super::stored::{HashFields, Stored};
    pub use super::template::Template;
}
