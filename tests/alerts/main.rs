//! Receivers, measurements and the alerts job.

#[path = "../support/mod.rs"]
mod support;

mod alertmanager;
mod contracts;
mod fake;
mod hit_rate;
mod receivers;
