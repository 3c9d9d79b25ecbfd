//! One warmup: batches go to the cache hottest first, with several under way at once.

use std::sync::{Arc, Mutex};

use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;

use super::batches::{Batches, Limits};
use super::feed::Feed;
use super::report::WarmupReport;
use super::settings::Warmup;
use crate::cache::{ById, CacheError, Fill, Filled, MemoryLimits, Outcome, Session, SessionOptions};
use crate::entry::{IdRef, Layout};
use crate::mutex::lock;
use crate::observe::loss::LossDetector;
use crate::runner::{Ended, JobError, Pass};
use crate::task::{joined, spawn};

/// Enough to keep Redis at work while some wait for the database.
const BATCHES_IN_FLIGHT: usize = 6;
const NO_ROOM: &str = "out of memory to use without evicting the working set (see fill_up_to and \
    evict_per_hour, and [redis] maxmemory for a server that does not state its limit)";

/// Why no more batches were started.
#[derive(PartialEq)]
enum Halt {
    AllDone,
    Stopped,
    NoRoom,
}

pub(super) async fn run(warmup: &Warmup, pass: &Pass) -> Result<Ended, JobError> {
    let (Pass { services, options, job, .. }, settings) = (pass, &warmup.settings);
    let memory =
        Some(MemoryLimits { fill_up_to: settings.fill_up_to, evict_per_hour: settings.evict_per_hour });
    let (backend, session) =
        (services.backend(), SessionOptions { dry_run: options.dry_run, memory, rate: settings.rate });
    let (session, losses) = tokio::try_join!(
        async { Ok::<_, JobError>(Session::open(&backend, &warmup.cache, session).await?) },
        async { Ok(LossDetector::begin(&services.store).await?) },
    )?;
    let report = WarmupReport { would_write: options.dry_run.then_some(0), ..WarmupReport::default() };
    let report = Arc::new(Mutex::new(report));
    let Feed { blocks, reader } = Feed::start(warmup, pass, session.id_kinds(), &report).await?;
    session.recover().await?;

    let layout = &warmup.cache.layout;
    let mut warming = Warming {
        pass,
        layout,
        session: &session,
        losses: &losses,
        report: &report,
        top_keys: Some(Vec::new()),
    };
    let mut batches = Batches::new(blocks, session.ids_per_second());
    let mut halt = warming.fill_while(&mut batches, |batches| !batches.is_past_the_top()).await;
    if batches.is_past_the_top() && matches!(halt, Ok(Halt::AllDone)) {
        warming.declare_ready().await;
        halt = warming.fill_while(&mut batches, |_| true).await;
    }
    let ranking = match &halt {
        Ok(Halt::AllDone) => joined(reader).await.map_err(|error| halt = Err(error)).ok().flatten(),
        _ if reader.is_finished() => joined(reader).await.ok().flatten(),
        _ => {
            drop(reader);
            None
        }
    };
    // A list shorter than the top is all in only if neither an error nor `--limit` ended it.
    if matches!(halt, Ok(Halt::AllDone)) && options.limit.is_none() {
        warming.declare_ready().await;
    }

    let (retractions, written) = (session.finish().await, session.written());
    let mut report = std::mem::take(&mut *lock(&report));
    (report.retracted, report.bytes, report.samples) =
        (retractions.retracted, written.bytes, written.examples);
    if let Some(ranking) = ranking {
        ranking
            .share(&services.state, job, (report.written + report.present + report.missing) as usize)
            .await;
    }
    let has_written = matches!(halt, Ok(Halt::AllDone | Halt::NoRoom)) && report.written > 0;
    let loss = if has_written { losses.finish().await } else { Ok(None) };
    Ok(match (halt, loss, retractions.shortfall()) {
        (Err(error), _, None) if report.written + report.present + report.retracted == 0 => {
            return Err(error);
        }
        (Err(error), ..) => Ended::interrupted(report, error),
        (Ok(Halt::Stopped), ..) => Ended::interrupted(report, "stopped early"),
        (_, Err(error), _) => {
            Ended::interrupted(report, format!("cannot tell whether the entries are still there: {error}"))
        }
        (_, Ok(Some(lost)), _) => Ended::interrupted(
            report,
            format!("Redis lost entries during the run, in a {}", lost.cause.name()),
        ),
        (_, _, Some(shortfall)) => Ended::interrupted(report, shortfall),
        _ if report.left_out > 0 => Ended::partial(report, NO_ROOM),
        _ if report.rejected > 0 => Ended::partial(report, "some ids cannot be given entries"),
        _ => Ended::ok(report),
    })
}

