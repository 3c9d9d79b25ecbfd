//! How fast to walk a keyspace: in short pages, and with rests whenever the server has other work.

use std::time::Duration;

use tokio::time::Instant;

use crate::store::Node;

const SMALLEST_PAGE: usize = 100;
const LARGEST_PAGE: usize = 1000;
/// About the longest that one page should make another client wait.
const PAGE_TIME: Duration = Duration::from_millis(4);
/// Any more was spent waiting for a core or the network, and must not use up the background allowance.
const LONGEST_FOR_A_KEY: Duration = Duration::from_micros(5);
const TRAFFIC_CHECK_EVERY: Duration = Duration::from_millis(100);
/// Other clients' commands a second, above which we take a quarter of the server's time at most.
const BUSY_ABOVE: f64 = 1000.0;
const REST_WHEN_BUSY: f64 = 3.0;
/// The first pages are small, and the very first only names keys, so they set no standard.
const SETTLING_PAGES: usize = 8;
const SLOW_FROM: f64 = 3.0;
const MOST_REST: f64 = 9.0;
const LONGEST_REST: Duration = Duration::from_secs(1);

/// The pace of one scan.
#[derive(Debug)]
pub struct Pace {
    page: usize,
    pages_done: usize,
    /// Seconds a key, smoothed, and the best that this has been.
    recent: f64,
    best: f64,
    busy: bool,
    /// The quickest answer so far, which is distance and not work.
    round_trip: Option<Duration>,
    /// When the server's command count was last read, and what our scripts' commands have made of it since.
    expected_commands: Option<(Instant, u64)>,
    checked: Option<Instant>,
    /// The rest after the last page, as a multiple of its work.
    rest: f64,
    /// When the server had answered all about the last page.
    answered: Option<Instant>,
    /// The time that the caller spends on a page counts as rest.
    resume: Option<Instant>,
}

impl Default for Pace {
    fn default() -> Self {
        Self {
            page: SMALLEST_PAGE,
            pages_done: 0,
            recent: 0.0,
            best: f64::INFINITY,
            busy: false,
            round_trip: None,
            expected_commands: None,
            checked: None,
            rest: 0.0,
            answered: None,
            resume: None,
        }
    }
}

impl Pace {
    /// The keys to ask for next.
    pub fn page(&self) -> usize {
        self.page
    }

    /// Whether the server has earned no rest, and its traffic was looked at lately.
    pub fn is_unhindered(&self) -> bool {
        self.rest == 0.0 && !self.busy && !self.is_check_due()
    }

    /// The quickest of a few answers is about right. One alone may have been slow, and would make work look short.
    pub fn knows_round_trip(&self) -> bool {
        self.round_trip.is_some() && self.pages_done >= SETTLING_PAGES
    }

    fn is_check_due(&self) -> bool {
        self.checked.is_none_or(|checked| checked.elapsed() >= TRAFFIC_CHECK_EVERY)
    }

    /// Now and then, finds out whether the server is busy. None of our pages may be under way.
    pub async fn check_traffic(&mut self, node: &Node) {
        if self.resume.is_none() || !self.is_check_due() {
            return;
        }
        let asked = Instant::now();
        let count = node.info("stats").await.ok().and_then(|info| info.get("total_commands_processed"));
        self.round_trip = Some(asked.elapsed().min(self.round_trip.unwrap_or(Duration::MAX)));
        // What this process does with the keys that it finds is not traffic to give way to.
        let count = count.map(|count: u64| count.saturating_sub(node.commands_answered()));
        self.note_traffic(count, Instant::now());
    }

    /// Waits out the rest that the last work has earned the server.
    pub async fn rest(&mut self) {
        // Even a sleep that is already over costs a tick of the timer.
        if let Some(resume) = self.resume.filter(|resume| *resume > Instant::now()) {
            tokio::time::sleep_until(resume).await;
        }
    }

    pub fn rest_until(&mut self, resume: Instant) {
        self.resume = self.resume.max(Some(resume));
    }

    /// Takes in a page of this many keys, and returns how long the server worked on it.
    pub fn note_page(&mut self, keys: usize, asked: Instant, answered: Instant) -> Duration {
        let work = self.work_between(asked, answered);
        self.answered = Some(answered);
        let rest = self.after_page(keys, work);
        self.rest_until(answered + rest);
        work.min(LONGEST_FOR_A_KEY * keys as u32)
    }

