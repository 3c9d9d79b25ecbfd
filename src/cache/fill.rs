//! Filling: writing entries from their rows.

use super::existence::are_longer_than;
use super::look::keys_of;
use super::outcome::{Action, Fill, Filled, Outcome};
use super::prepared::{Change, Terms};
use super::presence::{Content, Presence};
use super::table_session::{Read, TableSession};
use super::turn::Turn;
use super::{CacheError, Found};
use crate::duration::unix_millis;
use crate::entry::{Ids, Stored};
use crate::observe::{seem_to_exist, which_exist};

impl TableSession {
    /// Writes entries from their rows. After an error some may have been written; they too get their
    /// second read.
    pub(super) async fn fill(&self, ids: &Ids, fill: Fill, turn: Turn) -> Result<Vec<Filled>, CacheError> {
        match fill {
            Fill::Missing => self.fill_missing(ids, turn).await,
            _ => self.look_and_fill(ids.clone(), fill, turn).await,
        }
    }

    /// Reads no row for an id whose keys are there, and no value unless a null marker or an expired envelope
    /// may be hiding in it.
    async fn fill_missing(&self, ids: &Ids, mut turn: Turn) -> Result<Vec<Filled>, CacheError> {
        let layout = self.fetcher.layout();
        let is_lacking = self.lacking(ids).await?;
        let lacking: Ids =
            ids.iter().zip(&is_lacking).filter_map(|(id, lacks)| lacks.then_some(id)).collect();
        if lacking.is_empty() {
            // With nothing to write, this may still be the last chance before a flush.
            self.evidence_checked.get_or_try_init(|| self.check_evidence()).await?;
            turn.wait().await;
        }
        let mut written = self.write_absent(lacking, turn).await?.into_iter();
        let outcome = |lacks: bool| if lacks { written.next() } else { Some(Outcome::Unchanged) };
        let unlooked = |outcome| Filled { outcome, before: Presence::default() };
        let mut filled: Vec<Filled> = is_lacking.into_iter().map_while(outcome).map(unlooked).collect();

        let has_inline_marker = layout.null_marker().is_some() && layout.settings().null_key.is_none();
        if (has_inline_marker || layout.has_envelope()) && !self.stop.is_cancelled() {
            let has_an_older_key = |filled: &Filled| match filled.outcome {
                Outcome::Written { .. } => layout.copies() > 1 && !self.dry_run,
                ref outcome => *outcome == Outcome::Unchanged,
            };
            let (older, firsts): (Ids, Vec<&mut Filled>) =
                ids.iter().zip(&mut filled).filter(|(_, filled)| has_an_older_key(filled)).unzip();
            let doubts = self.may_be_due(&older).await?;
            let (doubted, firsts): (Ids, Vec<&mut Filled>) =
                older.iter().zip(firsts).zip(doubts).filter_map(|(id, doubt)| doubt.then_some(id)).unzip();
            let seconds = self.look_and_fill(doubted, Fill::Missing, Turn::default()).await?;
            for (first, Filled { outcome, .. }) in firsts.into_iter().zip(seconds) {
                match first.outcome {
                    Outcome::Unchanged => first.outcome = outcome,
                    _ => first.outcome.merge(outcome),
                }
            }
        }
        Ok(filled)
    }

    /// Whether each id seems to lack a key, or has a null marker under a key of its own.
    async fn lacking(&self, ids: &Ids) -> Result<Vec<bool>, CacheError> {
        let (layout, store) = (self.fetcher.layout(), &self.backend.store);
        let keys = keys_of(layout, ids);
        let found = seem_to_exist(store, &keys).await?;
        let mut lacking: Vec<bool> =
            found.chunks(layout.copies()).map(|copies| copies.contains(&false)).collect();
        if layout.settings().null_key.is_some() && lacking.contains(&false) {
            let null_keys: Vec<Vec<u8>> = ids.iter().map_while(|id| layout.null_key(id)).collect();
            let marked = which_exist(store, &null_keys).await?;
            lacking.iter_mut().zip(marked).for_each(|(lacks, is_marked)| *lacks |= is_marked);
        }
        Ok(lacking)
    }

    /// An envelope must be read to learn its expiry. Any other entry is in doubt only if it is as short as the marker.
    async fn may_be_due(&self, ids: &Ids) -> Result<Vec<bool>, CacheError> {
        let layout = self.fetcher.layout();
        let Some(marker) = layout.null_marker().filter(|_| !layout.has_envelope()) else {
            return Ok(vec![true; ids.len()]);
        };
        let keys = keys_of(layout, ids);
        let keys: Vec<&[u8]> = keys.iter().map(Vec::as_slice).collect();
        let are_long = are_longer_than(&self.backend.store, &keys, marker.len()).await?;
        Ok(are_long
            .chunks(layout.copies())
            .map(|copies| copies.iter().any(|long| *long != Some(true)))
            .collect())
    }

