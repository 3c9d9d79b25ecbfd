//! The top of the page. A *concern* is a reason not to be at ease. The worst is the headline, and the page
//! is green only when there is none and the rules were judged a moment ago.

use std::cmp::Reverse;

use maud::{Markup, html};

use super::incidents::Alerting;
use super::jobs::{self, JobState};
use super::parts::{Tone, counted};
use super::scene::Scene;
use crate::alerts::Alerts;
use crate::runner::JobStatus;
use crate::text::printable_line;

/// How long a loss is mentioned once nothing is left to refill.
const LOSS_SHOWN_MILLIS: i64 = 3_600_000;

struct Concern {
    tone: Tone,
    headline: String,
    detail: Markup,
}

/// Worst first, and never empty.
pub(super) struct Verdict(Vec<Concern>);

fn concern(tone: Tone, headline: impl Into<String>, detail: Markup) -> Concern {
    Concern { tone, headline: headline.into(), detail }
}

impl Verdict {
    pub fn of(scene: &Scene, alerting: &Alerting) -> Self {
        let mut concerns = servers(scene);
        concerns.extend(cold_cache(scene));
        let (tone, headline) = alerting.verdict();
        concerns.push(concern(tone, headline, html! {}));
        concerns.extend(jobs(scene));
        concerns.extend(daemon(scene));
        concerns.sort_by_key(|concern| Reverse(concern.tone));
        Self(concerns)
    }

    pub fn headline(&self) -> &str {
        &self.0[0].headline
    }

    pub fn draw(&self, scene: &Scene, alerting: &Alerting) -> Markup {
        let (worst, others) = (&self.0[0], self.0[1..].iter().filter(|other| other.tone != Tone::Good));
        let is_refilled = !scene.jobs.iter().any(|status| scene.is_cold(status));
        html! {
            header class=(worst.tone) {
                h1 { (worst.headline) }
                p { (worst.detail) }
                p.quiet {
                    "Redis " (scene.facts.services.store.address())
                    @if let Some(millis) = alerting.judged_millis { " · rules judged " (scene.time(millis)) }
                    " · page updated " (scene.time(scene.now))
                }
                ul.concerns {
                    @for other in others {
                        li class=(other.tone) data-key=(other.headline) { strong { (other.headline) ". " } (other.detail) }
                    }
                    @if is_refilled && scene.now - scene.loss.noticed_millis < LOSS_SHOWN_MILLIS {
                        li.unknown data-key="loss" { (loss(scene)) }
                    }
                }
            }
        }
    }
}

fn servers(scene: &Scene) -> Vec<Concern> {
    let (facts, mut concerns) = (scene.facts, Vec::new());
    let primaries = || facts.vitals.nodes.iter().filter(|node| node.is_primary);
    if let Some(trouble) = &facts.redis_trouble {
        let is_partial = primaries().any(|node| node.is_up) && primaries().any(|node| !node.is_up);
        let headline = if is_partial { "Part of Redis is not answering" } else { "Redis is not answering" };
        concerns.push(concern(Tone::Bad, headline, html! { (trouble) }));
    } else if let Some(refusal) = &facts.write_refusal {
        concerns.push(concern(Tone::Bad, "Redis takes no writes", html! { (refusal) }));
    }
    for database in facts.vitals.databases.iter().filter(|database| !database.is_up) {
        concerns.push(concern(Tone::Bad, format!("Database {} is not answering", database.name), html! {}));
    }
    if let Some(millis) = facts.vitals.measured_millis.filter(|&millis| scene.is_measurement_old(millis)) {
        let detail = html! { "Redis was last measured " (scene.time(millis)) "." };
        concerns.push(concern(Tone::Unknown, "The figures are old", detail));
    }
    concerns
}

fn loss(scene: &Scene) -> Markup {
    html! { "Redis lost its data " (scene.time(scene.loss.noticed_millis)) ", in a " (scene.loss.cause) ". " }
}

fn cold_cache(scene: &Scene) -> Option<Concern> {
    let cold: Vec<&JobStatus> = scene.jobs.iter().filter(|status| scene.is_cold(status)).collect();
    let is_lost = cold.iter().any(|status| status.recovering);
    let is_filling = |status: &&JobStatus| scene.pass_under_way(status).is_some();
    let headline = match (cold.iter().any(is_filling), is_lost) {
        (false, _) => "The cache is cold",
        (true, true) => "The cache is being refilled",
        (true, false) => "The cache is warming up",
    };
    let detail = html! {
        @if is_lost { (loss(scene)) }
        @for status in &cold {
            "Job " (status.job.name)
            @if let Some(pass) = scene.pass_under_way(status) { " is running" (jobs::progress(&pass)) }
            @else if status.paused { " is paused" }
            @else if scene.facts.tops_gone.contains(&status.job.name) { " has lost its hottest entries" }
            @else { " has yet to fill it" }
            ". "
        }
    };
    // Without Redis, nobody knows what it holds.
    (!cold.is_empty() && scene.facts.redis_trouble.is_none()).then(|| concern(Tone::Warn, headline, detail))
}

