//! Getting alerts to people: one file per receiver, and one delivery queue for each channel.

mod alert;
mod channel;
mod courier;
mod endpoint;
mod message;
mod queue;
mod receivers;
mod settings;

pub use alert::{Alert, KeyNote, Labels, Severity};
pub use channel::{Answer, Channel};
pub use courier::Courier;
pub use endpoint::Endpoint;
pub use receivers::Verdict;
pub use settings::{ChannelKind, ChannelSettings, ChatId, KeyNames};
