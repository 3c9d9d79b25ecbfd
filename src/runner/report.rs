//! What a pass found, for the terminal, JSON, metrics and the board.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Details, Identity, Kind};
use crate::duration::unix_millis;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Ok,
    Partial,
    Failed,
    /// The job is running elsewhere.
    Skipped,
}

impl Outcome {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Partial => "partial",
            Self::Failed => "failed",
            Self::Skipped => "skipped",
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Report<D = Details> {
    pub job: String,
    pub kind: String,
    pub outcome: Outcome,
    /// Why the outcome is not ok.
    pub message: Option<String>,
    pub started_millis: i64,
    pub seconds: f64,
    pub host: String,
    pub dry_run: bool,
    /// `None` if the pass ended before it found anything out.
    pub details: Option<D>,
    /// The job's [`work`](super::Identity::work). The first release did not store it.
    #[serde(default)]
    pub work: Option<u64>,
}

impl<D> Report<D> {
    pub(super) fn with_details<E>(&self, details: Option<E>) -> Report<E> {
        let Self { outcome, started_millis, seconds, dry_run, work, .. } = *self;
        let [job, kind, host] = [&self.job, &self.kind, &self.host].map(String::clone);
        let message = self.message.clone();
        Report { job, kind, outcome, message, started_millis, seconds, host, dry_run, details, work }
    }
}

impl Report {
    /// As of now, with no findings.
    pub fn new(job: &Identity, host: &str, outcome: Outcome, message: Option<String>) -> Self {
        Self {
            job: job.name.clone(),
            kind: job.kind.name.to_owned(),
            outcome,
            message,
            started_millis: unix_millis(),
            seconds: 0.0,
            host: host.to_owned(),
            dry_run: false,
            details: None,
            work: Some(job.work),
        }
    }

    #[cfg(test)]
    pub fn example(outcome: Outcome, started_millis: i64, seconds: f64) -> Self {
        let (job, kind, host, message, details, work) = Default::default();
        Self { job, kind, host, message, details, work, outcome, started_millis, seconds, dry_run: false }
    }

    pub fn finished_millis(&self) -> i64 {
        self.started_millis + (self.seconds * 1000.0) as i64
    }

    /// The counts, and the reason if there is one.
    pub fn summary(&self) -> String {
        let parts: Vec<String> =
            self.details.iter().map(Details::summary).chain(self.message.clone()).collect();
        parts.join("; ")
    }

    /// One flat object. Findings that the pass did not get to are null.
    pub fn to_json(&self, kind: Kind) -> Value {
        let findings = self.details.clone().unwrap_or_else(kind.blank).to_json();
        let mut fields: serde_json::Map<String, Value> = serde_json::from_value(findings).unwrap_or_default();
        if self.details.is_none() {
            fields.values_mut().for_each(|value| *value = Value::Null);
        }
        let mut set = |name: &str, value: Value| fields.insert(name.to_owned(), value);
        set("job", self.job.as_str().into());
        set("kind", self.kind.as_str().into());
        set("outcome", self.outcome.name().into());
        set("message", self.message.as_deref().into());
        set("started_at", crate::format::timestamp(self.started_millis).into());
        set("seconds", self.seconds.into());
        set("host", self.host.as_str().into());
        set("dry_run", self.dry_run.into());
        fields.into()
    }
}