struct Warming<'a> {
    pass: &'a Pass,
    layout: &'a Layout,
    session: &'a Arc<Session>,
    losses: &'a LossDetector,
    report: &'a Mutex<WarmupReport>,
    /// Keys of the hottest entries, until the cache has been declared ready.
    top_keys: Option<Vec<Vec<u8>>>,
}

impl Warming<'_> {
    /// Works through batches while `more` holds, and returns once all that were started have ended.
    async fn fill_while(
        &mut self,
        batches: &mut Batches,
        more: fn(&Batches) -> bool,
    ) -> Result<Halt, JobError> {
        let (session, pass) = (self.session, self.pass);
        let source = futures_util::stream::unfold(batches, async |batches| {
            let limits = Limits { batch: session.batch_size(), sorted: session.ids_to_sort() };
            let ids = if more(batches) { batches.next(limits).await? } else { return None };
            Some((ids, batches))
        });
        let (mut source, mut fills) = (std::pin::pin!(source.fuse()), FuturesOrdered::new());
        let mut halt = loop {
            let step = async {
                tokio::select! {
                    biased;
                    Some(filled) = fills.next() => self.count(filled).map(|()| true),
                    Some(ids) = source.next(), if fills.len() < BATCHES_IN_FLIGHT => {
                        fills.push_back(spawn(session.fill_until_error(ids, Fill::Missing)));
                        Ok(true)
                    }
                    else => Ok(false),
                }
            };
            match pass.stop.run_until_cancelled(step).await {
                None => break Ok(Halt::Stopped),
                Some(Err(error)) => break Err(error.into()),
                Some(Ok(false)) => return Ok(Halt::AllDone),
                Some(Ok(true)) if session.is_full() => break Ok(Halt::NoRoom),
                Some(Ok(true)) => {}
            }
        };
        session.stop();
        while let Some(filled) = fills.next().await {
            if let Err(error) = self.count(filled) {
                halt = halt.and(Err(error.into()));
            }
        }
        halt
    }

    fn count(&mut self, (filled, ended): (ById<Filled>, Result<(), CacheError>)) -> Result<(), CacheError> {
        let (report, mut written) = (&mut *lock(self.report), Vec::<IdRef>::new());
        for (id, Filled { outcome, .. }) in filled.iter() {
            match outcome {
                Outcome::NoRow | Outcome::Removed => report.missing += 1,
                Outcome::Unchanged | Outcome::Conflict | Outcome::Deferred => report.present += 1,
                Outcome::Written { .. } => {
                    *report.would_write.as_mut().unwrap_or(&mut report.written) += 1;
                    written.push(id);
                }
                Outcome::NoRoom | Outcome::Withheld(_) => report.left_out += 1,
                Outcome::Rejected(reason) => report.reject(id, reason),
            }
            if let (Some(keys), Outcome::Written { .. } | Outcome::Unchanged) = (&mut self.top_keys, outcome)
            {
                keys.push(self.layout.key(id, 0));
            }
        }
        self.losses.note_written(written.iter().rev().map(|&id| self.layout.key(id, 0)));
        self.pass.progress.advance(filled.answered() as u64);
        ended
    }

    async fn declare_ready(&mut self) {
        let is_in = {
            let report = lock(self.report);
            report.left_out == 0 && (report.rejected == 0 || report.written + report.present > 0)
        };
        if let Some(keys) = self.top_keys.take().filter(|_| is_in && self.pass.options.ids.is_none()) {
            self.pass.declare_ready(&keys).await;
        }
    }
}
