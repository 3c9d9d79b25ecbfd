//! Whether a database's changes can be followed, and the statements that would make it so.

use super::JobNeeds;
use super::finding::Findings;
use crate::changes::{Advice, Severity};

pub(super) async fn check(jobs: &[JobNeeds], findings: &mut Findings) {
    for job in jobs {
        let Some(origin) = &job.needs.changes else { continue };
        let subject = format!("job {}", job.name);
        if !job.is_scheduled {
            findings.warn(&subject, "it has no schedule, so the daemon does not follow", "set `every`");
        }
        let remedy = "check the database, and the job's `changed` or [tables]";
        let advice = origin.advice().await.map_err(|error| findings.problem(&subject, error, remedy));
        for Advice { severity, text, remedy } in advice.unwrap_or_default() {
            match severity {
                Severity::Fine => findings.ok(&subject, text),
                Severity::Warning => findings.warn(&subject, text, remedy),
                Severity::Problem | Severity::Obstacle => findings.problem(&subject, text, remedy),
            }
        }
    }
}
