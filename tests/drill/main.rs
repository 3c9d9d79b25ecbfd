//! `cacheopsd demo` and `cacheopsd drill`, by their counts. Latency belongs to the benchmarks.

#[path = "../support/mod.rs"]
mod support;

mod demo;
mod scenarios;
