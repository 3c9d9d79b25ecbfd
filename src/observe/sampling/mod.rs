//! Which keys the application is using.
//!
//! The [`Sampler`] listens to each primary in *bursts*: a few milliseconds of MONITOR, which the server
//! itself ends. A burst's raw lines are its *recording*. Each key that the application named in it is a
//! [`Use`], and a use that asks for a value is a *lookup*, which was a hit or a miss. Whoever needs uses
//! takes a *subscription*; all subscribers share the same bursts.
//!
//! Hot keys can also be found without MONITOR, by HOTKEYS ([`native`]) or LFU counters ([`lfu`]).

mod burst;
mod clients;
mod commands;
mod error;
pub mod lfu;
mod line;
mod monitor;
pub mod native;
mod outcomes;
mod recording;
mod sampler;
mod sketch;

pub use burst::{Burst, Caches, Use, source_of_copy};
pub use commands::{Access, Action, access_of, is_counted_read};
pub use error::{LastRefusal, SampleError};
pub use sampler::{Effort, Sampled, Sampler};
pub use sketch::{Counts, Reservoir, TopKeys};
