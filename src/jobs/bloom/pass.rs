//! One pass: it scans the table, has [`decision`] say what to do with the live filter, and does that.

use std::time::Duration;

use super::build::{Build, Sink};
use super::decision::{self, Condition, Facts, Plan, Renewal, TableSize};
use super::record::{Alarm, Record};
use super::remote::{FilterKind, Measure, Remote};
use super::report::{Action, BloomReport, Proof};
use super::spec::Bloom;
use super::staging::{self, Staging};
use super::tail::{Newest, Start, Tail};
use super::{bitmap, live};
use crate::duration::unix_millis;
use crate::entry::Ids;
use crate::filter::Target;
use crate::runner::{Ended, JobError, Pass};

/// How long after its add to the filter an application's transaction may commit.
const LONGEST_COMMIT: Duration = Duration::from_secs(1);
/// Differences in the rate of false positives under this factor are not worth acting on.
const TOLERANCE: f64 = 1.2;

pub(super) async fn run(job: &Bloom, pass: &Pass) -> Result<Ended, JobError> {
    if pass.options.limit.is_some() || pass.options.ids.is_some() {
        return Err(JobError::Refused(
            "a filter must have every id, so --limit and --ids do not apply".into(),
        ));
    }
    let attempt = async || Attempt::begin(job, pass).await?.finish().await;
    let attempts = async {
        match attempt().await {
            // A run by hand cannot count on a daemon to rebuild it.
            Err(JobError::FilterLost) => attempt().await,
            ended => ended,
        }
    };
    let ended = pass.stop.run_until_cancelled(attempts).await;
    ended.unwrap_or_else(|| Ok(Ended::interrupted(BloomReport::default(), "stopped early")))
}

struct Attempt<'a> {
    build: Build<'a>,
    record: Option<Record>,
    /// Read before the scan, if the job adds new rows.
    newest: Option<Newest>,
    report: BloomReport,
    /// Why something that was due was not done.
    shortfall: Option<String>,
}

impl<'a> Attempt<'a> {
    async fn begin(job: &'a Bloom, pass: &'a Pass) -> Result<Self, JobError> {
        let record = Record::fetch(job, &pass.services.state, &pass.job).await;
        let (live, record) = live::find(job, &pass.services.store, record).await?;
        let proof = record.as_ref().map_or(Proof::Absent, |record| record.report.proof);
        let report =
            BloomReport { proof, target_error_rate: job.target.error_rate, ..BloomReport::default() };
        let mut build = Build::new(job, pass, live);
        build.make_room_for(record.as_ref().map_or(0, |record| record.report.items));
        Ok(Self { build, record, newest: None, report, shortfall: None })
    }

    async fn finish(mut self) -> Result<Ended, JobError> {
        let Build { job, pass, .. } = self.build;
        let before = self.inspect().await?;
        job.ids.database.require_primary().await?;
        if job.settings.new_ids.is_some() || job.settings.new_ids_from.is_some() {
            self.newest = Some(Newest::read(job).await?.accepted_by(&job.settings)?);
        }
        self.build.make_room_for_cover(self.newest.as_ref());
        let merged = self.scan(before).await?;
        let condition = self.inspect().await?;
        if matches!(condition, Condition::Open | Condition::Foreign) {
            self.report.proof = self.build.prove(before == Condition::Absent).await?;
        }
        let cover = self.start().cover;
        self.report.headroom = cover.as_ref().map_or(0, |cover| cover.headroom);
        self.build.make_room_for(self.build.census.rows + cover.map_or(0, |cover| cover.size()));
        if pass.options.dry_run {
            self.describe(self.fresh_measure());
            return Ok(Ended::ok(self.report));
        }

        let mut facts = self.facts(condition).await?;
        self.act(&mut facts, merged).await?;
        let mut measure = live::measure(&self.build.live).await?;
        if self.report.action == Action::Merged && !facts.is_asked_to_replace && self.is_worn(measure) {
            self.renew(&mut facts).await?;
            measure = live::measure(&self.build.live).await?;
        } else {
            facts.successor_millis = None;
        }
        self.describe(measure);
        self.save_record(&facts).await?;
        Ok(match self.shortfall {
            None => Ended::ok(self.report),
            Some(why) if self.report.open => Ended::interrupted(self.report, why),
            Some(why) => Ended::partial(self.report, why),
        })
    }

