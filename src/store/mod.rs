//! Redis, whether it is one server, a Sentinel group or a cluster.
//!
//! A [`Store`] is one `[redis]` table. A *node* is one server, a *shard* a primary with its replicas,
//! and the *topology* says which shard holds which keys. A *batch* is commands for any keys, sent as
//! one pipeline to each node. Our own keys start with the *namespace*. A *lookup* is a read that the
//! server counts as a hit or a miss.

mod allowance;
mod batch;
mod directory;
mod endpoint;
mod error;
mod handle;
mod info;
mod lock;
mod lookups;
mod node;
#[cfg(feature = "internals")]
mod opened;
mod script;
mod settings;
mod slot;
mod tls;
mod topology;
mod url;

pub use error::{Failure, StoreError};
pub use handle::Store;
pub use lock::Lock;
pub use settings::{Purpose, RedisSettings};

pub(crate) use internal::*;

/// What the rest of the crate uses besides.
pub(crate) mod internal {
    #[cfg(feature = "internals")]
    pub use super::{Failure, Lock, Purpose, RedisSettings, Store, StoreError};
    pub use super::{
        batch::Batch,
        endpoint::BlockingConnection,
        error::decode,
        info::Info,
        lookups::Lookups,
        node::{CLIENT_NAME, Node, Transport},
        script::Script,
        slot::{SLOTS, slot_of, tag_for_slot},
        tls::{Tls, Trust, install_tls_provider},
        topology::{Role, Shard, Topology},
    };
}
