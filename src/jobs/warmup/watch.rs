//! The watch of a warmup that remembers: it hands the learner what the sampler hears and what surveys find,
//! and keeps the result.

use std::ops::RangeInclusive;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use tokio::time::{Instant, MissedTickBehavior, interval};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::newcomers::are_entries;
use super::settings::Warmup;
use super::survey::{self, Survey, Used};
use crate::backoff::Backoff;
use crate::duration::unix_millis;
use crate::ids::{Learner, Remembered};
use crate::observe::sampling::{Action, Burst, Effort, SampleError, Use, source_of_copy};
use crate::runner::{JobError, Pass, Services, Watch};
use crate::store::StoreError;
use crate::task;

pub(super) const COMMANDS: &[&str] =
    &["monitor", "wait", "client|list", "memory|usage", "getrange", "scan", "object|freq", "object|idletime"];

const TICK: Duration = Duration::from_secs(1);
const MOST_NEWCOMERS_A_TICK: usize = 2000;
/// The pause between surveys doubles from the first to one of the others.
const FIRST_PAUSE: Duration = Duration::from_secs(3);
const PAUSE_BESIDE_SAMPLING: Duration = Duration::from_secs(300);
const PAUSE_WITHOUT_SAMPLING: Duration = Duration::from_secs(60);
/// Surveys and their pauses together take no more than these shares of the server's time.
const SHARE_BESIDE_SAMPLING: f64 = 0.002;
const SHARE_WITHOUT_SAMPLING: f64 = 0.008;
/// While a cache is being refilled, every key has just been touched.
const REFILL_MILLIS: i64 = 60_000;

struct Learning<'a> {
    warmup: &'a Warmup,
    services: &'a Services,
    remembered: Remembered,
    learner: Learner,
    /// When the ranking that the learner last resumed from or kept was made.
    kept_millis: Option<i64>,
    round_began: Instant,
    /// The hits on ids that the learner does not know, by key, until they prove to be entries.
    newcomers: HashMap<Vec<u8>, f32>,
    usual_weight: Option<f64>,
    /// Why the last burst could not be had, if that will not change by itself.
    refusal: Option<SampleError>,
    /// When the last survey ended. Uses until then have been counted.
    surveyed_millis: Option<i64>,
}

pub(super) async fn run(warmup: &Warmup, watch: &Watch, remembered: Remembered) -> Result<(), JobError> {
    let mut learning = Learning::resume(warmup, &watch.services, remembered).await;
    let result = learning.until(&watch.stop).await;
    if learning.learner.is_round_due(Duration::MAX) && !learning.is_overtaken() {
        learning.end_round().await;
    }
    result
}

/// A pass by hand has no watch behind it if the job is not scheduled, or no daemon has run it yet. It then
/// learns from the keys that are there now.
pub(super) async fn survey_unless_watched(
    warmup: &Warmup,
    pass: &Pass,
    remembered: &Remembered,
) -> Result<(), JobError> {
    if pass.options.scheduled || (warmup.is_scheduled && !remembered.is_empty().await) {
        return Ok(());
    }
    let mut learning = Learning::resume(warmup, &pass.services, remembered.clone()).await;
    let mut pages = learning.begin_survey(true).pages(pass.services.store.clone());
    while let Some(Some(used)) = pass.stop.run_until_cancelled(pages.next()).await {
        learning.note_used(used?).await?;
    }
    learning.end_survey(None).await
}

impl<'a> Learning<'a> {
    async fn resume(warmup: &'a Warmup, services: &'a Services, remembered: Remembered) -> Self {
        let (learner, kept_millis) = remembered.resume().await;
        Self {
            warmup,
            services,
            remembered,
            learner,
            kept_millis,
            round_began: Instant::now(),
            newcomers: HashMap::default(),
            usual_weight: None,
            refusal: None,
            surveyed_millis: kept_millis,
        }
    }

