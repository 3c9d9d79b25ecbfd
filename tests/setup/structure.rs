//! The order in which the modules may import each other, and that no files do so in a circle.

mod imports;

use std::fs;
use std::path::{Path, PathBuf};

use crate::in_checkout;
use imports::Sources;

/// A module may name only those after it.
const ORDER: &str = "cli drill daemon config alerts jobs runner changes ids cache observe notify state database \
                     reader filter entry store format secret problem backoff duration mutex task text";

fn files_under(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| files_under(&entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().is_some_and(|it| it == "rs").then(|| path.to_owned())),
    }
}

/// The word after each `prefix` in a file's code.
fn names_after(prefix: &str, file: &Path) -> Vec<String> {
    let text = fs::read_to_string(file).unwrap();
    let code = text.lines().filter(|line| !line.trim_start().starts_with("//"));
    let word = |rest: &str| rest.chars().take_while(|&it| it.is_alphanumeric() || it == '_').collect();
    code.flat_map(|line| line.split(prefix).skip(1).map(word)).collect()
}

/// The first part of the file's path below `folder`, without an extension.
fn module_of(file: &Path, folder: &Path) -> String {
    Path::new(file.strip_prefix(folder).unwrap().iter().next().unwrap())
        .file_stem()
        .unwrap()
        .display()
        .to_string()
}

#[test]
fn modules_import_only_those_below_them() {
    let (source, mut upward) = (in_checkout("src"), Vec::new());
    let place = |module: &str| ORDER.split_whitespace().position(|listed| listed == module);
    for file in files_under(&source) {
        let module = module_of(&file, &source);
        if !["lib", "main"].contains(&&*module) {
            let own = place(&module).unwrap_or_else(|| panic!("give {module} a place in the order"));
            let named = names_after("crate::", &file).into_iter().filter(|name| place(name) < Some(own));
            upward.extend(named.map(|name| format!("{} names crate::{name}", file.display())));
        }
    }
    assert!(upward.is_empty(), "{upward:#?}");
}

#[test]
fn no_files_use_each_other_in_a_circle() {
    let source = in_checkout("src");
    let read = |file: PathBuf| {
        (file.strip_prefix(&source).unwrap().display().to_string(), fs::read_to_string(file).unwrap())
    };
    let circles = Sources::parse(files_under(&source).into_iter().map(read)).circles();
    assert!(circles.is_empty(), "{circles:#?}");
}

#[test]
fn a_circle_is_found_through_names_that_are_exported_again() {
    let circles = |second: &str| {
        let files = [
            ("lib.rs", "mod a;"),
            ("a/mod.rs", "mod one;\nmod two;\npub use one::{One, make};\npub use two::Two as Second;"),
            ("a/one.rs", "use std::fmt;\nuse super::{\n    Second,\n};\npub struct One(Second);"),
            ("a/two.rs", second),
        ];
        Sources::parse(files.map(|(file, text)| (file.to_owned(), text.to_owned()))).circles()
    };
    assert_eq!(circles("// Unlike super::One.\npub struct Two;"), [""; 0]);
    for second in
        ["use super::One;", "fn two() { crate::a::make() }", "use super::one;\nstruct Two(one::One);"]
    {
        assert_eq!(circles(second), ["a::one -> a::two", "a::two -> a::one"], "{second}");
    }
}
