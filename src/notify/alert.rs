//! An alert, in the one form that every receiver is given.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub type Labels = BTreeMap<String, String>;

/// How urgently someone should look.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Info,
    Warning,
    Critical,
}

impl Severity {
    pub fn name(self) -> &'static str {
        match self {
            Self::Info => "info",
            Self::Warning => "warning",
            Self::Critical => "critical",
        }
    }
}

/// A key or prefix that an alert is about. It travels apart from the prose, so that each channel
/// can escape, hash or omit it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct KeyNote {
    pub name: String,
    pub note: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Alert {
    pub rule: String,
    pub severity: Severity,
    /// What it is about, such as `instance` and `node`. With the rule and severity, its identity.
    pub about: Labels,
    pub summary: String,
    pub details: Vec<String>,
    pub keys: Vec<KeyNote>,
    /// Unix milliseconds.
    pub started_at: i64,
    pub resolved_at: Option<i64>,
}

impl Alert {
    pub fn labels(&self) -> Labels {
        let mut labels = self.about.clone();
        labels.insert("alertname".into(), self.rule.clone());
        labels.insert("severity".into(), self.severity.name().into());
        labels
    }

    /// Alertmanager's fingerprint of the labels: 64-bit FNV-1a.
    pub fn fingerprint(&self) -> String {
        fingerprint(&self.labels())
    }

    pub fn is_firing(&self) -> bool {
        self.resolved_at.is_none()
    }

    pub(super) fn is_same(&self, other: &Self) -> bool {
        self.rule == other.rule && self.severity == other.severity && self.about == other.about
    }
}

fn fingerprint(labels: &Labels) -> String {
    let hash = labels
        .iter()
        .flat_map(|(name, value)| [name, value])
        .flat_map(|text| text.bytes().chain([0xff]))
        .fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    format!("{hash:016x}")
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn firing(rule: &str) -> Alert {
        Alert {
            rule: rule.into(),
            severity: Severity::Warning,
            about: Labels::from([("instance".into(), "shop".into())]),
            summary: "The hit rate is 50%".into(),
            details: Vec::new(),
            keys: Vec::new(),
            started_at: 0,
            resolved_at: None,
        }
    }

    #[test]
    fn the_fingerprint_is_alertmanagers() {
        let labels =
            Labels::from([("alertname".into(), "HitRateLow".into()), ("instance".into(), "c1".into())]);
        assert_eq!(fingerprint(&labels), "ffbdd34981e90a40");
    }
}