    /// The same for work beside the pages, whose time says nothing about the server's health. `commands`
    /// are those of ours that the node cannot count.
    pub fn note_other_work(&mut self, commands: usize, asked: Instant) -> Duration {
        if let Some((_, expected)) = &mut self.expected_commands {
            *expected += commands as u64;
        }
        let (now, work) = (Instant::now(), self.work_between(asked, Instant::now()));
        let owed = self.resume.map_or(Duration::ZERO, |resume| resume - asked);
        self.rest_until(
            now + owed + work.mul_f64(if self.busy { REST_WHEN_BUSY } else { 0.0 }).min(LONGEST_REST),
        );
        work
    }

    /// Leaves out the time on the way, and the wait behind the page before.
    fn work_between(&self, asked: Instant, answered: Instant) -> Duration {
        let began = (asked + self.round_trip.unwrap_or_default()).max(self.answered.unwrap_or(asked));
        (answered - began).max((answered - asked) / 4)
    }

    fn note_traffic(&mut self, count: Option<u64>, now: Instant) {
        self.busy = match (count, self.expected_commands) {
            (Some(count), Some((then, expected))) => {
                count.saturating_sub(expected) as f64 > BUSY_ABOVE * (now - then).as_secs_f64()
            }
            (Some(_), None) => false,
            // A server that will not say is taken to be busy.
            (None, _) => true,
        };
        self.expected_commands = count.map(|count| (now, count));
        self.checked = Some(now);
    }

    fn after_page(&mut self, keys: usize, took: Duration) -> Duration {
        let each = took.as_secs_f64() / keys.max(SMALLEST_PAGE) as f64;
        self.recent = if self.pages_done > 0 { 0.8 * self.recent + 0.2 * each } else { each };
        self.pages_done += 1;
        if self.pages_done >= SETTLING_PAGES {
            self.best = self.best.min(self.recent);
        }
        self.page = ((PAGE_TIME.as_secs_f64() / self.recent) as usize).clamp(SMALLEST_PAGE, LARGEST_PAGE);

        let slowdown = self.recent / self.best;
        self.rest = if self.busy { REST_WHEN_BUSY } else { 0.0 };
        if slowdown >= SLOW_FROM {
            self.rest = f64::min(self.rest + slowdown - 1.0, MOST_REST);
        }
        took.mul_f64(self.rest).min(LONGEST_REST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const QUICK: Duration = Duration::from_millis(2);

    #[test]
    fn backs_off_while_the_server_is_slow_and_recovers() {
        let mut pace = Pace::default();
        pace.after_page(1000, QUICK / 10);
        for _ in 0..SETTLING_PAGES {
            assert_eq!((pace.after_page(1000, QUICK), pace.page()), (Duration::ZERO, LARGEST_PAGE));
        }
        assert!(pace.after_page(1000, 50 * QUICK) >= 100 * QUICK);
        assert!(pace.page() < LARGEST_PAGE / 4);
        assert_eq!((0..20).map(|_| pace.after_page(1000, QUICK)).last(), Some(Duration::ZERO));
    }

    #[test]
    fn neither_distance_nor_the_page_before_counts_as_work() {
        let (mut pace, start) = (Pace { round_trip: Some(QUICK), ..Pace::default() }, Instant::now());
        assert_eq!(pace.note_page(1000, start, start + 3 * QUICK), 2 * QUICK);
        assert_eq!(pace.note_page(1000, start + QUICK, start + 5 * QUICK), 2 * QUICK);
        assert_eq!(pace.note_page(100, start + 5 * QUICK, start + 50 * QUICK), 100 * LONGEST_FOR_A_KEY);
    }

    #[test]
    fn yields_to_other_clients_but_not_to_itself() {
        let (mut pace, start) = (Pace::default(), Instant::now());
        pace.expected_commands = Some((start, 500_000));
        pace.note_traffic(Some(500_010), start + Duration::from_secs(1));
        assert_eq!(pace.after_page(1000, QUICK), Duration::ZERO);
        pace.note_traffic(Some(510_000), start + Duration::from_secs(2));
        assert_eq!(pace.after_page(1000, QUICK), 3 * QUICK);
    }
}
