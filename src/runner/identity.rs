//! What a job's reports, leases and documents go by.

use super::Kind;

#[derive(Clone)]
pub struct Identity {
    pub name: String,
    /// The subject of its documents: its name, unless another configuration has a job of that name.
    pub id: String,
    pub kind: Kind,
    /// A digest of what it works on. A report about other work says nothing about this job.
    pub work: u64,
}