    /// Finds the filter's condition, and opens it if it was lost. One that we opened counts as lost.
    async fn inspect(&mut self) -> Result<Condition, JobError> {
        let Build { job, pass, live, .. } = &self.build;
        let (state, found) = (&pass.services.state, live::condition(job, live, self.record.as_ref()).await?);
        let mut alarm = Alarm::known(state, &pass.job).unwrap_or_default();
        if found == Condition::Lost && !pass.options.dry_run {
            live::open(live, &pass.services).await?;
            live::ensure_config(job, live).await?;
            alarm.lost_millis = Some(unix_millis());
            alarm.save(state, &pass.job).await?;
        }
        // A filter that already let everything through when we adopted it may be meant to. It is ours to
        // rebuild only if it has been lost since.
        let we_opened = |record: &Record| {
            record.report.proof != Proof::Saturated || alarm.lost_millis >= Some(record.made_millis)
        };
        self.report.open = found == Condition::Lost
            || (found == Condition::Open && self.record.as_ref().is_some_and(we_opened));
        self.report.lost_millis = alarm.lost_millis;
        Ok(if self.report.open { Condition::Lost } else { found })
    }

    /// A module's filter cannot be merged into from memory, so one that is known to be ours takes the ids
    /// as they are scanned. In that case this returns what [`Build::merge_into`] did.
    async fn scan(&mut self, before: Condition) -> Result<Option<bool>, JobError> {
        let options = &self.build.pass.options;
        match (self.build.live.kind, &self.record) {
            (FilterKind::Module, Some(record))
                if before == Condition::Holding && !options.replace && !options.dry_run =>
            {
                let live = self.build.live_guarded_by(&record.known_ids)?;
                return self.build.merge_into(&live).await.map(Some);
            }
            (FilterKind::Module, _)
                if options.dry_run || before == Condition::Foreign || !self.build.can_load().await? =>
            {
                self.build.scan(Sink::Nowhere).await?;
            }
            _ => _ = self.build.in_memory().await?,
        }
        Ok(None)
    }

    async fn facts(&self, condition: Condition) -> Result<Facts, JobError> {
        let Build { job, pass, live, census, .. } = &self.build;
        let most_rows = match &self.record {
            Some(record) => record.most_rows,
            None if self.report.proof == Proof::Matched => live::items_in(live).await?.unwrap_or(0),
            None => 0,
        };
        let new_bytes = self.build.new_geometry().bytes();
        let may_evict = condition == Condition::Lost && live.kind == FilterKind::Module;
        Ok(Facts {
            condition,
            kind: live.kind,
            is_asked_to_replace: pass.options.replace,
            rows: census.rows,
            most_rows,
            size: self.record.as_ref().map_or_else(TableSize::default, Record::table_size),
            shrink_limit: job.settings.shrink_limit,
            new_bytes,
            has_room: staging::has_room(live, new_bytes, may_evict).await?,
            successor_millis: self.record.as_ref().and_then(|record| record.successor_millis),
            drop_after_millis: job.settings.drop_after.0.as_millis() as i64,
            now_millis: unix_millis(),
        })
    }

    /// Carries out the plan. Where a step changes the facts, it is worked out again.
    async fn act(&mut self, facts: &mut Facts, merged: Option<bool>) -> Result<(), JobError> {
        loop {
            match decision::plan(facts) {
                Plan::Refuse(why) => return Err(self.build.live.refusal(&why)),
                Plan::Create if self.create().await? => return Ok(()),
                Plan::Create => facts.condition = Condition::Foreign,
                Plan::Merge => return self.merge(merged).await,
                Plan::MergeInstead(why) => {
                    self.shortfall = Some(why);
                    return self.merge(merged).await;
                }
                Plan::StayOpen(why) => {
                    self.shortfall = Some(why);
                    return Ok(());
                }
                Plan::Overwrite => return self.overwrite(facts).await,
                Plan::Replace => {
                    // Staging a module's filter can take another scan, which may be shorter.
                    let staging = self.build.stage().await?;
                    facts.rows = self.build.census.rows;
                    if decision::plan(facts) == Plan::Replace {
                        return self.swap_in(&staging, facts).await;
                    }
                }
            }
        }
    }

