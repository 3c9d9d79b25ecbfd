//! The state folder: one JSON file for each document, replaced atomically.
//!
//! Root's commands work in a folder that the service owns, and a link that the service's user left there
//! must not lead them elsewhere. So the folder is opened once for each operation, and its files are
//! reached through that handle, which no later change of the path can redirect.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, DirBuilder, File};
use std::io::{self, BufReader, BufWriter, Read, Write};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, fchown};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use rustix::fs::{AtFlags, Dir, Mode, OFlags, open, openat, readlinkat, renameat, statat, unlinkat};
use rustix::io::Errno;

use super::document::{Document, Encoded, Unreadable, name_of};
use crate::mutex::lock;
use crate::store::Store;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'.').remove(b'-').remove(b'_');
const EXTENSION: &str = ".json";

#[derive(Clone)]
pub struct Folder {
    path: Arc<Path>,
    writable: bool,
    /// Who this process runs as.
    user: u32,
    notes: Arc<Notes>,
}

#[derive(Default)]
struct Notes {
    failing: AtomicBool,
    /// Each file's inode and time of change.
    listed: Mutex<HashMap<String, (u64, i128)>>,
}

/// The state folder of a user who has no other.
pub fn user_folder() -> PathBuf {
    let home = || std::env::home_dir().unwrap_or_default().join(".local/state");
    std::env::var_os("XDG_STATE_HOME").map_or_else(home, PathBuf::from).join("cacheopsd")
}

