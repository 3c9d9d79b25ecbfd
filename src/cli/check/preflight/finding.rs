//! A *finding* is one thing that the preflight has to say about a *subject*, such as a server or a job.

use serde::Serialize;

use crate::text::printable_line;

/// From best to worst.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Ok,
    /// The jobs run, but do less than they could.
    Warning,
    /// A job would fail, or do harm.
    Problem,
}

#[derive(Debug, Clone, Serialize)]
pub struct Finding {
    pub level: Level,
    /// Such as `redis`, `database shop` or `job warmup`.
    pub subject: String,
    pub text: String,
    /// Everything but `Ok` has one.
    pub remedy: Option<String>,
    /// The jobs that it concerns, if it does not concern all that use its subject.
    #[serde(skip)]
    pub needed_by: Vec<String>,
}

#[derive(Default)]
pub struct Findings(pub Vec<Finding>);

impl Findings {
    pub fn ok(&mut self, subject: &str, text: impl ToString) {
        self.push(Level::Ok, subject, text, None);
    }

    pub fn warn(&mut self, subject: &str, text: impl ToString, remedy: impl ToString) {
        self.add(Level::Warning, subject, text, remedy);
    }

    pub fn problem(&mut self, subject: &str, text: impl ToString, remedy: impl ToString) {
        self.add(Level::Problem, subject, text, remedy);
    }

    pub fn add(&mut self, level: Level, subject: &str, text: impl ToString, remedy: impl ToString) {
        self.push(level, subject, text, Some(printable_line(&remedy.to_string())));
    }

    /// Adds a finding that concerns only these jobs.
    pub fn add_for(
        &mut self,
        jobs: Vec<String>,
        level: Level,
        subject: &str,
        text: impl ToString,
        remedy: impl ToString,
    ) {
        self.add(level, subject, format!("{} (needed by {})", text.to_string(), jobs.join(", ")), remedy);
        self.0.last_mut().expect("it was just added").needed_by = jobs;
    }

    fn push(&mut self, level: Level, subject: &str, text: impl ToString, remedy: Option<String>) {
        let [subject, text] = [subject, &text.to_string()].map(printable_line);
        self.0.push(Finding { level, subject, text, remedy, needed_by: Vec::new() });
    }
}
