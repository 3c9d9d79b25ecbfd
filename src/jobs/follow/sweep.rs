//! One pass: a sweep of the whole cache, for the changes that no feed has shown.

use std::time::Duration;

use futures_util::TryStreamExt;
use tokio::time::Instant;

use super::mender::{Mended, Mender, TRIES_FOR_CONTENDED};
use super::record::{Record, Swept};
use super::report::{FollowReport, Sweep};
use super::settings::Follow;
use crate::cache::{CacheError, Disagreeing};
use crate::duration::unix_millis;
use crate::entry::Ids;
use crate::format::count;
use crate::ids::Source;
use crate::observe::Urgency;
use crate::runner::{Ended, JobError, Pass};

const BETWEEN_TRIES: Duration = Duration::from_millis(200);

struct Sweeper<'a> {
    job: &'a Follow,
    pass: &'a Pass,
    mender: Mender<'a>,
    /// Within which opaque entries are to expire.
    spread: Duration,
    sweep: Sweep,
    /// Why entries were left unmended.
    why: Option<String>,
}

pub(super) async fn run(job: &Follow, pass: &Pass) -> Result<Ended, JobError> {
    let (state, options, started_millis) = (&pass.services.state, &pass.options, unix_millis());
    let mut record = Record::fetch(job, state, &pass.job).await;
    let swept = state.get(&pass.job).await.unwrap_or_default();
    record.plan_sweep(swept, started_millis);
    // With no gap there is no hurry: it is enough that no entry outlives the next pass.
    let next = job.schedule.as_ref().filter(|_| options.scheduled && record.owed.is_none());
    let until_next =
        next.and_then(|next| next.next_after(started_millis)).map_or(0, |next| next - started_millis);
    let spread = job.spread.max(Duration::from_millis(until_next as u64));
    let mut sweeper = Sweeper {
        job,
        pass,
        mender: Mender::new(job, &pass.services),
        spread,
        sweep: Sweep::default(),
        why: None,
    };
    let unhurried_until = pass.unhurried_until.filter(|_| record.owed.is_none());
    let (result, is_overtaken) = tokio::select! {
        result = pass.stop.run_until_cancelled(sweeper.sweep_all(unhurried_until)) => (result, false),
        () = until_a_sweep_is_owed(pass, swept), if unhurried_until.is_some() => (None, true),
    };
    let shortfall = sweeper.mender.finish().await;
    if is_overtaken {
        pass.start_over();
        return Box::pin(run(job, pass)).await;
    }

    let mut record = Record::fetch(job, state, &pass.job).await;
    if matches!(result, Some(Ok(()))) && !options.dry_run && options.limit.is_none() && options.ids.is_none()
    {
        state.put(&pass.job, &Swept { started_millis }).await?;
        record.plan_sweep(Swept { started_millis }, unix_millis());
    }
    let (Sweeper { sweep, why, .. }, now) = (sweeper, unix_millis());
    let watched = pass
        .watch_report()
        .and_then(|report| report.details?.of::<FollowReport>().cloned())
        .unwrap_or_default();
    let report = FollowReport {
        invalidated: record.invalidated + sweep.invalidated,
        lag_seconds: watched.lag_at(now),
        sweep: Some(sweep.clone()),
        ..FollowReport::new(job.origin.way.name(), &record, watched.complete_millis, now)
    };
    Ok(match (result, shortfall, why) {
        (Some(Err(error)), ..) if sweep.checked == 0 => return Err(error),
        (Some(Err(error)), ..) => Ended::interrupted(report, error),
        (None, ..) => Ended::interrupted(report, "stopped early"),
        (_, Some(shortfall), _) => Ended::interrupted(report, shortfall),
        (_, _, Some(why)) => Ended::partial(
            report,
            format!("{} entries may be stale, and must stay present: {why}", count(sweep.unmended)),
        ),
        _ => Ended::ok(report),
    })
}

/// A gap must not wait for a sweep that is taking its time.
async fn until_a_sweep_is_owed(pass: &Pass, swept: Swept) {
    loop {
        tokio::time::sleep(BETWEEN_TRIES).await;
        let (mut record, now) =
            (pass.services.state.known::<Record>(&pass.job).unwrap_or_default(), unix_millis());
        if record.plan_sweep(swept, now).is_some_and(|called| called <= now) {
            return;
        }
    }
}

impl Sweeper<'_> {
    async fn sweep_all(&mut self, unhurried_until: Option<Instant>) -> Result<(), JobError> {
        let Self { job, pass, .. } = *self;
        let (services, options) = (&pass.services, &pass.options);
        let session = self.mender.session().await?;
        // Beside entries of another shape every one would look wrong, and all would go at once.
        let can_compare = match session.check_evidence().await {
            Err(CacheError::OtherShape { .. }) => false,
            checked => checked.map(|()| true)?,
        };
        if !options.dry_run {
            session.recover().await?;
            self.mender.kept.renew_lists(job, services).await;
        }
        let scan = Source::Scan(services.scans.clone(), unhurried_until.map_or(Urgency::Now, Urgency::By));
        let source = options.ids.clone().map_or(scan, Source::File);
        let mut blocks = source.blocks(&services.store, &job.cache.layout, session.id_kinds()).await?;
        let most = options.limit.unwrap_or(u64::MAX);
        while self.sweep.checked < most
            && let Some(block) = blocks.try_next().await?
        {
            let ids: Ids = block.ids.iter().take((most - self.sweep.checked) as usize).collect();
            let checked = ids.len() as u64;
            let found = if can_compare {
                self.mender.disagreeing(ids).await?
            } else {
                Disagreeing { wrong: Ids::default(), opaque: ids }
            };
            self.put_right(found).await?;
            self.sweep.checked += checked;
            pass.progress.advance(checked);
        }
        Ok(())
    }

    async fn put_right(&mut self, Disagreeing { mut wrong, opaque }: Disagreeing) -> Result<(), JobError> {
        let is_dry_run = self.pass.options.dry_run;
        if !opaque.is_empty() && !self.mender.may_remove() {
            let why = "they cannot be compared with their rows; run verify to see why".to_owned();
            self.note(Mended { unmended: Some((opaque.len() as u64, why)), ..Mended::default() });
        } else if is_dry_run {
            self.sweep.shortened += opaque.len() as u64;
        } else if !opaque.is_empty() {
            self.sweep.shortened +=
                self.job.cache.shorten(&self.pass.services.store, &opaque, self.spread).await?;
        }
        if is_dry_run {
            self.sweep.invalidated += wrong.len() as u64;
            return Ok(());
        }
        for tries in 0..TRIES_FOR_CONTENDED {
            if wrong.is_empty() {
                return Ok(());
            }
            if tries > 0 {
                tokio::time::sleep(BETWEEN_TRIES).await;
                wrong = self.mender.disagreeing(wrong).await?.wrong;
            }
            let mended = self.mender.correct(wrong).await?;
            wrong = self.note(mended);
        }
        let mended = self.mender.give_up(wrong).await?;
        self.note(mended);
        Ok(())
    }

    /// Returns the ids to try again.
    fn note(&mut self, Mended { invalidated, contended, unmended }: Mended) -> Ids {
        self.sweep.invalidated += invalidated;
        if let Some((entries, why)) = unmended {
            self.sweep.unmended += entries;
            self.why = Some(why);
        }
        contended
    }
}
