//! A configured cache, with what its sessions share.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use super::application::Application;
use super::journal::RecordName;
use super::{backlog, evidence, record, sizes};
use crate::database::{Database, RowQuery};
use crate::entry::Layout;

/// One round trip finds which of them are absent.
const IDS_TO_ASK_FOR: usize = 500;

/// One `[caches.NAME]` table.
pub struct Cache {
    pub name: String,
    pub layout: Layout,
    filler: Filler,
    fingerprint: u64,
    pub(super) sizes: sizes::Sizes,
    pub(super) records: Mutex<Records>,
    pub(super) backlog: backlog::Backlog,
    pub(super) plausibility: tokio::sync::Mutex<Plausibility>,
    pub(super) evidence: evidence::Evidence,
}

/// Who makes the entries.
enum Filler {
    /// We do, from the query's rows.
    Query(RowQuery, Database),
    /// With the database that the cache's table names for its jobs, if it names one.
    Application(Arc<Application>, Option<Database>),
}

impl Cache {
    pub fn new(name: &str, layout: Layout, query: RowQuery, database: Database) -> Self {
        Self::filled_by(name, layout, Filler::Query(query, database))
    }

    /// A cache with `fill_url`.
    pub fn of_application(
        name: &str,
        layout: Layout,
        application: Application,
        database: Option<Database>,
    ) -> Self {
        Self::filled_by(name, layout, Filler::Application(application.into(), database))
    }

    fn filled_by(name: &str, layout: Layout, filler: Filler) -> Self {
        Self {
            name: name.to_owned(),
            layout,
            filler,
            fingerprint: 0,
            sizes: Default::default(),
            records: Default::default(),
            backlog: Default::default(),
            plausibility: Default::default(),
            evidence: Default::default(),
        }
    }

    pub fn with_fingerprint(self, fingerprint: u64) -> Self {
        Self { fingerprint, ..self }
    }

    /// A digest of the settings that decide an entry's key and bytes. It is the same in every release.
    pub fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    /// The query for its rows, and where that runs. There is none with `fill_url`.
    pub fn query(&self) -> Option<(&RowQuery, &Database)> {
        if let Filler::Query(query, database) = &self.filler { Some((query, database)) } else { None }
    }

    /// The database without which it cannot be filled.
    pub fn database(&self) -> Option<&Database> {
        self.query().map(|(_, database)| database)
    }

    /// Where its jobs' queries run, unless they name another.
    pub fn database_of_jobs(&self) -> Option<&Database> {
        match &self.filler {
            Filler::Query(_, database) => Some(database),
            Filler::Application(_, database) => database.as_ref(),
        }
    }

    pub fn application(&self) -> Option<&Arc<Application>> {
        if let Filler::Application(application, _) = &self.filler { Some(application) } else { None }
    }

    /// Whether the application fills it, so that we neither read nor write its values.
    pub fn is_opaque(&self) -> bool {
        self.application().is_some()
    }

    /// What its sessions send beyond [`super::COMMANDS`]: those that they need, and those that they can do without.
    pub fn further_commands(&self) -> (&'static [&'static str], Vec<&'static str>) {
        let layout = &self.layout;
        let needed: &[&str] =
            if layout.is_sorted_set() { &["zadd", "zcard", "zrange", "zscore"] } else { &[] };
        let wanted: [(bool, &[&str]); 3] = [
            (self.is_opaque() || layout.null_marker().is_some(), &["memory|usage"]),
            (!self.is_opaque() && !layout.is_hash(), &["exec", "watch"]),
            (layout.has_envelope(), &["getrange", "setrange"]),
        ];
        (
            needed,
            wanted.iter().filter(|(applies, _)| *applies).flat_map(|(_, names)| names.to_vec()).collect(),
        )
    }

    /// How many ids are best handed over together, by the size of the rows lately. Any number is safe.
    pub fn batch_size(&self) -> usize {
        if self.is_opaque() { IDS_TO_ASK_FOR } else { self.sizes.ids_to_read(self.layout.copies()) }
    }
}

/// What this process knows of a cache's journal.
#[derive(Default)]
pub(super) struct Records {
    /// Those whose second read it is about to make.
    pub(super) own: HashSet<RecordName>,
    pub(super) timetables: HashMap<RecordName, record::Timetable>,
}

/// Fewer entries without a row are never implausible.
pub(super) const FEWEST_SUSPICIOUS: usize = 20;

/// What the last sample of a cache showed.
pub(super) enum Plausibility {
    /// This many more removals need no sample.
    Covers(usize),
    RefusedAt(Instant),
}

impl Default for Plausibility {
    fn default() -> Self {
        Self::Covers(FEWEST_SUSPICIOUS - 1)
    }
}