    /// Returns false if the application's own add made the key first.
    async fn create(&mut self) -> Result<bool, JobError> {
        let (job, mut tail) = (self.build.job, Tail::new(self.start()));
        // A module counts its items, so it has to be given them.
        if let (FilterKind::Bitmap(_), Some(bitmap)) = (self.build.live.kind, &mut self.build.bitmap) {
            tail.put_cover_in(job, bitmap);
        }
        let staging = self.build.stage().await?;
        staging.keep_during(tail.catch_up(job, &staging.remote)).await?;
        live::ensure_config(job, &self.build.live).await?;
        let is_made = staging.publish(false).await?;
        if is_made {
            self.report.action = Action::Created;
        }
        Ok(is_made)
    }

    async fn merge(&mut self, merged: Option<bool>) -> Result<(), JobError> {
        let live = self.build.live.clone();
        let lost_items = match merged {
            Some(lost_items) => lost_items,
            None => self.build.merge_into(&live).await?,
        };
        self.report.action = Action::Merged;
        // A module's filter that lost items during the scan lacks known ids until the next scan.
        let is_partial = lost_items && live.kind == FilterKind::Module;
        let known_ids = if is_partial { Ids::default() } else { self.build.census.known_ids() };
        self.follow_up(&known_ids, lost_items).await
    }

    async fn swap_in(&mut self, staging: &Staging, facts: &mut Facts) -> Result<(), JobError> {
        staging.keep_during(self.catch_up_for_swap(&staging.remote)).await?;
        staging.publish(true).await?;
        self.after_replacing(facts).await
    }

    async fn overwrite(&mut self, facts: &mut Facts) -> Result<(), JobError> {
        let live = self.build.live_guarded_by(&self.build.census.known_ids())?;
        bitmap::overwrite(&live, self.build.in_memory().await?.as_bytes()).await?;
        self.catch_up_for_swap(&live).await?;
        self.after_replacing(facts).await
    }

    async fn after_replacing(&mut self, facts: &mut Facts) -> Result<(), JobError> {
        (self.report.action, self.report.open) = (Action::Replaced, false);
        (facts.most_rows, facts.size, facts.successor_millis) = (0, TableSize::default(), None);
        // The watch tests the last record's known ids, and some of them may just have been dropped.
        self.save_record(facts).await?;
        let settings = &self.build.job.settings;
        self.follow_up(
            &self.build.census.known_ids(),
            settings.application_adds || settings.new_ids_from.is_some(),
        )
        .await
    }

    /// Adds the rows that came after the scan. If the application's own adds may have been lost, only
    /// another scan can find them, once their transactions have committed.
    async fn follow_up(&mut self, known_ids: &Ids, may_have_lost_adds: bool) -> Result<(), JobError> {
        let (job, live) = (self.build.job, self.build.live_guarded_by(known_ids)?);
        live::ensure_config(job, &live).await?;
        Tail::new(self.start()).catch_up(job, &live).await?;
        if may_have_lost_adds {
            tokio::time::sleep(LONGEST_COMMIT).await;
            self.build.bitmap = None;
            if self.build.merge_into(&live).await? {
                return Err(live.refusal("vanished again during the run"));
            }
        }
        Ok(())
    }

