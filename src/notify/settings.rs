//! `[channels.NAME]`.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::duration::Period;
use crate::secret::Secret;

/// One place that alerts go to.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ChannelSettings {
    /// Which service is at the URL.
    pub kind: ChannelKind,
    /// Where to post. Every kind needs it, and it is treated as a secret.
    pub url: Option<Secret>,
    /// A file that holds the URL.
    pub url_file: Option<PathBuf>,
    /// An environment variable that holds the URL.
    pub url_env: Option<String>,
    /// `dingtalk` and `feishu`: the bot's signing secret.
    pub secret: Option<Secret>,
    /// A file that holds the signing secret.
    pub secret_file: Option<PathBuf>,
    /// An environment variable that holds the signing secret.
    pub secret_env: Option<String>,
    /// `pagerduty`: the integration key.
    pub routing_key: Option<Secret>,
    /// A file that holds the integration key.
    pub routing_key_file: Option<PathBuf>,
    /// An environment variable that holds the integration key.
    pub routing_key_env: Option<String>,
    /// `webhook` and `alertmanager`: a bearer token.
    pub token: Option<Secret>,
    /// A file that holds the bearer token.
    pub token_file: Option<PathBuf>,
    /// An environment variable that holds the bearer token.
    pub token_env: Option<String>,
    /// `telegram`: the chat's number, or `"@name"`.
    pub chat_id: Option<ChatId>,
    /// Text that starts every message, such as the keyword that a bot requires.
    pub prefix: Option<String>,
    /// How key names appear. They often hold user ids.
    #[serde(default)]
    pub key_names: KeyNames,
    /// The time limit of one request.
    #[serde(default = "default_timeout")]
    pub timeout: Period,
}

fn default_timeout() -> Period {
    Period::seconds(10)
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ChannelKind {
    Slack,
    Discord,
    Teams,
    Telegram,
    Dingtalk,
    /// Feishu and Lark.
    #[serde(alias = "lark")]
    Feishu,
    Wecom,
    Pagerduty,
    Alertmanager,
    /// Anything that reads Alertmanager's version 4 format.
    Webhook,
}

impl ChannelKind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Slack => "slack",
            Self::Discord => "discord",
            Self::Teams => "teams",
            Self::Telegram => "telegram",
            Self::Dingtalk => "dingtalk",
            Self::Feishu => "feishu",
            Self::Wecom => "wecom",
            Self::Pagerduty => "pagerduty",
            Self::Alertmanager => "alertmanager",
            Self::Webhook => "webhook",
        }
    }
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, expecting = "a chat's number, or its name in quotes")]
pub enum ChatId {
    Number(i64),
    Name(String),
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum KeyNames {
    /// In full, with anything that a chat could interpret escaped.
    #[default]
    Shown,
    /// The first segment, then a hash of the whole name.
    Hashed,
    Omitted,
}