    async fn until(&mut self, stop: &CancellationToken) -> Result<(), JobError> {
        let services = self.services;
        let (mut bursts, mut ticks) =
            (services.observer.sampler().subscribe(Effort::Background), interval(TICK));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut survey: Option<(Instant, BoxStream<Result<Used, StoreError>>)> = None;
        let (mut surveys, mut survey_due) = (0u32, Instant::now() + FIRST_PAUSE);
        loop {
            tokio::select! {
                () = stop.cancelled() => return Ok(()),
                sampled = bursts.next() => {
                    self.refusal = sampled.burst.as_ref().err().filter(|error| error.is_lasting()).cloned();
                    if let Ok(burst) = &sampled.burst && !self.has_our_requests(burst).await {
                        self.hear(burst);
                    }
                }
                Some((began, page)) = async { let (began, pages) = survey.as_mut()?; Some((*began, pages.next().await)) } => {
                    let went_on = match page {
                        Some(Ok(used)) => self.note_used(used).await.map(|()| true),
                        Some(Err(error)) => Err(error),
                        None => Ok(false),
                    };
                    if !matches!(went_on, Ok(true)) {
                        self.end_survey(went_on.err()).await?;
                        let (longest, share) = match self.refusal {
                            Some(_) => (PAUSE_WITHOUT_SAMPLING, SHARE_WITHOUT_SAMPLING),
                            None => (PAUSE_BESIDE_SAMPLING, SHARE_BESIDE_SAMPLING),
                        };
                        (survey, surveys) = (None, surveys.saturating_add(1));
                        let pause = Backoff { first: FIRST_PAUSE, longest }.wait(surveys);
                        survey_due = Instant::now() + pause.max(began.elapsed().mul_f64(survey::SHARE / share));
                    }
                }
                _ = ticks.tick() => {
                    // The watch starts again, from what the other host knew.
                    if self.is_overtaken() {
                        return Ok(());
                    }
                    self.admit_newcomers().await;
                    if self.learner.is_round_due(self.round_began.elapsed()) {
                        self.end_round().await;
                    }
                    if survey.is_none() && Instant::now() >= survey_due {
                        survey = Some((Instant::now(), self.begin_survey(false).pages(services.impatient().store)));
                    }
                }
            }
        }
    }

    fn is_overtaken(&self) -> bool {
        self.remembered.shared_millis() > self.kept_millis
    }

    fn id_of(&self, key: &[u8]) -> Option<String> {
        Some(self.warmup.cache.layout.parse_key(key, &[])?.as_ref().to_text())
    }

    /// A page that we ask for may read any number of other entries, which look like anyone's reads. So a
    /// burst in which the application served such a request is left out whole.
    async fn has_our_requests(&self, burst: &Burst) -> bool {
        for cache in self.services.caches().iter().filter(|cache| cache.is_opaque()) {
            let is_filling = |used: &&Use| {
                used.cache.as_deref() == Some(&cache.name)
                    && (used.action == Action::Store || used.is_hit() == Some(false))
            };
            let filled: Vec<&Use> = burst.uses.iter().filter(is_filling).collect();
            if !filled.is_empty()
                && let Ok(asked) = cache.recently_asked(&self.services.impatient().store).await
                && filled.iter().any(|used| asked.contains(&used.key))
            {
                return true;
            }
        }
        false
    }

    fn hear(&mut self, burst: &Burst) {
        let (name, namespace) = (self.warmup.cache.name.as_str(), self.services.store.namespace());
        let mut uses = burst.uses.iter().filter(|used| used.cache.as_deref() == Some(name)).peekable();
        if uses.peek().is_none() {
            return;
        }
        // A busy node of a cluster is listened to for less of the time than a quiet one.
        let usual = self.usual_weight.get_or_insert(burst.weight);
        *usual += (burst.weight - *usual) / 10.0;
        let weight = (burst.weight / *usual).clamp(0.1, 10.0) as f32;
        let mut just_stored = HashSet::default();
        for used in uses {
            let key = source_of_copy(namespace, &used.key).unwrap_or(&used.key);
            if used.action == Action::Store {
                just_stored.insert(key);
            }
            let Some(id) = self.id_of(key).filter(|_| used.is_lookup) else { continue };
            // Some frameworks read back what they have filled, which is still part of the miss.
            if just_stored.remove(key) || used.is_hit() == Some(false) {
                self.learner.note_miss(&id);
            } else if self.learner.knows(&id) {
                self.learner.note_hit(&id, weight);
            } else if self.newcomers.len() < MOST_NEWCOMERS_A_TICK || self.newcomers.contains_key(key) {
                *self.newcomers.entry(key.to_vec()).or_default() += weight;
            }
        }
    }

