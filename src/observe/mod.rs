//! What the servers are doing.
//!
//! A process has one [`Observer`]. Its *meter* takes *readings* of INFO and of the databases' counters,
//! and keeps their [`History`]. Its *sampler* ([`sampling`]) hears which keys the application uses, which
//! gives each cache's hit rate. *Own traffic* is what cacheopsd itself sends, on any host; it is left out
//! of both. Beside the observer stand the detector of [`loss`], the paced [`Scan`], the [`SharedScans`],
//! [`which_exist`], and the [`folding`] of key names into patterns.

mod counters;
mod existence;
pub mod folding;
mod hit_rate;
mod lookups;
pub mod loss;
mod meter;
mod nodes;
mod observer;
mod own_traffic;
mod pace;
mod replicas;
pub mod sampling;
mod scan;
mod series;
mod shared_scan;

pub use existence::{seem_to_exist, which_exist};
pub use lookups::{FamilyRate, Miss};
pub use meter::{DatabaseLoad, History};
pub use nodes::{NodeReading, in_time};
pub use observer::{HitRates, Observer};
pub use replicas::Link;
pub use scan::{Asked, Names, Pages, Scan};
pub use series::Series;
pub use shared_scan::{SharedScans, Urgency};
