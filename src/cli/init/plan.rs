//! The files that set one table's or one URL's caches up, and writing them.

use std::fs::{DirBuilder, OpenOptions};
use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use super::by_url::UrlCache;
use super::error::InitError;
use super::families::{self, Family};
use super::files::{self, Named};
use super::fit::{Contents, Fit};
use super::subject::Subject;
use super::target::{MainFile, Target};
use crate::database::Database;
use crate::secret::Secret;
use crate::store::Store;
use crate::text::printable_line;

/// Files that are ready to be written.
pub struct Plan {
    /// What was found, and what had to be guessed.
    pub remarks: Vec<String>,
    /// Follows the kind in the name of each new job.
    pub job_suffix: String,
    /// All of a new main file, or what goes at the end of the existing one.
    main_text: String,
    is_new: bool,
    /// By their path from the main file's folder.
    others: Vec<(PathBuf, String)>,
}

impl Plan {
    /// Only reads, from both servers. `url` is the database's, if the main file has yet to be given it.
    pub async fn for_table(
        target: &Target,
        (database, url): (Database, Option<Secret>),
        table: &str,
        id: &[String],
    ) -> Result<Self, InitError> {
        let subject = Subject::read(&database, table, id).await?;
        let mut fits = find_fits(&target.store, &subject).await?;
        database.close().await;
        let known: Vec<String> =
            target.layouts().iter().map(|layout| layout.settings().key.to_string()).collect();
        fits.retain(|fit| known.iter().all(|key| fit.settings["key"].as_str() != Some(key)));
        if fits.is_empty() {
            return Err(InitError::Refused(format!("the configuration has the cache of {table} already")));
        }
        let caches: Vec<Named> = target.free_names(&subject.singular()).zip(&fits).collect();
        let named = target.config().filter(|config| config.databases.len() > 1).map(|_| database.name());
        let (mut tables, secret) = url.as_ref().map(files::database_table).unwrap_or_default();
        tables.extend(caches.iter().map(|cache| files::cache_table(cache, named)));
        let jobs = |suffix: &str| {
            let bloom = suffix.is_empty().then(|| ("bloom", files::bloom(&subject)));
            files::cache_jobs(&caches, suffix).into_iter().chain(bloom).collect()
        };
        let mut plan = Self::of(target, &caches[0].0, tables, jobs)?;
        plan.others.extend(secret);
        plan.remarks = fits.iter().flat_map(|fit| fit.remarks.clone()).collect();
        Ok(plan)
    }

    /// Only reads, from Redis.
    pub async fn for_url(target: &Target, url: &str, key: Option<&str>) -> Result<Self, InitError> {
        let cache = UrlCache::find(&target.store, url, key, &target.layouts()).await?;
        let name = target.free_names(&cache.noun).next().unwrap_or_default();
        let jobs = |suffix: &str| files::url_jobs(&name, &cache, suffix).into();
        let plan = Self::of(target, &name, files::url_table(&name, &cache), jobs)?;
        Ok(Self { remarks: cache.remarks, ..plan })
    }

