//! What the servers are doing: INFO differences, key sampling, prefix folding, our own reads.

pub mod folding;
pub mod sampling;
