//! A census, put into the report part by part.

use std::ops::Range;

use futures_util::future::join_all;
use redis::cmd;

use super::census::{Census, Totals};
use super::markers::{Conventions, Markers};
use super::primary::Primary;
use super::report::{AuditReport, BigKey, Cliff, Prefix};
use super::risks::{self, ServerSettings};
use super::settings::SmoothSettings;
use super::smoothing;
use crate::duration::{Period, unix_millis};
use crate::format::{count, timestamp};
use crate::observe::folding::{Group, Total};
use crate::runner::Pass;
use crate::store::{Batch, decode};
use crate::text::printable;

/// Fewer sampled keys than this may fall together by chance.
const LEAST_EVIDENCE: u64 = 20;
const CLIFFS_LISTED: usize = 50;

pub struct Findings<'a> {
    pub pass: &'a Pass,
    pub primaries: &'a [Primary],
    /// The keys that each one examined stands for.
    pub scale: f64,
}

impl Findings<'_> {
    fn scaled(&self, figure: u64) -> u64 {
        (figure as f64 * self.scale).round() as u64
    }

    pub async fn add_prefixes(
        &self,
        report: &mut AuditReport,
        mut groups: Vec<Group<Totals>>,
        top: usize,
        conventions: &Conventions<'_>,
    ) {
        for Group { pattern, total, .. } in &mut groups {
            let envelopes = std::mem::take(&mut total.envelopes_without_ttl);
            if total.envelopes_have_ttl && envelopes > 0 {
                total.without_ttl += envelopes;
                report.risks.push(risks::of_missing_ttls(&printable(pattern), self.scaled(envelopes)));
            } else {
                total.permanent += envelopes;
            }
        }
        let has_sizes = self.primaries.iter().all(|primary| primary.tells_sizes);
        if has_sizes {
            groups.sort_by_key(|group| std::cmp::Reverse(group.total.bytes));
        } else {
            report.notes.push(
                "MEMORY is denied, so sizes are unknown and null markers are told by their names only."
                    .into(),
            );
        }
        let rest = groups.split_off(top.min(groups.len())).into_iter().reduce(|mut rest, group| {
            rest.pattern = b"(others)".to_vec();
            rest.keys += group.keys;
            rest.total.merge(group.total);
            // Unlike keys together say nothing about markers.
            rest.total.clues = Default::default();
            rest
        });

        let harmless = Some(&self.pass.services.store)
            .filter(|_| self.primaries.iter().all(|primary| primary.reads_are_harmless));
        for Group { pattern, keys, total } in groups.into_iter().chain(rest) {
            let markers = total.clues.count(conventions, harmless).await;
            let markers =
                Markers { keys: self.scaled(markers.keys), without_ttl: self.scaled(markers.without_ttl) };
            let prefix = Prefix {
                prefix: printable(&pattern),
                keys: self.scaled(keys),
                bytes: has_sizes.then(|| self.scaled(total.bytes)),
                without_ttl: self.scaled(total.without_ttl),
                permanent: self.scaled(total.permanent),
                null_markers: markers.keys,
            };
            report.risks.extend(risks::of_markers(&prefix, markers));
            report.prefixes.push(prefix);
        }
        report.bytes = has_sizes.then(|| report.prefixes.iter().filter_map(|prefix| prefix.bytes).sum());
        report.without_ttl = report.prefixes.iter().map(|prefix| prefix.without_ttl).sum();
    }

    pub async fn add_biggest(&self, report: &mut AuditReport, census: &Census) {
        let mut questions = Batch::with_capacity(census.biggest.len());
        census.biggest.iter().for_each(|big| questions.push(&big.name, cmd("TYPE").arg(&big.name).take()));
        let kinds =
            self.pass.services.store.send(questions).await.map(|replies| replies.values).unwrap_or_default();
        let mut kinds =
            kinds.into_iter().map(|kind| decode::<String>(kind).ok().filter(|kind| kind != "none"));
        for big in &census.biggest {
            report.biggest.push(BigKey {
                key: printable(&big.name),
                bytes: big.bytes,
                kind: kinds.next().flatten().map(|kind| printable(kind.as_bytes())),
                node: big.node.clone(),
                estimated: big.is_estimated,
            });
        }
    }

    /// Returns the seconds of each cliff listed.
    pub fn add_expiries(
        &self,
        report: &mut AuditReport,
        census: &Census,
        cliff_keys: u64,
    ) -> Vec<Range<usize>> {
        let (origin, timeline) = (census.origin, &census.timeline);
        let least_keys = LEAST_EVIDENCE.max((cliff_keys as f64 / self.scale) as u64);
        let mut cliffs = timeline.cliffs(origin.second_of(unix_millis()), least_keys);
        cliffs.sort_by_key(|cliff| std::cmp::Reverse(timeline.keys_in(cliff.clone())));
        cliffs.truncate(CLIFFS_LISTED);
        cliffs.sort_by_key(|cliff| cliff.start);
        if self.scaled(least_keys) > cliff_keys {
            report.notes.push(format!(
                "This sample cannot show a cliff of fewer than {} keys.",
                count(self.scaled(least_keys))
            ));
        }

        let end = timeline.usual_end().max(cliffs.last().map_or(0, |cliff| cliff.end));
        report.forecast = timeline.forecast(origin, 0..end, self.scale);
        for seconds in &cliffs {
            let (starts_millis, keys) =
                (origin.millis_of(seconds.start), self.scaled(timeline.keys_in(seconds.clone())));
            report.cliffs.push(Cliff {
                at: timestamp(starts_millis),
                starts_millis,
                seconds: seconds.len() as u64,
                keys,
                share: keys as f64 / report.keys.max(keys) as f64,
                prefix: census
                    .commonest_pattern_in(seconds)
                    .map_or("*".into(), |pattern| printable(&pattern)),
                smoothed: 0,
            });
        }
        cliffs
    }

    pub fn add_strays(&self, report: &mut AuditReport, census: &Census) {
        report
            .risks
            .extend(census.strays.iter().map(|(node, keys)| risks::of_strays(node, self.scaled(*keys))));
    }

    pub async fn add_settings(&self, report: &mut AuditReport) {
        let servers =
            join_all(self.primaries.iter().map(|primary| ServerSettings::read(&primary.node))).await;
        report.notes.extend(servers.iter().find_map(ServerSettings::gap).map(str::to_owned));
        report.risks.extend(risks::of_settings(&servers, report));
    }

    /// Returns what went wrong.
    pub async fn smooth(
        &self,
        report: &mut AuditReport,
        census: &Census,
        cliffs: &[Range<usize>],
        settings: &SmoothSettings,
    ) -> Vec<String> {
        let mut chosen = Vec::new();
        for (index, seconds) in cliffs.iter().enumerate() {
            let (listed, all) = census.expiring_in(seconds).fold((0, 0), |(listed, all), key| {
                (listed + u64::from(settings.prefixes.cover(key)), all + 1)
            });
            let why_not = if 10 * listed < all {
                "its keys are not under the listed prefixes".to_owned()
            } else if 2 * seconds.len() as u64 > settings.spread.0.as_secs() {
                // Otherwise every pass would move the same keys earlier still.
                format!("it already lasts {}, over half of the spread", Period::seconds(seconds.len() as u64))
            } else {
                chosen.push(index);
                continue;
            };
            report
                .notes
                .push(format!("The cliff at {} is not smoothed: {why_not}.", report.cliffs[index].at));
        }
        if chosen.is_empty() {
            return Vec::new();
        }

        // A cliff's first and last second may be too thin to have counted, the more so in a sample.
        let margin = 1 + usize::from(report.estimated);
        let widened = chosen
            .iter()
            .map(|&index| cliffs[index].start.saturating_sub(margin)..cliffs[index].end + margin);
        let smoothed =
            smoothing::smooth(self.pass, self.primaries, settings, census.origin, widened.collect()).await;
        for (index, shortened) in
            chosen.into_iter().zip(smoothed.shortened).filter(|_| !self.pass.options.writes_nothing())
        {
            report.cliffs[index].smoothed = shortened;
        }
        report.smoothing = Some(smoothed.report);
        smoothed.faults
    }
}
