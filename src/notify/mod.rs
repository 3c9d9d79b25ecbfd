//! Getting alerts to people.
//!
//! A *receiver* is a kind of service, such as Slack, with its own contract. A *channel* is one configured
//! receiver at an *endpoint*. A *message* is the alerts that go into one request. Each channel has an
//! *outbox*, which keeps its alerts in a *queue* until the receiver has accepted them.

mod alert;
mod channel;
mod endpoint;
mod message;
mod outbox;
mod queue;
mod receivers;
mod settings;

pub use alert::{Alert, KeyNote, Labels, Severity};
pub use channel::{Answer, Channel};
pub use endpoint::Endpoint;
pub use outbox::Outbox;
pub use receivers::{Verdict, retry_after};
pub use settings::{ChannelKind, ChannelSettings, KeyNames};
