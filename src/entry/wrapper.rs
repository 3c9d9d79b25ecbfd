//! Fixed JSON around a value, such as `["java.math.BigDecimal",$value]`.

use super::meaning::{bytes, document, elements, members, same_json};

const PLACEHOLDER: &str = "$value";
/// Stands in for the value while the text is checked.
const MARK: &str = r#""\u0000$value""#;

#[derive(Debug, Clone)]
pub struct Wrapper {
    pub before: Vec<u8>,
    pub after: Vec<u8>,
    path: Vec<Step>,
}

#[derive(Debug, Clone)]
enum Step {
    Member(String),
    Element(usize),
}

impl Wrapper {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let parsed = text.trim().split_once(PLACEHOLDER).and_then(|(before, after)| {
            let marked = [before, MARK, after].concat();
            // Also bounds the depth of the search below.
            serde_json::from_str::<serde_json::Value>(&marked).ok()?;
            let path = path_to_mark(bytes(document(marked.as_bytes())?))?;
            (!after.contains(PLACEHOLDER)).then(|| Self { before: before.into(), after: after.into(), path })
        });
        parsed.ok_or(r#"must be JSON with $value once in the place of a value, such as '["a.Type",$value]'"#)
    }

    /// The value inside, if the rest means the same as this wrapper.
    pub fn open<'a>(&self, wrapped: &'a [u8]) -> Option<&'a [u8]> {
        let value = self.path.iter().try_fold(wrapped, |outer, step| match step {
            Step::Member(name) => members(outer)?.get(name.as_str()).copied().map(bytes),
            Step::Element(index) => elements(outer)?.get(*index).copied().map(bytes),
        })?;
        same_json(&[&self.before, value, &self.after].concat(), wrapped).then_some(value)
    }
}

fn path_to_mark(text: &[u8]) -> Option<Vec<Step>> {
    if text == MARK.as_bytes() {
        return Some(Vec::new());
    }
    let members =
        members(text).into_iter().flatten().map(|(name, value)| (Step::Member(name.0.into()), value));
    let elements =
        elements(text).into_iter().flatten().enumerate().map(|(at, value)| (Step::Element(at), value));
    members.chain(elements).find_map(|(step, value)| Some([vec![step], path_to_mark(bytes(value))?].concat()))
}
