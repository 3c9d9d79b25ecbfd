//! Which file of `src` uses which, as far as the paths in their text show.

use std::collections::{BTreeMap, BTreeSet};

/// A module's or an item's, such as `["runner", "pass", "Watch"]`.
type Path = Vec<String>;

#[derive(Default)]
struct Module {
    /// What each name that a `use` brings in stands for.
    imports: BTreeMap<String, Path>,
    /// The paths in its code. A name that is only exported again is not among them.
    paths: BTreeSet<Path>,
}

pub struct Sources(BTreeMap<Path, Module>);

fn split(path: &str) -> Path {
    path.split("::").map(str::trim).filter(|part| !part.is_empty()).map(str::to_owned).collect()
}

/// `a::{b, c::{d, e}}` gives `a::b`, `a::c::d` and `a::c::e`.
fn expand(tree: &str) -> Vec<String> {
    let Some((prefix, rest)) = tree.split_once('{') else { return vec![tree.trim().to_owned()] };
    let mut depth = 0;
    let branches = rest[..rest.rfind('}').unwrap()].split(|it| {
        depth += i32::from(it == '{') - i32::from(it == '}');
        it == ',' && depth == 0
    });
    let branches = branches.filter(|branch| !branch.trim().is_empty());
    branches.flat_map(expand).map(|path| format!("{}{path}", prefix.trim())).collect()
}

impl Module {
    fn parse(text: &str) -> Self {
        let text = text.split("mod tests {").next().unwrap();
        let mut lines = text.lines().map(str::trim).filter(|line| !line.starts_with("//"));
        let mut module = Self::default();
        while let Some(line) = lines.next() {
            let is_use = |(before, _): &(&str, &str)| {
                ["", "pub "].contains(before) || (before.starts_with("pub(") && before.ends_with(") "))
            };
            let Some((visibility, tree)) = line.split_once("use ").filter(is_use) else {
                let words = line.split(|it: char| !it.is_alphanumeric() && !"_:".contains(it));
                let paths = words.map(|word| split(word.trim_matches(':')));
                // A word in lower case alone is more often a field or a variable than an import.
                let is_item =
                    |path: &Path| path.len() > 1 || path.iter().any(|it| it.starts_with(char::is_uppercase));
                module.paths.extend(paths.filter(is_item));
                continue;
            };
            let mut tree = tree.to_owned();
            while !tree.contains(';') {
                tree += lines.next().unwrap();
            }
            for import in expand(tree.split(';').next().unwrap()) {
                let (path, alias) =
                    import.split_once(" as ").map_or((&*import, None), |(path, it)| (path, Some(it)));
                let path = split(path.trim_end_matches("::self"));
                module.imports.insert(alias.unwrap_or(path.last().unwrap()).to_owned(), path.clone());
                module.paths.extend(visibility.is_empty().then_some(path));
            }
        }
        module
    }
}

impl Sources {
    /// Each file is given by its path below `src`, and its text.
    pub fn parse(files: impl IntoIterator<Item = (String, String)>) -> Self {
        let module = |(file, text): (String, String)| {
            let parts = file.trim_end_matches(".rs").split('/').filter(|part| !["mod", "lib"].contains(part));
            (parts.map(str::to_owned).collect(), Module::parse(&text))
        };
        Self(files.into_iter().map(module).collect())
    }

    /// The module that defines the item. `None` for a module itself, and for another crate's item.
    fn home_of(&self, from: &Path, path: &[String]) -> Option<Path> {
        let mut at = from.clone();
        for (index, part) in path.iter().enumerate() {
            let child = [&at[..], std::slice::from_ref(part)].concat();
            let (import, rest) = (self.0[&at].imports.get(part), &path[index + 1..]);
            match (part.as_str(), import) {
                ("crate", _) => at.clear(),
                ("super", _) => _ = at.pop(),
                ("self", _) => {}
                // A function may have the name of its module.
                _ if self.0.contains_key(&child) && (import.is_none() || !rest.is_empty()) => at = child,
                (_, Some(import)) if import[0] == *part && !self.0.contains_key(&child) => return None,
                (_, Some(import)) => return self.home_of(&at, &[import, rest].concat()),
                _ => return (index > 0).then_some(at),
            }
        }
        None
    }

    /// Each use of one module by another that is part of a circle, as `a::b -> a::c`.
    pub fn circles(&self) -> Vec<String> {
        let used_by = |(name, module): (&Path, &Module)| {
            let homes = module.paths.iter().filter_map(|path| self.home_of(name, path));
            (name.clone(), homes.filter(|home| home != name).collect())
        };
        let uses: BTreeMap<Path, BTreeSet<Path>> = self.0.iter().map(used_by).collect();
        let leads_to = |from: &Path, goal: &Path| {
            let (mut seen, mut open) = (BTreeSet::new(), vec![from]);
            while let Some(next) = open.pop() {
                open.extend(uses[next].iter().filter(|used| seen.insert(*used)));
            }
            seen.contains(goal)
        };
        let all = uses.iter().flat_map(|(user, used)| used.iter().map(move |used| (user, used)));
        let circular = all.filter(|(user, used)| leads_to(used, user));
        circular.map(|(user, used)| format!("{} -> {}", user.join("::"), used.join("::"))).collect()
    }
}