impl Folder {
    /// Each Redis has a folder of its own under `root`, so that one's state never reaches another.
    pub fn new(root: &Path, store: &Store) -> Self {
        let name = format!("{}-{}-{}", store.address(), store.database_number(), store.namespace());
        let name: String =
            name.chars().map(|c| if c.is_alphanumeric() || ".-".contains(c) { c } else { '_' }).collect();
        let user = rustix::process::geteuid().as_raw();
        Self { path: root.join(name.trim_matches('_')).into(), writable: true, user, notes: Arc::default() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub(super) fn read_only(&self) -> Self {
        Self { writable: false, ..self.clone() }
    }

    /// Whether this user may keep files here, or may make the folder. Leaves nothing behind.
    pub fn is_usable(&self) -> bool {
        let nearest = self.path.ancestors().find(|folder| folder.try_exists().unwrap_or(true));
        !self.handle().is_err_and(|error| error.kind() == io::ErrorKind::PermissionDenied)
            && nearest.is_some_and(|folder| tempfile::tempfile_in(folder).is_ok())
    }

    /// A local document. One that cannot be read is reported, and taken for none.
    pub fn load<T: Document>(&self, subject: &str) -> Option<T> {
        let name = name_of::<T>(subject);
        self.read(&name)?.decode().inspect_err(|why| tracing::warn!("ignoring the state {name}: {why}")).ok()
    }

    /// The same for a document whose absence means something, so that an unreadable one must not pass for none.
    pub fn try_load<T: Document>(&self, subject: &str) -> Result<Option<T>, Unreadable> {
        match self.bytes_of(&name_of::<T>(subject)) {
            Ok(bytes) => Encoded::parse(&bytes)?.decode().map(Some),
            Err(error) if [io::ErrorKind::NotFound, io::ErrorKind::NotADirectory].contains(&error.kind()) => {
                Ok(None)
            }
            Err(_) => Err(Unreadable::Damaged),
        }
    }

    pub fn save<T: Document>(&self, subject: &str, value: &T) -> io::Result<()> {
        self.write(&name_of::<T>(subject), &Encoded::of(value, 0))
    }

    /// For a local document that is too large to be in memory whole. `kind` is as a [`Document::NAME`].
    pub fn save_lines(
        &self,
        kind: &str,
        subject: &str,
        mut lines: impl Iterator<Item = String>,
    ) -> io::Result<()> {
        self.write_with(&format!("{kind}.{subject}"), |file| {
            lines.try_for_each(|line| writeln!(file, "{line}"))
        })
    }

    /// What [`Self::save_lines`] wrote.
    pub fn open(&self, kind: &str, subject: &str) -> Option<BufReader<File>> {
        self.open_file(&format!("{kind}.{subject}")).ok().map(BufReader::new)
    }

    pub fn remove<T: Document>(&self, subject: &str) {
        self.remove_file(&name_of::<T>(subject));
    }

    /// The subjects of the local documents of one type.
    pub fn subjects<T: Document>(&self) -> Vec<String> {
        let prefix = format!("{}.", T::NAME);
        self.names(&prefix).iter().map(|name| name[prefix.len()..].to_owned()).collect()
    }

    pub(super) fn remove_file(&self, name: &str) {
        if self.writable {
            let _ = self.handle().map(|folder| unlinkat(folder, file_name(name), AtFlags::empty()));
        }
    }

    /// Whether the last write failed.
    pub fn is_failing(&self) -> bool {
        self.notes.failing.load(Ordering::Relaxed)
    }

    /// The documents whose names start with this.
    fn names(&self, prefix: &str) -> Vec<String> {
        let name = |entry: rustix::fs::DirEntry| {
            let escaped = entry.file_name().to_str().ok()?.strip_suffix(EXTENSION)?;
            let name = percent_decode_str(escaped).decode_utf8().ok()?;
            name.starts_with(prefix).then(|| name.into_owned())
        };
        let entries = self.handle().ok().and_then(|folder| Dir::new(folder).ok());
        entries.into_iter().flatten().map_while(Result::ok).filter_map(name).collect()
    }

    /// Those of [`Self::names`] that were written since the last call.
    pub(super) fn changed(&self, prefix: &str) -> Vec<String> {
        let Ok(folder) = self.handle() else { return Vec::new() };
        let mut listed = lock(&self.notes.listed);
        let mut names = self.names(prefix);
        names.retain(|name| {
            let Ok(file) = statat(&folder, file_name(name), AtFlags::SYMLINK_NOFOLLOW) else { return false };
            let stamp =
                (file.st_ino, i128::from(file.st_mtime) * 1_000_000_000 + i128::from(file.st_mtime_nsec));
            listed.insert(name.clone(), stamp) != Some(stamp)
        });
        names
    }

    pub(super) fn read(&self, name: &str) -> Option<Encoded> {
        let document = Encoded::parse(&self.bytes_of(name).ok()?)
            .inspect_err(|_| tracing::warn!("ignoring damaged state: {name}"))
            .ok();
        if document.is_none() && self.writable {
            // Set aside, so that it is reported once and can still be looked at.
            let file = PathBuf::from(file_name(name));
            let _ =
                self.handle().map(|folder| renameat(&folder, &file, &folder, file.with_extension("damaged")));
        }
        document
    }

    pub(super) fn write(&self, name: &str, document: &Encoded) -> io::Result<()> {
        self.write_with(name, |file| file.write_all(&document.to_bytes()))
    }

    fn write_with(&self, name: &str, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        if !self.writable {
            return Ok(());
        }
        let written = self.replace(name, fill);
        if let (Err(error), false) = (&written, self.notes.failing.swap(written.is_err(), Ordering::Relaxed))
        {
            tracing::warn!("cannot write to the state folder {}: {error}", self.path.display());
        }
        written
    }

    fn replace(&self, name: &str, fill: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
        let folder = match self.handle() {
            Err(error) if error.kind() == io::ErrorKind::NotFound => self.create()?,
            folder => folder?,
        };
        let draft = format!(".tmp{:016x}", fastrand::u64(..));
        let flags = OFlags::WRONLY | OFlags::CREATE | OFlags::EXCL | OFlags::CLOEXEC;
        let mut file = BufWriter::new(File::from(openat(&folder, &draft, flags, Mode::RUSR | Mode::WUSR)?));
        let replaced = fill(&mut file).and_then(|()| {
            file.flush()?;
            // What root writes by hand must stay readable to the service.
            let owner = folder.metadata()?;
            let _ = fchown(file.get_ref(), Some(owner.uid()), Some(owner.gid()));
            Ok(renameat(&folder, &draft, &folder, file_name(name))?)
        });
        replaced.inspect_err(|_| _ = unlinkat(&folder, &draft, AtFlags::empty()))
    }

    fn create(&self) -> io::Result<File> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.path)?;
        let folder = self.handle()?;
        if let Some(Ok(root)) = self.path.parent().map(fs::metadata) {
            let _ = fchown(&folder, Some(root.uid()), Some(root.gid()));
        }
        Ok(folder)
    }