    /// `jobs` gives the text of each kind of job, for the suffix of their names.
    fn of(
        target: &Target,
        cache: &str,
        tables: String,
        jobs: impl Fn(&str) -> Vec<(&'static str, String)>,
    ) -> Result<Self, InitError> {
        match &target.main_file {
            MainFile::New { redis } => {
                let (main_text, secret) = files::main_file(redis, &tables);
                let jobs = jobs("").into_iter().chain(files::other_jobs());
                let others = jobs
                    .map(|(kind, text)| (format!("jobs/{kind}.toml").into(), text))
                    .chain(secret)
                    .collect();
                Ok(Self { remarks: Vec::new(), job_suffix: String::new(), main_text, is_new: true, others })
            }
            MainFile::Existing { text, tables: existing, .. } => {
                let main_text = if text.ends_with('\n') { tables } else { format!("\n{tables}") };
                if [text.trim_start_matches('\u{feff}'), &main_text].concat().parse::<toml::Table>().is_err()
                {
                    return Err(InitError::Refused(
                        "the main file must give each cache a [caches.NAME] table of its own".into(),
                    ));
                }
                let folder =
                    Path::new(existing.get("jobs_dir").and_then(toml::Value::as_str).unwrap_or("jobs"));
                let job_suffix = format!("_{cache}");
                let placed = |(kind, text)| (folder.join(format!("{kind}{job_suffix}.toml")), text);
                let others = jobs(&job_suffix).into_iter().map(placed).collect();
                Ok(Self { remarks: Vec::new(), job_suffix, main_text, is_new: false, others })
            }
        }
    }

    /// Writes nothing if any of the new files exists. The service starts on a new main file, so that is last.
    pub fn write(&self, main_file: &Path) -> Result<Vec<PathBuf>, InitError> {
        let folder = main_file.parent().unwrap_or(Path::new(""));
        let mut files: Vec<_> = self.others.iter().map(|(name, text)| (folder.join(name), text)).collect();
        if let Some((path, _)) = files.iter().find(|(path, _)| path.symlink_metadata().is_ok()) {
            return Err(InitError::Exists(path.clone()));
        }
        // A job that is added must not be found before its cache, nor a database before its secret.
        let secrets = folder.join(files::SECRETS);
        files.sort_by_key(|(path, _)| !path.starts_with(&secrets));
        let new_secrets = files.iter().filter(|(path, _)| path.starts_with(&secrets)).count();
        files.insert(
            if self.is_new { files.len() } else { new_secrets },
            (main_file.to_owned(), &self.main_text),
        );
        // The unit loads the folder of secrets even when it is empty.
        let folders =
            [(&folder.join("jobs"), 0o755, self.is_new), (&secrets, 0o700, self.is_new || new_secrets > 0)];
        for (path, mode, _) in folders.into_iter().filter(|(.., is_needed)| *is_needed) {
            let made = DirBuilder::new().recursive(true).mode(mode).create(path);
            made.map_err(|error| InitError::Write(path.clone(), error))?;
        }
        for (path, text) in &files {
            let mode = if path.starts_with(&secrets) { 0o600 } else { 0o644 };
            let is_new = self.is_new || path != main_file;
            let file = OpenOptions::new().append(true).create_new(is_new).mode(mode).open(path);
            let written = file.and_then(|mut file| file.write_all(text.as_bytes()));
            written.map_err(|error| InitError::Write(path.clone(), error))?;
        }
        files.sort_by_key(|(path, _)| (path != main_file, path.clone()));
        Ok(files.into_iter().map(|(path, _)| path).collect())
    }
}

/// Every family that holds the table's rows, the best first, or else a guess.
async fn find_fits(store: &Store, subject: &Subject) -> Result<Vec<Fit>, InitError> {
    let (name, mut found, mut serialized) = (subject.singular(), Vec::new(), None);
    let keys = families::sample_keys(store, Some(&name)).await?;
    for subject in subject.under_each_id() {
        for family in families::group(&keys, &subject.id, &name) {
            match Fit::find(store, &subject, &family).await? {
                Contents::Fits(fit) => found.push((*fit, family)),
                Contents::Serialized(entries, by) if family.is_named && serialized.is_none() => {
                    let key = &family.template;
                    serialized = Some(InitError::Refused(printable_line(&format!(
                        "no entry looks like a row of {}: {entries} entries under {key} hold {by}. Only the \
                         application can make those, so name the URL at which it does, in place of --database \
                         and --table: --fill-url 'http://HOST/{}/{{{}}}'",
                        subject.name,
                        subject.name,
                        subject.id.iter().map(|part| part.name.as_str()).collect::<Vec<_>>().join("}/{")
                    ))));
                }
                _ => {}
            }
        }
    }
    let mut fits = without_rereadings(found);
    fits.sort_by_key(Fit::rank);
    if fits.is_empty() {
        serialized.map_or(Ok(()), Err)?;
        let key = subject.usual_key();
        let why = format!(
            "Redis has no entry that looks like a row of {}, so the key {key} and plain JSON are a guess.",
            subject.name
        );
        fits.push(Fit::guess(subject, &key, why));
    }
    Ok(fits)
}

/// `site:admin:admin` also reads as `site:{login}:admin`. The pattern that explains more entries is the real one.
fn without_rereadings(mut found: Vec<(Fit, Family)>) -> Vec<Fit> {
    found.sort_by_key(|(fit, _)| std::cmp::Reverse(fit.entries));
    let mut fits: Vec<Fit> = Vec::new();
    for (fit, family) in found {
        let takes_them = |better: &Fit| {
            let (layout, kinds) = (better.layout(), better.subject.kinds());
            layout.is_some_and(|layout| {
                family.keys.iter().any(|key| layout.parse_key(key.as_bytes(), &kinds).is_some())
            })
        };
        if !fits.iter().any(takes_them) {
            fits.push(fit);
        }
    }
    fits
}
