//! The part of one server's time that all background scans of this process share.

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::Instant;

use crate::mutex::lock;

/// Work takes one part in this many of the time.
const PARTS: u32 = 200;
/// Unused time is saved up for this long, so that a small scan does not wait at all.
const SAVED: Duration = Duration::from_secs(10);
/// An answer that took longer than this was held up by something other than our work.
const LONGEST_WORK: Duration = Duration::from_millis(10);

#[derive(Default)]
pub struct Allowance {
    /// When all work so far will have been paid for, if nothing had been saved up.
    paid: Mutex<Option<Instant>>,
}

impl Allowance {
    /// Charges for work that was just done, and returns when more may follow. A caller that cannot wait
    /// beyond `latest` goes on then, and is not charged: the others would never get a turn again.
    pub fn charge(&self, work: Duration, now: Instant, latest: Option<Instant>) -> Instant {
        let mut paid = lock(&self.paid);
        let after = paid.map_or(now, |paid| paid.max(now)) + work.min(LONGEST_WORK) * PARTS;
        let resume = now + (after - now).saturating_sub(SAVED);
        latest.filter(|latest| resume > now.max(*latest)).unwrap_or_else(|| {
            *paid = Some(after);
            resume
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WORK: Duration = Duration::from_millis(2);

    #[test]
    fn thirty_scans_together_get_what_one_would() {
        let (allowance, start) = (Allowance::default(), Instant::now());
        let (mut resumes, mut worked) = (vec![start; 30], Duration::ZERO);
        while let Some(next) = resumes.iter_mut().min().filter(|next| **next - start < 100 * SAVED) {
            *next = allowance.charge(WORK, *next, None);
            worked += WORK;
        }
        assert!((5000..5200).contains(&worked.as_millis()), "{worked:?} in 1000 s");
    }

    #[test]
    fn a_scan_with_a_deadline_keeps_it_and_starves_nobody() {
        let (allowance, now) = (Allowance::default(), Instant::now());
        let latest = now + Duration::from_secs(1);
        assert_eq!(allowance.charge(WORK, now, Some(latest)), now, "time was saved up");
        assert_eq!((0..1000).map(|_| allowance.charge(WORK, now, Some(latest))).max(), Some(latest));
        assert!(allowance.charge(WORK, now, None) <= latest + WORK * PARTS);
    }
}