    fn bytes_of(&self, name: &str) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        self.open_file(name)?.read_to_end(&mut bytes).map(|_| bytes)
    }

    fn open_file(&self, name: &str) -> io::Result<File> {
        let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        Ok(openat(self.handle()?, file_name(name), flags, Mode::empty())?.into())
    }

    /// The folder may be a link of root's or of our own. Its owner and its target are read from one handle.
    fn handle(&self) -> io::Result<File> {
        let as_folder = OFlags::RDONLY | OFlags::DIRECTORY | OFlags::CLOEXEC;
        match open(&*self.path, as_folder | OFlags::NOFOLLOW, Mode::empty()) {
            Err(Errno::LOOP | Errno::NOTDIR) => {}
            opened => return Ok(opened?.into()),
        }
        let link =
            File::from(open(&*self.path, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?);
        let about = link.metadata()?;
        if !about.is_symlink() {
            return Err(Errno::NOTDIR.into());
        }
        if ![0, self.user].contains(&about.uid()) {
            let why = "it is a symbolic link that belongs to neither root nor this user";
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, why));
        }
        let target = OsString::from_vec(readlinkat(&link, "", Vec::new())?.into_bytes());
        Ok(open(self.path.parent().unwrap_or(&self.path).join(target), as_folder, Mode::empty())?.into())
    }
}

fn file_name(name: &str) -> String {
    format!("{}{EXTENSION}", utf8_percent_encode(name, ESCAPED))
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::lchown;

    use super::*;

    #[test]
    fn another_users_link_is_not_followed() {
        let root = tempfile::tempdir().unwrap();
        let (link, target) = (root.path().join("link"), root.path().join("target"));
        fs::create_dir(&target).unwrap();
        std::os::unix::fs::symlink(&target, &link).unwrap();
        // Only root can give it away, and only root needs to.
        let _ = lchown(&link, Some(65534), None);
        let owner = fs::symlink_metadata(&link).unwrap().uid();
        let as_user =
            |user| Folder { path: link.clone().into(), writable: true, user, notes: Arc::default() };

        let (owners, others) = (as_user(owner), as_user(owner + 1));
        owners.save_lines("list", "a", std::iter::empty()).unwrap();
        let error = others.save_lines("list", "b", std::iter::empty()).unwrap_err();
        assert!(error.to_string().contains("symbolic link"), "{error}");
        others.remove_file("list.a");
        assert!(others.open("list", "a").is_none() && others.names("").is_empty() && !others.is_usable());
        assert_eq!(owners.names(""), ["list.a"]);

        std::os::unix::fs::symlink(target.join("list.a.json"), target.join("list.c.json")).unwrap();
        assert!(owners.open("list", "a").is_some() && owners.open("list", "c").is_none());
    }

    #[test]
    fn a_link_that_appears_during_a_write_does_not_redirect_it() {
        let root = tempfile::tempdir().unwrap();
        let [path, moved, target] = ["state", "moved", "target"].map(|name| root.path().join(name));
        fs::create_dir(&target).unwrap();
        let folder = Folder { path: path.clone().into(), writable: true, user: 0, notes: Arc::default() };
        let swap = std::iter::once_with(|| {
            fs::rename(&path, &moved).unwrap();
            std::os::unix::fs::symlink(&target, &path).unwrap();
            "line".to_owned()
        });
        folder.save_lines("list", "a", swap).unwrap();
        assert_eq!(fs::read_to_string(moved.join("list.a.json")).unwrap(), "line\n");
        assert_eq!(fs::read_dir(&target).unwrap().count(), 0);
    }
}
