//! Comparing entries with their rows. An entry that looks wrong is a *suspect*: the application may be
//! changing it at this moment, so it counts only if it is still wrong later, with the same bytes.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::evidence::{self, Shown};
use super::judge::{Held, Judgement};
use super::outcome::{ById, Outcome};
use super::prepared::{Change, Terms};
use super::table_session::{Read, TableSession};
use super::turn::Turn;
use super::{CacheError, Fetched};
use crate::entry::{IdRef, Ids, Stored};
use crate::observe::which_exist;

/// How long a repair waits for the transactions that were open when it began.
const PATIENCE: Duration = Duration::from_secs(5);
const STILL_OPEN: &str = "a transaction is still open, in which the application may have set them";

#[derive(Default)]
pub struct Suspects {
    ids: Ids,
    /// Of what each one's keys held.
    digests: Vec<u64>,
}

impl Suspects {
    pub fn is_empty(&self) -> bool {
        self.ids.is_empty()
    }

    pub fn len(&self) -> usize {
        self.ids.len()
    }

    pub fn append(&mut self, other: Self) {
        self.ids.extend(other.ids.iter());
        self.digests.extend(other.digests);
    }

    fn push(&mut self, id: IdRef<'_>, held: Held<'_>) {
        self.ids.push(id);
        self.digests.push(held.digest());
    }
}

/// Entries, and their rows as read just afterwards.
pub(super) struct Comparison {
    entries: Vec<Stored>,
    /// Empty if the cache has no `null_key`.
    null_keys: Vec<bool>,
    fetched: Fetched,
}

impl Comparison {
    pub fn judged(&self) -> impl Iterator<Item = (IdRef<'_>, Held<'_>, Judgement)> {
        let each_id =
            self.fetched.ids.iter().zip(self.entries.chunks(self.fetched.renderer.layout().copies()));
        each_id.enumerate().map(|(index, (id, copies))| {
            let held = Held { copies, has_null_key: self.null_keys.get(index) == Some(&true) };
            (id, held, held.judge(&self.fetched, index))
        })
    }
}

impl TableSession {
    /// Gathers the evidence anew, and says what it shows.
    pub async fn examine_evidence(&self) -> Result<Shown, CacheError> {
        evidence::examine(&self.backend.store, &self.backend.state, &self.fetcher.table, &Ids::default())
            .await
    }

    /// Hands over each id's judgement, but for those that it returns as suspects. Judgements hold values,
    /// so they are not collected.
    pub async fn compare(
        &self,
        ids: &Ids,
        mut note: impl FnMut(IdRef<'_>, &Judgement),
    ) -> Result<Suspects, CacheError> {
        let mut ids: Ids = ids.iter().filter(|&id| self.is_of_this_cache(id)).collect();
        let mut suspects = Suspects::default();
        while !ids.is_empty() {
            for (id, held, judgement) in self.compare_some(&mut ids).await?.judged() {
                if judgement.remedies.is_empty() { note(id, &judgement) } else { suspects.push(id, held) }
            }
        }
        Ok(suspects)
    }

    /// Returns the suspects that are still wrong. The others were being changed, and have no judgement.
    pub async fn confirm(
        &self,
        Suspects { mut ids, digests }: Suspects,
        mut note: impl FnMut(IdRef<'_>, Option<&Judgement>),
    ) -> Result<Suspects, CacheError> {
        let (mut digests, mut confirmed) = (digests.into_iter(), Suspects::default());
        while !ids.is_empty() {
            for (id, held, judgement) in self.compare_some(&mut ids).await?.judged() {
                let is_wrong = digests.next() == Some(held.digest()) && !judgement.remedies.is_empty();
                note(id, is_wrong.then_some(&judgement));
                if is_wrong {
                    confirmed.push(id, held);
                }
            }
        }
        Ok(confirmed)
    }

    /// Rewrites or removes those that are still wrong. Their keys keep their deadlines.
    pub async fn repair(&self, Suspects { ids, digests }: Suspects) -> Result<ById<Outcome>, CacheError> {
        if !self.outwait_open_transactions().await {
            return Ok(ById { answers: vec![Outcome::Withheld(STILL_OPEN); ids.len()], ids });
        }
        let (mut rest, mut digests, mut answers) = (ids.clone(), digests.into_iter(), Vec::new());
        while !rest.is_empty() {
            let started = Instant::now();
            let (comparison, mut changes) = (self.compare_some(&mut rest).await?, Vec::new());
            for (index, (_, held, judgement)) in comparison.judged().enumerate() {
                if digests.next() == Some(held.digest()) {
                    let change =
                        |(copy, action)| Change { index, copy, seen: held.copies[copy].clone(), action };
                    changes.extend(judgement.remedies.into_iter().map(change));
                }
            }
            let read = Read { fetched: comparison.fetched, took: started.elapsed(), transaction: None };
            let terms = Terms { keeps_deadlines: true, rows_are_changing: true, ..Terms::default() };
            answers.extend(self.write(read, changes, terms, Turn::default()).await?);
        }
        Ok(ById { ids, answers })
    }

    /// Whether they ended in time. Where the database cannot say, the later reads make up for it.
    async fn outwait_open_transactions(&self) -> bool {
        let (Some(open), started) = (self.second_reads.open_transactions().await, Instant::now()) else {
            return true;
        };
        while !open.is_empty()
            && self.second_reads.open_transactions().await.is_some_and(|now| !open.have_ended(&now))
        {
            if started.elapsed() > PATIENCE {
                return false;
            }
            sleep(PATIENCE / 20).await;
        }
        true
    }

    pub(super) async fn compare_some(&self, ids: &mut Ids) -> Result<Comparison, CacheError> {
        let (entries, fetched) = self.fetcher.both(ids).await?;
        let null_keys: Vec<Vec<u8>> =
            fetched.ids.iter().map_while(|id| self.fetcher.layout().null_key(id)).collect();
        let null_keys = which_exist(&self.backend.store, &null_keys).await?;
        Ok(Comparison { entries, null_keys, fetched })
    }
}