    /// Takes a worn filter one step towards its replacement.
    async fn renew(&mut self, facts: &mut Facts) -> Result<(), JobError> {
        let can_swap_safely =
            self.report.proof != Proof::Saturated && self.start_for_swap().await?.cover.is_some();
        let mut successor = None;
        if facts.successor_millis.is_some() {
            successor = Staging::of_successor(&self.build.live, &self.build.pass.services).await?;
            // If Redis keeps evicting successors, the operator has to step in.
            self.report.replace_due = successor.is_none();
            facts.successor_millis = facts.successor_millis.filter(|_| successor.is_some());
        }
        let renewal = decision::renewal(facts, can_swap_safely);
        let staging = match (&renewal, successor) {
            (Renewal::BeginSuccessor, _) => self.build.stage().await?,
            (Renewal::ExtendSuccessor | Renewal::PublishSuccessor, Some(staging)) => {
                staging.keep_during(self.build.merge_into(&staging.remote)).await?;
                staging
            }
            _ => {
                if let Renewal::Refuse(why) = renewal {
                    self.shortfall = Some(why);
                }
                (self.report.replace_due, facts.successor_millis) = (true, None);
                return Ok(());
            }
        };
        if renewal == Renewal::PublishSuccessor {
            return self.swap_in(&staging, facts).await;
        }
        let since = *facts.successor_millis.get_or_insert(facts.now_millis);
        self.report.replace_millis = Some(since + facts.drop_after_millis);
        staging.set_aside().await
    }

    fn start(&self) -> Start {
        let start = |newest: &Newest| newest.start(self.build.job, self.build.census.rows);
        self.newest.as_ref().map(start).unwrap_or_default()
    }

    /// A job whose application adds the new rows keeps no headroom. But a swap drops those adds, so the
    /// new filter gets headroom above the ids of this moment.
    async fn start_for_swap(&self) -> Result<Start, JobError> {
        match &self.newest {
            Some(_) => Ok(self.start()),
            None => Ok(Newest::read(self.build.job).await?.start(self.build.job, self.build.census.rows)),
        }
    }

    async fn catch_up_for_swap(&self, filter: &Remote) -> Result<(), JobError> {
        Tail::new(self.start_for_swap().await?).catch_up(self.build.job, filter).await
    }

    /// What a filter of only the present rows would be like.
    fn fresh_measure(&self) -> Measure {
        let geometry = self.build.new_geometry();
        Measure::at_fill(geometry, geometry.fill_after(self.build.census.rows + self.report.headroom))
    }

    fn is_worn(&self, measure: Measure) -> bool {
        measure.error_rate > self.build.job.target.error_rate.max(self.fresh_measure().error_rate * TOLERANCE)
    }

    fn describe(&mut self, measure: Measure) {
        let Build { job, live, census, .. } = &self.build;
        let is_overfull = self.fresh_measure().error_rate > job.target.error_rate * TOLERANCE;
        let needed = Target { capacity: census.rows + self.report.headroom, ..job.target };
        self.report = BloomReport {
            items: census.rows,
            without_id: census.without_id,
            bits: measure.bits,
            hashes: measure.hashes,
            fill: measure.fill,
            error_rate: measure.error_rate,
            needed_bits: match live.kind {
                FilterKind::Bitmap(geometry) if is_overfull => Some(geometry.bits_for(needed)),
                _ => None,
            },
            ..self.report.clone()
        };
    }

    async fn save_record(&mut self, facts: &Facts) -> Result<(), JobError> {
        let Build { job, pass, live, census, .. } = &self.build;
        let (size, successor_millis) = (Some(facts.size_after_scan()), facts.successor_millis);
        if facts.successor_millis.is_none()
            && self.record.as_ref().is_some_and(|last| last.successor_millis.is_some())
        {
            let successor = staging::successor_of(live);
            successor.run::<()>(successor.command("UNLINK")).await?;
        }
        let record = match (self.report.action, self.record.take()) {
            (Action::None, Some(last)) => Record { size, successor_millis, ..last },
            (action, last) => Record {
                digest: Record::digest(job),
                geometry: match live.kind {
                    FilterKind::Bitmap(geometry) => geometry,
                    FilterKind::Module => job.geometry,
                },
                made_millis: unix_millis(),
                known_ids: match last {
                    Some(last) if action == Action::Merged && census.rows == 0 => last.known_ids,
                    _ => census.known_ids(),
                },
                most_rows: census.rows.max(facts.most_rows),
                size,
                successor_millis,
                start: self.start(),
                report: BloomReport {
                    items: census.rows,
                    proof: if action == Action::Replaced { Proof::Absent } else { self.report.proof },
                    ..self.report.clone()
                },
            },
        };
        Ok(self.record.insert(record).save(&pass.services.state, &pass.job).await?)
    }
}
