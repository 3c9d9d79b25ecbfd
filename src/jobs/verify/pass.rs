//! Two comparisons, `settle` apart. Only an entry that is wrong in both, with the same bytes, counts.

use std::hash::BuildHasher;
use std::sync::{Arc, Mutex};

use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};

use super::findings::Findings;
use crate::cache::{Cache, Outcome, SessionOptions, Suspects, TableSession};
use crate::entry::Ids;
use crate::format::count;
use crate::ids::{Block, Source};
use crate::mutex::lock;
use crate::observe::Urgency;
use crate::runner::{Ended, JobError, Pass};

const BATCHES_IN_FLIGHT: usize = 2;

pub(super) struct Verify {
    pub cache: Arc<Cache>,
    /// `None` is every entry.
    pub sample: Option<u64>,
    pub repair: bool,
}

pub(super) async fn run(job: &Verify, pass: &Pass) -> Result<Ended, JobError> {
    let options = SessionOptions { dry_run: pass.options.dry_run, ..SessionOptions::default() };
    let session = TableSession::open(&pass.services.backend(), &job.cache, options).await?;
    let findings = Mutex::new(Findings::new(pass.options.show_values));
    let verifier = Verifier { job, pass, session: &session, findings: &findings };
    let result = pass.stop.run_until_cancelled(verifier.verify()).await;
    let report = std::mem::replace(&mut *lock(&findings), Findings::new(false)).into_report();
    Ok(match (result, session.finish().await.shortfall()) {
        (Some(Err(error)), _) if report.checked == 0 => return Err(error),
        (Some(Err(error)), _) => Ended::interrupted(report, error),
        (None, _) => Ended::interrupted(report, "stopped early"),
        (_, Some(shortfall)) => Ended::interrupted(report, shortfall),
        (Some(Ok(Some((entries, why)))), _) => {
            Ended::partial(report, format!("{} not repaired: {why}", count(entries)))
        }
        _ => Ended::ok(report),
    })
}

/// How many wrong entries a repair left, and the last reason.
type Unrepaired = Option<(u64, String)>;

struct Verifier<'a> {
    job: &'a Verify,
    pass: &'a Pass,
    session: &'a TableSession,
    findings: &'a Mutex<Findings>,
}

impl Verifier<'_> {
    async fn verify(&self) -> Result<Unrepaired, JobError> {
        let Self { job, pass, session, findings } = *self;
        let (layout, repairs) = (&job.cache.layout, job.repair && !pass.options.dry_run);
        if repairs {
            session.recover().await?;
        }
        let shown = session.examine_evidence().await?;
        lock(findings).note_evidence(&shown);

        let compare = |ids: Ids| async move {
            let suspects =
                session.compare(&ids, |id, judgement| lock(findings).add(layout, id, judgement)).await?;
            pass.progress.advance(ids.len() as u64);
            Ok(suspects)
        };
        let mut batches = self.sample().await?.map_ok(compare).try_buffered(BATCHES_IN_FLIGHT).boxed();
        let mut all_suspects = Vec::new();
        while let Some(suspects) = batches.try_next().await? {
            all_suspects.extend((!suspects.is_empty()).then_some(suspects));
        }
        if !all_suspects.is_empty() {
            tokio::time::sleep(layout.settings().settle.0).await;
        }
        let mut wrong = Suspects::default();
        for suspects in all_suspects {
            let confirmed = session.confirm(suspects, |id, judgement| match judgement {
                Some(judgement) => lock(findings).add(layout, id, judgement),
                None => lock(findings).add_in_flight(),
            });
            wrong.append(confirmed.await?);
        }
        if repairs && !wrong.is_empty() { self.repair(wrong).await } else { Ok(None) }
    }

    /// The ids to compare, each once.
    async fn sample(&self) -> Result<BoxStream<'static, Result<Ids, JobError>>, JobError> {
        let Pass { options, services, progress, .. } = self.pass;
        let wanted = options.limit.or(self.job.sample.filter(|_| options.ids.is_none()));
        progress.set_total(wanted.unwrap_or(0));
        let unhurried_until = self.pass.unhurried_until;
        let scan = match wanted {
            Some(_) => Source::Sample { unhurried_until },
            None => Source::Scan(services.scans.clone(), unhurried_until.map_or(Urgency::Now, Urgency::By)),
        };
        let source = options.ids.clone().map_or(scan, Source::File);
        let blocks = source.blocks(&services.store, &self.job.cache.layout, self.session.id_kinds()).await?;
        let (hasher, wanted) =
            (foldhash::quality::RandomState::default(), wanted.unwrap_or(u64::MAX) as usize);
        let fresh = blocks.scan(foldhash::HashSet::default(), move |met, block| {
            let room = wanted - met.len();
            let new = |block: Block| {
                block.ids.iter().filter(|id| met.insert(hasher.hash_one(id))).take(room).collect()
            };
            std::future::ready((room > 0).then(|| block.map(new)))
        });
        Ok(fresh.err_into().boxed())
    }

    async fn repair(&self, wrong: Suspects) -> Result<Unrepaired, JobError> {
        if !lock(self.findings).may_repair() {
            let why = "the cache's settings do not render rows as the application does";
            return Ok(Some((wrong.len() as u64, why.to_owned())));
        }
        let mut unrepaired = None;
        for (_, outcome) in self.session.repair(wrong).await?.iter() {
            let why = match outcome {
                Outcome::Written { .. } | Outcome::Removed => {
                    lock(self.findings).report.repaired += 1;
                    continue;
                }
                Outcome::Withheld(why) => why,
                Outcome::Rejected(why) => why.as_str(),
                Outcome::Deferred => "they have to be tried again",
                // The application is replacing it itself.
                _ => continue,
            };
            unrepaired = Some((unrepaired.map_or(0, |(entries, _)| entries) + 1, why.to_owned()));
        }
        Ok(unrepaired)
    }
}
