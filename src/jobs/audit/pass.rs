//! One pass: survey the primaries, put the findings into a report, and smooth the cliffs.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use futures_util::future::join_all;

use super::census::Census;
use super::findings::Findings;
use super::markers::Conventions;
use super::primary::Primary;
use super::report::AuditReport;
use super::settings::Settings;
use super::sizes::{self, HashAccess};
use super::timeline::Origin;
use super::walk::{Choice, Walk};
use crate::duration::unix_millis;
use crate::format::count;
use crate::mutex::lock;
use crate::runner::{Ended, JobError, Pass};
use crate::store::StoreError;

/// A sample ends after this, and a further millisecond for each of its keys, with what it has.
const SAMPLE_TIME: Duration = Duration::from_secs(10);

pub async fn run(settings: &Settings, sample: Option<u64>, pass: &Pass) -> Result<Ended, JobError> {
    let store = &pass.services.store;
    let topology = store.topology().await?;
    let asked = join_all(topology.shards().iter().map(async |shard| {
        Primary::ask(&shard.primary, &store.own_key_in_slot("probe", *shard.slots[0].start())).await
    }));
    let (mut primaries, mut errors) = (Vec::new(), Vec::new());
    asked
        .await
        .into_iter()
        .for_each(|asked| asked.map_or_else(|error| errors.push(error), |primary| primaries.push(primary)));
    if primaries.is_empty() {
        return Err(errors.remove(0).into());
    }

    let keys: u64 = primaries.iter().map(|primary| primary.keys).sum();
    let sample_time = |sample: u64| SAMPLE_TIME + Duration::from_millis(sample.min(keys));
    // Half of the time limit is left for smoothing.
    let time = sample.map_or(Duration::MAX, sample_time).min(pass.time_limit) / 2;
    let unhurried_until = pass.options.scheduled.then(|| Instant::now() + time);
    let sample = sample.filter(|&sample| sample < keys);
    pass.progress.set_total(sample.unwrap_or(keys));
    let deadline = sample.map(|sample| Instant::now() + sample_time(sample));
    let conventions = Conventions::of(&pass.services);
    let census = Mutex::new(Census::new(Origin::at(unix_millis()), settings.top));
    let surveys = join_all(primaries.iter().map(|primary| {
        let quota = sample.map(|sample| (sample as f64 * primary.keys as f64 / keys as f64).round() as u64);
        let choice =
            quota.map_or(Choice::All, if topology.is_cluster() { Choice::Random } else { Choice::First });
        let walk = Walk::new(&primary.node, choice, primary.tells_sizes)
            .in_background_until(unhurried_until, quota.unwrap_or(primary.keys));
        survey(
            walk,
            HashAccess { is_harmless: primary.reads_are_harmless, deadline },
            pass,
            &conventions,
            &census,
        )
    }));
    let failures: Vec<_> = surveys.await.into_iter().filter_map(Result::err).collect();
    let mut census = census.into_inner().unwrap_or_else(|poisoned| poisoned.into_inner());
    let estimated = sample.is_some() || !failures.is_empty() || pass.stop.is_cancelled();
    errors.extend(failures);
    if census.examined == 0 && !errors.is_empty() {
        return Err(errors.remove(0).into());
    }

    let mut faults: Vec<String> =
        errors.iter().map(|error| format!("not every key was seen: {error}")).collect();
    if census.denied > 0 {
        faults.push(format!("the ACL hid {} of the keys that were looked at", count(census.denied)));
    }
    let seen = census.examined + census.denied + census.strays.values().sum::<u64>();
    let scale = if estimated { keys as f64 / seen.max(1) as f64 } else { 1.0 };
    let mut report = AuditReport {
        keys: if estimated { keys } else { seen },
        examined: census.examined,
        estimated,
        ..AuditReport::default()
    };
    let findings = Findings { pass, primaries: &primaries, scale };
    findings.add_prefixes(&mut report, census.groups.take(), settings.top, &conventions).await;
    findings.add_biggest(&mut report, &census).await;
    let cliffs = findings.add_expiries(&mut report, &census, settings.cliff_keys);
    findings.add_strays(&mut report, &census);
    findings.add_settings(&mut report).await;
    if let Some(smooth) = &settings.smooth {
        faults.extend(findings.smooth(&mut report, &census, &cliffs, smooth).await);
    }

    faults.extend(pass.stop.is_cancelled().then(|| "stopped before the end".to_owned()));
    Ok(match faults.join("; ") {
        why if why.is_empty() => Ended::ok(report),
        why if pass.stop.is_cancelled() || errors.iter().any(StoreError::is_transient) => {
            Ended::interrupted(report, why)
        }
        why => Ended::partial(report, why),
    })
}

async fn survey(
    mut walk: Walk<'_>,
    access: HashAccess,
    pass: &Pass,
    conventions: &Conventions<'_>,
    census: &Mutex<Census>,
) -> Result<(), StoreError> {
    let walking = async {
        while let Some(mut page) = walk.next_page().await? {
            sizes::refine(&mut walk, &mut page.keys, access).await?;
            pass.progress.advance(page.keys.len() as u64);
            lock(census).add(walk.scan.node().name(), page, conventions);
            if access.is_late() {
                break;
            }
        }
        Ok(())
    };
    pass.stop.run_until_cancelled(walking).await.unwrap_or(Ok(()))
}