    /// Writes each key on the condition that it is absent. If it is stopped, it answers only for the first ids.
    async fn write_absent(&self, mut rest: Ids, mut turn: Turn) -> Result<Vec<Outcome>, CacheError> {
        let (layout, mut outcomes) = (self.fetcher.layout(), Vec::with_capacity(rest.len()));
        while !rest.is_empty() {
            let read = async {
                let reading = self.reads.acquire().await;
                let read = self.read(&mut rest).await;
                drop(reading);
                turn.wait().await;
                read
            };
            let Some(read) = self.stop.run_until_cancelled(read).await.transpose()? else {
                break;
            };
            let mut changes = Vec::with_capacity(read.fetched.ids.len() * layout.copies());
            for (index, _) in
                read.fetched.found.iter().enumerate().filter(|(_, found)| **found != Found::Missing)
            {
                changes.extend((0..layout.copies()).map(|copy| Change {
                    index,
                    copy,
                    seen: Stored::Absent,
                    action: Action::Put,
                }));
            }
            let terms = Terms { yields: true, ttl_sharing: self.ttl_sharing().await?, ..Terms::default() };
            let passed_on = if rest.is_empty() { std::mem::take(&mut turn) } else { Turn::default() };
            outcomes.extend(self.write(read, changes, terms, passed_on).await?);
        }
        Ok(outcomes)
    }

    async fn look_and_fill(
        &self,
        mut ids: Ids,
        fill: Fill,
        mut turn: Turn,
    ) -> Result<Vec<Filled>, CacheError> {
        let (layout, mut filled) = (self.fetcher.layout(), Vec::with_capacity(ids.len()));
        turn.wait().await;
        while !ids.is_empty() {
            // Most of what `Missing` looks at needs no write.
            let mut transaction = match fill == Fill::Missing || self.dry_run {
                true => None,
                false => self.transactions.begin(&self.backend.store, self.fetcher.table.cache(), &ids).await,
            };
            let (looked_at, mut entries) = self.fetcher.entries(&mut ids).await?;
            let contents = match fill {
                // A Redis TTL is never past, so it need not be asked for.
                Fill::Missing => entries.iter().map(|stored| Content::of(layout, stored, None)).collect(),
                _ => Content::of_entries(&self.backend.store, layout, &looked_at, &entries).await?,
            };
            let (copies, now, first) = (layout.copies(), unix_millis(), filled.len());
            let untouched = |copies| Filled { outcome: Outcome::Unchanged, before: Presence::of(copies) };
            filled.extend(contents.chunks(copies).map(untouched));
            let (mut places, mut due): (Vec<usize>, Ids) = looked_at
                .iter()
                .enumerate()
                .filter(|(place, _)| fill.is_due(filled[first + place].before, now))
                .unzip();
            let terms = Terms {
                keeps_deadlines: matches!(fill, Fill::Expiring(_)),
                // Applications invalidate an envelope by giving it the expiry 0.
                rows_are_changing: fill == Fill::All || contents.contains(&Content::Expires(0)),
                yields: fill == Fill::Missing,
                ..Terms::default()
            };
            while !due.is_empty() {
                let Some(read) = self.stop.run_until_cancelled(self.read(&mut due)).await.transpose()? else {
                    return Ok(filled);
                };
                let places: Vec<usize> = places.drain(..read.fetched.ids.len()).collect();
                let mut changes = Vec::with_capacity(places.len() * copies);
                for ((index, id), place) in read.fetched.ids.iter().enumerate().zip(&places) {
                    let has_row = read.fetched.found[index] != Found::Missing;
                    for copy in (0..copies).filter(|_| has_row || self.is_of_this_cache(id)) {
                        let at = place * copies + copy;
                        changes.extend(fill.action(contents[at], has_row, now).map(|action| Change {
                            index,
                            copy,
                            seen: std::mem::replace(&mut entries[at], Stored::Absent),
                            action,
                        }));
                    }
                }
                let read = Read { transaction: transaction.take(), ..read };
                let outcomes = self.write(read, changes, terms, Turn::default()).await?;
                places
                    .into_iter()
                    .zip(outcomes)
                    .for_each(|(place, outcome)| filled[first + place].outcome = outcome);
            }
        }
        Ok(filled)
    }
}
