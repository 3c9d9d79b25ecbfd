//! What is wrong with a piece of configuration, as data.

/// One mistake, at a key relative to the settings that were checked.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{key}: {message}")]
pub struct Problem {
    /// A dotted path, such as `envelope.unit`; empty for the settings as a whole.
    pub key: String,
    /// What is wrong with it.
    pub message: String,
}

impl Problem {
    /// A problem with the setting of this name.
    pub fn new(key: impl Into<String>, message: impl ToString) -> Self {
        Self { key: key.into(), message: message.to_string() }
    }

    /// A problem for each rule that is broken. A rule is whether it is broken, its setting, and what to say.
    pub(crate) fn of_broken<M: ToString>(
        rules: impl IntoIterator<Item = (bool, &'static str, M)>,
    ) -> Vec<Self> {
        let broken = rules.into_iter().filter(|(is_broken, ..)| *is_broken);
        broken.map(|(_, key, message)| Self::new(key, message)).collect()
    }

    /// The same problem, seen from the table that holds these settings.
    pub fn under(mut self, table: &str) -> Self {
        self.key = if self.key.is_empty() { table.to_owned() } else { format!("{table}.{}", self.key) };
        self
    }
}

/// The known name that this one was probably meant to be.
#[cfg(feature = "daemon")]
pub fn nearest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // Comparing costs the product of the lengths.
    let typed: String = name.to_lowercase().replace('-', "_").chars().take(100).collect();
    let likeness = |candidate: &str| {
        strsim::normalized_damerau_levenshtein(&typed, candidate)
            .max(strsim::jaro_winkler(&typed, candidate) - 0.3)
    };
    let scored = known.into_iter().map(|candidate| (likeness(candidate), candidate));
    scored.filter(|(likeness, _)| *likeness >= 0.5).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, name)| name)
}

/// Says that there is no such `what`, and which name was probably meant.
#[cfg(feature = "daemon")]
pub fn unknown_name<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    let shown = crate::text::printable(name.as_bytes());
    match nearest(name, known.iter().copied()) {
        Some(meant) => format!("unknown {what} `{shown}`; did you mean `{meant}`?"),
        None if known.is_empty() => format!("unknown {what} `{shown}`; none is configured"),
        None => format!("unknown {what} `{shown}`; expected one of {}", known.join(", ")),
    }
}
