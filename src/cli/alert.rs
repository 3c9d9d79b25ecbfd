//! `cacheopsd alert test` and `cacheopsd alert silence`

use std::collections::BTreeSet;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::common::report_change;
use super::output::{note, say};
use super::{Exit, Failure, Global};
use crate::alerts::report::Silence;
use crate::alerts::{Alerts, Silences, default_instance};
use crate::config::Config;
use crate::duration::{Period, unix_millis};
use crate::notify::{Alert, Answer, Channel, Severity, Verdict};
use crate::problem::unknown_name;
use crate::runner::NamedJob;
use crate::text::printable;

const LONGEST_SILENCE: Duration = Duration::from_secs(30 * 24 * 3600);

/// Try the alert channels, or silence a rule for a while
#[derive(clap::Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Send a sample alert, and show each receiver's answer
    Test {
        /// The channels to try [default: all]
        #[arg(value_name = "CHANNEL")]
        channels: Vec<String>,
    },
    /// Stop a rule's messages for a while, on every host; without a rule, list the silences
    Silence(SilenceArguments),
}

#[derive(clap::Args)]
struct SilenceArguments {
    /// A rule's name, a metric's name for all of its rules, or `all`
    rule: Option<String>,
    /// How long it lasts, up to 30 days
    #[arg(long = "for", value_name = "DURATION", default_value = "1h", requires = "rule")]
    duration: Period,
    /// Only for this cache, node, database, job or channel
    #[arg(long, value_name = "NAME", requires = "rule")]
    subject: Option<String>,
    /// A note for whoever finds it
    #[arg(long, value_name = "TEXT", requires = "rule")]
    reason: Option<String>,
    /// End the rule's silences now
    #[arg(long, requires = "rule", conflicts_with_all = ["duration", "reason"])]
    clear: bool,
}

pub(super) async fn run(arguments: Arguments, global: &Global) -> Result<Exit, Failure> {
    let config = global.load()?;
    match arguments.command {
        Command::Test { channels } => test(&config, &channels).await,
        Command::Silence(arguments) => silence(&config, arguments).await,
    }
}

async fn test(config: &Config, names: &[String]) -> Result<Exit, Failure> {
    let known = || config.channels.iter().map(Channel::name);
    if let Some(name) = names.iter().find(|name| known().all(|known| known != *name)) {
        return Err(Failure::Usage(unknown_name("channel", name, known())));
    }
    let chosen = config
        .channels
        .iter()
        .filter(|channel| names.is_empty() || names.iter().any(|name| name == channel.name()));
    let sample = sample(config);
    let mut answers: FuturesUnordered<_> =
        chosen.map(async |channel| (channel, try_out(channel, &sample).await)).collect();
    if answers.is_empty() {
        return Err(Failure::other("there is no [channels.NAME] table"));
    }
    let (tried, mut failed) = (answers.len(), 0);
    while let Some((channel, answer)) = answers.next().await {
        let outcome = match answer.verdict {
            Verdict::Delivered => "delivered",
            Verdict::TryAgain => "failed, and would be retried",
            Verdict::BadPayload => "refused the message",
            Verdict::Misconfigured => "refused; check the URL, the secret and the bot",
        };
        say(format_args!("{} ({}): {outcome}: {}", channel.name(), channel.kind().name(), answer.text));
        failed += usize::from(answer.verdict != Verdict::Delivered);
    }
    Ok(match failed {
        0 => Exit::Done,
        _ if failed == tried => Exit::Failed,
        _ => Exit::Partial,
    })
}

fn sample(config: &Config) -> Alert {
    Alert {
        rule: "test".into(),
        severity: Severity::Info,
        about: [("instance".into(), default_instance(&config.store.address()))].into(),
        summary: "This is a test of cacheopsd's alerts; nothing is wrong".into(),
        details: vec![format!("Sent by hand from {}.", gethostname::gethostname().to_string_lossy())],
        keys: Vec::new(),
        started_at: unix_millis(),
        resolved_at: None,
    }
}

async fn try_out(channel: &Channel, sample: &Alert) -> Answer {
    let answer = channel.send(std::slice::from_ref(sample)).await;
    if answer.verdict != Verdict::Delivered || !channel.opens_incidents() {
        return answer;
    }
    channel.send(&[Alert { resolved_at: Some(unix_millis()), ..sample.clone() }]).await
}

async fn silence(config: &Config, arguments: SilenceArguments) -> Result<Exit, Failure> {
    let SilenceArguments { rule, duration, subject, reason, clear } = arguments;
    let (state, now) = (config.services_by_hand().state, unix_millis());
    let Some(rule) = rule else {
        let silences: Silences = state.get("").await.unwrap_or_default();
        silences.active(now).for_each(say);
        if silences.active(now).next().is_none() {
            note("nothing is silenced");
        }
        return Ok(Exit::Done);
    };
    if !clear {
        check(config, &rule, duration)?;
    }

    let [subject, reason] = [subject, reason].map(|text| text.map(|text| printable(text.as_bytes())));
    let silence = Silence { rule, subject, until_millis: now + duration.0.as_millis() as i64, reason };
    let mut is_changed = true;
    let updated = state.update("", |silences: Option<Silences>| {
        let mut silences = silences.unwrap_or_default();
        match clear {
            true => is_changed = silences.end(&silence.rule, silence.subject.as_deref(), now) > 0,
            false => silences.add(silence.clone(), now),
        }
        is_changed.then_some(silences)
    });
    let is_shared = updated.await.map_err(Failure::other)?;
    if !is_changed {
        return Err(Failure::other(format!("{} is not silenced", printable(silence.rule.as_bytes()))));
    }
    let done = if clear { format!("{} is no longer silenced", silence.rule) } else { silence.to_string() };
    Ok(report_change(&done, is_shared, &state))
}

fn check(config: &Config, rule: &str, duration: Period) -> Result<(), Failure> {
    let rules: BTreeSet<String> =
        config.jobs.iter().filter_map(NamedJob::downcast).flat_map(Alerts::rule_names).collect();
    if rule != Silences::ALL && !rules.contains(rule) {
        return Err(Failure::Usage(unknown_name("rule", rule, rules.iter().map(String::as_str))));
    }
    if duration.0.is_zero() || duration.0 > LONGEST_SILENCE {
        return Err(Failure::Usage("--for must be more than zero and at most 30 days".into()));
    }
    Ok(())
}
