//! The hotkeys job.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::Deserialize;

use super::{Job, JobSettings, Setup};
use crate::problem::Problem;

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Settings {}

impl JobSettings for Settings {
    const KIND: &'static str = "hotkeys";

    fn build(self, _setup: &Setup) -> Result<Arc<dyn Job>, Vec<Problem>> {
        Err(vec![Problem::new("kind", "this build has no such job")])
    }
}
