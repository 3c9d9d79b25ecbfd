//! Load scenarios that prove the defences, on private servers.

pub mod server;
