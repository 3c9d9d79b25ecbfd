use crate::table::Bench;

pub fn run(_: &Bench) {}
