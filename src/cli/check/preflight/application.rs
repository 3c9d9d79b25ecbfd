//! The applications behind `fill_url`: whether each answers, and whether it has entries under the cache's key.

use super::{Findings, JobNeeds};
use crate::cache::{CacheError, Probe};
use crate::config::Config;
use crate::jobs::verify;
use crate::runner::JobSettings;

pub async fn check(config: &Config, jobs: &[JobNeeds], findings: &mut Findings) {
    // Redis has its own finding if it is down.
    let store = config.store.with_patience(std::time::Duration::ZERO);
    for cache in &config.caches {
        let Some(application) = cache.application() else { continue };
        let (subject, origin) = (format!("cache {}", cache.name), application.origin());
        let fills_it = |job: &&JobNeeds| {
            job.kind == "warmup" && job.needs.caches.iter().any(|used| used.name == cache.name)
        };
        let proof = jobs
            .iter()
            .find(fills_it)
            .map_or("a warmup".to_owned(), |job| format!("`cacheopsd run {} --limit 5`", job.name));
        match application.probe(&store, &cache.layout).await {
            Probe::Answers => findings.ok(&subject, format!("{origin} answers for an id that has an entry")),
            Probe::Listens => findings.ok(
                &subject,
                format!("{origin} takes connections; no entry is there to confirm `key`, but {proof} will"),
            ),
            Probe::Doubtful(why) => findings.warn(
                &subject,
                format!("{origin} answers, but {why}"),
                format!("{proof} shows whether absent entries appear"),
            ),
            Probe::Fails(why) => findings.problem(
                &subject,
                format!("{origin}: {why}"),
                format!(
                    "start the application, or correct fill_url or fill_headers under [caches.{}]",
                    cache.name
                ),
            ),
        }
    }
}

/// It is no error, so that changing a cache over to `fill_url` does not keep the other jobs from loading.
pub fn warn_of_verify(config: &Config, findings: &mut Findings) {
    for job in config.jobs.iter().filter(|job| job.kind.name == verify::Settings::KIND) {
        for cache in job.job.needs().caches.iter().filter(|cache| cache.is_opaque()) {
            let why = format!("it cannot run: {}", CacheError::Opaque(cache.name.clone()));
            findings.warn(&format!("job {}", job.name), why, "remove the job");
        }
    }
}