fn jobs(scene: &Scene) -> Vec<Concern> {
    let troubles = [
        (JobState::FilterGone, "filter", "gone"),
        (JobState::Failed, "job", "failing"),
        (JobState::Partial, "job", "incomplete"),
        (JobState::Late, "job", "late"),
        (JobState::Paused, "job", "paused"),
    ];
    // Paused alerts are a concern of their own.
    let is_told = |status: &JobStatus| status.paused && status.job.downcast::<Alerts>().is_some();
    let states: Vec<_> = scene
        .jobs
        .iter()
        .filter(|status| !is_told(status))
        .map(|status| (status, JobState::all_of(scene, status)))
        .collect();
    let concerns = troubles.into_iter().filter_map(|(state, noun, adjective)| {
        let jobs = states.iter().filter(|(_, states)| states.contains(&state));
        let names: Vec<&str> = jobs.map(|(status, _)| status.job.name.as_str()).collect();
        let (headline, detail) = match names[..] {
            [] => return None,
            [name] if noun == "job" => (format!("Job {name} is {adjective}"), String::new()),
            [name] => (format!("The {noun} of job {name} is {adjective}"), String::new()),
            _ => (format!("{} {adjective}", counted(names.len(), noun)), names.join(", ")),
        };
        Some(concern(Tone::Warn, headline, html! { (detail) }))
    });
    concerns.collect()
}

fn daemon(scene: &Scene) -> impl Iterator<Item = Concern> {
    let refusal = scene.facts.reload_refusal.as_ref().map(|problems| {
        let detail = html! {
            "The old configuration is still running."
            @for problem in problems.lines() { code.line { (printable_line(problem)) } }
        };
        concern(Tone::Warn, "The last reload was refused", detail)
    });
    let conflict = scene.facts.namespace_conflict.as_ref().map(|conflict| {
        concern(Tone::Warn, "Another configuration shares this namespace", html! { (conflict) })
    });
    refusal.into_iter().chain(conflict)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::alerts::report::AlertsReport;
    use crate::config::Config;
    use crate::daemon::view::{Facts, View};
    use crate::daemon::vitals::DatabaseVitals;
    use crate::runner::{Outcome, Posting, Report};

    fn post(status: &mut JobStatus, report: Report) {
        status.last = Some(Posting::after(None, report, None, 0));
    }

    fn judge(scene: &mut Scene, severity: &str, state: &str, millis: i64) {
        let rule = json!({ "rule": "", "severity": severity, "state": state, "value": 1, "condition": "", "summary": "" });
        let alerts =
            AlertsReport { rules: vec![serde_json::from_value(rule).unwrap()], ..Default::default() };
        post(
            &mut scene.jobs[2],
            Report { details: Some(alerts.into()), ..Report::example(Outcome::Ok, millis, 0.0) },
        );
    }

    /// Of a daemon with the jobs hotkeys, audit and alerts, all well but for these changes.
    fn headline(change_facts: impl Fn(&mut Facts), change_scene: impl Fn(&mut Scene, i64)) -> String {
        let config = Config::for_url("redis://127.0.0.1:1").unwrap();
        let view = View::new(&config.services(), &config.roster, &Default::default());
        let mut facts = view.facts();
        facts.redis_trouble = None;
        change_facts(&mut facts);
        let mut scene = Scene::of(&facts);
        let now = scene.now;
        judge(&mut scene, "warning", "ok", now);
        change_scene(&mut scene, now);
        Verdict::of(&scene, &Alerting::of(&scene)).headline().to_owned()
    }

    #[test]
    fn trouble_with_a_server_or_the_daemon_is_the_headline() {
        let with = |change: fn(&mut Facts)| headline(change, |_, _| {});
        assert_eq!(with(|_| {}), "No alert is firing");
        assert_eq!(with(|facts| facts.write_refusal = Some("READONLY".into())), "Redis takes no writes");
        assert_eq!(with(|facts| facts.vitals.measured_millis = Some(0)), "The figures are old");
        let conflict = with(|facts| facts.namespace_conflict = Some(String::new()));
        assert_eq!(conflict, "Another configuration shares this namespace");
        let worse_of_two = with(|facts| {
            let name = "shop".into();
            facts.vitals.databases.push(DatabaseVitals {
                name,
                is_up: false,
                per_second: None,
                measured_millis: None,
            });
            facts.reload_refusal = Some(String::new());
        });
        assert_eq!(worse_of_two, "Database shop is not answering");
    }

    #[test]
    fn trouble_with_a_job_or_a_rule_is_the_headline() {
        let with = |change: fn(&mut Scene, i64)| headline(|_| {}, change);
        fn end(jobs: &mut [JobStatus], outcome: Outcome) {
            jobs.iter_mut().for_each(|status| post(status, Report::example(outcome, 0, 0.0)));
        }
        assert_eq!(with(|scene, _| end(&mut scene.jobs[1..2], Outcome::Failed)), "Job audit is failing");
        assert_eq!(with(|scene, _| end(&mut scene.jobs[..2], Outcome::Failed)), "2 jobs are failing");
        assert_eq!(with(|scene, _| end(&mut scene.jobs[1..2], Outcome::Partial)), "Job audit is incomplete");
        assert_eq!(with(|scene, now| scene.jobs[1].due_millis = Some(now - 31_000)), "Job audit is late");
        assert_eq!(with(|scene, now| scene.jobs[1].due_millis = Some(now - 29_000)), "No alert is firing");
        assert_eq!(with(|scene, now| judge(scene, "info", "firing", now)), "1 notice is firing");
        assert_eq!(with(|scene, now| judge(scene, "critical", "pending", now)), "1 alert is about to fire");
        assert_eq!(
            with(|scene, _| judge(scene, "warning", "ok", 0)),
            "The alert rules have not been judged lately"
        );
    }
}