    async fn entries_among(&self, keys: Used) -> Result<Vec<(String, f32)>, StoreError> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let store = self.services.impatient().store;
        let names: Vec<&[u8]> = keys.iter().map(|(key, _)| key.as_slice()).collect();
        let verdicts = are_entries(&store, &self.warmup.cache.layout, &names).await?;
        let entries = keys.iter().zip(verdicts).filter(|(_, is_entry)| *is_entry);
        Ok(entries.filter_map(|((key, heat), _)| Some((self.id_of(key)?, *heat))).collect())
    }

    /// While Redis is down they are dropped. A hot id is soon heard again.
    async fn admit_newcomers(&mut self) {
        let newcomers = self.newcomers.drain().collect();
        for (id, weight) in self.entries_among(newcomers).await.unwrap_or_default() {
            self.learner.note_hit(&id, weight);
        }
    }

    fn begin_survey(&mut self, is_by_hand: bool) -> Survey {
        let (services, cache) = (self.services, &self.warmup.cache);
        self.learner.begin_survey(self.surveyed_millis.is_none(), is_by_hand || self.refusal.is_some());
        let lost = services.last_loss().noticed_millis;
        let mut ignored = vec![0..=self.surveyed_millis.unwrap_or(0), lost..=lost + REFILL_MILLIS];
        ignored.extend(self.own_passes());
        let caches = services.observer.sampler().caches();
        let takes_all = is_by_hand && self.surveyed_millis.is_none();
        Survey {
            cache: cache.name.clone(),
            glob: cache.layout.glob(),
            caches,
            ignored,
            takes_all,
            is_by_hand,
        }
    }

    /// When each of this cache's jobs last made a pass.
    fn own_passes(&self) -> Vec<RangeInclusive<i64>> {
        let (lineup, board) = (self.warmup.roster.lineup(), self.services.board());
        let of_cache = lineup
            .jobs
            .iter()
            .filter(|job| job.needs.caches.iter().any(|cache| cache.name == self.warmup.cache.name));
        let reports = of_cache.filter_map(|job| board.pass(job)).map(|posting| posting.report);
        reports
            .map(|pass| pass.started_millis..=pass.started_millis + (pass.seconds * 1000.0) as i64)
            .collect()
    }

    async fn note_used(&mut self, mut used: Used) -> Result<(), StoreError> {
        used.retain(|(key, warmth)| match self.id_of(key) {
            Some(id) if self.learner.knows(&id) => {
                self.learner.note_used(&id, *warmth);
                false
            }
            id => id.is_some() && self.learner.has_room_for(*warmth),
        });
        for (id, warmth) in self.entries_among(used).await? {
            self.learner.note_used(&id, warmth);
        }
        Ok(())
    }

    async fn end_survey(&mut self, error: Option<StoreError>) -> Result<(), JobError> {
        if let (Some(error), Some(refusal)) = (error.filter(|error| !error.is_transient()), &self.refusal) {
            return Err(JobError::Refused(format!(
                "`remember` can neither sample the traffic ({refusal}) nor ask how long keys have been idle ({error})"
            )));
        }
        if self.learner.end_survey() {
            self.surveyed_millis = Some(unix_millis());
            self.end_round().await;
        }
        Ok(())
    }

    async fn end_round(&mut self) {
        let lasted = std::mem::replace(&mut self.round_began, Instant::now()).elapsed();
        let (mut learner, remembered) = (std::mem::take(&mut self.learner), self.remembered.clone());
        let kept = tokio::task::spawn_blocking(move || {
            learner.end_round(lasted);
            (remembered.keep(&learner), learner)
        });
        let head;
        (head, self.learner) = task::joined(AbortOnDropHandle::new(kept)).await;
        self.kept_millis = Some(self.remembered.share(head).await);
    }
}
